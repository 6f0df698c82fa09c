package consistenthash

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/balancer"

	"github.com/grpchash/grpchash/internal/membership"
	"github.com/grpchash/grpchash/internal/resolverinfo"
)

var errNoBackends = errors.New("the resolver gave no backends")

// A hashBalancer is the policy for one channel.
//
// A child holds its own lock while it reports a state, which takes mu. So mu is
// never held while calling a child.
type hashBalancer struct {
	name   string
	target string
	cc     balancer.ClientConn
	opts   balancer.BuildOptions

	// Picks use these, without a lock.
	picker           atomic.Pointer[picker] // the latest; nil after Close
	failedPicks      [failureCauses]atomic.Uint64
	inFlight         atomic.Int64 // counted only with boundedLoad
	lacksDialOptions atomic.Bool

	// Only gRPC's calls, which come one at a time, use this.
	backends map[string]*backend // by membership.Backend.AddressSet

	// mu guards the rest, and keeps pickers in the order of their states.
	// gRPC's calls alone write table, so they may read it without mu.
	mu             sync.Mutex
	table          *table // nil while there are no backends
	tally          tally
	config         Config // effective
	warnings       []string
	resolverErr    error // since the last update
	refusal        error // of the last update
	refusedUpdates uint64
	rebuilds       uint64
	rebuildTime    time.Duration
	recent         recentTraffic
}

func newHashBalancer(name string, cc balancer.ClientConn, opts balancer.BuildOptions) *hashBalancer {
	//nolint:staticcheck // opts.Target would drop the query or respell the rest, and users search for what they typed.
	b := &hashBalancer{name: name, target: cc.Target(), cc: cc, opts: opts}
	if _, hasPassword := opts.Target.URL.User.Password(); hasPassword {
		b.target = opts.Target.URL.Redacted()
	}
	b.picker.Store(&picker{balancer: b, emptyErr: balancer.ErrNoSubConnAvailable, replaced: make(chan struct{})})
	liveBalancers.add(b)
	return b
}

func (b *hashBalancer) UpdateClientConnState(state balancer.ClientConnState) error {
	parsed, ok := state.BalancerConfig.(*parsedConfig)
	if !ok && state.BalancerConfig != nil {
		return b.refuse(fmt.Errorf("the config is a %T, which this policy did not parse", state.BalancerConfig))
	}
	info := resolverinfo.Get(state.ResolverState)
	config := effectiveConfig(valueOf(parsed).config, info)
	listed, listWarnings, err := membership.FromEndpoints(state.ResolverState.Endpoints)
	if err != nil {
		return b.refuse(err)
	}

	var next *table
	var rebuildTime time.Duration
	if len(listed) > 0 {
		started := time.Now()
		rs, err := newRules(config, membership.Members(listed), b.table.currentRings())
		if err != nil {
			return b.refuse(err)
		}
		rebuildTime = time.Since(started)
		next = newTable(rs, listed, b.table)
	}
	warnings := slices.Concat(valueOf(parsed).warnings, unusableIndices(config), listWarnings)
	b.logNewWarnings(warnings)
	departed := b.attachBackends(next, listed)

	b.mu.Lock()
	rebuilt := !maps.Equal(next.currentRings(), b.table.currentRings())
	if rebuilt && next != nil {
		b.rebuilds++
		b.rebuildTime += rebuildTime
	}
	routingChanged := rebuilt || !reflect.DeepEqual(config, b.config)
	b.config, b.warnings = config, append(warnings, info.Warnings...)
	b.resolverErr, b.refusal = nil, nil
	b.installLocked(next, departed)
	if routingChanged {
		b.restartRecentLocked()
	}
	b.publishLocked()
	b.mu.Unlock()

	// Picks have moved on by now, so none is left waiting on a closed child.
	for _, be := range departed {
		be.child.Close()
	}
	for i, l := range listed {
		next.slots[i].backend.connect(l.Addresses)
	}
	if next == nil {
		return fmt.Errorf("%s: %w: %w", b.name, errNoBackends, balancer.ErrBadResolverState)
	}
	return nil
}

// attachBackends gives each slot of next a backend, keeping those whose server
// is still listed, under any identity. It returns the others.
func (b *hashBalancer) attachBackends(next *table, listed []membership.Backend) (departed []*backend) {
	previous := b.backends
	b.backends = make(map[string]*backend, len(listed))
	for i, l := range listed {
		be := previous[l.AddressSet]
		if be == nil {
			be = newBackend(b)
		}
		delete(previous, l.AddressSet)
		b.backends[l.AddressSet], next.slots[i].backend = be, be
	}
	return slices.Collect(maps.Values(previous))
}

func (b *hashBalancer) installLocked(next *table, departed []*backend) {
	for _, be := range departed {
		be.retireLocked()
	}
	b.table, b.tally = next, tally{}
	if next == nil {
		return
	}
	for i, s := range next.slots {
		s.backend.placeLocked(i)
		next.mirrorLocked(s.backend)
		b.tally.add(s.backend.mode, s.Weight, 1)
	}
}

// publishLocked takes constant time, since pickers share the table.
func (b *hashBalancer) publishLocked() {
	p := &picker{balancer: b, table: b.table, tally: b.tally, resolverErr: b.resolverErr, replaced: make(chan struct{})}
	if b.table == nil {
		p.emptyErr = b.emptyErrorLocked()
	} else {
		p.hotKeys = b.recent.newer.keys
	}
	close(b.picker.Swap(p).replaced)
	b.cc.UpdateState(balancer.State{ConnectivityState: b.tally.state(), Picker: p})
}

// emptyErrorLocked formats its causes as text: gRPC would take a wrapped status
// error for an order to fail even wait-for-ready calls.
func (b *hashBalancer) emptyErrorLocked() error {
	message := errNoBackends.Error()
	if b.refusal != nil {
		message = "the resolver's list was refused: " + b.refusal.Error()
	}
	if b.resolverErr != nil {
		message += "; resolver error: " + b.resolverErr.Error()
	}
	return errors.New(b.name + ": " + message)
}

// refuse leaves the last good ring serving.
func (b *hashBalancer) refuse(cause error) error {
	logger.Errorf("%q: update refused: %v", b.target, cause)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refusal, b.resolverErr = cause, nil
	b.refusedUpdates++
	b.publishLocked()
	return fmt.Errorf("%s: %w: %w", b.name, cause, balancer.ErrBadResolverState)
}

func (b *hashBalancer) logNewWarnings(warnings []string) {
	for _, warning := range warnings {
		if !slices.Contains(b.warnings, warning) {
			logger.Warningf("%q: %s", b.target, warning)
		}
	}
}

// ResolverError keeps the last list in use.
func (b *hashBalancer) ResolverError(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.resolverErr = err
	b.publishLocked()
}

func (b *hashBalancer) Close() {
	liveBalancers.remove(b)
	departed := b.attachBackends(nil, nil)

	b.mu.Lock()
	b.installLocked(nil, departed)
	b.restartRecentLocked()
	if last := b.picker.Swap(nil); last != nil {
		close(last.replaced)
	}
	b.mu.Unlock()

	for _, be := range departed {
		be.child.Close()
	}
}

// ExitIdle has nothing to do, since backends never stay idle.
func (*hashBalancer) ExitIdle() {}

// UpdateSubConnState is not called, since pick_first uses state listeners.
func (*hashBalancer) UpdateSubConnState(balancer.SubConn, balancer.SubConnState) {}
