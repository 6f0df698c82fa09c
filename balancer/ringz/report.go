package ringz

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/traffic"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A document is the JSON, and what the page is drawn from. Its names are promised.
type document struct {
	Time     time.Time  `json:"time"`
	Channels []*channel `json:"channels"`
}

type channel struct {
	ID            uint64          `json:"id"`
	Group         uint64          `json:"group"`
	Target        text            `json:"target"`
	State         string          `json:"state"`
	Findings      []finding       `json:"findings"`
	Diagnosis     diagnosis       `json:"diagnosis"`
	Lookup        *lookup         `json:"lookup,omitempty"`
	Config        json.RawMessage `json:"config"`
	Warnings      []text          `json:"warnings"`
	ResolverError text            `json:"resolverError"`
	Refusal       text            `json:"refusal"`
	Fingerprint   string          `json:"fingerprint"`
	List          string          `json:"list"`
	DisagreesWith []uint64        `json:"disagreesWith"`
	Differences   []string        `json:"differences"` // from the first of DisagreesWith
	Rings         []ringSummary   `json:"rings"`
	RecentSince   time.Time       `json:"recentSince"`
	RecentPicks   picks           `json:"recentPicks"`
	FailedPicks   counts          `json:"failedPicks"`
	Events        counts          `json:"events"`
	DistinctKeys  int             `json:"distinctKeys"`
	HotKeys       []hotKey        `json:"hotKeys"`
	Backends      []backend       `json:"backends"`

	now          time.Time
	overloads    []overload
	readySibling uint64 // another instance in the same gRPC channel, if one is ready
	report       policy.Report
	fleet        *routing.Fleet // nil if the resolver has never given a list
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
	Resting       bool      `json:"resting"`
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

	index         int // among the members of a ring
	latestPicks   picks
	latestResults results
	streak        traffic.Streak
}

func newDocument(chosen, all []policy.Report, q query) document {
	rep := document{Time: time.Now().UTC(), Channels: []*channel{}}
	disagreements := findDisagreements(all)
	byID := make(map[uint64]policy.Report, len(all))
	readyInGroup := make(map[uint64]uint64)
	for _, s := range all {
		byID[s.ID] = s
		if s.State == connectivity.Ready {
			readyInGroup[s.Group] = s.ID
		}
	}
	for _, s := range chosen {
		c := newChannel(s, rep.Time)
		c.DisagreesWith = closestFirst(s, disagreements[s.ID], byID)
		if len(c.DisagreesWith) > 0 {
			c.Differences = append(c.Differences, c.differences(byID[c.DisagreesWith[0]])...)
		}
		if s.State != connectivity.Ready {
			c.readySibling = readyInGroup[s.Group]
		}
		c.Findings = findAll(c)
		c.Diagnosis = newDiagnosis(c.Findings)
		if q.key != nil {
			c.Lookup = lookUp(c, q)
		}
		rep.Channels = append(rep.Channels, c)
	}
	return rep
}

func newChannel(r policy.Report, now time.Time) *channel {
	c := &channel{
		ID:            r.ID,
		Group:         r.Group,
		Target:        text(r.Target),
		State:         r.State.String(),
		Config:        json.RawMessage("{}"),
		Warnings:      texts(r.Warnings),
		ResolverError: text(r.ResolverError),
		Refusal:       text(r.Refusal),
		Differences:   []string{},
		Rings:         []ringSummary{},
		RecentSince:   r.Recent.Since.UTC(),
		RecentPicks:   picks{r.Recent.Picks},
		FailedPicks:   countsOf(r.Failures.All()),
		Events:        countsOf(r.Events.All()),
		DistinctKeys:  r.DistinctKeys,
		HotKeys:       []hotKey{},
		Backends:      make([]backend, len(r.Backends)),

		now:    now,
		report: r,
		fleet:  r.Fleet,
	}
	if r.Fleet == nil {
		return c
	}
	c.Config = printableJSON(configText(r))
	c.Fingerprint, c.List = r.Fleet.Fingerprint(), r.Fleet.ListDigest()
	for _, replicas := range slices.Sorted(maps.Keys(r.Fleet.Rings)) {
		ring := r.Fleet.Rings[replicas]
		c.Rings = append(c.Rings, ringSummary{replicas, ring.Size(), ring.Fingerprint()})
	}

	for i, b := range r.Backends {
		c.Backends[i] = newBackend(b, i)
	}
	for i, fair := range c.fairShares(picks.routed) {
		b := &c.Backends[i]
		b.FairShare, b.TrafficShare = fair, fraction(b.RecentPicks.routed(), c.RecentPicks.routed())
		if fair > 0 {
			b.Load = b.TrafficShare / fair
		}
	}
	c.HotKeys = hotKeysOf(c)
	c.overloads = findOverloads(c)
	return c
}

func newBackend(b policy.BackendReport, index int) backend {
	return backend{
		ID:            text(b.ID),
		Addresses:     texts(b.AddressTexts()),
		Weight:        b.Weight,
		Zone:          text(b.Zone),
		Status:        b.Status.String(),
		State:         b.Connectivity().String(),
		Down:          b.IsDown(),
		Resting:       b.Resting && !b.IsDown(),
		LastError:     text(b.LastError),
		LastErrorTime: b.FailedAt.UTC(),
		Recovered:     b.Recovered.UTC(),
		RingShare:     b.Share,
		RecentPicks:   picks{b.Recent.Picks},
		Picks:         picks{b.Total.Picks},
		InFlight:      int(b.InFlight),

		RecentFailedAttempts: b.Recent.Failed.ByCode(),
		FailedAttempts:       b.Total.Failed.ByCode(),
		Silences:             b.Silences,
		LastSilence:          b.LastSilence.UTC(),

		index:         index,
		latestPicks:   picks{b.Latest.Picks},
		latestResults: results{b.Latest.Picks.Total(), b.Latest.Failed.ByCode()},
		streak:        b.Streak,
	}
}

func configText(r policy.Report) []byte {
	text, _ := json.Marshal(r.Config) // Every config that the policy accepts has a JSON form.
	return text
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

func (c *channel) resting() []backend {
	return c.backendsThat(func(b backend) bool { return b.Resting })
}

func (c *channel) Draining() []backend { return c.backendsThat(backend.isDraining) }

func (c *channel) Joining() []backend { return c.backendsThat(backend.isJoining) }

// IsRingHash reports whether the placement is ring_hash, which has no replicas, key hash or shards.
func (c *channel) IsRingHash() bool { return c.fleet.Default.IsRingHash() }

// WithoutPoints counts the backends for which ring_hash's ring had no room.
func (c *channel) WithoutPoints() int {
	return len(c.backendsThat(func(b backend) bool { return c.IsRingHash() && b.RingShare == 0 }))
}
