package dnspoll

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/grpchash/grpchash/internal/testkit"
)

// Every target that these tests resolve names a server on loopback. Anything
// else that tries DNS would use the default resolver, and is stopped here.
func TestMain(m *testing.M) {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		panic("a test tried to use the system's DNS server")
	}}
	goleak.VerifyTestMain(m)
}

// A fault spoils an answer, and reports whether to send it.
type fault func(answer *dnsmessage.Message) (send bool)

func silence(*dnsmessage.Message) bool { return false }

func failWith(code dnsmessage.RCode) fault {
	return func(answer *dnsmessage.Message) bool {
		answer.RCode, answer.Answers = code, nil
		return true
	}
}

// only limits f to the queries of one type for one name.
func only(name string, qtype dnsmessage.Type, f fault) fault {
	return func(answer *dnsmessage.Message) bool {
		q := answer.Questions[0]
		return q.Name.String() != name+"." || q.Type != qtype || f(answer)
	}
}

// A dnsServer answers over UDP and TCP, on loopback. Names are given to it
// without their final dot.
type dnsServer struct {
	addr string

	mu      sync.Mutex
	hosts   map[string][]string
	srv     []net.SRV // the records of srvService
	fault   fault
	queries map[dnsmessage.Type]int
}

const (
	service    = "cache.test"
	srvService = "_grpc._tcp." + service
)

func startDNS(t *testing.T) *dnsServer {
	t.Helper()
	var udp net.PacketConn
	var tcp net.Listener
	testkit.Eventually(t, "a port that is free for UDP and TCP", func() (err error) {
		if udp, err = net.ListenPacket("udp", "127.0.0.1:0"); err != nil {
			return err
		}
		if tcp, err = net.Listen("tcp", udp.LocalAddr().String()); err != nil {
			udp.Close()
		}
		return err
	})
	s := &dnsServer{addr: tcp.Addr().String(), hosts: map[string][]string{}, queries: map[dnsmessage.Type]int{}}
	var serving sync.WaitGroup
	serving.Go(func() { s.serveUDP(udp) })
	serving.Go(func() { s.serveTCP(tcp) })
	t.Cleanup(func() {
		udp.Close()
		tcp.Close()
		serving.Wait()
	})
	return s
}

func (s *dnsServer) target(rest string) string { return "dnspoll://" + s.addr + "/" + rest }

func (s *dnsServer) change(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *dnsServer) setHost(name string, ips ...string) { s.change(func() { s.hosts[name] = ips }) }
func (s *dnsServer) setSRV(records ...net.SRV)          { s.change(func() { s.srv = records }) }
func (s *dnsServer) setFault(f fault)                   { s.change(func() { s.fault = f }) }

func (s *dnsServer) asked(qtype dnsmessage.Type) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queries[qtype]
}

func (s *dnsServer) serveUDP(conn net.PacketConn) {
	query := make([]byte, 512)
	for {
		n, client, err := conn.ReadFrom(query)
		if err != nil {
			return
		}
		if answer := s.answer(query[:n], 1232); answer != nil {
			_, _ = conn.WriteTo(answer, client)
		}
	}
}

func (s *dnsServer) serveTCP(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		var length uint16
		if binary.Read(conn, binary.BigEndian, &length) == nil {
			query, _ := io.ReadAll(io.LimitReader(conn, int64(length)))
			if answer := s.answer(query, 65535); answer != nil {
				_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
			}
		}
		conn.Close()
	}
}

// answer returns the packed answer, cut to maxSize, or nil to stay silent.
func (s *dnsServer) answer(query []byte, maxSize int) []byte {
	var m dnsmessage.Message
	if m.Unpack(query) != nil || len(m.Questions) != 1 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	q := m.Questions[0]
	s.queries[q.Type]++
	m.Response, m.Authoritative, m.Additionals = true, true, nil
	name := strings.ToLower(strings.TrimSuffix(q.Name.String(), "."))
	if name != srvService && s.hosts[name] == nil {
		m.RCode = dnsmessage.RCodeNameError
	}
	for _, body := range s.recordsLocked(name, q.Type) {
		m.Answers = append(m.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 3600}, Body: body})
	}
	// Real servers vary the order too.
	if s.queries[q.Type]%2 == 0 {
		slices.Reverse(m.Answers)
	}
	if s.fault != nil && !s.fault(&m) {
		return nil
	}
	for {
		if packed, _ := m.Pack(); len(packed) <= maxSize {
			return packed
		}
		m.Truncated, m.Answers = true, m.Answers[:len(m.Answers)/2]
	}
}

func (s *dnsServer) recordsLocked(name string, qtype dnsmessage.Type) (records []dnsmessage.ResourceBody) {
	if name == srvService && qtype == dnsmessage.TypeSRV {
		for _, r := range s.srv {
			records = append(records, &dnsmessage.SRVResource{Target: dnsmessage.MustNewName(r.Target + "."), Port: r.Port, Priority: r.Priority, Weight: r.Weight})
		}
	}
	for _, text := range s.hosts[name] {
		if ip := netip.MustParseAddr(text); ip.Is4() && qtype == dnsmessage.TypeA {
			records = append(records, &dnsmessage.AResource{A: ip.As4()})
		} else if ip.Is6() && qtype == dnsmessage.TypeAAAA {
			records = append(records, &dnsmessage.AAAAResource{AAAA: ip.As16()})
		}
	}
	return records
}
