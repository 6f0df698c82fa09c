package liveness

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"google.golang.org/grpc/mem"
)

// A socketReader is the readyReader of a plain socket. The arguments and results
// of a read are kept in its fields, so that a read allocates nothing.
type socketReader struct {
	socket  syscall.RawConn
	tryRead func(fd uintptr) (done bool)

	size   int
	pool   mem.BufferPool
	buffer *[]byte
	n      int
	err    error
}

// newSocketReader returns nil unless conn is a plain socket. It goes by the type,
// because a TLS connection gives out its socket too, whose bytes are encrypted.
func newSocketReader(conn net.Conn) readyReader {
	var socket syscall.RawConn
	var err error
	switch conn := conn.(type) {
	case *net.TCPConn:
		socket, err = conn.SyscallConn()
	case *net.UnixConn:
		socket, err = conn.SyscallConn()
	default:
		return nil
	}
	if err != nil {
		return nil
	}
	r := &socketReader{socket: socket}
	r.tryRead = r.readIfReady
	return r
}

func (r *socketReader) ReadOnReady(size int, pool mem.BufferPool) (*[]byte, int, error) {
	r.size, r.pool = size, pool
	if err := r.socket.Read(r.tryRead); err != nil {
		return nil, 0, err
	}
	buffer := r.buffer
	r.buffer = nil
	switch {
	case r.err != nil:
		return nil, 0, os.NewSyscallError("read", r.err)
	case r.n == 0:
		return nil, 0, io.EOF
	default:
		return buffer, r.n, nil
	}
}

// readIfReady keeps its buffer only if it read something into it.
func (r *socketReader) readIfReady(fd uintptr) (done bool) {
	buffer := r.pool.Get(r.size)
	r.n, r.err = syscall.Read(int(fd), *buffer)
	for errors.Is(r.err, syscall.EINTR) {
		r.n, r.err = syscall.Read(int(fd), *buffer)
	}
	if r.n > 0 {
		r.buffer = buffer
		return true
	}
	r.pool.Put(buffer)
	return !errors.Is(r.err, syscall.EAGAIN)
}
