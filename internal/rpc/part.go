package rpc

import (
	"context"
	"sync"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A Batch is what the parts of one batch share. It does not change.
type Batch struct {
	// Method is the one whose settings route the keys.
	Method string
	Keys   []string
}

// A Part is what a fan-out shares with the picker about one of its calls.
type Part struct {
	// Batch is set if the part is only aimed where its items' single calls would go.
	Batch *Batch
	// Indices says which of the batch's keys are the part's.
	Indices []int
	// Tried has, for each of Indices, the backends that the item has failed on. It may be nil.
	Tried [][]string
	// Outdated is closed once the view that made the part may be wrong.
	Outdated <-chan struct{}

	// A call is known by its context's Done channel, which all its attempts share.
	mu          sync.Mutex
	sent        <-chan struct{} // the first call that was given a connection
	sentSeveral bool
	turnedAway  <-chan struct{} // the latest call that a pick ended
	next        []string
	refused     <-chan struct{} // the latest call that had an attempt end with UNAVAILABLE
	refusal     error
}

// Items yields each item's key and the backends that it has failed on.
func (p *Part) Items(yield func(key string, tried []string) bool) {
	for n, i := range p.Indices {
		var tried []string
		if p.Tried != nil {
			tried = p.Tried[n]
		}
		if !yield(p.Batch.Keys[i], tried) {
			return
		}
	}
}

// NeedsCheck reports whether the picker must see if the items still belong on a
// backend that is ready. Once something has been sent, the rest stays with it.
func (p *Part) NeedsCheck() bool {
	select {
	case <-p.Outdated:
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.sent == nil
	default:
		return false
	}
}

// NoteSent is told that a pick has given a call its connection.
func (p *Part) NoteSent(call context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sentSeveral = p.sentSeveral || p.sent != nil && p.sent != call.Done()
	p.sent = call.Done()
}

// NoteTurnedAway is told that a pick has ended a call, and where each item goes now.
func (p *Part) NoteTurnedAway(call context.Context, next []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turnedAway, p.next = call.Done(), next
}

// Next returns where each item goes now, or nil if the items must not be sent again.
// They may be if nothing was sent, or if gRPC was itself retrying the only call
// that was, as it does when a server turns a call down unread. Then retried is true.
func (p *Part) Next() (backends []string, retried bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sentSeveral || p.sent != nil && p.sent != p.turnedAway {
		return nil, false
	}
	return p.next, p.sent != nil
}

// WatchForRefusal returns the Done function of a call's pick. It calls next, if there is one.
func (p *Part) WatchForRefusal(call context.Context, next func(balancer.DoneInfo)) func(balancer.DoneInfo) {
	return func(info balancer.DoneInfo) {
		if status.Code(info.Err) == codes.Unavailable {
			p.mu.Lock()
			p.refused, p.refusal = call.Done(), info.Err
			p.mu.Unlock()
		}
		if next != nil {
			next(info)
		}
	}
}

// RefusalOf returns the UNAVAILABLE error after which gRPC is retrying a call, or nil.
func (p *Part) RefusalOf(call context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refused != call.Done() {
		return nil
	}
	return p.refusal
}
