package liveness

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"
)

// A Conn is a client's HTTP/2 connection, on which the peer can be asked for a sign of life.
type Conn struct {
	net.Conn
	observer Observer

	unanswered atomic.Bool // nothing has been read since the latest Ask
	askWaits   atomic.Bool // the SETTINGS frame of an Ask is yet to be written
	everAsked  atomic.Bool

	unfinished  atomic.Int64
	streamLimit atomic.Uint32
	open        openStreams // stays empty unless the peer has a limit

	// writeTurn is full while someone writes, and guards written. It is not a mutex,
	// because a write can block, and waiting for a mutex stops a synctest clock.
	writeTurn chan struct{}
	written   frameScanner

	read frameScanner // gRPC reads from one goroutine
}

func newConn(conn net.Conn, observer Observer) *Conn {
	return &Conn{
		Conn:      conn,
		observer:  observer,
		writeTurn: make(chan struct{}, 1),
		written:   frameScanner{remaining: clientPrefaceLength},
	}
}

// Ask asks the peer for a sign of life, unless an earlier Ask is still unanswered. It does not block.
func (c *Conn) Ask() {
	if c.unanswered.Swap(true) || c.askWaits.Swap(true) {
		return
	}
	c.everAsked.Store(true)
	// A write that comes first takes the frame with it. If this one fails, so will gRPC's next read.
	go c.Write(nil) //nolint:errcheck // See above.
}

// Unanswered reports whether the peer has been asked, and has sent nothing since.
func (c *Conn) Unanswered() bool { return c.unanswered.Load() }

// Unfinished returns how many calls were ever sent that the peer has not finished with
// trailers. Those are the calls that are open, and all that were cancelled or timed out.
func (c *Conn) Unfinished() int64 { return c.unfinished.Load() }

// Abandoned returns how many of the unfinished calls are no longer open. It is only
// meaningful if the peer has a limit on streams.
func (c *Conn) Abandoned() int64 { return c.Unfinished() - c.open.count() }

// StreamLimit returns the peer's limit on concurrent streams, or zero if it has set none.
func (c *Conn) StreamLimit() int64 { return int64(c.streamLimit.Load()) }

// Write writes p. If an Ask waits, its frame goes in at the first place where HTTP/2 allows one.
func (c *Conn) Write(p []byte) (int, error) {
	c.writeTurn <- struct{}{}
	defer func() { <-c.writeTurn }()
	if !c.askWaits.Load() {
		return c.scanAndWrite(p)
	}

	preview, split := c.written, 0
	for split < len(p) && !preview.allowsNewFrame() {
		split += preview.scanFrame(p[split:])
	}
	before, err := c.scanAndWrite(p[:split])
	if err != nil || !c.written.allowsNewFrame() {
		return before, err
	}
	c.askWaits.Store(false)
	if _, err := c.Conn.Write(emptySettings[:]); err != nil {
		return before, err
	}
	after, err := c.scanAndWrite(p[split:])
	return before + after, err
}

func (c *Conn) scanAndWrite(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	// The scan comes first, or a stream's end could be read before its start was noted.
	// A write that fails ends the connection.
	for rest := p; len(rest) > 0; {
		rest = rest[c.written.scanFrame(rest):]
		if c.written.endedAFrame() {
			c.noteFrameWritten()
		}
	}
	return c.Conn.Write(p)
}

func (c *Conn) noteFrameWritten() {
	switch c.written.frameType() {
	case typeHeaders:
		c.unfinished.Add(1)
		if c.StreamLimit() > 0 {
			c.open.add(c.written.streamID())
		}
	case typeReset:
		c.open.remove(c.written.streamID())
	}
}

// Read reads into p, and tells the observer.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.noteRead(p[:n])
	}
	return n, err
}

func (c *Conn) noteRead(p []byte) {
	for len(p) > 0 {
		p = p[c.read.scanFrame(p):]
		if c.read.endedAFrame() {
			c.noteFrameRead()
		}
	}
	// The load spares most reads a write to shared memory.
	c.observer.Heard(c, c.unanswered.Load() && c.unanswered.Swap(false))
}

func (c *Conn) noteFrameRead() {
	if limit, found := c.read.streamLimit(); found {
		c.streamLimit.Store(limit)
	} else if c.read.isTrailers() {
		c.unfinished.Add(-1)
		c.open.remove(c.read.streamID())
	} else if c.read.frameType() == typeReset {
		c.open.remove(c.read.streamID())
	} else if c.read.isObjection() && c.everAsked.Load() {
		c.observer.Objected()
	}
}

// SyscallConn lets channelz report the socket's options.
func (c *Conn) SyscallConn() (syscall.RawConn, error) {
	if socket, ok := c.Conn.(syscall.Conn); ok {
		return socket.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}
