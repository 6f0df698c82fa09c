package testkit

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

const (
	// startTimeout allows for an API server starting on a busy machine.
	startTimeout = 4 * Patience
	// logTail is how many bytes of a program's output a failed test shows.
	logTail = 8 << 10
)

// Require ends the test, as [Missing] does, unless a program is on PATH.
func Require(t testing.TB, program, howToInstall string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		Missing(t, program, howToInstall)
	}
}

// A Process is a program that a test has started.
type Process struct {
	Cmd        *exec.Cmd
	Exited     chan struct{}
	outputPath string
}

// Run is [Start] with an empty environment, so that no proxy or setting of the
// user's reaches the program.
func Run(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Env = []string{}
	return Start(t, cmd)
}

// Start runs cmd until the test ends, and logs the end of its output if the test fails.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	Must(t, err)
	defer output.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = output
	}
	cmd.Stderr, cmd.SysProcAttr = output, dieWithParent()

	p := &Process{Cmd: cmd, Exited: make(chan struct{}), outputPath: output.Name()}
	started := make(chan error)
	go func() {
		defer close(p.Exited)
		// To Linux the parent is this thread, so it has to outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	Must(t, <-started)
	t.Cleanup(func() {
		p.Kill()
		if text := p.Output(); t.Failed() {
			t.Logf("the output of %s ends:\n%s", cmd.Path, text[max(len(text)-logTail, 0):])
		}
	})
	return p
}

// Output returns all that the program has printed so far.
func (p *Process) Output() string {
	text, _ := os.ReadFile(p.outputPath) // The file lasts as long as the test.
	return string(text)
}

// Await waits until ready returns nil. It fails the test if the program exits first.
func (p *Process) Await(t testing.TB, ready func() error) {
	t.Helper()
	timeout := time.After(startTimeout)
	for err := ready(); err != nil; err = ready() {
		select {
		case <-p.Exited:
			t.Fatalf("%s ended before it was ready: %v", p.Cmd.Path, p.Cmd.ProcessState)
		case <-timeout:
			t.Fatalf("%s is not ready after %v: %v", p.Cmd.Path, startTimeout, err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Kill ends the program as a crash would, and waits for it.
func (p *Process) Kill() {
	_ = p.Cmd.Process.Kill() // It fails only if the program has ended already.
	<-p.Exited
}
