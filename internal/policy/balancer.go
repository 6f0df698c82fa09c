// Package policy is the balancer behind consistent_hash. A resolver's update
// becomes a table, the connections keep the table's states up to date, and
// pickers carry out what routing decides from it.
package policy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/grpclog"

	"github.com/grpchash/grpchash/internal/conns"
	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
	"github.com/grpchash/grpchash/internal/traffic"
)

var logger = grpclog.Component("consistent-hash")

// A Balancer is one instance of the policy.
type Balancer struct {
	*shared
	cc       balancer.ClientConn
	siblings *siblings
	stop     context.CancelFunc // ends the instance's goroutines

	picker  atomic.Pointer[picker] // the latest; nil after Close
	views   viewCache
	lineage atomic.Pointer[lineage] // nil unless a weighted_target is above

	// Only gRPC's calls, which come one at a time, use these.
	counters traffic.Pool
	dns      *dnsRefresher // nil unless the resolver is grpc-go's dns

	// mu guards the rest, and keeps pickers in the order of the states that they show.
	// The pool reports under its own mutex, so this one is never held while updating or
	// closing the pool. gRPC's calls alone write table and warnings, so they may read
	// them without mu.
	mu          sync.Mutex
	table       *table
	counts      routing.Counts // of the table's states
	silent      map[int]bool   // the backends that count as connecting only because they stopped answering
	warnings    []string
	updates     Updates
	recent      traffic.Recent
	recentTimer *time.Timer
	atClose     func()
	followers   []Follower
}

// Updates counts what came of the resolver's updates.
type Updates struct {
	Refused, Rebuilds uint64
	RebuildTime       time.Duration
}

// New builds an instance of the policy that is registered under name.
func New(name string, cc balancer.ClientConn, opts balancer.BuildOptions) *Balancer {
	//nolint:staticcheck // opts.Target would drop the query or respell the rest, and users search for what they typed.
	target := cc.Target()
	open, stop := context.WithCancel(context.Background())
	b := &Balancer{cc: cc, stop: stop}
	b.shared = &shared{
		name:     name,
		target:   target,
		channel:  rpc.Channel{Target: target, ID: opts.ChannelzParent},
		conns:    conns.NewPool(cc, opts, b.statesChanged),
		recorder: traffic.NewRecorder(cc.MetricsRecorder(), opts.Target.String()),
	}
	if _, hasPassword := opts.Target.URL.User.Password(); hasPassword {
		b.target = opts.Target.URL.Redacted()
	}
	b.repick = alarm{clock: b.conns.Clock, run: func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.republishLocked()
	}}
	b.resolverErrors.Store(new(resolverErrors))
	b.table = newTable(emptyPlan(), b.conns)
	b.picker.Store(b.newPickerLocked())
	if opts.Target.URL.Scheme == "dns" {
		b.dns = &dnsRefresher{open: open, cc: cc, target: b.target}
	}
	register(b)
	return b
}

// UpdateClientConnState builds the next table aside, and then swaps it in.
func (b *Balancer) UpdateClientConnState(state balancer.ClientConnState) error {
	written, ok := state.BalancerConfig.(*lbconfig.Config)
	if state.BalancerConfig == nil {
		written = new(lbconfig.Config)
	} else if !ok {
		return b.refuse(fmt.Errorf("the config is a %T, which this policy did not parse", state.BalancerConfig))
	}
	if err := b.dns.amend(&state.ResolverState, b.table); err != nil {
		b.ResolverError(err)
		return fmt.Errorf("%s: %w: %w", b.name, err, balancer.ErrBadResolverState)
	}
	started := time.Now()
	plan, err := newPlan(b.target, written, state.ResolverState, b.table.layout)
	if err != nil {
		return b.refuse(err)
	}
	rebuildTime := time.Since(started)
	b.dns.refreshEvery(plan.layout.Default.ResolveInterval)
	b.logNewWarnings(&plan)
	b.noteSplit(state.ResolverState)
	next := b.table.next(plan, &b.counters)
	next.chooser = b.chooserFor(next)
	info := resolverinfo.Get(state.ResolverState)

	b.conns.Update(next.layout.Default, b.dns.entriesFor(b.table, next), func(all []conns.Status) (dial []int) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.noteUpdateLocked(next, info, rebuildTime)
		return b.installLocked(next, all)
	})
	if len(next.slots) == 0 {
		return fmt.Errorf("%s: %w: %w", b.name, errNoBackends, balancer.ErrBadResolverState)
	}
	return nil
}

// noteUpdateLocked keeps what reports and errors will say of the update that made next.
func (b *Balancer) noteUpdateLocked(next *table, info resolverinfo.Info, rebuildTime time.Duration) {
	if len(next.slots) > 0 && !maps.Equal(next.layout.Rings, b.table.layout.Rings) {
		b.updates.Rebuilds++
		b.updates.RebuildTime += rebuildTime
		b.recorder.Rebuilt()
	}
	b.warnings = slices.Concat(next.configWarnings, next.listWarnings, info.Warnings)
	var remaining resolverErrors
	if info.WhyEmpty != "" {
		remaining.resolverErr = errors.New(info.WhyEmpty)
	}
	b.resolverErrors.Store(&remaining)
}

// installLocked swaps in a table, whose servers are in the given states. Like publishLocked, it
// returns the idle backends that a lazy channel must dial.
func (b *Balancer) installLocked(next *table, all []conns.Status) (dial []int) {
	previous := b.table
	b.table, b.counts, b.silent = next, routing.Counts{}, make(map[int]bool)
	for i := range next.slots {
		next.states[i].Store(uint32(routing.MarkedDown)) // It stays so if it has no server.
		b.counts.Add(next.layout, i, routing.MarkedDown, 1)
	}
	b.storeStatesLocked(all)
	if !next.layout.RetriesElsewhere {
		b.lacksDialOptions.Store(false)
	}
	if next.routesLike(&previous.plan) {
		b.publishResolverErrorsLocked()
		return nil
	}
	b.restartRecentLocked()
	return b.publishLocked()
}

// refuse reports an update that cannot be used. The last good table stays in service.
func (b *Balancer) refuse(cause error) error {
	logger.Errorf("%q: update refused: %v", b.target, cause)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.resolverErrors.Store(&resolverErrors{refusal: cause})
	b.updates.Refused++
	b.publishResolverErrorsLocked()
	return fmt.Errorf("%s: %w: %w", b.name, cause, balancer.ErrBadResolverState)
}

// ResolverError keeps the last list in use.
func (b *Balancer) ResolverError(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.resolverErrors.Store(&resolverErrors{resolverErr: err, refusal: b.resolverErrors.Load().refusal})
	b.publishResolverErrorsLocked()
}

// Close ends the connections and every timer.
func (b *Balancer) Close() {
	b.mu.Lock()
	last := b.picker.Swap(nil)
	if last == nil {
		b.mu.Unlock()
		return
	}
	unregister(b)
	b.installLocked(newTable(emptyPlan(), b.conns), nil)
	b.outdateViewsLocked()
	close(last.replaced)
	if b.atClose != nil {
		b.atClose()
	}
	b.mu.Unlock()

	b.repick.stop()
	b.stop()
	b.conns.Close()
}

// UpdateSubConnState is not called, since pick_first uses state listeners.
func (*Balancer) UpdateSubConnState(balancer.SubConn, balancer.SubConnState) {}
