package dnspoll

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/grpchash/grpchash/internal/testkit"
)

const isolatedVariable = "DNSPOLL_TEST_ISOLATED"

// isolate runs the test again in a process with mounts of its own, and a
// network that has only loopback. It returns true in that process.
func isolate(t *testing.T) bool {
	t.Helper()
	if os.Getenv(isolatedVariable) != "" {
		if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
			t.Skipf("cannot keep mounts private: %v", err)
		}
		if err := testkit.RaiseLoopback(); err != nil {
			t.Skipf("cannot bring up loopback: %v", err)
		}
		return true
	}
	var output strings.Builder
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), isolatedVariable+"=1")
	child.Stdout, child.Stderr = &output, &output
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if err := child.Start(); err != nil {
		t.Skipf("this system allows no user namespace: %v", err)
	}
	if err := child.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &output)
	}
	if strings.Contains(output.String(), "--- SKIP") {
		t.Skip(&output)
	}
	return false
}

// replaceFile gives path another text, for this isolated process alone.
func replaceFile(t *testing.T, path, text string) {
	t.Helper()
	if err := syscall.Mount(testkit.WriteFile(t, "file", text), path, "", syscall.MS_BIND, ""); err != nil {
		t.Skipf("cannot mount a file at %s: %v", path, err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(path, 0) })
}

func TestSystemServersSearchDomainsAndHostsFileApply(t *testing.T) {
	t.Parallel()
	if !isolate(t) {
		return
	}
	replaceFile(t, "/etc/resolv.conf", "nameserver 127.0.0.1\nsearch elsewhere.test test\noptions ndots:5\n")
	replaceFile(t, "/etc/hosts", "127.0.0.8 pinned\n127.0.0.9 "+podName(1)+"\n")
	udp, err := net.ListenPacket("udp", "127.0.0.1:53")
	testkit.Must(t, err)
	dns := serveDNS(t, udp, testkit.Listen(t, "127.0.0.1:53"))
	dns.setHost(service, "127.0.0.2")
	pods := strings.Replace(dns.setPods(10, noPod), podIP(1)+":", "127.0.0.9:", 1)
	dns.setAdditional(dnsmessage.TypeA)

	for endpoint, want := range map[string]string{
		"pinned:7":              "127.0.0.8:7",
		"cache:7":               "127.0.0.2:7",
		"cache:7?transport=tcp": "127.0.0.2:7",
		"_grpc._tcp.cache":      pods,
		"cache":                 pods,
		"cache?transport=tcp":   pods,
	} {
		newPoller(t, "dnspoll:///"+endpoint).want(want)
	}
	newPoller(t, "dnspoll:///cache.:7").wantError("no such host")
	newPoller(t, dns.target("cache:7")).wantError("no such host")
}
