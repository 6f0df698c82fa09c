//go:build !linux

package liveness

import "net"

// newSocketReader returns nil, since grpc-go does without a buffer only on Linux.
func newSocketReader(net.Conn) readyReader { return nil }
