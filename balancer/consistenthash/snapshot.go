package consistenthash

import (
	"maps"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A Snapshot describes one channel at one moment. It is the caller's to keep.
type Snapshot struct {
	// ID is unique in the process. A channel that wakes from idleness has a new
	// one, and its counts start again.
	ID uint64
	// Group is equal for the instances of the policy that a parent, such as
	// priority, runs in one channel. Each has a snapshot of its own.
	Group uint64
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
	// Rings[Config.Replicas] is the main one. It is empty if no backend can own a key.
	Rings map[int]*ring.Ring
	// Fingerprint is equal for channels whose main rings give keys the same owners,
	// if their KeyHash is equal too. It is that ring's own, unless Owners is above
	// 1 for some method: then it also covers that number and the zones. It covers
	// joining backends too.
	Fingerprint string
	// ListDigest is equal for channels that have the same backends, with the same
	// weights, zones and statuses. It is the "list" of the metrics and of ringctl.
	ListDigest string
	// Backends are in the order of the rings' members, and then those that are joining.
	Backends []BackendSnapshot

	FailedPicks    FailedPicks
	RefusedUpdates uint64
	Rebuilds       uint64
	RebuildTime    time.Duration // of all rebuilds together
	// InFlight is counted only with boundedLoad. It includes calls that are
	// still running on backends that have left.
	InFlight int

	// Events counts things other than picks, such as "hedges_sent". The names are
	// those of the metrics, less their prefix and "_total".
	Events map[string]uint64

	// HotKeys are up to 20 of the busiest keys of the last minute or two, or of longer
	// on a quiet channel, busiest first. DistinctKeys estimates the number of keys in that
	// time, usually within 5%. Both are zero unless Config.HotKeys is set.
	HotKeys      []HotKey
	DistinctKeys int
}

// A BackendSnapshot describes one backend.
type BackendSnapshot struct {
	ID        string
	Addresses []string
	Weight    int
	Zone      string
	// Share is the fraction of all keys whose first owner it is, on the main ring.
	Share float64

	// Status is what the resolver says of the backend.
	Status attr.Status
	// State is Ready, Connecting or TransientFailure, or Idle on a lazy channel. A
	// backend that the resolver has marked down is in TransientFailure.
	State connectivity.State
	// Down says that the backend has failed, has outlasted connectGrace or is
	// marked down. One that is only joining, draining or idle is not down.
	Down bool
	// Resting says that its last answers were slow or failed, so that calls with
	// another owner avoid it. It is false unless Owners is above 1 for some method.
	Resting bool
	// LastError is the backend's latest failure. It is kept after recovery.
	LastError     string
	LastErrorTime time.Time
	// Recovered is when its connection last became ready after being down, if ever.
	Recovered time.Time

	// Joined is when the channel first saw this ID, and Picks counts from then.
	// An exporter can tell from it that the counts have started again.
	Joined time.Time
	Picks  Picks
	// FailedAttempts counts, from Joined, the attempts that ended with a code that
	// points at the server: UNKNOWN, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED,
	// UNIMPLEMENTED, INTERNAL, UNAVAILABLE, DATA_LOSS or UNAUTHENTICATED.
	FailedAttempts map[codes.Code]uint64
	// Silences counts, from Joined, the times that its connection answered nothing
	// for silenceTimeout. LastSilence is the time of the latest.
	Silences    uint64
	LastSilence time.Time
	// InFlight is counted only with boundedLoad.
	InFlight int
}

// A HotKey is one of the busiest keys.
type HotKey struct {
	// Key holds the key's first 64 bytes, which need not be text.
	Key       string
	Truncated bool
	// Owner is the ID of the key's first owner, under the settings of a method that
	// it was used with.
	Owner string
	// Share estimates the key's fraction of the recent picks that had a key.
	Share float64
}

// Snapshots describes every live channel that uses the policy, oldest first.
// A channel that is idle or closed has no snapshot. It does not delay picks.
//
// gRPC builds no policy before a first list of backends. If a resolver of this
// library fails before then, its channel is listed whichever policy it will use,
// with only its ID, Group, Target, State and ResolverError.
func Snapshots() []Snapshot {
	var snapshots []Snapshot
	for _, r := range policy.Reports() {
		snapshots = append(snapshots, newSnapshot(r))
	}
	return snapshots
}

func newSnapshot(r policy.Report) Snapshot {
	s := Snapshot{
		ID:             r.ID,
		Group:          r.Group,
		Target:         r.Target,
		State:          r.State,
		Warnings:       r.Warnings,
		ResolverError:  r.ResolverError,
		Refusal:        r.Refusal,
		FailedPicks:    FailedPicks(r.Failures),
		RefusedUpdates: r.Updates.Refused,
		Rebuilds:       r.Updates.Rebuilds,
		RebuildTime:    r.Updates.RebuildTime,
		DistinctKeys:   r.DistinctKeys,
	}
	if r.Fleet == nil {
		return s
	}
	s.Config = publicConfig(r.Config)
	s.Rings = maps.Clone(r.Fleet.Rings)
	s.Fingerprint, s.ListDigest = r.Fleet.Fingerprint(), r.Fleet.ListDigest()
	s.InFlight = int(r.Fleet.Load.InFlight())
	s.Events = make(map[string]uint64)
	for event, count := range r.Events.All() {
		s.Events[event.String()] = count
	}
	for _, b := range r.Backends {
		s.Backends = append(s.Backends, newBackendSnapshot(b))
	}
	for _, k := range r.HotKeys {
		s.HotKeys = append(s.HotKeys, HotKey{Key: k.Key, Truncated: k.Truncated, Owner: k.Owner, Share: k.Share})
	}
	return s
}

func newBackendSnapshot(b policy.BackendReport) BackendSnapshot {
	return BackendSnapshot{
		ID:             b.ID,
		Addresses:      b.AddressTexts(),
		Weight:         b.Weight,
		Zone:           b.Zone,
		Share:          b.Share,
		Status:         b.Status,
		State:          b.Connectivity(),
		Down:           b.IsDown(),
		Resting:        b.Resting,
		LastError:      b.LastError,
		LastErrorTime:  b.FailedAt,
		Recovered:      b.Recovered,
		Joined:         b.Joined,
		Picks:          Picks(b.Total.Picks),
		FailedAttempts: b.Total.Failed.ByCode(),
		Silences:       b.Silences,
		LastSilence:    b.LastSilence,
		InFlight:       int(b.InFlight),
	}
}
