package liveness

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"
)

// A recordingObserver accepts every connection.
type recordingObserver struct {
	conn                       atomic.Pointer[Conn]
	reads, answers, objections atomic.Int32
}

func (o *recordingObserver) Connected(c *Conn) bool { o.conn.Store(c); return true }
func (o *recordingObserver) Objected()              { o.objections.Add(1) }

func (o *recordingObserver) Heard(_ *Conn, isAnswer bool) {
	o.reads.Add(1)
	if isAnswer {
		o.answers.Add(1)
	}
}

// A bufferConn reads what was written to it.
type bufferConn struct {
	net.Conn
	buffer bytes.Buffer
}

func (c *bufferConn) Read(p []byte) (int, error)  { return c.buffer.Read(p) }
func (c *bufferConn) Write(p []byte) (int, error) { return c.buffer.Write(p) }

// clientFrames returns what a client might send. None of its frames is an empty SETTINGS.
func clientFrames(script []byte) []byte {
	var out bytes.Buffer
	framer := http2.NewFramer(&out, nil)
	_ = framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1})
	for _, step := range script {
		// Payloads look like frames, to mislead a scanner that has lost its place.
		payload := bytes.Repeat(emptySettings[:], int(step)/8)
		switch step % 8 {
		case 0, 1:
			_ = framer.WriteData(1, false, payload)
		case 2:
			_ = framer.WriteData(1, false, make([]byte, int(step)*400))
		case 3:
			_ = framer.WritePing(false, [8]byte{})
		case 4:
			_ = framer.WriteSettingsAck()
		default:
			continuations := int(step%8 - 5)
			_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: payload, EndHeaders: continuations == 0})
			for left := continuations - 1; left >= 0; left-- {
				_ = framer.WriteContinuation(1, left == 0, payload)
			}
		}
	}
	return out.Bytes()
}

// withoutAsks reads frames as a strict server would, and returns the bytes of all but the empty SETTINGS.
func withoutAsks(t *testing.T, sent []byte) (rest []byte, asks int) {
	reader := bytes.NewReader(sent)
	framer := http2.NewFramer(nil, reader)
	framer.SetMaxReadFrameSize(1 << 20)
	for {
		start := len(sent) - reader.Len()
		frame, err := framer.ReadFrame()
		if errors.Is(err, io.EOF) {
			return rest, asks
		} else if err != nil {
			t.Fatalf("at byte %d: %v (%v)", start, err, framer.ErrorDetail())
		}
		if settings, ok := frame.(*http2.SettingsFrame); ok && !settings.IsAck() && settings.NumSettings() == 0 && start > 0 {
			asks++
		} else {
			rest = append(rest, sent[start:len(sent)-reader.Len()]...)
		}
	}
}

func FuzzAsksGoBetweenFrames(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	for seed := range uint64(100) {
		script := make([]byte, random.IntN(20))
		for i := range script {
			script[i] = byte(random.Uint32())
		}
		f.Add(script, seed)
	}
	f.Fuzz(func(t *testing.T, script []byte, seed uint64) {
		frames := clientFrames(script[:min(len(script), 64)])
		random := rand.New(rand.NewPCG(seed, 0))
		var sent bufferConn
		c := newConn(&sent, new(recordingObserver))
		wantAsks := 0
		for rest := append([]byte(http2.ClientPreface), frames...); len(rest) > 0; {
			if random.IntN(3) == 0 && !c.askWaits.Swap(true) {
				wantAsks++
			}
			size := min(random.IntN(1<<random.IntN(16)+1), len(rest))
			if n, err := c.Write(rest[:size]); n != size || err != nil {
				t.Fatalf("wrote %d of %d bytes: %v", n, size, err)
			}
			rest = rest[size:]
		}
		afterPreface, found := bytes.CutPrefix(sent.buffer.Bytes(), []byte(http2.ClientPreface))
		rest, asks := withoutAsks(t, afterPreface)
		if !found || !bytes.Equal(rest, frames) || asks != wantAsks {
			t.Errorf("preface intact: %v; frames intact: %v; %d asks, want %d", found, bytes.Equal(rest, frames), asks, wantAsks)
		}
	})
}

func FuzzAnyBytesAreReadUnchanged(f *testing.F) {
	f.Add(goAway(http2.ErrCodeEnhanceYourCalm, "calm"), uint8(1))
	f.Add(bytes.Repeat([]byte{0, 0, 1, typeGoAway}, 20), uint8(7))
	f.Fuzz(func(t *testing.T, received []byte, size uint8) {
		whole, _ := objectionsIn(t, received, len(received)+1)
		inPieces, got := objectionsIn(t, received, int(size)+1)
		if !bytes.Equal(got, received) || whole != inPieces {
			t.Errorf("read %q, with %d objections; read whole it has %d", got, inPieces, whole)
		}
	})
}

// objectionsIn reads bytes in pieces, on a connection whose peer has been asked.
func objectionsIn(t *testing.T, received []byte, pieceSize int) (objections int, read []byte) {
	var peer bufferConn
	peer.buffer.Write(received)
	observer := new(recordingObserver)
	c := newConn(&peer, observer)
	c.everAsked.Store(true)
	for piece := make([]byte, pieceSize); peer.buffer.Len() > 0; {
		n, err := c.Read(piece)
		if err != nil {
			t.Fatal(err)
		}
		read = append(read, piece[:n]...)
	}
	return int(observer.objections.Load()), read
}

