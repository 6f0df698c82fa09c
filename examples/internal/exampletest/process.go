// Package exampletest runs an example's main as a real process, from its tests.
package exampletest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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
	t          *testing.T
	cmd        *exec.Cmd
	outputPath string
	exited     chan struct{}
}

// Start runs the example with args, until the test ends at the latest.
func Start(t *testing.T, args ...string) *Process {
	t.Helper()
	self, err := os.Executable()
	testkit.Must(t, err)
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	testkit.Must(t, err)
	defer output.Close()

	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), runMainVariable+"=1", "GORACE=atexit_sleep_ms=0")
	cmd.Stdout, cmd.Stderr = output, output
	testkit.Must(t, cmd.Start())
	p := &Process{t: t, cmd: cmd, outputPath: output.Name(), exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()
	}()
	t.Cleanup(func() { <-p.exited })
	return p
}

// Output returns all that the process has printed so far.
func (p *Process) Output() string {
	p.t.Helper()
	output, err := os.ReadFile(p.outputPath)
	testkit.Must(p.t, err)
	return string(output)
}

// Await waits for output that matches pattern, and returns the last group of
// the match, or all of it if pattern has none.
func (p *Process) Await(pattern string) string {
	p.t.Helper()
	wanted := regexp.MustCompile(pattern)
	var match []string
	testkit.Eventually(p.t, "output that matches "+pattern, func() error {
		output := p.Output()
		if match = wanted.FindStringSubmatch(output); match == nil {
			return fmt.Errorf("the output is:\n%s", output)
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
	testkit.Must(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
}

// WantExit waits for the process to end, and checks its exit status.
func (p *Process) WantExit(status int) {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(testkit.Patience):
		p.t.Fatalf("the process is still running; its output is:\n%s", p.Output())
	}
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("exit status %d, want %d; the output is:\n%s", got, status, p.Output())
	}
}
