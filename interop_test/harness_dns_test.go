package interop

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

// dnsTarget is resolved by grpc-go's dns resolver, to the backends of a nameServer.
const dnsTarget = "dns:///cache.test.:1"

// dnsBackends returns the addresses of n backends that a nameServer can list.
func dnsBackends(n int) (addresses []string) {
	for i := range n {
		addresses = append(addresses, fmt.Sprintf("127.0.0.%d:1", i+1))
	}
	return addresses
}

// A nameServer gives every name the same addresses, over a stream.
type nameServer struct {
	lookups atomic.Int32

	mu       sync.Mutex // protects the rest
	backends []string
	code     dnsmessage.RCode
	most     int        // how many records an answer has room for; 0 for all
	random   *rand.Rand // chooses them
}

// prepareLookups must be called outside a synctest clock, before startNameServer.
// Package net makes channels at its first lookup, and they must not belong to one.
func prepareLookups(t *testing.T) {
	useResolver(t, func(context.Context) (net.Conn, error) { return nil, errors.New("no name server") })
	_, _ = net.DefaultResolver.LookupHost(t.Context(), "cache.test.")
}

// startNameServer answers all the lookups of the process, until the test ends.
func startNameServer(t *testing.T, backends ...string) *nameServer {
	s := &nameServer{backends: backends, random: rand.New(rand.NewPCG(1, 1))}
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

func (s *nameServer) list(backends ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backends = slices.Clone(backends)
}

// answerWith has later answers carry a code. Only those of RCodeSuccess have records.
func (s *nameServer) answerWith(code dnsmessage.RCode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.code = code
}

// giveAtMost has each later answer hold a new random part of the records. Zero gives all.
func (s *nameServer) giveAtMost(records int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.most = records
}

func (s *nameServer) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_ = s.exchange(conn) // The lookup fails if this does.
		_ = conn.Close()
	}
}

func (s *nameServer) exchange(conn net.Conn) error {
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

func (s *nameServer) answer(message *dnsmessage.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	message.Response, message.Authoritative, message.Additionals, message.RCode = true, true, nil, s.code
	question := message.Questions[0]
	if question.Type != dnsmessage.TypeA {
		return
	}
	s.lookups.Add(1)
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
