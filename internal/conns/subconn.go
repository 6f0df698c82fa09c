package conns

import (
	"sync/atomic"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/liveness"
)

// A connection is one that the server has greeted, whatever its health. The pool's mutex guards it.
type connection struct {
	subConn  balancer.SubConn
	wire     *liveness.Conn // nil if it is not wrapped
	number   uint64
	fullness fullness

	used      bool // calls have been sent on it
	displaced bool // calls were moved off it because it went silent, and it has not spoken since
	givenUp   bool // it has been silent for so long that it is taken for dead
}

func (c *connection) isUnanswered() bool { return c != nil && c.wire != nil && c.wire.Unanswered() }

// A subConnListener follows one of a child's SubConns. pick_first alone does not tell
// when it has a connection, nor when it tries again after a failure.
type subConnListener struct {
	child      *child
	subConn    balancer.SubConn
	tellPolicy func(balancer.SubConnState)
	wire       atomic.Pointer[liveness.Conn] // of the latest handshake
	trying     bool                          // it counts in the child's trying; guarded by the pool's mutex
}

// NewSubConn adds a listener, and the credentials through which the watchdog sees connections.
func (ch *child) NewSubConn(addresses []resolver.Address, opts balancer.NewSubConnOptions) (balancer.SubConn, error) {
	pool := ch.server.pool
	l := &subConnListener{child: ch, tellPolicy: opts.StateListener}
	opts.StateListener = l.stateChanged
	if ch.watched {
		opts.CredsBundle = liveness.Bundle(pool.opts, l) //nolint:staticcheck // Nothing replaces it, and grpclb relies on it too.
	}
	//nolint:staticcheck // Only several addresses in one SubConn are deprecated, and pick_first gives one.
	subConn, err := ch.ClientConn.NewSubConn(addresses, opts)
	if err != nil {
		return nil, err
	}
	pool.mu.Lock()
	defer pool.unlock()
	l.subConn = subConn
	l.setTryingLocked(true)
	return subConn, nil
}

func (l *subConnListener) stateChanged(state balancer.SubConnState) {
	if !l.note(state.ConnectivityState) {
		return
	}
	l.tellPolicy(state)
	if state.ConnectivityState == connectivity.TransientFailure {
		// By now the policy has started on its next address, if it has one.
		l.child.server.attemptFailed(l.child)
	}
}

// note returns false if the child is retired.
func (l *subConnListener) note(state connectivity.State) bool {
	ch, s := l.child, l.child.server
	s.pool.mu.Lock()
	defer s.pool.unlock()
	if ch.retired {
		return false
	}
	l.setTryingLocked(state != connectivity.TransientFailure && state != connectivity.Shutdown)
	switch {
	case state == connectivity.Ready && ch.connection == nil: // Of several addresses, pick_first too keeps the first.
		s.pool.lastNumber++
		ch.connection = &connection{subConn: l.subConn, wire: l.wire.Load(), number: s.pool.lastNumber}
		ch.greetedAt = time.Now()
	case state != connectivity.Ready && ch.connection != nil && ch.connection.subConn == l.subConn:
		ch.connection = nil
		if ch != s.current {
			s.dropAsideLocked(ch)
		}
	}
	return !ch.retired
}

func (l *subConnListener) setTryingLocked(trying bool) {
	switch {
	case trying && !l.trying:
		l.child.trying++
	case !trying && l.trying:
		l.child.trying--
	}
	l.trying = trying
}

// Connected implements liveness.Observer.
func (l *subConnListener) Connected(wire *liveness.Conn) bool {
	if !l.child.server.pool.watches() {
		wire = nil
	}
	l.wire.Store(wire)
	return wire != nil
}

// Heard implements liveness.Observer.
func (l *subConnListener) Heard(wire *liveness.Conn, isAnswer bool) {
	s := l.child.server
	// Bytes on another connection, such as one that is draining, say nothing of this one.
	if wire == s.watchdog.wire.Load() {
		s.handle.Load().endWatch()
	} else if isAnswer {
		go s.asideAnswered(l.child, wire)
	}
}

// Objected implements liveness.Observer.
func (l *subConnListener) Objected() { l.child.server.watchdog.objected.Store(true) }
