package policy

import (
	"slices"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/internal/conns"
	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/membership"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/traffic"
)

// A Report is all that one instance can tell of itself, at one moment.
type Report struct {
	ID, Group            uint64
	Target               string
	State                connectivity.State
	Config               *lbconfig.Config // effective
	Warnings             []string
	ResolverErr, Refusal error
	Updates              Updates
	Fleet                routing.Fleet
	Backends             []BackendReport // indexed like the fleet's
	InFlight             int64
	Failures             traffic.Failures
	Recent               traffic.Recent
}

// A BackendReport is one backend's part of a [Report].
type BackendReport struct {
	membership.Backend
	conns.History
	Joined   time.Time
	Picks    traffic.Picks
	Results  traffic.Results
	InFlight int64
}

// Reports describes every live instance, oldest first. It does not delay picks.
func Reports() (reports []Report) {
	for _, b := range liveInstances() {
		if r, live := b.report(); live {
			reports = append(reports, r)
		}
	}
	return reports
}

func (b *Balancer) report() (r Report, live bool) {
	b.mu.Lock()
	t := b.table
	live = b.picker.Load() != nil
	r = Report{
		ID:          b.id,
		Group:       b.siblings.firstID,
		Target:      b.target,
		State:       b.channelStateLocked(),
		Config:      t.config,
		Warnings:    slices.Clone(b.warnings),
		ResolverErr: b.resolverErrors.Load().resolverErr,
		Refusal:     b.resolverErrors.Load().refusal,
		Updates:     b.updates,
		Fleet:       b.fixedFleetLocked(),
		InFlight:    t.InFlight(),
		Recent:      b.recent,
	}
	b.mu.Unlock()

	r.Failures = b.failedPicks.Load()
	if t.layout.RetriesElsewhere && b.lacksDialOptions.Load() {
		r.Warnings = append(r.Warnings, lacksDialOptionsWarning)
	}
	if b.IsSplit() {
		r.Warnings = append(r.Warnings, SplitWarning)
	}
	r.Backends = make([]BackendReport, len(t.slots))
	for i, s := range t.slots {
		r.Backends[i] = BackendReport{
			Backend:  t.members[i],
			History:  s.conn.History(),
			Joined:   s.joined,
			Picks:    t.pickData[i].picks.Load(),
			Results:  s.results.Load(),
			InFlight: s.conn.InFlight(),
		}
	}
	return r, live
}

// restartRecentLocked forgets the traffic that was routed in another way.
func (b *Balancer) restartRecentLocked() {
	if b.recentTimer != nil {
		b.recentTimer.Stop()
	}
	b.recent, b.recentTimer = traffic.Recent{}, nil
	if len(b.table.slots) == 0 {
		return
	}
	counters := make([]traffic.Counters, len(b.table.slots))
	for i := range counters {
		counters[i] = traffic.Counters{Picks: b.table.pickData[i].picks, Results: b.table.slots[i].results}
	}
	hotKeys := b.table.layout.Default.HotKeys
	var timer *time.Timer
	timer = time.AfterFunc(traffic.Tick, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.recentTimer != timer {
			return
		}
		if b.recent.Advance() && hotKeys {
			b.republishLocked()
		}
		timer.Reset(traffic.Tick)
	})
	b.recent, b.recentTimer = traffic.NewRecent(counters, &b.failedPicks, hotKeys), timer
}
