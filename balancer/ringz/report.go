package ringz

import (
	"slices"
	"time"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/internal/forecast"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A report is the JSON, and what the page is drawn from. Its names are promised.
type report struct {
	Time     time.Time  `json:"time"`
	Channels []*channel `json:"channels"`
}

type channel struct {
	ID            uint64                `json:"id"`
	Group         uint64                `json:"group"`
	Target        text                  `json:"target"`
	State         string                `json:"state"`
	Diagnosis     diagnosis             `json:"diagnosis"`
	Lookup        *lookup               `json:"lookup,omitempty"`
	Config        consistenthash.Config `json:"config"`
	Warnings      []text                `json:"warnings"`
	ResolverError text                  `json:"resolverError"`
	Refusal       text                  `json:"refusal"`
	Fingerprint   string                `json:"fingerprint"`
	DisagreesWith []uint64              `json:"disagreesWith"`
	Differences   []string              `json:"differences"` // from the first of DisagreesWith
	Rings         []ringSummary         `json:"rings"`
	RecentSince   time.Time             `json:"recentSince"`
	RecentPicks   picks                 `json:"recentPicks"`
	FailedPicks   failedPicks           `json:"failedPicks"`
	DistinctKeys  int                   `json:"distinctKeys"`
	HotKeys       []hotKey              `json:"hotKeys"`
	Backends      []backend             `json:"backends"`

	now            time.Time
	latestPicks    picks
	recentFailures failedPicks
	latestFailures failedPicks
	snapshot       consistenthash.Snapshot
	fleet          *routing.Fleet // nil if the resolver has never given a list
}

type ringSummary struct {
	Replicas    int    `json:"replicas"`
	Points      int    `json:"points"`
	Fingerprint string `json:"fingerprint"`
}

type backend struct {
	ID            text      `json:"id"`
	Addresses     []text    `json:"addresses"`
	Weight        int       `json:"weight"`
	Zone          text      `json:"zone"`
	Status        string    `json:"status"`
	State         string    `json:"state"`
	Down          bool      `json:"down"`
	LastError     text      `json:"lastError"`
	LastErrorTime time.Time `json:"lastErrorTime,omitzero"`
	Recovered     time.Time `json:"recovered,omitzero"`
	// Load is TrafficShare over FairShare, and neither counts aimed calls.
	FairShare    float64 `json:"fairShare"`
	RingShare    float64 `json:"ringShare"`
	TrafficShare float64 `json:"trafficShare"`
	Load         float64 `json:"load"`
	RecentPicks  picks   `json:"recentPicks"`
	Picks        picks   `json:"picks"`
	InFlight     int     `json:"inFlight"`

	RecentFailedAttempts failedAttempts `json:"recentFailedAttempts"`
	FailedAttempts       failedAttempts `json:"failedAttempts"`
	Silences             uint64         `json:"silences"`
	LastSilence          time.Time      `json:"lastSilence,omitzero"`

	index                int // among the members of a ring
	latestPicks          picks
	latestFailedAttempts failedAttempts
	cooled               bool // its overload has ended, and only the recent counts still show it
}

func newReport(chosen, all []consistenthash.Snapshot, q query) report {
	rep := report{Time: time.Now().UTC(), Channels: []*channel{}}
	disagreements := findDisagreements(all)
	byID := make(map[uint64]consistenthash.Snapshot, len(all))
	for _, s := range all {
		byID[s.ID] = s
	}
	for _, s := range chosen {
		c := newChannel(s, rep.Time)
		c.DisagreesWith = closestFirst(s, disagreements[s.ID], byID)
		if len(c.DisagreesWith) > 0 {
			c.Differences = append(c.Differences, c.differences(byID[c.DisagreesWith[0]])...)
		}
		c.Diagnosis = diagnose(c)
		if q.key != nil {
			c.Lookup = lookUp(c, q)
		}
		rep.Channels = append(rep.Channels, c)
	}
	return rep
}

func newChannel(s consistenthash.Snapshot, now time.Time) *channel {
	c := &channel{
		ID:            s.ID,
		Group:         s.Group,
		Target:        text(s.Target),
		State:         s.State.String(),
		Config:        printableConfig(s.Config),
		Warnings:      texts(s.Warnings),
		ResolverError: text(s.ResolverError),
		Refusal:       text(s.Refusal),
		Fingerprint:   s.Fingerprint,
		Differences:   []string{},
		Rings:         []ringSummary{},
		RecentSince:   s.RecentSince.UTC(),
		FailedPicks:   newFailedPicks(s.FailedPicks),
		DistinctKeys:  s.DistinctKeys,
		Backends:      make([]backend, len(s.Backends)),

		now:            now,
		recentFailures: newFailedPicks(s.RecentFailedPicks),
		latestFailures: newFailedPicks(s.LatestFailedPicks),
		snapshot:       s,
		fleet:          forecast.FleetOf(s),
	}
	for _, r := range s.Rings {
		c.Rings = append(c.Rings, ringSummary{r.Replicas(), r.Size(), r.Fingerprint()})
	}
	slices.SortFunc(c.Rings, func(a, b ringSummary) int { return a.Replicas - b.Replicas })

	for i, b := range s.Backends {
		c.Backends[i] = newBackend(b, i)
		c.RecentPicks = c.RecentPicks.plus(b.RecentPicks)
		c.latestPicks = c.latestPicks.plus(b.LatestPicks)
	}
	for i, fair := range c.fairShares(picks.routed) {
		b := &c.Backends[i]
		b.FairShare, b.TrafficShare = fair, fraction(b.RecentPicks.routed(), c.RecentPicks.routed())
		if fair > 0 {
			b.Load = b.TrafficShare / fair
		}
		b.cooled = c.overloadHasEnded(*b)
	}
	c.HotKeys = hotKeysOf(c)
	return c
}

func newBackend(b consistenthash.BackendSnapshot, index int) backend {
	return backend{
		ID:            text(b.ID),
		Addresses:     texts(b.Addresses),
		Weight:        b.Weight,
		Zone:          text(b.Zone),
		Status:        b.Status.String(),
		State:         b.State.String(),
		Down:          b.Down,
		LastError:     text(b.LastError),
		LastErrorTime: b.LastErrorTime.UTC(),
		Recovered:     b.Recovered.UTC(),
		RingShare:     b.Share,
		RecentPicks:   picks{}.plus(b.RecentPicks),
		Picks:         picks{}.plus(b.Picks),
		InFlight:      b.InFlight,

		RecentFailedAttempts: b.RecentFailedAttempts,
		FailedAttempts:       b.FailedAttempts,
		Silences:             b.Silences,
		LastSilence:          b.LastSilence.UTC(),

		index:                index,
		latestPicks:          picks{}.plus(b.LatestPicks),
		latestFailedAttempts: b.LatestFailedAttempts,
	}
}

// printableConfig escapes the strings that the policy does not limit to ASCII.
func printableConfig(config consistenthash.Config) consistenthash.Config {
	config.Zone = text(config.Zone).String()
	config.Methods = slices.Clone(config.Methods)
	for i := range config.Methods {
		m := &config.Methods[i]
		m.Name = text(m.Name).String()
	}
	return config
}

func (b backend) isDraining() bool { return b.Status == attr.Draining.String() }

func (b backend) isJoining() bool { return b.Status == attr.Joining.String() }

// hasShare reports whether the backend is meant to take a part of the keyed calls.
func (b backend) hasShare() bool { return !b.isDraining() && !b.isJoining() }

// MarkedDown reports whether it is the resolver that says the backend is down.
func (b backend) MarkedDown() bool { return b.Status == attr.Down.String() }

func (c *channel) backendNamed(id text) backend { return c.Backends[c.fleet.IndexOf(string(id))] }

func (c *channel) backendsThat(test func(backend) bool) (found []backend) {
	for _, b := range c.Backends {
		if test(b) {
			found = append(found, b)
		}
	}
	return found
}

// Down returns the backends that have failed, are late to connect or are marked down.
// It leaves out those that are draining, which may be stopped at any time.
func (c *channel) Down() []backend {
	return c.backendsThat(func(b backend) bool { return b.Down && !b.isDraining() })
}

func (c *channel) Draining() []backend { return c.backendsThat(backend.isDraining) }

func (c *channel) Joining() []backend { return c.backendsThat(backend.isJoining) }

// IsRingHash reports whether the placement is ring_hash, which has no replicas, key hash or shards.
func (c *channel) IsRingHash() bool { return c.fleet.Default.IsRingHash() }

// WithoutPoints counts the backends for which ring_hash's ring had no room.
func (c *channel) WithoutPoints() int {
	return len(c.backendsThat(func(b backend) bool { return c.IsRingHash() && b.RingShare == 0 }))
}
