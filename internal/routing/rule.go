// Package routing holds the policy's one decision. Given a key's order, each
// backend's state, a rule and what the call has tried, it says go there and
// why, wait, or fail and why. It changes nothing, so the picker, views, OnMove
// and the debug page can all ask it.
//
// Backends are named by their index in [Layout.Members].
package routing

import (
	"math"
	"strings"
	"time"

	"github.com/grpchash/grpchash/balancer/ring"
)

// The values of the config's enumerated fields.
const (
	HashMD5 = "md5"
	HashXX  = "xxhash"

	MissingKeySpread = "spread"
	MissingKeyHash   = "hash"
	MissingKeyFail   = "fail"

	FailoverNext = "next"
	FailoverNone = "none"

	ConnectEager = "eager"
	ConnectLazy  = "lazy"
)

// A Rule is all the settings of one method, with nothing left to inherit. Its
// exported fields, apart from Name and XDS, are the config's fields of the same names.
type Rule struct {
	Name string // "/pkg.Service/Method", "/pkg.Service/", or "" for the top level

	Header            string
	RequestHashHeader string
	ArgumentHeaders   []string
	Fields            []string
	Arguments         []int
	IndicesHeader     string
	OnMissingKey      string

	KeyHash                  string
	Replicas                 int
	Placement                string
	MinRingSize, MaxRingSize int

	Owners          int
	Zone            string
	Failover        string
	FailoverLimit   *int
	Connect         string
	ConnectGrace    time.Duration
	SilenceTimeout  time.Duration
	RedialInterval  time.Duration
	ResolveInterval time.Duration
	RetryElsewhere  bool
	Hedge           Hedge
	BoundedLoad     Bound
	HotKeys         bool

	// XDS says that the channel's target is an xds one.
	XDS bool

	// NewLayout derives the rest.
	ringHash bool
	xxhash   bool
	plain    bool
	ring     *ring.Ring
	zones    *zoneRings // nil with one zone
	reach    int        // see [Rule.Reach]
}

// A Bound limits a backend's calls in flight.
type Bound struct {
	On          bool
	Factor      float64
	MinInFlight int
}

// A Hedge says when a late call is also sent to another backend. The zero Hedge is off.
type Hedge struct {
	Delay  time.Duration
	Budget float64 // the most hedges for each call
}

const unlimited = math.MaxInt

// prepare fills in what does not depend on the members.
func (r *Rule) prepare() {
	r.ring, r.zones = nil, nil
	r.ringHash = r.Placement == ring.RingHash.String()
	r.xxhash = r.KeyHash == HashXX
	r.Owners = max(r.Owners, 1)
	switch {
	case r.Failover == FailoverNone:
		r.reach = r.Owners
	case r.FailoverLimit != nil:
		r.reach = r.Owners + *r.FailoverLimit
	default:
		r.reach = unlimited
	}
	// A call that can reach one backend has nowhere else to go.
	r.RetryElsewhere = r.RetryElsewhere && r.reach > 1
	r.BoundedLoad.On = r.BoundedLoad.On && r.reach > 1
	if r.reach == 1 {
		r.Hedge = Hedge{}
	}
	r.plain = r.Owners == 1 && !r.RetryElsewhere && r.Hedge.Delay == 0
}

// IsPlain reports whether keys have one owner, and calls are neither hedged nor retried elsewhere.
func (r *Rule) IsPlain() bool { return r.plain }

// IsRingHash reports whether the placement is ring_hash, in a rule of a layout.
func (r *Rule) IsRingHash() bool { return r.ringHash }

// IsLazy reports whether a backend is dialled only when a call needs it.
func (r *Rule) IsLazy() bool { return r.Connect == ConnectLazy }

// Ring returns the rule's ring, or nil if no backend can own a key.
func (r *Rule) Ring() *ring.Ring { return r.ring }

// Reach returns how many backends, from the start of a key's order, its calls may use:
// the owners, and as many more as the failover settings allow.
func (r *Rule) Reach() int { return r.reach }

// Hash returns the hash of the key made by joining parts.
func (r *Rule) Hash(parts ...string) uint32 {
	switch {
	case r.ringHash && r.ring != nil:
		return r.ring.HashKey(parts...)
	case r.xxhash:
		return ring.XXHash(parts...)
	default:
		return ring.MD5(parts...)
	}
}

// HasOrder reports whether a key has an order. An empty key has one only if it is
// hashed like any other.
func (r *Rule) HasOrder(key string) bool {
	return r.ring != nil && (key != "" || r.OnMissingKey == MissingKeyHash)
}

// IsXDS reports whether a channel's target has the scheme xds.
func IsXDS(target string) bool { return strings.HasPrefix(strings.ToLower(target), "xds:") }
