package liveness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestUnknownCredentialsAreNotGuessed(t *testing.T) {
	if got := Bundle(balancer.BuildOptions{}, new(recordingObserver)); got != nil {
		t.Errorf("the bundle is %#v", got)
	}
}

func handshake(t *testing.T, observer Observer, raw net.Conn) net.Conn {
	creds := Bundle(balancer.BuildOptions{DialCreds: insecure.NewCredentials()}, observer).TransportCredentials()
	conn, _, err := creds.Clone().ClientHandshake(context.Background(), "", raw)
	testkit.Must(t, err)
	return conn
}

func socketPair(t *testing.T) (client, server net.Conn) {
	listener := testkit.Listen(t, "127.0.0.1:0")
	client, err := net.Dial("tcp", listener.Addr().String())
	testkit.Must(t, err)
	server, err = listener.Accept()
	testkit.Must(t, err)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

type decliningObserver struct{ recordingObserver }

func (*decliningObserver) Connected(*Conn) bool { return false }

func TestDeclinedConnectionIsNotWrapped(t *testing.T) {
	raw, _ := socketPair(t)
	if got := handshake(t, new(decliningObserver), raw); got != raw {
		t.Errorf("the connection is a %T", got)
	}
}

func TestAskIsWrittenOnceAndAnyByteAnswersIt(t *testing.T) {
	raw, server := socketPair(t)
	observer := new(recordingObserver)
	conn := handshake(t, observer, raw)
	greeting := append(make([]byte, clientPrefaceLength), clientFrames(nil)...)
	_, err := conn.Write(greeting)
	testkit.Must(t, err)

	wire := observer.conn.Load()
	wire.Ask()
	received := make([]byte, len(greeting)+len(emptySettings))
	_, err = io.ReadFull(server, received)
	testkit.Must(t, err)
	wire.Ask()
	if got := [headerLength]byte(received[len(greeting):]); got != emptySettings || !wire.Unanswered() || wire.askWaits.Load() {
		t.Fatalf("the server got %v; unanswered: %v; asked again: %v", got, wire.Unanswered(), wire.askWaits.Load())
	}

	_, err = server.Write([]byte{0, 0})
	testkit.Must(t, err)
	for range 2 {
		_, err = conn.Read(make([]byte, 1))
		testkit.Must(t, err)
	}
	if wire.Unanswered() || observer.reads.Load() != 2 || observer.answers.Load() != 1 {
		t.Errorf("unanswered: %v; %d reads and %d answers", wire.Unanswered(), observer.reads.Load(), observer.answers.Load())
	}
}

func TestAskDoesNotWaitForABlockedWrite(t *testing.T) {
	raw, server := net.Pipe()
	defer server.Close()
	c := newConn(raw, new(recordingObserver))
	wrote := make(chan error)
	go func() {
		_, err := c.Write(make([]byte, 100))
		wrote <- err
	}()
	_, err := server.Read(make([]byte, 1))
	testkit.Must(t, err)
	c.Ask()
	testkit.Must(t, c.Close())
	if err := <-wrote; !errors.Is(err, io.ErrClosedPipe) || !c.Unanswered() {
		t.Errorf("the write ended with %v; unanswered: %v", err, c.Unanswered())
	}
}

// A countingPool sends 1 for each buffer that is taken, and -1 for each that is returned.
type countingPool struct{ events chan int }

func (p countingPool) Get(size int) *[]byte { p.events <- 1; return new(make([]byte, size)) }
func (p countingPool) Put(*[]byte)          { p.events <- -1 }

func TestIdleSocketHoldsNoBuffer(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("grpc-go does without a buffer only on Linux")
	}
	raw, server := socketPair(t)
	observer := new(recordingObserver)
	reader := handshake(t, observer, raw).(readyReader)
	pool := countingPool{events: make(chan int, 100)}
	read := make(chan string)
	go func() {
		buffer, n, err := reader.ReadOnReady(64, pool)
		if err != nil {
			read <- err.Error()
			return
		}
		read <- string((*buffer)[:n])
	}()
	if taken, returned := <-pool.events, <-pool.events; taken+returned != 0 {
		t.Error("it kept a buffer while it waited")
	}
	_, err := fmt.Fprint(server, "hello")
	testkit.Must(t, err)
	if got := <-read; got != "hello" || observer.reads.Load() != 1 {
		t.Errorf("it read %q, and told of %d reads", got, observer.reads.Load())
	}

	// gRPC ends a read with a deadline, and learns from io.EOF that the server has closed.
	testkit.Must(t, raw.SetReadDeadline(time.Unix(1, 0)))
	if _, _, err := reader.ReadOnReady(64, mem.DefaultBufferPool()); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("past the deadline: %v", err)
	}
	testkit.Must(t, raw.SetReadDeadline(time.Time{}))
	testkit.Must(t, server.Close())
	if _, _, err := reader.ReadOnReady(64, mem.DefaultBufferPool()); !errors.Is(err, io.EOF) {
		t.Errorf("after the server closed: %v", err)
	}
}

// A TLS connection gives out its socket too, but reading that would give encrypted bytes.
func TestOnlyPlainSocketsAreReadDirectly(t *testing.T) {
	raw, _ := socketPair(t)
	type encrypted struct{ *net.TCPConn }
	conn := handshake(t, new(recordingObserver), encrypted{raw.(*net.TCPConn)})
	if _, direct := conn.(readyReader); direct {
		t.Error("the socket is read directly")
	}
	if _, err := conn.(*Conn).SyscallConn(); err != nil {
		t.Errorf("channelz cannot see the socket: %v", err)
	}
}
