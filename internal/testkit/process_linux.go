package testkit

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// dieWithParent covers a test binary that panics or is killed before its cleanups run.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// NewNetwork gives a process a network namespace of its own, and ends it with its parent.
func NewNetwork() *syscall.SysProcAttr {
	attributes := dieWithParent()
	attributes.Cloneflags = syscall.CLONE_NEWNET
	if os.Getuid() != 0 {
		attributes.Cloneflags |= syscall.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	return attributes
}

// RaiseLoopback brings up lo, which is down in a new namespace.
func RaiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
