//go:build !unix

package testkit

import "testing"

// Freeze skips the test, since this system has no SIGSTOP.
func (*Process) Freeze(t testing.TB) (thaw func()) {
	t.Skip("freezing a process needs Unix")
	return nil
}
