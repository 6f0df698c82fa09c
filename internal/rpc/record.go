package rpc

import (
	"sync/atomic"

	"google.golang.org/grpc/balancer"

	"github.com/grpchash/grpchash/internal/routing"
)

// A Record is what an interceptor shares with the picker. An interceptor runs
// once for a call, and the picker once or more for each attempt.
type Record struct {
	// The interceptor sets these before the first pick.
	Target, Method          string
	Request                 any
	IsStream, ClientStreams bool
	// Observed asks for attempts to be recorded even if no setting needs them.
	Observed bool
	// Repicked, if not nil, is signalled at each attempt.
	Repicked chan struct{}
	// Hedge is nil unless the call can be sent twice. Each copy has a record of its own.
	Hedge        *Hedge
	IsSecondCopy bool

	channel  atomic.Pointer[Channel]
	fieldKey atomic.Pointer[[]string]
	last     atomic.Pointer[Attempt]
	lastSent atomic.Pointer[Attempt]
}

// An Attempt is one pick that chose a backend.
type Attempt struct {
	routing.Route
	Shard *routing.Shard
	// Instance is the ID of the policy instance that picked.
	Instance uint64
	// Server is the backend's set of addresses. FirstReady is that of where the
	// call would have gone but for retries and load.
	Server, FirstReady string
	// Connection is the number of the connection to Server.
	Connection uint64
	// ToDraining says that the backend was already draining when it was picked.
	ToDraining bool
	// Earlier holds the attempts that this one had to avoid.
	Earlier *Attempt

	ended atomic.Bool
}

// IsFor reports false if a pick belongs to another call, which only inherited this
// one's context. gRPC does not tell a policy its ClientConn, so of two channels
// with one target, the first to pick keeps the record. A nil Record is for none.
func (r *Record) IsFor(channel *Channel, method string) bool {
	if r == nil || r.Method != method {
		return false
	}
	if r.channel.Load() == nil && r.Target == channel.Target {
		r.channel.CompareAndSwap(nil, channel)
	}
	first := r.channel.Load()
	return first != nil && first.ID == channel.ID
}

// Add records a pick. It returns the pick's Done, which also calls done.
func (r *Record) Add(a *Attempt, done func(balancer.DoneInfo)) func(balancer.DoneInfo) {
	r.last.Store(a)
	select {
	case r.Repicked <- struct{}{}:
	default:
	}
	return func(info balancer.DoneInfo) {
		// info.Err can be nil for a failed attempt, but another pick for the
		// same call is proof enough of failure.
		if info.BytesSent {
			r.lastSent.Store(a)
		}
		a.ended.Store(true)
		if done != nil {
			done(info)
		}
	}
}

// Running returns the attempt that is under way, or nil.
func (r *Record) Running() *Attempt {
	if a := r.last.Load(); a != nil && !a.ended.Load() {
		return a
	}
	return nil
}

// LastSent returns the latest attempt that was sent and has ended, or nil. It leaves out a pick
// that gRPC threw away because its connection had just closed. gRPC calls a pick's Done before
// it picks again, so a retry always finds the attempt before it.
func (r *Record) LastSent() *Attempt { return r.lastSent.Load() }

// Reached reports whether a or an attempt before it went to a server.
func (a *Attempt) Reached(server string) bool {
	for ; a != nil; a = a.Earlier {
		if a.Server == server {
			return true
		}
	}
	return false
}
