//go:build unix

package testkit

import (
	"syscall"
	"testing"
)

// Freeze stops the program with SIGSTOP until thaw is called.
func (p *Process) Freeze(t testing.TB) (thaw func()) {
	Must(t, p.Cmd.Process.Signal(syscall.SIGSTOP))
	return func() { Must(t, p.Cmd.Process.Signal(syscall.SIGCONT)) }
}
