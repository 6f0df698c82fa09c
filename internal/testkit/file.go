package testkit

import (
	"os"
	"path/filepath"
	"testing"
)

// WriteFile writes a file in a directory of its own, and returns its path.
func WriteFile[Text string | []byte](t testing.TB, name string, text Text) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
