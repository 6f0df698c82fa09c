package etcdtest

import (
	"bytes"
	"fmt"
	"net/http"
	"os/exec"
	"testing"
	"time"

	"github.com/grpchash/grpchash/internal/testkit"
)

const (
	// startTimeout allows for an API server starting on a busy machine.
	startTimeout = 4 * testkit.Patience
	// logTail is how many bytes of a program's output a failed test shows.
	logTail = 4 << 10
)

// Find returns the path of a program on PATH. Without it the test stops and
// names the conda-forge package to install.
func Find(t testing.TB, program, condaPackage string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		testkit.Missing(t, program, "put it on PATH; conda-forge has it in the package "+condaPackage)
	}
	return path
}

// A Process is a running program.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Run runs a program until the test ends, and logs the end of its output if
// the test fails.
func Run(t testing.TB, path string, args ...string) *Process {
	t.Helper()
	var output bytes.Buffer
	cmd := exec.Command(path, args...)
	cmd.Env = []string{} // so that no proxy or ETCD_ setting reaches it
	cmd.Stdout, cmd.Stderr = &output, &output
	testkit.Must(t, cmd.Start())
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("output of %s ends:\n%s", path, output.Bytes()[max(0, output.Len()-logTail):])
		}
	})
	return p
}

// Await waits until ready returns nil. It fails the test if the program exits first.
func (p *Process) Await(t testing.TB, ready func() error) {
	t.Helper()
	timeout := time.After(startTimeout)
	for err := ready(); err != nil; err = ready() {
		select {
		case <-p.exited:
			t.Fatalf("%s ended before it was ready: %v", p.cmd.Path, p.cmd.ProcessState)
		case <-timeout:
			t.Fatalf("%s is not ready after %v: %v", p.cmd.Path, startTimeout, err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Kill ends the program at once and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only when it has ended already
	<-p.exited
}

// CheckHealth reports why url does not answer 200 OK.
func CheckHealth(transport http.RoundTripper, url string) error {
	response, err := (&http.Client{Transport: transport, Timeout: testkit.Patience}).Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", url, response.Status)
	}
	return nil
}
