package liveness

import (
	"net"

	"google.golang.org/grpc/mem"
)

// A readyReader takes a buffer from a pool only once there is something to read.
// grpc-go reads plain sockets in that way, and any connection that has this method.
// For all others it keeps 32 kB, even while they are idle.
type readyReader interface {
	ReadOnReady(size int, pool mem.BufferPool) (buffer *[]byte, n int, err error)
}

// readyReaderOf returns nil if gRPC would keep a buffer for conn anyway.
func readyReaderOf(conn net.Conn) readyReader {
	if reader, ok := conn.(readyReader); ok {
		return reader
	}
	return newSocketReader(conn)
}

// A readyConn is a Conn that is also a readyReader.
type readyConn struct {
	*Conn
	reader readyReader
}

func (c readyConn) ReadOnReady(size int, pool mem.BufferPool) (*[]byte, int, error) {
	buffer, n, err := c.reader.ReadOnReady(size, pool)
	if n > 0 {
		c.noteRead((*buffer)[:n])
	}
	return buffer, n, err
}
