//go:build linux || darwin

package file

import (
	"os"
	"syscall"
	"testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestSpecialFilesAreRefusedWithoutBlocking(t *testing.T) {
	for name, create := range map[string]func() error{
		"FIFO":   func() error { return syscall.Mkfifo(listFile, 0o644) },
		"device": func() error { return os.Symlink("/dev/zero", listFile) },
	} {
		t.Run(name, func(t *testing.T) {
			inTempDir(t, func(t *testing.T) {
				testkit.Must(t, create())
				cc := follow(t)
				wantLists(t, cc, promisedDelay)
				wantLastError(t, cc, "not a regular file")
			})
		})
	}
}
