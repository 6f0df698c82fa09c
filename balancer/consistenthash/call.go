package consistenthash

import (
	"context"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
)

// A call is the record that an interceptor shares with the picker. An
// interceptor runs once for a call, and the picker once or more for each attempt.
type call struct {
	method        string
	clientStreams bool
	request       any // set before the first pick

	routes   []*Route      // from ReportRoute
	onMove   []func(Route) // from OnMove
	repicked chan struct{} // wakes watchForMove; nil without it

	last     atomic.Pointer[attempt]
	reported atomic.Pointer[attempt]
}

// An attempt is one pick that chose a backend.
type attempt struct {
	route    Route
	balancer *hashBalancer
	backend  *backend
	home     *backend // where the key belonged at the time; set only for OnMove
	earlier  *attempt // the attempts that this one had to avoid

	// Both are set by the pick's Done, which runs before the next pick.
	sent, ended atomic.Bool
}

// newCall takes our own options out of opts.
func newCall(method string, opts []grpc.CallOption) (*call, []grpc.CallOption) {
	c := &call{method: method}
	isOurs := func(opt grpc.CallOption) bool { _, ok := opt.(callOption); return ok }
	if !slices.ContainsFunc(opts, isOurs) {
		return c, opts
	}
	for _, opt := range opts {
		ours, _ := opt.(callOption)
		if ours.route != nil {
			*ours.route = Route{}
			c.routes = append(c.routes, ours.route)
		}
		if ours.moved != nil {
			c.onMove = append(c.onMove, ours.moved)
		}
	}
	return c, slices.DeleteFunc(slices.Clone(opts), isOurs)
}

func (c *call) attach(ctx context.Context) context.Context {
	h := *hintsFrom(ctx)
	h.call = c
	return h.attach(ctx)
}

func (c *call) observed() bool { return c.routes != nil || c.repicked != nil }

// tried returns the attempts that reached their backend. A pick that gRPC threw
// away, because its connection had just closed, is not one.
func (c *call) tried() *attempt {
	last := c.last.Load()
	if last == nil || last.sent.Load() {
		return last
	}
	return last.earlier
}

func (a *attempt) includes(be *backend) bool {
	for ; a != nil; a = a.earlier {
		if a.backend == be {
			return true
		}
	}
	return false
}

// addAttempt records a pick. It returns the pick's Done, which also calls done.
func (c *call) addAttempt(p *picker, r *rule, ch choice, key string, tried *attempt, done func(balancer.DoneInfo)) func(balancer.DoneInfo) {
	a := &attempt{route: p.route(key, ch), balancer: p.balancer, backend: p.slots[ch.chosen].backend}
	if !ch.lapped {
		a.earlier = tried
	}
	if c.repicked != nil && ch.owner != noSlot {
		if home := p.home(r, key); home.chosen != noSlot {
			a.home = p.slots[home.chosen].backend
		}
	}
	c.last.Store(a)
	select {
	case c.repicked <- struct{}{}:
	default:
	}
	return func(info balancer.DoneInfo) {
		// info.Err can be nil for a failed attempt, but another pick for the
		// same call is proof enough of failure.
		a.sent.Store(info.BytesSent)
		a.ended.Store(true)
		if done != nil {
			done(info)
		}
	}
}

func (p *picker) route(key string, c choice) Route {
	route := Route{Key: key, Backend: p.slots[c.chosen].ID, Reason: c.reason}
	if c.owner != noSlot {
		route.Owner = p.slots[c.owner].ID
	}
	return route
}

// report writes to the caller's variables only when there is a new attempt, so
// that a settled stream's route can be read at any time.
func (c *call) report() {
	if last := c.last.Load(); c.routes != nil && c.reported.Swap(last) != last {
		for _, route := range c.routes {
			*route = last.route
		}
	}
}
