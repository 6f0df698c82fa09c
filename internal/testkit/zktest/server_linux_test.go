package zktest

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestListensOnlyAtItsLoopbackAddress(t *testing.T) {
	s := Start(t)
	proc := fmt.Sprintf("/proc/%d/", s.process.Cmd.Process.Pid)
	descriptors, err := filepath.Glob(proc + "fd/*")
	testkit.Must(t, err)
	owned := make(map[string]bool)
	for _, descriptor := range descriptors {
		link, _ := os.Readlink(descriptor) // it may have been closed since
		owned[link] = true
	}

	const localAddress, state, inode, listening = 1, 3, 9, "0A"
	var got []string
	for _, table := range []string{"tcp", "tcp6", "udp", "udp6"} {
		text, _ := os.ReadFile(proc + "net/" + table) // absent without IPv6
		for line := range strings.Lines(string(text)) {
			row := strings.Fields(line)
			if owned["socket:["+row[inode]+"]"] && (row[state] == listening || strings.HasPrefix(table, "udp")) {
				got = append(got, row[localAddress])
			}
		}
	}
	if want := fmt.Sprintf("0100007F:%04X", netip.MustParseAddrPort(s.Addr).Port()); !slices.Equal(got, []string{want}) {
		t.Errorf("the JVM listens at %q, want only %q", got, want)
	}
}

func TestRestartKeepsDataAndWipeLosesIt(t *testing.T) {
	s := Start(t)
	exists := func() bool {
		client := s.Connect(t)
		defer client.Close()
		found, _, err := client.Exists("/a/b")
		testkit.Must(t, err)
		return found
	}
	client := s.Connect(t)
	client.Put("/a/b", "data")
	client.Close()

	if s.Restart(t); !exists() {
		t.Error("the node is gone after a restart")
	}
	s.Wipe(t)
	if s.Restart(t); exists() {
		t.Error("the node is still there after a wipe")
	}
}
