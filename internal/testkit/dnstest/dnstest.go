// Package dnstest is a name server in memory, for tests of grpc-go's dns resolver on a
// testing/synctest clock.
package dnstest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

// Target is resolved by grpc-go's dns resolver, to the backends of a Server.
const Target = "dns:///cache.test.:1"

// Backends returns the addresses of n backends that a Server can list.
func Backends(n int) (addresses []string) {
	for i := range n {
		addresses = append(addresses, fmt.Sprintf("127.0.0.%d:1", i+1))
	}
	return addresses
}

// A Server gives every name the same addresses, over a stream.
type Server struct {
	Lookups atomic.Int32 // of A records

	mu       sync.Mutex // protects the rest
	backends []string
	code     dnsmessage.RCode
	most     int        // how many records an answer has room for; 0 for all
	random   *rand.Rand // chooses them
}

// Prepare must be called outside a synctest clock, before Start.
// Package net makes channels at its first lookup, and they must not belong to one.
func Prepare(t *testing.T) {
	useResolver(t, func(context.Context) (net.Conn, error) { return nil, errors.New("no name server") })
	_, _ = net.DefaultResolver.LookupHost(t.Context(), "cache.test.")
}

// Start answers all the lookups of the process, until the test ends.
func Start(t *testing.T, backends ...string) *Server {
	s := &Server{backends: backends, random: rand.New(rand.NewPCG(1, 1))}
	var network memnet.Net
	go s.serve(network.Listen(t, "names"))
	useResolver(t, func(ctx context.Context) (net.Conn, error) { return network.Dial(ctx, "names") })
	return s
}

// useResolver has the process make its lookups over dial, until the test ends.
func useResolver(t *testing.T, dial func(context.Context) (net.Conn, error)) {
	original := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = original })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return dial(ctx)
	}}
}

// List sets the backends of later answers.
func (s *Server) List(backends ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backends = slices.Clone(backends)
}

// AnswerWith has later answers carry a code. Only those of RCodeSuccess have records.
func (s *Server) AnswerWith(code dnsmessage.RCode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.code = code
}

// GiveAtMost has each later answer hold a new random part of the records. Zero gives all.
func (s *Server) GiveAtMost(records int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.most = records
}

func (s *Server) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_ = s.exchange(conn) // The lookup fails if this does.
		_ = conn.Close()
	}
}

func (s *Server) exchange(conn net.Conn) error {
	var length uint16
	if err := binary.Read(conn, binary.BigEndian, &length); err != nil {
		return err
	}
	query := make([]byte, length)
	if _, err := io.ReadFull(conn, query); err != nil {
		return err
	}
	var message dnsmessage.Message
	if err := message.Unpack(query); err != nil {
		return err
	}
	s.answer(&message)
	reply, err := message.Pack()
	if err != nil {
		return err
	}
	_, err = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	return err
}

func (s *Server) answer(message *dnsmessage.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	message.Response, message.Authoritative, message.Additionals, message.RCode = true, true, nil, s.code
	question := message.Questions[0]
	if question.Type != dnsmessage.TypeA {
		return
	}
	s.Lookups.Add(1)
	if s.code != dnsmessage.RCodeSuccess {
		return
	}
	for n, i := range s.random.Perm(len(s.backends)) {
		if s.most == 0 || n < s.most {
			message.Answers = append(message.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body:   &dnsmessage.AResource{A: netip.MustParseAddrPort(s.backends[i]).Addr().As4()},
			})
		}
	}
}
