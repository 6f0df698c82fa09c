package testkit

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
)

// A Wiretap counts what a server sends on a channel's plaintext connections to it.
type Wiretap struct {
	// Address is the server's. Connections to others are not counted.
	Address string

	Connections atomic.Int32
	// Answers counts acknowledgements of SETTINGS, but for each connection's first, which is part of its greeting.
	Answers atomic.Int32
	GoAways atomic.Int32
}

// DialOption puts the tap on a channel.
func (w *Wiretap) DialOption() grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil || address != w.Address {
			return conn, err
		}
		w.Connections.Add(1)
		copied, copyTo := io.Pipe()
		go w.countFrames(copied)
		return tappedConn{conn, copyTo}, nil
	})
}

func (w *Wiretap) countFrames(from *io.PipeReader) {
	defer from.Close()
	greeted := false
	for {
		header, err := http2.ReadFrameHeader(from)
		if err != nil {
			return
		}
		switch {
		case header.Type == http2.FrameGoAway:
			w.GoAways.Add(1)
		case header.Type == http2.FrameSettings && header.Flags.Has(http2.FlagSettingsAck):
			if greeted {
				w.Answers.Add(1)
			}
			greeted = true
		}
		_, _ = io.CopyN(io.Discard, from, int64(header.Length)) // If this fails, so does the next read.
	}
}

type tappedConn struct {
	net.Conn
	copyTo *io.PipeWriter
}

func (c tappedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	_, _ = c.copyTo.Write(p[:n]) // It fails only after Close.
	return n, err
}

func (c tappedConn) Close() error {
	_ = c.copyTo.Close()
	return c.Conn.Close()
}

// AwaitAnswers makes calls that are [HeldBack], until the watchdog has had so many answers.
func (w *Wiretap) AwaitAnswers(t testing.TB, answers int32, hold time.Duration, call func(grpc.CallOption)) {
	t.Helper()
	for calls := int32(0); w.Answers.Load() < answers && !t.Failed(); calls++ {
		if calls == 10*answers {
			t.Fatalf("after %d calls, the watchdog has had %d answers", calls, w.Answers.Load())
		}
		time.Sleep(hold / 4) // A frame that trailed the last call would end the next one's watch.
		call(HeldBack(hold))
	}
}

// HeldBack makes a call wait between its pick and its first byte, as slow credentials do.
// That is a sure way to have the watchdog ask. Many servers send some frame as soon as
// they have read a request, and then a slow call leaves it nothing to ask.
func HeldBack(wait time.Duration) grpc.CallOption {
	return grpc.PerRPCCredentials(slowCredentials(wait))
}

type slowCredentials time.Duration

func (wait slowCredentials) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	time.Sleep(time.Duration(wait))
	return nil, nil
}

func (slowCredentials) RequireTransportSecurity() bool { return false }