func goAway(code http2.ErrCode, debugData string) []byte {
	var out bytes.Buffer
	_ = http2.NewFramer(&out, nil).WriteGoAway(1, code, []byte(debugData))
	return out.Bytes()
}

func TestOnlyEnhanceYourCalmIsAnObjection(t *testing.T) {
	var inData bytes.Buffer
	_ = http2.NewFramer(&inData, nil).WriteData(1, false, goAway(http2.ErrCodeEnhanceYourCalm, ""))
	for name, tc := range map[string]struct {
		frame []byte
		want  int
	}{
		"no debug data":   {goAway(http2.ErrCodeEnhanceYourCalm, ""), 1},
		"long debug data": {goAway(http2.ErrCodeEnhanceYourCalm, strings.Repeat("too much overhead", 9)), 1},
		"about keepalive": {goAway(http2.ErrCodeEnhanceYourCalm, "too_many_pings"), 0},
		"a graceful stop": {goAway(http2.ErrCodeNo, ""), 0},
		"in a payload":    {inData.Bytes(), 0},
	} {
		for _, pieceSize := range []int{1, 5, 1000} {
			if got, _ := objectionsIn(t, slices.Concat(emptySettings[:], tc.frame, emptySettings[:]), pieceSize); got != tc.want {
				t.Errorf("%s, in pieces of %d: %d objections, want %d", name, pieceSize, got, tc.want)
			}
		}
	}
}

func TestPeerThatWasNeverAskedDoesNotObject(t *testing.T) {
	var peer bufferConn
	peer.buffer.Write(goAway(http2.ErrCodeEnhanceYourCalm, ""))
	observer := new(recordingObserver)
	if _, err := io.ReadAll(newConn(&peer, observer)); err != nil || observer.objections.Load() > 0 {
		t.Errorf("%d objections, and the error %v", observer.objections.Load(), err)
	}
}

func TestStreamLimitAndUnfinishedCallsAreFollowed(t *testing.T) {
	var sent, received bytes.Buffer
	client, server := http2.NewFramer(&sent, nil), http2.NewFramer(&received, nil)
	sent.WriteString(http2.ClientPreface)
	_ = server.WriteSettings(http2.Setting{ID: http2.SettingMaxFrameSize, Val: 16384}, http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 7})
	_ = server.WriteSettingsAck()
	for _, id := range []uint32{1, 3, 5} {
		_ = client.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: []byte("request"), EndHeaders: true})
		_ = client.WriteData(id, true, []byte("message"))
		_ = server.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: []byte("reply"), EndHeaders: true, EndStream: id == 1})
	}
	_ = client.WriteRSTStream(3, http2.ErrCodeCancel)

	c := newConn(new(bufferConn), new(recordingObserver))
	for _, b := range sent.Bytes() {
		_, _ = c.Write([]byte{b})
	}
	for _, b := range received.Bytes() {
		c.noteRead([]byte{b})
	}
	if c.StreamLimit() != 7 || c.Unfinished() != 2 {
		t.Errorf("the limit is %d, and %d calls are unfinished", c.StreamLimit(), c.Unfinished())
	}
}

func TestAStreamThatBothEndsEndIsAbandonedOnce(t *testing.T) {
	var frames bytes.Buffer
	framer := http2.NewFramer(&frames, nil)
	c := newConn(new(bufferConn), new(recordingObserver))
	send := func(error) { _, _ = frames.WriteTo(c) }
	receive := func(error) { c.noteRead(frames.Next(frames.Len())) }
	_, _ = c.Write([]byte(http2.ClientPreface))
	receive(framer.WriteSettings(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 7}))
	for _, id := range []uint32{1, 3, 5, 7, 9, 11} {
		send(framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, EndHeaders: true}))
	}
	send(framer.WriteRSTStream(3, http2.ErrCodeCancel))
	receive(framer.WriteRSTStream(5, http2.ErrCodeCancel))
	send(framer.WriteRSTStream(7, http2.ErrCodeCancel))
	receive(framer.WriteRSTStream(7, http2.ErrCodeCancel))
	receive(framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 9, EndHeaders: true, EndStream: true}))
	send(framer.WriteRSTStream(9, http2.ErrCodeNo))
	if c.Unfinished() != 5 || c.Abandoned() != 3 {
		t.Errorf("%d calls are unfinished, and %d abandoned", c.Unfinished(), c.Abandoned())
	}
}

func TestReadsAndWritesAllocateNothing(t *testing.T) {
	frames := clientFrames([]byte{2, 10, 13, 255})
	c := newConn(new(bufferConn), new(recordingObserver))
	buffer := make([]byte, len(frames))
	if got := testing.AllocsPerRun(10, func() {
		_, _ = c.Write(frames)
		_, _ = c.Read(buffer)
	}); got > 0 {
		t.Errorf("%v allocations", got)
	}
}
