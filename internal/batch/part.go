// Package batch is how fanout.ByKey and the picker agree on where each part of a batch
// goes, so that every item is routed and failed over as it would be in a call of its own.
//
// ByKey splits the items by a view, and runs the user's function once for each
// [Part], with a context that carries it. The view may be wrong by the time that the
// function makes its gRPC call, and only the picker knows. So the picker calls
// [Part.Admit], which may turn the call away and note where each item goes now. When
// the function has returned the call's error, ByKey reads that with [Part.Moves].
//
// Items must not move if a server may have acted on them, unless gRPC was retrying
// them anyway. A part's state keeps track of that:
//
//	state     a call is sent             a call is turned away
//	unsent    sent                       moved
//	moved     sent                       moved
//	sent      sent, if it is that call   retried, if it is that call
//	          pinned, if it is another   sent, if it is another
//	retried   pinned                     sent
//	pinned    pinned                     pinned
//
// The items move only if the part ends as moved or retried. In any other state the
// function's error stands. ByKey may still send the items again under retryElsewhere,
// which is a retry that the user has asked for, and not a move.
package batch

import (
	"context"
	"sync"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A Part is the items of a batch that go to one backend. Its exported fields do not change once it is in use.
type Part struct {
	// Method is the one whose settings route the keys.
	Method string
	// Backend is where the view sent the items, or empty if it sent them nowhere.
	Backend string
	// Keys are the whole batch's, and Items are the indices of the part's.
	Keys  []string
	Items []int
	// Tried has, for each of Items, the backends that it has failed on. It may be nil.
	Tried [][]string
	// Outdated is closed once the view that made the part may be wrong.
	Outdated <-chan struct{}

	mu       sync.Mutex
	state    state
	sentCall callID   // the first that was sent
	moves    []string // for each of Items, from the latest call that was turned away
	// failedCall is the latest call that had an attempt end with UNAVAILABLE, which failure holds.
	failedCall callID
	failure    error
}

type state uint8

const (
	unsent  state = iota // No call has been sent or turned away.
	moved                // A call was turned away, and none has been sent.
	sent                 // One call has been sent.
	retried              // gRPC retried the one call that was sent, and it was turned away.
	pinned               // Several calls have been sent.
)

// A callID tells gRPC's retry of a call from another call that the user's function makes.
//
// gRPC gives a picker no such ID. But it makes one cancellable context for each call, and
// derives its attempts' contexts from that, so they share a Done channel that no other call
// has. If it ever gave each attempt its own, a retry would pass for another call, and the
// items would stay where they are, which is safe.
type callID <-chan struct{}

func idOf(attempt context.Context) callID { return attempt.Done() }

// Sent is told that a pick has given an attempt its connection.
func (p *Part) Sent(attempt context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.state == unsent, p.state == moved:
		p.state, p.sentCall = sent, idOf(attempt)
	case p.sentCall != idOf(attempt):
		p.state = pinned
	}
}

func (p *Part) turnAway(attempt context.Context, moves []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.moves = moves
	switch {
	case p.state == pinned:
	case p.state == unsent, p.state == moved:
		p.state = moved
	case p.sentCall == idOf(attempt):
		p.state = retried
	default:
		p.state = sent
	}
}

// Moves returns where each of Items goes now, or nil if they must not move. An item with
// nowhere to go has "". If attempted is true, the items have had an attempt on Backend.
func (p *Part) Moves() (backends []string, attempted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state != moved && p.state != retried {
		return nil, false
	}
	return p.moves, p.state == retried
}

// mayBeMisplaced reports whether the items may no longer belong on Backend, though it is
// ready. Once a call has been sent, the rest stay with it.
func (p *Part) mayBeMisplaced() bool {
	select {
	case <-p.Outdated:
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.state == unsent || p.state == moved
	default:
		return false
	}
}

// WatchAttempt returns the Done function of an attempt's pick, for [Part.StopRetry].
// It also calls next, if there is one.
func (p *Part) WatchAttempt(attempt context.Context, next func(balancer.DoneInfo)) func(balancer.DoneInfo) {
	return func(info balancer.DoneInfo) {
		if status.Code(info.Err) == codes.Unavailable {
			p.mu.Lock()
			p.failedCall, p.failure = idOf(attempt), info.Err
			p.mu.Unlock()
		}
		if next != nil {
			next(info)
		}
	}
}

// failureBefore returns the UNAVAILABLE error after which gRPC makes an attempt, or nil.
func (p *Part) failureBefore(attempt context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failedCall != idOf(attempt) {
		return nil
	}
	return p.failure
}

// keys yields each item's key and the backends that it has failed on.
func (p *Part) keys(yield func(key string, tried []string) bool) {
	for n, i := range p.Items {
		var tried []string
		if p.Tried != nil {
			tried = p.Tried[n]
		}
		if !yield(p.Keys[i], tried) {
			return
		}
	}
}
