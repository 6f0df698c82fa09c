package conns

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/attributes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/testkit"
)

// A scene does random things to one server, its network and its settings.
type scene struct {
	*fixture
	random  *rand.Rand
	server  *testkit.Server
	options []grpc.ServerOption
	address resolver.Address
	// These are nil unless that fault is under way.
	thaw, resume func()
	isDown       bool
}

func TestPoolStaysSoundAndRecoversAfterRandomFaults(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			withFixture(t, 0, func(t *testing.T, f *fixture) {
				s := &scene{fixture: f, random: rand.New(rand.NewPCG(seed, 0)), address: resolver.Address{Addr: "server:1"}}
				f.withoutHealthChecks = seed%2 == 0
				if seed%3 == 0 {
					s.options = append(s.options, grpc.MaxConcurrentStreams(2))
				}
				s.serve()
				f.servers = append(f.servers, s.server)
				s.relist()
				for range 30 {
					s.act()
					s.check()
					f.first().RequestDial()
					_ = f.call()
					pass(oneOf(s, 0, 100, 1000, 1490, 1600, 1600, 3000, 7000, 21000, 35000) * time.Millisecond)
					s.check()
				}
				s.wantRecovery()
				testkit.Must(t, f.conn.Close())
				pass(time.Minute)
				f.wantOpen(make([]bool, len(f.connections))...)
			})
		})
	}
}

func oneOf(s *scene, choices ...time.Duration) time.Duration {
	return choices[s.random.IntN(len(choices))]
}

func (s *scene) serve() { s.server = s.Serve(s.t, s.address.Addr, s.options...) }

func (s *scene) relist() {
	s.listEndpoints(resolver.Endpoint{Addresses: []resolver.Address{s.address}})
}

// toggle ends a fault that is under way, and else begins it.
func (s *scene) toggle(end *func(), begin func(address string) func()) {
	if *end == nil {
		*end = begin(s.address.Addr)
		return
	}
	(*end)()
	*end = nil
}

func (s *scene) act() {
	address := s.address.Addr
	switch s.random.IntN(16) {
	case 0, 1:
		s.toggle(&s.thaw, s.Freeze)
	case 2, 3, 4, 5:
		s.toggle(&s.resume, s.Stall)
	case 6:
		s.Forget(address)
	case 7:
		if s.isDown = !s.isDown; s.isDown {
			s.server.Kill()
		} else {
			s.serve()
		}
	case 8:
		s.server.Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
	case 9:
		s.server.Health.Resume()
	case 10:
		s.Delay(address, oneOf(s, 0, 0, 400, 2000)*time.Millisecond)
	case 11:
		if open := s.openConnections(); len(open) > 0 {
			_ = open[s.random.IntN(len(open))].Conn.Close()
		}
	case 12:
		s.rule.Connect = []string{routing.ConnectLazy, routing.ConnectEager}[s.random.IntN(2)]
		s.relist()
	case 13:
		s.rule.SilenceTimeout = oneOf(s, 0, 300, 1500, 1500, 1500, 30000) * time.Millisecond
		s.rule.ConnectGrace = oneOf(s, 0, 500) * time.Millisecond
		s.rule.RedialInterval = oneOf(s, 0, 5, 5) * time.Second
		s.relist()
	case 14:
		s.address.Attributes = attributes.New("version", s.random.Int())
		s.relist()
	default:
		s.SetLatency(address, oneOf(s, 0, 0, 0, 600)*time.Millisecond)
	}
	pass(0)
}

func (s *scene) openConnections() []*trackedConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.connections), func(c *trackedConn) bool { return c.closed.Err() != nil })
}

// check tests what must hold whenever the pool is at rest.
func (s *scene) check() {
	s.t.Helper()
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	server := s.first()
	isReady, children := server.state == ready, server.childrenLocked()
	hasOldAddress := func(ch *child) bool { return ch.connection != nil && ch.addresses != server.addresses.Load() }
	for fault, found := range map[string]bool{
		"it is ready with no connection":   isReady && (server.current == nil || server.current.connection == nil),
		"it is both ready and silent":      isReady && server.silence.underWay,
		"its state was not reported":       s.status(0) != server.statusLocked(),
		"its grace has no end":             server.state == inGrace && !server.grace.timer.isSet(),
		"it has too many connections":      len(children) > maxConnections,
		"a connection has an old address":  slices.ContainsFunc(children, hasOldAddress),
		"the ready servers are miscounted": isReady != (s.pool.ready == 1),
		"the redial budget is miscounted":  server.redial.unpaced != (s.pool.budget.unpaced == 1),
		"nothing will dial it": server.state != idle && server.current == nil && !server.redial.waiting &&
			(!server.silence.underWay || server.hasRoomLocked()),
	} {
		if found {
			s.t.Fatalf("in state %v, %s", server.state, fault)
		}
	}
}

// wantRecovery ends every fault, as TCP in time ends a dead connection, and expects calls to work.
func (s *scene) wantRecovery() {
	for _, end := range []func(){s.thaw, s.resume} {
		if end != nil {
			end()
		}
	}
	if s.isDown {
		s.serve()
	}
	s.server.Health.Resume()
	s.Delay(s.address.Addr, 0)
	s.SetLatency(s.address.Addr, 0)
	pass(5 * time.Second)
	for _, c := range s.openConnections() {
		_ = c.Conn.Close()
	}
	pass(3 * time.Minute)
	s.first().RequestDial()
	pass(time.Second)
	s.check()
	testkit.Must(s.t, s.call())
}
