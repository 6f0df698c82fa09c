package zookeeper

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"
)

var (
	errDisconnected = errors.New("lost the connection")
	errNotZooKeeper = errors.New("the answer is not ZooKeeper's; check the port, and whether it needs TLS")
)

// A link hands the zk package one open connection, and reports when that fails.
// It stands in for zk's host provider, dialer and socket.
//
// It also keeps zk from the faults named below, each with the test that shows
// it. They are in go-zookeeper/zk v1.0.4 and, by its source, in Shopify's fork
// at v1.0.13.
type link struct {
	net.Conn
	reader *bufio.Reader
	fail   context.CancelCauseFunc
	// spent is closed when zk asks for a second server.
	spent chan struct{}

	// Only zk touches these, from one goroutine at a time.
	serversAsked int
	greeted      bool
	header       []byte // what zk has yet to read of the current message's header
	bodyLeft     int64
}

func (*link) Init([]string) error { return nil }
func (*link) Len() int            { return 1 }
func (*link) Connected()          {}

func (l *link) Next() (server string, retryStart bool) {
	l.serversAsked++
	if l.serversAsked == 2 {
		_ = l.broke(net.ErrClosed)
		close(l.spent)
	}
	return l.RemoteAddr().String(), l.serversAsked > 1
}

func (l *link) dial(string, string, time.Duration) (net.Conn, error) {
	if l.serversAsked > 1 {
		return nil, errDisconnected
	}
	return l, nil
}

func (l *link) Read(p []byte) (int, error) {
	if len(l.header) == 0 && l.bodyLeft == 0 {
		if err := l.readHeader(); err != nil {
			return 0, l.broke(err)
		}
	}
	if len(l.header) > 0 {
		n := copy(p, l.header)
		l.header = l.header[n:]
		return n, nil
	}
	n, err := l.reader.Read(p[:min(int64(len(p)), l.bodyLeft)])
	l.bodyLeft -= int64(n)
	return n, l.broke(err)
}

// readHeader starts the next message.
func (l *link) readHeader() error {
	const headerSize = 4 + 4 + 8 + 4 // length, xid, zxid, error
	if !l.greeted {
		if err := l.checkGreeting(); err != nil {
			return err
		}
	}
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(l.reader, header); err != nil {
		return err
	}
	bodySize := 4 + int64(binary.BigEndian.Uint32(header)) - headerSize
	// zk's recvLoop panics at a reply shorter than a header (TestAnswersThatAreNoGreeting).
	if bodySize < 0 {
		return errNotZooKeeper
	}
	// recvLoop stores a reply's zxid while sendSetWatches reads it, with no lock
	// (TestRepliesOvertakeZksStartUp). zk needs it only to reconnect, and skips a zero.
	if l.greeted {
		clear(header[8:16])
	}
	l.header, l.bodyLeft, l.greeted = header, bodySize, true
	return nil
}

// Write leaves zk to learn of a failure from Read. Its sendData answers a request
// that it failed to write but keeps it, so flushRequests answers it again, and
// can block for good (TestAWriteFailsWhileZkCloses).
func (l *link) Write(p []byte) (int, error) {
	_, err := l.Conn.Write(p)
	_ = l.broke(err)
	return len(p), nil
}

// checkGreeting refuses another kind of server. zk's authenticate allocates
// whatever lengths it finds in the answer, and its sendLoop panics at a session
// with no timeout (TestAnswersThatAreNoGreeting).
func (l *link) checkGreeting() error {
	const maxSize = 256
	var greeting struct {
		Size, _      uint32
		Timeout      int32
		Session      int64
		PasswordSize uint32
	}
	start, err := l.reader.Peek(4)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return fmt.Errorf("%w before any answer; the server may be starting, need TLS, or have reached maxClientCnxns", err)
	}
	if err != nil {
		return err
	}
	if size := binary.BigEndian.Uint32(start); size > maxSize || 4+int(size) < binary.Size(greeting) {
		return errNotZooKeeper
	}
	if start, err = l.reader.Peek(binary.Size(greeting)); err != nil {
		return err
	}
	if _, err := binary.Decode(start, binary.BigEndian, &greeting); err != nil {
		return err
	}
	if greeting.PasswordSize > maxSize || greeting.Session != 0 && greeting.Timeout <= 0 {
		return errNotZooKeeper
	}
	return nil
}

func (l *link) broke(err error) error {
	if err != nil {
		l.fail(fmt.Errorf("%w to %s: %w", errDisconnected, l.RemoteAddr(), err))
	}
	return err
}
