package policy

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/conns"
	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/membership"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/traffic"
)

// A Report is all that one instance can tell of itself, at one moment. Snapshots, the
// metrics and the debug page are all made from it.
//
// gRPC builds no policy before a first list of backends. A resolver that fails before
// then has a report too, with only its ID, Group, Target, State and ResolverError.
type Report struct {
	ID, Group              uint64
	Target                 string
	State                  connectivity.State
	Warnings               []string
	ResolverError, Refusal string
	Updates                Updates

	Config   *lbconfig.Config // with every default and inherited setting filled in
	Fleet    *routing.Fleet   // with its states and load as they were; nil if there is no policy
	Backends []BackendReport  // indexed like the fleet's

	Failures traffic.Failures
	// LastBadKey is the error of the last call whose key could not be read.
	LastBadKey string
	Events     traffic.Events
	traffic.Summary
}

// A BackendReport is one backend's part of a [Report].
type BackendReport struct {
	membership.Backend
	conns.History
	State  routing.State
	Share  float64 // of the main ring
	Joined time.Time

	traffic.BackendCounts
	Streak      traffic.Streak
	Silences    uint64
	LastSilence time.Time
	InFlight    int64
	// Resting says that calls with another owner avoid it, for its slow or failed answers.
	Resting bool
}

// IsDown reports whether the backend has failed, has outlasted its grace or is marked down.
func (b BackendReport) IsDown() bool { return !b.State.Connection().TakesCalls() }

// Connectivity returns the state of the backend's connection as gRPC would name it.
func (b BackendReport) Connectivity() connectivity.State {
	switch b.State.Connection() {
	case routing.Ready:
		return connectivity.Ready
	case routing.Idle:
		return connectivity.Idle
	case routing.Failed, routing.MarkedDown:
		return connectivity.TransientFailure
	default:
		return connectivity.Connecting
	}
}

// Reports describes every live instance, oldest first. It does not delay picks.
func Reports() (reports []Report) {
	for _, b := range liveInstances() {
		if r, live := b.report(); live {
			reports = append(reports, r)
		}
	}
	for f, id := range resolverinfo.Failing.All() {
		r := Report{ID: id, Group: id, Target: f.Target, State: connectivity.TransientFailure, ResolverError: *f.Cause.Load()}
		reports = append(reports, r)
	}
	slices.SortFunc(reports, func(a, b Report) int { return cmp.Compare(a.ID, b.ID) })
	return reports
}

// Count counts n events for the instance's report.
func (b *Balancer) Count(e traffic.Event, n int) {
	b.events.Add(e, n)
	b.recorder.Happened(e, n)
}

func (b *Balancer) report() (r Report, live bool) {
	b.mu.Lock()
	t, recent := b.table, b.recent
	live = b.picker.Load() != nil
	r = Report{
		ID:            b.id,
		Group:         b.siblings.firstID,
		Target:        b.target,
		State:         b.channelStateLocked(),
		Warnings:      slices.Clone(b.warnings),
		ResolverError: errorText(b.resolverErrors.Load().resolverErr),
		Refusal:       errorText(b.resolverErrors.Load().refusal),
		Updates:       b.updates,
		Config:        t.config,
		Fleet:         new(b.fixedFleetLocked()),
	}
	b.mu.Unlock()

	if t.layout.RetriesElsewhere && b.lacksDialOptions.Load() {
		r.Warnings = append(r.Warnings, lacksDialOptionsWarning)
	}
	if t.layout.Hedges && b.hedgeLacksDialOptions.Load() {
		r.Warnings = append(r.Warnings, hedgeLacksDialOptionsWarning)
	}
	if b.IsSplit() {
		r.Warnings = append(r.Warnings, SplitWarning)
	}
	r.Failures, r.Events = b.failedPicks.Load(), b.events.Load()
	if err := b.lastBadKey.Load(); err != nil {
		r.LastBadKey = status.Convert(*err).Message()
	}
	load := routing.FixedLoad{All: t.InFlight()}
	if len(t.slots) > 0 {
		var counts []traffic.BackendCounts
		r.Summary, counts = recent.Summarize()
		r.Backends = backendReports(t, r.Fleet, counts)
	}
	for _, backend := range r.Backends {
		load.Each = append(load.Each, backend.InFlight)
	}
	r.Fleet.Load = load
	return r, live
}

func backendReports(t *table, fleet *routing.Fleet, counts []traffic.BackendCounts) []BackendReport {
	shares := make([]float64, len(t.slots))
	if main := fleet.Default.Ring(); main != nil {
		copy(shares, main.Shares())
	}
	reports := make([]BackendReport, len(t.slots))
	for i, s := range t.slots {
		reports[i] = BackendReport{
			Backend:       t.members[i],
			History:       s.server.History(),
			State:         fleet.State(i),
			Share:         shares[i],
			Joined:        s.joined,
			Resting:       t.isResting(i),
			BackendCounts: counts[i],
			Streak:        s.results.Streak(),
			InFlight:      s.server.InFlight(),
		}
		reports[i].Silences, reports[i].LastSilence = s.results.Silences()
	}
	return reports
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// restartRecentLocked starts the counts of recent traffic again, since the old ones describe a routing that has changed.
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
	var timer *time.Timer
	timer = time.AfterFunc(traffic.Tick, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.recentTimer != timer {
			return
		}
		if b.recent.Advance() {
			b.republishLocked()
		}
		timer.Reset(traffic.Tick)
	})
	channel := traffic.ChannelCounters{Failures: &b.failedPicks, InShards: &b.picksInShards}
	b.recent, b.recentTimer = traffic.NewRecent(counters, channel, b.table.layout.Default.HotKeys), timer
}
