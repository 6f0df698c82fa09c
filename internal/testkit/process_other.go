//go:build !linux

package testkit

import (
	"errors"
	"syscall"
)

func dieWithParent() *syscall.SysProcAttr { return nil }

// NewNetwork returns nil, since only Linux has network namespaces.
func NewNetwork() *syscall.SysProcAttr { return nil }

// RaiseLoopback fails, for the same reason.
func RaiseLoopback() error { return errors.ErrUnsupported }
