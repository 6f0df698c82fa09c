package dnspoll

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/net/dns/dnsmessage"
)

// strictConn closes the gaps in net.Resolver.StrictErrors, which covers only
// time-outs, socket errors and SERVFAIL. If one of the A and AAAA queries gets
// another code, a referral or a broken message, the resolver returns the other's
// addresses as the whole answer. It also accepts an answer that was cut short
// over TCP. Each would shrink the ring, so all are turned into socket errors.
func strictConn(conn net.Conn) net.Conn {
	// The resolver frames messages by whether it has a net.PacketConn.
	if udp, ok := conn.(*net.UDPConn); ok {
		return strictUDPConn{udp}
	}
	return &strictTCPConn{Conn: conn}
}

type strictUDPConn struct{ *net.UDPConn }

func (c strictUDPConn) Read(p []byte) (int, error) {
	n, err := c.UDPConn.Read(p)
	if err != nil {
		return n, err
	}
	if fault := checkAnswer(p[:n]); fault != nil && !errors.Is(fault, errTruncated) && !errors.Is(fault, errNoHeader) {
		return 0, socketError(c, fault)
	}
	return n, nil // The resolver asks again over TCP, or waits for another datagram.
}

// A strictTCPConn carries one answer, after two bytes that give its length.
type strictTCPConn struct {
	net.Conn
	checked io.Reader
}

func (c *strictTCPConn) Read(p []byte) (int, error) {
	if c.checked == nil {
		var length [2]byte
		_, err := io.ReadFull(c.Conn, length[:])
		message := make([]byte, binary.BigEndian.Uint16(length[:]))
		if err == nil {
			_, err = io.ReadFull(c.Conn, message)
		}
		if err == nil {
			err = checkAnswer(message)
		}
		if err != nil {
			return 0, socketError(c, err)
		}
		c.checked = bytes.NewReader(append(length[:], message...))
	}
	return c.checked.Read(p)
}

var (
	errNoHeader  = errors.New("the answer is not a DNS message")
	errTruncated = errors.New("the records do not fit in one DNS message")
)

func checkAnswer(message []byte) error {
	var parser dnsmessage.Parser
	header, err := parser.Start(message)
	switch {
	case err != nil:
		return errNoHeader
	case header.RCode != dnsmessage.RCodeSuccess && header.RCode != dnsmessage.RCodeNameError:
		return fmt.Errorf("the server answered %v", header.RCode)
	case header.Truncated:
		return errTruncated
	}
	var records []dnsmessage.Resource
	if err = parser.SkipAllQuestions(); err == nil {
		records, err = parser.AllAnswers()
	}
	switch {
	case err != nil:
		return fmt.Errorf("the answer is malformed: %w", err)
	case header.RCode == dnsmessage.RCodeSuccess && len(records) == 0 && !header.Authoritative && !header.RecursionAvailable:
		return errors.New("the server neither holds the name nor recurses")
	}
	return nil
}

func socketError(conn net.Conn, err error) error {
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return err
	}
	return &net.OpError{Op: "read", Net: conn.RemoteAddr().Network(), Addr: conn.RemoteAddr(), Err: err}
}
