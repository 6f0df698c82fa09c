package consistenthash

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/hotkeys"
)

// A Snapshot describes one channel at one moment. It is the caller's to keep.
type Snapshot struct {
	// ID is unique in the process. A channel that wakes from idleness has a new
	// one, and its counts start again.
	ID uint64
	// Target is the channel's target, less any password.
	Target string
	State  connectivity.State

	// Config is the config in effect, with every default filled in.
	Config Config
	// Warnings name what was ignored in the config or the list of backends.
	Warnings []string
	// ResolverError is the resolver's failure since its last list, if any.
	ResolverError string
	// Refusal says why the resolver's last list is not in use, if it is not.
	Refusal string

	// Rings has a ring for each value of Replicas in Config and its Methods, so
	// Rings[Config.Replicas] is the main one. It is empty with no backends.
	Rings map[int]*ring.Ring
	// Backends are in the order of the rings' members.
	Backends []BackendSnapshot

	FailedPicks    FailedPicks
	RefusedUpdates uint64
	Rebuilds       uint64
	RebuildTime    time.Duration // of all rebuilds together
	// InFlight is counted only with boundedLoad. It includes calls that are
	// still running on backends that have left.
	InFlight int

	// RecentSince is when recent traffic starts: one or two minutes ago, earlier
	// on a quiet channel, and never before the last change of ring or config.
	RecentSince time.Time
	// RecentFailedPicks counts from RecentSince. It is zero with no backends.
	RecentFailedPicks FailedPicks
	// HotKeys are up to 20 of the busiest recent keys, busiest first.
	// DistinctKeys estimates the number of recent keys, usually within 5%.
	// Both are zero unless Config.HotKeys is set.
	HotKeys      []HotKey
	DistinctKeys int
}

// A BackendSnapshot describes one backend.
type BackendSnapshot struct {
	ID        string
	Addresses []string
	Weight    int
	// Share is the fraction of the main ring that the backend owns.
	Share float64

	// State is Ready, Connecting or TransientFailure.
	State connectivity.State
	// Down says that the backend has failed or has outlasted connectGrace.
	Down bool
	// LastError is the backend's latest failure. It is kept after recovery.
	LastError string

	// Joined is when the channel first saw this ID, and Picks counts from then.
	// An exporter can tell from it that the counts have started again.
	Joined time.Time
	Picks  Picks
	// RecentPicks counts from the snapshot's RecentSince.
	RecentPicks Picks
	// InFlight is counted only with boundedLoad.
	InFlight int
}

// A HotKey is one of the busiest keys.
type HotKey struct {
	// Key holds the key's first 64 bytes, which need not be text.
	Key       string
	Truncated bool
	// Owner is the ID of the backend that owns the key.
	Owner string
	// Share estimates the key's fraction of the recent picks that had a key.
	Share float64
}

// Snapshots describes every live channel that uses the policy, oldest first.
// A channel that is idle or closed has no snapshot. It does not delay picks.
func Snapshots() []Snapshot {
	var snapshots []Snapshot
	for b, id := range liveBalancers.all() {
		if s, ok := b.snapshot(); ok {
			s.ID = id
			snapshots = append(snapshots, s)
		}
	}
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return cmp.Compare(a.ID, b.ID) })
	return snapshots
}

func (b *hashBalancer) snapshot() (Snapshot, bool) {
	b.mu.Lock()
	t, recent, live := b.table, b.recent, b.picker.Load() != nil
	s := Snapshot{
		Target:         b.target,
		State:          b.tally.state(),
		Config:         b.config,
		Warnings:       slices.Clone(b.warnings),
		ResolverError:  errorText(b.resolverErr),
		Refusal:        errorText(b.refusal),
		FailedPicks:    b.loadFailedPicks(),
		RefusedUpdates: b.refusedUpdates,
		Rebuilds:       b.rebuilds,
		RebuildTime:    b.rebuildTime,
		InFlight:       int(b.inFlight.Load()),
		RecentSince:    recent.older.start,
	}
	b.mu.Unlock()

	s.Config = s.Config.clone()
	if b.lacksDialOptions.Load() {
		s.Warnings = append(s.Warnings, lacksDialOptionsWarning)
	}
	if t == nil {
		return s, live
	}
	s.RecentFailedPicks = s.FailedPicks.minus(recent.older.failed)
	s.Rings = maps.Clone(t.rings)
	s.Backends = t.describeBackends(recent.older)
	if recent.newer.keys != nil {
		var busiest []hotkeys.Key
		busiest, s.DistinctKeys = hotkeys.Report(slices.Compact([]*hotkeys.Summary{recent.older.keys, recent.newer.keys})...)
		for _, key := range busiest {
			s.HotKeys = append(s.HotKeys, HotKey(key))
		}
	}
	return s, live
}

func (t *table) describeBackends(recent window) []BackendSnapshot {
	backends := make([]BackendSnapshot, len(t.slots))
	shares := t.byDefault.ring.Shares()
	for i, s := range t.slots {
		m, picks := t.mode(i), s.picks.load()
		backends[i] = BackendSnapshot{
			ID:          s.ID,
			Addresses:   strings.Fields(s.addressSet),
			Weight:      s.Weight,
			Share:       shares[i],
			State:       m.state(),
			Down:        m == modeFailed || m == modeLate,
			LastError:   valueOf(s.backend.failure.Load()),
			Joined:      s.picks.since,
			Picks:       picks,
			RecentPicks: picks.minus(recent.picks[i]),
			InFlight:    int(s.backend.inFlight.Load()),
		}
	}
	return backends
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// liveBalancers is global because gRPC hands a builder nothing that the
// application made for one channel.
var liveBalancers = balancerSet{ids: make(map[*hashBalancer]uint64)}

type balancerSet struct {
	mu     sync.Mutex
	ids    map[*hashBalancer]uint64
	lastID uint64
}

func (s *balancerSet) add(b *hashBalancer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	s.ids[b] = s.lastID
}

func (s *balancerSet) remove(b *hashBalancer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ids, b)
}

func (s *balancerSet) all() map[*hashBalancer]uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.ids)
}
