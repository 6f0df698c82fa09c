package policy

import (
	"errors"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/membership"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
)

// A ViewState is what a view reads: an instance's members and their states at one moment.
type ViewState struct{ picker }

// A viewCache keeps the latest [ViewState]. One copies every backend's state, so
// it is made only when someone asks, and is kept until it is outdated.
type viewCache struct {
	// latest is guarded by the balancer's mutex.
	latest *ViewState
	// settled is latest, for readers that take no lock. It is nil while a change is under way.
	settled atomic.Pointer[ViewState]
}

// ViewState returns the present state, or nil if the instance has closed. It is
// never older than the state by which an earlier call was picked.
func (b *Balancer) ViewState() *ViewState {
	if state := b.views.settled.Load(); state != nil {
		return state
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.views.latest == nil && b.picker.Load() != nil {
		b.views.latest = &ViewState{picker{shared: b.shared, table: b.table, fleet: b.fixedFleetLocked(), replaced: make(chan struct{})}}
	}
	b.views.settled.Store(b.views.latest)
	return b.views.latest
}

// NewViewState returns the state of an instance that has connected to every backend.
func NewViewState(name string, config *lbconfig.Config, endpoints []resolver.Endpoint) (*ViewState, error) {
	p, err := newPlan("", config, resolver.State{Endpoints: endpoints}, nil)
	if err != nil {
		return nil, err
	}
	states := make([]routing.State, len(p.members))
	for i := range states {
		states[i] = p.layout.StateOf(i, routing.Ready)
	}
	state := &ViewState{picker{shared: &shared{name: name}, table: newTable(p, nil)}}
	state.fleet = routing.NewFleet(p.layout, states, routing.FixedLoad{})
	state.resolverErrors.Store(new(resolverErrors))
	return state, nil
}

func (b *Balancer) fixedFleetLocked() routing.Fleet {
	fleet := b.table.fleet(b.counts)
	return fleet.FixedCopy()
}

// holdViewsLocked must come before picks can see a change. Whoever asks for a view
// then waits for the mutex, and so for the change to be complete.
func (b *Balancer) holdViewsLocked() { b.views.settled.Store(nil) }

// outdateViewsLocked must come after picks can see a change, so that whoever hears
// of it finds calls routed by it.
func (b *Balancer) outdateViewsLocked() {
	b.holdViewsLocked()
	if b.views.latest != nil {
		close(b.views.latest.replaced)
		b.views.latest = nil
	}
}

// State returns the state that the instance last reported, or Shutdown.
func (b *Balancer) State() connectivity.State {
	if p := b.picker.Load(); p != nil {
		return p.state
	}
	return connectivity.Shutdown
}

// Picks returns the sum of the present backends' picks. A change in it shows that the instance is in use.
func (b *Balancer) Picks() (total uint64) {
	if p := b.picker.Load(); p != nil {
		for i := range p.table.pickData {
			total += p.table.pickData[i].picks.Load().Total()
		}
	}
	return total
}

// Fleet returns what routing decides by.
func (s *ViewState) Fleet() *routing.Fleet { return &s.fleet }

// Members returns the backends, indexed like the fleet's. They must not be changed.
func (s *ViewState) Members() []membership.Backend { return s.table.members }

// Channel returns nil for a state that [NewViewState] made.
func (s *ViewState) Channel() *rpc.Channel {
	if s.id == 0 {
		return nil
	}
	return &s.channel
}

// Outdated returns a channel that is closed once the instance routes otherwise, or closes.
func (s *ViewState) Outdated() <-chan struct{} { return s.replaced }

// StatusOf returns the error that a caller gets from a decision to fail.
func (s *ViewState) StatusOf(rule *routing.Rule, shard *routing.Shard, d *routing.Decision) error {
	err := s.errorFor(rule, shard, d, "")
	if unavailable, ok := errors.AsType[*unavailableError](err); ok {
		return status.Error(codes.Unavailable, unavailable.Error())
	}
	return err
}
