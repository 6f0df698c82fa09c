package interop

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

// A nameServer gives every name the addresses from 127.0.0.1 up, over a stream.
type nameServer struct{ addresses, lookups atomic.Int32 }

func (s *nameServer) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_ = s.answer(conn) // The lookup fails if this does.
		_ = conn.Close()
	}
}

func (s *nameServer) answer(conn net.Conn) error {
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
	message.Response, message.Authoritative, message.Additionals = true, true, nil
	if question := message.Questions[0]; question.Type == dnsmessage.TypeA {
		s.lookups.Add(1)
		for i := range byte(s.addresses.Load()) {
			message.Answers = append(message.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, i + 1}},
			})
		}
	}
	reply, err := message.Pack()
	if err != nil {
		return err
	}
	_, err = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	return err
}

// useResolver has the process make its lookups over dial, until the test ends.
func useResolver(t *testing.T, dial func(context.Context) (net.Conn, error)) {
	original := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = original })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return dial(ctx)
	}}
}

func TestScaleUpBehindGRPCsDNSResolverIsSeen(t *testing.T) {
	// Package net makes channels at its first lookup, and they must not belong to a synctest clock.
	useResolver(t, func(context.Context) (net.Conn, error) { return nil, errors.New("no name server") })
	_, _ = net.DefaultResolver.LookupHost(t.Context(), "cache.test.")

	for _, target := range []string{"cache.test.:1", "dns:///cache.test.:1"} {
		synctest.Test(t, func(t *testing.T) {
			var network memnet.Net
			var names nameServer
			go names.serve(network.Listen(t, "names"))
			useResolver(t, func(ctx context.Context) (net.Conn, error) { return network.Dial(ctx, "names") })
			servers := []*testkit.Server{network.Serve(t, "127.0.0.1:1"), network.Serve(t, "127.0.0.2:1"), network.Serve(t, "127.0.0.3:1")}
			names.addresses.Store(1)
			c := &client{t: t, ClientConn: testkit.Dial(t, target, defaults, network.DialOption())}
			c.wantOwners(modelOf(servers[0]))

			for size := 2; size <= len(servers); size++ {
				names.addresses.Store(int32(size))
				began := time.Now()
				for servers[size-1].Connections() == 0 && time.Since(began) < 40*time.Second {
					pass(time.Second)
				}
				t.Logf("%s: seen after %v", target, time.Since(began))
				c.wantOwners(modelOf(servers[:size]...))
			}

			names.lookups.Store(0)
			pass(10 * time.Minute)
			c.Close()
			pass(10 * time.Minute)
			if got := names.lookups.Load(); got != 20 {
				t.Errorf("%d lookups in ten minutes, want 20", got)
			}
		})
	}
}

func TestOtherResolversAreNotAskedAgain(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		r := manual.NewBuilderWithScheme("test")
		r.InitialState(resolver.State{Endpoints: testkit.EndpointsOf(f.servers...)})
		var asked atomic.Int32
		r.ResolveNowCallback = func(resolver.ResolveNowOptions) { asked.Add(1) }
		testkit.Dial(t, "test:///pushes", defaults, grpc.WithResolvers(r), f.DialOption()).Connect()
		pass(10 * time.Minute)
		if got := asked.Load(); got > 0 {
			t.Errorf("the resolver was asked %d times", got)
		}
	})
}
