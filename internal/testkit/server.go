// Package testkit starts real gRPC servers on loopback and calls them, for the
// tests of every module in this repository.
package testkit

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
)

// A Server serves grpc.testing.TestService and the health service. Every
// answer carries its address, so a test can see who was reached.
type Server struct {
	// Addr is the server's host:port. It stays the same across restarts.
	Addr   string
	Health *health.Server

	options     []grpc.ServerOption
	grpc        atomic.Pointer[grpc.Server]
	hook        atomic.Pointer[func(context.Context) error]
	connections atomic.Int64
}

// StartServer starts a server on a free loopback port, until the test ends.
func StartServer(t testing.TB, options ...grpc.ServerOption) *Server {
	t.Helper()
	return StartServerAt(t, "127.0.0.1:0", options...)
}

// StartServerAt starts a server at a loopback address, until the test ends.
func StartServerAt(t testing.TB, address string, options ...grpc.ServerOption) *Server {
	t.Helper()
	listener := Listen(t, address)
	return StartServerOn(t, listener, listener.Addr().String(), options...)
}

// StartServerOn starts a server that signs its answers with address, until the
// test ends.
func StartServerOn(t testing.TB, listener net.Listener, address string, options ...grpc.ServerOption) *Server {
	s := &Server{Addr: address, Health: health.NewServer(), options: options}
	s.serve(listener)
	t.Cleanup(s.Kill)
	return s
}

// StartServers starts n servers on free loopback ports.
func StartServers(t testing.TB, n int, options ...grpc.ServerOption) []*Server {
	t.Helper()
	servers := make([]*Server, n)
	for i := range servers {
		servers[i] = StartServer(t, options...)
	}
	return servers
}

// Addrs returns the servers' addresses.
func Addrs(servers []*Server) []string {
	addresses := make([]string, len(servers))
	for i, s := range servers {
		addresses[i] = s.Addr
	}
	return addresses
}

// Listen listens at a loopback address, until the test ends. A listener that
// nobody serves is a black hole: it accepts TCP and stays silent.
func Listen(t testing.TB, address string) net.Listener {
	t.Helper()
	listener := listen(t, address)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// FreeAddress returns a loopback address at which nothing listens.
func FreeAddress(t testing.TB) string {
	t.Helper()
	listener := Listen(t, "127.0.0.1:0")
	defer listener.Close()
	return listener.Addr().String()
}

// listen registers no cleanup, which would keep every listener of a server
// that restarts thousands of times. The gRPC server closes its own.
func listen(t testing.TB, address string) net.Listener {
	t.Helper()
	var listener net.Listener
	// A port that was just freed may briefly be another connection's local end.
	Eventually(t, "listening at "+address, func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	})
	return listener
}

func (s *Server) serve(listener net.Listener) {
	server := grpc.NewServer(s.options...)
	testpb.RegisterTestServiceServer(server, service{server: s})
	healthpb.RegisterHealthServer(server, s.Health)
	s.grpc.Store(server)
	go func() { _ = server.Serve(countingListener{listener, &s.connections}) }()
}

// Kill closes the listener and every connection at once.
func (s *Server) Kill() { s.grpc.Load().Stop() }

// Drain sends GOAWAY and returns when the calls in progress have ended.
func (s *Server) Drain() { s.grpc.Load().GracefulStop() }

// Restart serves again at the same address, after Kill or Drain.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.serve(listen(t, s.Addr))
}

// Connections returns how many connections the server has ever accepted.
func (s *Server) Connections() int { return int(s.connections.Load()) }

// OnCall makes each later call run hook first, and fail with its error.
func (s *Server) OnCall(hook func(context.Context) error) { s.hook.Store(&hook) }

func (s *Server) runHook(ctx context.Context) error {
	if hook := s.hook.Load(); hook != nil && *hook != nil {
		return (*hook)(ctx)
	}
	return nil
}

type countingListener struct {
	net.Listener
	accepted *atomic.Int64
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.accepted.Add(1)
	}
	return conn, err
}
