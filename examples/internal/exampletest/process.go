// Package exampletest runs an example's main as a real process, from its tests.
package exampletest

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/grpchash/grpchash/internal/testkit"
)

const runMainVariable = "GRPCHASH_EXAMPLE_MAIN"

// Main is a TestMain. It runs main in a process made by [Start], and otherwise
// the tests. Reusing the test binary saves a build and keeps the race detector.
func Main(m *testing.M, main func()) {
	if os.Getenv(runMainVariable) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

// A Process is one run of the example.
type Process struct {
	*testkit.Process
	t *testing.T
}

// Start runs the example with args, until the test ends at the latest.
func Start(t *testing.T, args ...string) *Process {
	t.Helper()
	self, err := os.Executable()
	testkit.Must(t, err)
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), runMainVariable+"=1", "GORACE=atexit_sleep_ms=0")
	return &Process{testkit.Start(t, cmd), t}
}

// Await waits for output that matches pattern, and returns the last group of
// the match, or all of it if pattern has none.
func (p *Process) Await(pattern string) string {
	p.t.Helper()
	wanted := regexp.MustCompile(pattern)
	var match []string
	testkit.Eventually(p.t, "output that matches "+pattern, func() error {
		if match = wanted.FindStringSubmatch(p.Output()); match == nil {
			return errors.New("there is none")
		}
		return nil
	})
	return match[len(match)-1]
}

// Terminate sends SIGTERM. On Windows, which has none, it skips the test.
func (p *Process) Terminate() {
	p.t.Helper()
	if runtime.GOOS == "windows" {
		p.t.Skip("Windows cannot send SIGTERM")
	}
	testkit.Must(p.t, p.Cmd.Process.Signal(syscall.SIGTERM))
}

// WantExit waits for the process to end, and checks its exit status.
func (p *Process) WantExit(status int) {
	p.t.Helper()
	select {
	case <-p.Exited:
	case <-time.After(testkit.Patience):
		p.t.Fatal("the process is still running")
	}
	if got := p.Cmd.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("exit status %d, want %d", got, status)
	}
}
