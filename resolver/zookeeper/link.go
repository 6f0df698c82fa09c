package zookeeper

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"time"
)

var errDisconnected = errors.New("lost the connection")

// A link hands the zk package one open connection, and reports when that fails.
// It stands in for zk's host provider, dialer and socket.
type link struct {
	net.Conn
	reader *bufio.Reader
	fail   context.CancelCauseFunc
	// spent is closed when zk asks for a second server.
	spent chan struct{}

	// Only zk touches these, from one goroutine at a time.
	serversAsked int
	greeted      bool
}

func (*link) Init([]string) error { return nil }
func (*link) Len() int            { return 1 }
func (*link) Connected()          {}

func (l *link) Next() (server string, retryStart bool) {
	if l.serversAsked++; l.serversAsked == 2 {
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
	if !l.greeted {
		l.greeted = true
		if err := l.checkGreeting(); err != nil {
			return 0, l.broke(err)
		}
	}
	n, err := l.reader.Read(p)
	return n, l.broke(err)
}

// Write leaves zk to learn of a failure from Read. It would answer a failed
// request once for each, and can block for good on the extra answer.
func (l *link) Write(p []byte) (int, error) {
	_, err := l.Conn.Write(p)
	_ = l.broke(err)
	return len(p), nil
}

// checkGreeting refuses another kind of server. zk would take the first four
// bytes of its answer for a length, and allocate up to 4 GB.
func (l *link) checkGreeting() error {
	const maxGreetingSize = 256
	length, err := l.reader.Peek(4)
	if err == nil && binary.BigEndian.Uint32(length) > maxGreetingSize {
		return errors.New("the answer is not ZooKeeper's; check the port, and whether it needs TLS")
	}
	return err
}

func (l *link) broke(err error) error {
	if err != nil {
		l.fail(fmt.Errorf("%w to %s: %w", errDisconnected, l.RemoteAddr(), err))
	}
	return err
}
