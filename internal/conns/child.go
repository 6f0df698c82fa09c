package conns

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/pickfirst"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"
)

// A child is a pick_first policy, which keeps one connection and sees this struct as
// its channel. Children are held directly because endpointsharding lists them all
// on each change, which makes a cold start quadratic.
type child struct {
	balancer.ClientConn
	server  *Server
	watched bool // whether its connections are wrapped for the watchdog

	// callMu guards these, and is held while calling the policy.
	callMu    sync.Mutex
	policy    balancer.Balancer
	addresses *[]resolver.Address // those that the policy has
	closed    bool

	// The pool's mutex guards these. They do not change once the child is retired.
	state      connectivity.State // as the policy last reported it
	err        error              // of the latest TransientFailure
	connection *connection        // nil unless it is connected
	greetedAt  time.Time          // by its latest connection, until that connection's end is dealt with
	trying     int                // its SubConns that are connected, connecting or about to connect
	timer      timer              // ends whatever the child is waiting for, in a silence or aside
	retired    bool               // the server has let it go, and ignores its news
}

func (s *Server) newChildLocked() *child {
	return &child{ClientConn: s.pool.cc, server: s, watched: s.pool.watches(), state: connectivity.Connecting}
}

// connect gives the policy the server's latest addresses, and wakes it if it is idle.
func (ch *child) connect() {
	ch.callMu.Lock()
	defer ch.callMu.Unlock()
	if ch.closed {
		return
	}
	if ch.policy == nil {
		ch.policy = balancer.Get(pickfirst.Name).Build(ch, ch.server.pool.opts)
	}
	if latest := ch.server.addresses.Load(); latest != ch.addresses {
		ch.addresses = latest
		state := resolver.State{Endpoints: []resolver.Endpoint{{Addresses: *latest}}}
		// pick_first refuses only an empty list or another policy's config.
		_ = ch.policy.UpdateClientConnState(balancer.ClientConnState{ResolverState: pickfirst.EnableHealthListener(state)})
	}
	ch.policy.ExitIdle()
}

var errNoCause = errors.New("pick_first failed, and gave no cause")

// UpdateState receives the policy's states.
func (ch *child) UpdateState(state balancer.State) {
	s := ch.server
	s.pool.mu.Lock()
	defer s.pool.unlock()
	// A verdict on health can trail the end of its connection.
	if ch.retired || state.ConnectivityState == connectivity.Ready && ch.connection == nil {
		return
	}
	ch.state = state.ConnectivityState
	if ch.state == connectivity.TransientFailure {
		// A pick_first that has failed gives every pick its error.
		if _, ch.err = state.Picker.Pick(balancer.PickInfo{Ctx: context.Background()}); ch.err == nil {
			ch.err = errNoCause
		}
	}
	switch {
	case ch == s.current:
		s.followCurrentLocked()
	case ch.hasStoppedLocked():
		s.dropAsideLocked(ch)
	}
}

// hasStoppedLocked reports whether the child has no connection, and is not making its first attempt at one.
func (ch *child) hasStoppedLocked() bool {
	return ch.connection == nil && ch.state != connectivity.Connecting
}

func (ch *child) retireLocked() {
	ch.retired = true
	ch.timer.stop()
}

// close closes a retired child. Calls under way finish on its connection.
func (ch *child) close() {
	// Shutting down a connection whose peer does not read blocks for seconds. pick_first
	// would hold its lock meanwhile, and stall the channel at its next news of health.
	if ch.connection != nil {
		ch.connection.subConn.Shutdown()
	}
	ch.callMu.Lock()
	defer ch.callMu.Unlock()
	ch.closed = true
	if ch.policy != nil {
		ch.policy.Close()
	}
}

// lastPickTime outlasts the step from a pick to its stream.
const lastPickTime = 250 * time.Millisecond

// closeAfterLastPick is close for a child that calls may just have been given. In
// grpc-go, a call that has been picked but has no stream yet is stranded when its SubConn
// shuts down: it is neither sent nor picked again until every other stream there has ended.
func (ch *child) closeAfterLastPick() {
	if ch.connection == nil {
		ch.close()
		return
	}
	wait, cancel := context.WithTimeout(ch.server.pool.open, lastPickTime)
	context.AfterFunc(wait, func() {
		cancel()
		ch.close()
	})
}
