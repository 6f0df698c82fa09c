package routing

import (
	"sync/atomic"

	"github.com/grpchash/grpchash/internal/choice"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A State is how calls treat a backend.
type State uint32

// The states of a backend's connection.
const (
	ConnectingPastGrace State = iota // its calls go to another backend, if one is ready
	ConnectingInGrace                // its calls wait for it; the grace is the time for which they do
	Ready
	Failed     // its calls go to another backend until it is ready again
	Idle       // not connected until a call needs it
	MarkedDown // by the resolver, and never dialled
)

// These flags are added to a connection's state. A backend that has one gets only aimed
// calls, which are those that name it. When no backend has the status serving, the draining
// ones are the last resort, so they take calls and do not have the flag.
const (
	Draining State = 8
	Joining  State = 16
)

// StateOf returns the state of member i, given that of its connection and what the
// resolver says of the members.
func (l *Layout) StateOf(i int, connection State) State {
	switch status := l.Members[i].Status; {
	case status == attr.Down:
		return MarkedDown
	case status == attr.Draining && l.anyServes:
		return connection | Draining
	case status == attr.Joining:
		return connection | Joining
	default:
		return connection
	}
}

// AnyServes reports whether a member has the status serving. If none has, calls go to
// draining members as a last resort, just as they would if those were serving.
func (l *Layout) AnyServes() bool { return l.anyServes }

// Connection returns s without its flag.
func (s State) Connection() State { return s &^ (Draining | Joining) }

// IsConnecting reports whether the backend is connecting and has no flag.
func (s State) IsConnecting() bool { return s == ConnectingInGrace || s == ConnectingPastGrace }

// TakesCalls reports whether the calls of a key that the backend owns go to it,
// at once or when it has connected.
func (s State) TakesCalls() bool { return s == Ready || s == ConnectingInGrace || s == Idle }

// Counts sums up a fleet's states, so that a decision need not walk to learn
// that nothing is ready.
type Counts struct {
	byState [Joining + Draining]int32
	// lastResort is how many are draining but have no flag, because no backend serves.
	lastResort int32
	// sharingWeight is the total weight of the backends that share the load: those that are
	// ready, and those that are idle and would be dialled if a call came to them.
	// localSharingWeight is the part of it that is in the client's zone.
	sharingWeight, localSharingWeight int64
}

// Add adds member i of l, in state s, to the counts if n is 1, and removes it if n is -1.
func (c *Counts) Add(l *Layout, i int, s State, n int) {
	c.byState[s] += int32(n)
	if !l.anyServes && l.Members[i].Status == attr.Draining {
		c.lastResort += int32(n)
	}
	if s == Ready || s == Idle {
		c.sharingWeight += int64(n) * int64(l.Members[i].Weight)
		if l.isLocal(i) {
			c.localSharingWeight += int64(n) * int64(l.Members[i].Weight)
		}
	}
}

// Of returns the number of backends that are in state s and have no flag.
func (c *Counts) Of(s State) int { return int(c.byState[s]) }

// Connecting returns the number of backends that are connecting and have no flag.
func (c *Counts) Connecting() int { return c.Of(ConnectingInGrace) + c.Of(ConnectingPastGrace) }

// Serving returns the number of backends that are in state s and have the status serving.
func (c *Counts) Serving(s State) int {
	if c.lastResort > 0 {
		return 0
	}
	return c.Of(s)
}

// Draining returns the number of backends that are draining.
func (c *Counts) Draining() int { return c.flagged(Draining) + int(c.lastResort) }

// Joining returns the number of backends that are joining.
func (c *Counts) Joining() int { return c.flagged(Joining) }

func (c *Counts) flagged(flag State) (n int) {
	for _, count := range c.byState[flag : flag+MarkedDown] {
		n += int(count)
	}
	return n
}

// Load tells how many calls are in flight.
type Load interface {
	InFlightOn(backend int) int64
	// InFlight includes calls to backends that have left.
	InFlight() int64
}

// A Fleet is a layout and the present state of its backends.
//
// States is shared with the balancer and may change during a decision, while Counts is a
// copy and does not. Whoever changes a state must then have waiting calls decided again.
// So when the two disagree, a decision can safely tell the call to wait.
type Fleet struct {
	*Layout
	// States holds each backend's [State], packed so that a walk past many failed
	// backends stays in cache.
	States []atomic.Uint32
	Counts Counts
	Load   Load // read only by rules that bound it
	// Chooser takes one of the owners that are equally good. It learns from the calls
	// that it is asked about, so only a channel's live fleet has one. With none, the choice is at random.
	Chooser *choice.Chooser
}

// State returns the state of backend i.
func (f *Fleet) State(i int) State { return State(f.States[i].Load()) }

// NewFleet returns a fleet whose states never change.
func NewFleet(l *Layout, states []State, load FixedLoad) Fleet {
	f := Fleet{Layout: l, States: make([]atomic.Uint32, len(states)), Load: load}
	for i, s := range states {
		f.States[i].Store(uint32(s))
		f.Counts.Add(l, i, s, 1)
	}
	return f
}

// FixedCopy returns a copy whose states never change, and which has no load.
func (f *Fleet) FixedCopy() Fleet {
	states := make([]State, len(f.States))
	for i := range states {
		states[i] = f.State(i)
	}
	return NewFleet(f.Layout, states, FixedLoad{})
}

// A FixedLoad is a [Load] at one moment. Its zero value is no load.
type FixedLoad struct {
	All  int64
	Each []int64
}

// InFlight implements [Load].
func (l FixedLoad) InFlight() int64 { return l.All }

// InFlightOn implements [Load].
func (l FixedLoad) InFlightOn(backend int) int64 {
	if l.Each == nil {
		return 0
	}
	return l.Each[backend]
}

// atBound reports whether backend i is full: one more call would take it past its share of
// the calls in flight, times the rule's factor. This is the bound of Mirrokni, Thorup and
// Zadimoghaddam, "Consistent Hashing with Bounded Loads".
func (f *Fleet) atBound(r *Rule, i int, call *Call) bool {
	inFlight := f.Load.InFlightOn(i)
	if inFlight < int64(r.BoundedLoad.MinInFlight) {
		return false
	}
	load := call.shardLoad
	if !call.confined {
		load = sharedLoad{f.Load.InFlight(), f.Counts.sharingWeight, f.Counts.localSharingWeight}
	}
	sharedBy := load.weight
	if r.Owners > 1 && f.isLocal(i) {
		// Calls prefer the client's zone. Measured against the whole fleet, every backend there would look full.
		sharedBy = load.localWeight
	}
	return float64(inFlight)*float64(sharedBy) >= r.BoundedLoad.Factor*float64(load.inFlight+1)*float64(f.Members[i].Weight)
}

// A sharedLoad is calls in flight, and the weight of the backends that share them.
type sharedLoad struct{ inFlight, weight, localWeight int64 }

func (f *Fleet) loadOf(backends []int) sharedLoad {
	var counts Counts
	var inFlight int64
	for _, i := range backends {
		counts.Add(f.Layout, i, f.State(i), 1)
		inFlight += f.Load.InFlightOn(i)
	}
	return sharedLoad{inFlight, counts.sharingWeight, counts.localSharingWeight}
}
