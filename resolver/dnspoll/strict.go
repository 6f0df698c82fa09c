package dnspoll

import (
	"errors"
	"fmt"
	"net"

	"golang.org/x/net/dns/dnsmessage"
)

// strictConn closes two gaps in net.Resolver.StrictErrors, which covers only
// time-outs, socket errors and SERVFAIL. If one of the A and AAAA queries gets
// another code, such as REFUSED, the resolver returns the other's addresses as
// the whole answer. It also accepts an answer that was cut short over TCP.
// Either would shrink the ring, so both are turned into socket errors.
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
	if fault := checkHeader(c, p[:n]); fault != nil {
		return 0, fault
	}
	return n, err
}

// A strictTCPConn carries one answer, after two bytes that give its length.
type strictTCPConn struct {
	net.Conn
	start []byte // what has been read, up to the end of the header
}

func (c *strictTCPConn) Read(p []byte) (int, error) {
	const lengthSize, headerSize = 2, 12
	n, err := c.Conn.Read(p)
	c.start = append(c.start, p[:min(n, lengthSize+headerSize-len(c.start))]...)
	if len(c.start) > lengthSize {
		if fault := checkHeader(c, c.start[lengthSize:]); fault != nil {
			return 0, fault
		}
	}
	return n, err
}

func checkHeader(conn net.Conn, message []byte) error {
	var parser dnsmessage.Parser
	header, err := parser.Start(message)
	server := conn.RemoteAddr()
	switch {
	case err != nil:
		return nil // The header is incomplete, which is for the resolver to judge.
	case header.RCode != dnsmessage.RCodeSuccess && header.RCode != dnsmessage.RCodeNameError:
		err = fmt.Errorf("the server answered %v", header.RCode)
	case header.Truncated && server.Network() == "tcp":
		err = errors.New("the records do not fit in one DNS message")
	default:
		return nil
	}
	return &net.OpError{Op: "read", Net: server.Network(), Addr: server, Err: err}
}
