package dnspoll

import (
	"encoding/binary"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"unsafe"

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
	if err := syscall.Mount(writeFile(t, "file", text), path, "", syscall.MS_BIND, ""); err != nil {
		t.Skipf("cannot mount a file at %s: %v", path, err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(path, 0) })
}

// raiseLoopback brings up the interface, which is down in a new network.
func raiseLoopback(t *testing.T) {
	t.Helper()
	if lo, err := net.InterfaceByName("lo"); err == nil && lo.Flags&net.FlagUp != 0 {
		return
	}
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_DGRAM, 0)
	testkit.Must(t, err)
	defer syscall.Close(socket)
	request := [40]byte{'l', 'o'} // a struct ifreq
	binary.NativeEndian.PutUint16(request[syscall.IFNAMSIZ:], syscall.IFF_UP)
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(socket), syscall.SIOCSIFFLAGS, uintptr(unsafe.Pointer(&request))); errno != 0 {
		t.Skipf("cannot bring up loopback: %v", errno)
	}
}

func TestSystemServersSearchDomainsAndHostsFileApply(t *testing.T) {
	t.Parallel()
	if !isolate(t) {
		return
	}
	raiseLoopback(t)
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
