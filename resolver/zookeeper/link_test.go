package zookeeper

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestAnswersThatAreNoGreeting(t *testing.T) {
	t.Parallel()
	greeting := func(size, version, timeout, passwordSize int32) func([]byte) []byte {
		return func([]byte) []byte {
			const session = 1
			start, _ := binary.Append(nil, binary.BigEndian, []int32{size, version, timeout, 0, session, passwordSize})
			return append(start, make([]byte, 16)...)
		}
	}
	const notZooKeeper = "the answer is not ZooKeeper's"
	for name, test := range map[string]struct {
		answer func(request []byte) []byte
		cause  string
	}{
		"an echo":            {func(request []byte) []byte { return request }, notZooKeeper},
		"no timeout":         {greeting(36, 0, 0, 16), notZooKeeper},
		"a negative timeout": {greeting(36, 0, -1, 16), notZooKeeper},
		"another version":    {greeting(36, 1, 4000, 16), notZooKeeper},
		"a huge password":    {greeting(36, 0, 4000, 1<<30), notZooKeeper},
		"too short":          {greeting(8, 0, 4000, 16), notZooKeeper},
		"a reply too short": {func(request []byte) []byte {
			return append(greeting(36, 0, 4000, 16)(request), make([]byte, 20)...)
		}, notZooKeeper},
		"silence": {func([]byte) []byte { return nil }, "maxClientCnxns"},
	} {
		t.Run(name, func(t *testing.T) {
			listener := testkit.Listen(t, "127.0.0.1:0")
			go func() {
				for {
					conn, err := listener.Accept()
					if err != nil {
						return
					}
					const requestSize = 48
					request := make([]byte, requestSize)
					if _, err := io.ReadFull(conn, request); err == nil {
						if answer := test.answer(request); answer != nil {
							_, _ = conn.Write(answer)
							_, _ = io.Copy(io.Discard, conn)
						}
					}
					conn.Close()
				}
			}()
			startFleet(t).dial(t, targetAt(listener.Addr().String(), ""), `{}`).awaitFailure(test.cause)
		})
	}
}

func TestLinkChangesOnlyTheZxidOfReplies(t *testing.T) {
	words := func(words ...int32) []byte {
		data, _ := binary.Append(nil, binary.BigEndian, words)
		return data
	}
	stream := func(zxid int32) []byte {
		greeting := words(36, 0, 4000, 7, 7, 16, 1, 2, 3, 4)
		return slices.Concat(greeting, words(16, 1, zxid, zxid, 0), words(24, 2, zxid, zxid, -101, 8, 9), words(16, 3, zxid, zxid, 0))
	}
	l := &link{reader: bufio.NewReader(iotest.OneByteReader(bytes.NewReader(stream(5))))}
	got := make([]byte, len(stream(5)))
	if _, err := io.ReadFull(iotest.HalfReader(l), got); err != nil || !bytes.Equal(got, stream(0)) {
		t.Errorf("read %x, %v; want %x", got, err, stream(0))
	}
}
