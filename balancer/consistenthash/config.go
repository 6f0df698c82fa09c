package consistenthash

import (
	"fmt"
	"time"
)

// Config is the policy's JSON config as a Go value. A zero field takes its
// default. grpc.NewClient checks the values.
type Config struct {
	// Replicas is the number of ring points for each backend: 4 to 65,536,
	// rounded down to a multiple of 4. The default is 160.
	Replicas int
	// Placement is "dubbo", the default; "even", which spreads keys far more evenly
	// over the same points; or "ring_hash", which agrees with gRPC's policy of that
	// name, and takes no Replicas, KeyHash or Owners above 1.
	Placement string
	// MinRingSize and MaxRingSize are ring_hash's settings, for that placement
	// alone. The defaults are 1,024 and 4,096, and more than 4,096 counts as that.
	MinRingSize int
	MaxRingSize int

	// Header is the header whose values, in order, are the call's arguments.
	// The default is "x-hash-arg". A name ending in "-bin" carries any bytes.
	Header string
	// RequestHashHeader replaces Header: as in gRPC's ring_hash, the key is all
	// of this header's values, joined by commas.
	RequestHashHeader string
	// ArgumentHeaders replaces Header: argument i is the first value of the
	// i-th header.
	ArgumentHeaders []string
	// Fields replaces Header: argument i is the protobuf request field at the
	// i-th path, such as "user.id". It needs [DialOptions].
	Fields []string
	// Arguments are the indices of the arguments that are joined to make the
	// key. The default is the first, or all with ArgumentHeaders or Fields.
	Arguments []int
	// IndicesHeader names a header whose value, such as "0,2", replaces
	// Arguments for one call.
	IndicesHeader string

	// KeyHash is "md5", the default, or "xxhash", which is faster and does not
	// agree with Dubbo.
	KeyHash string
	// OnMissingKey says what happens to a call whose key is empty: "spread"
	// over ready backends (the default), "hash" it as Dubbo does, or "fail".
	OnMissingKey string

	// Owners is how many backends own a key, from 1, the default, to 16. A call
	// goes to one that is ready, and avoids those that are busy, slow or failing.
	// They are shared out among zones.
	Owners int
	// Zone is this client's zone. Ready owners in it are preferred.
	Zone string

	// Failover is "next", the default, or "none" for an owner or an error.
	Failover string
	// FailoverLimit, if not nil, is how many backends past its owners, up or
	// down, a key's calls may reach: 0 to 20,000.
	FailoverLimit *int
	// Connect is "eager", the default, or "lazy" to connect to a backend only
	// when a call needs it.
	Connect string
	// ConnectGrace is how long a connecting backend keeps its calls waiting
	// before they go to the next. The default is 500 ms; negative means none.
	ConnectGrace time.Duration
	// SilenceTimeout is how long a connection with calls waiting may send nothing,
	// though it is asked for a sign of life, before calls leave it. The default is
	// 1.5 s; negative turns the watchdog off.
	SilenceTimeout time.Duration
	// RedialInterval is the longest wait before a failed backend is dialled again,
	// within 100 dials a second for the channel. The default is 5 s; negative
	// leaves it to gRPC's backoff.
	RedialInterval time.Duration
	// ResolveInterval is how often grpc-go's "dns" resolver is asked to look for new
	// backends. The default is 30 s; negative means never.
	ResolveInterval time.Duration
	// RetryElsewhere sends gRPC's retry attempts to the next backend not yet
	// tried. It needs [DialOptions].
	RetryElsewhere bool
	// BoundedLoad, if not nil, sends calls past a busy backend.
	BoundedLoad *BoundedLoad
	// Hedge, if not nil, sends a late unary call to a second backend too. It needs
	// [DialOptions].
	Hedge *Hedge

	// HotKeys keeps a sample of the busiest keys for [Snapshots]. Keys can be
	// personal data.
	HotKeys bool

	// Methods override the fields above. The most specific entry wins.
	Methods []MethodConfig
}

// A MethodConfig overrides the [Config] fields of the same names for one
// method or service. A zero field is inherited, except that an entry with its
// own list of ArgumentHeaders or Fields, or a Header in place of such a list,
// does not inherit Arguments. Where an entry's Failover or FailoverLimit
// contradicts the other that it would inherit, its own wins.
type MethodConfig struct {
	// Name is "/pkg.Service/Method", or "/pkg.Service/" for a whole service.
	Name              string
	Replicas          int
	Header            string
	RequestHashHeader string
	ArgumentHeaders   []string
	Fields            []string
	Arguments         []int
	IndicesHeader     *string // new("") turns it off
	KeyHash           string
	OnMissingKey      string
	Owners            int
	Failover          string
	FailoverLimit     *int
	RetryElsewhere    *bool
	BoundedLoad       *BoundedLoad
	Hedge             *Hedge
}

// BoundedLoad skips a backend whose calls in flight have reached both
// MinInFlight and Factor times its fair share of all the channel's calls.
type BoundedLoad struct {
	// Factor is from 1 to 1,000. The default is 1.25.
	Factor float64
	// MinInFlight keeps keys on their owners under light load. The default is 8.
	MinInFlight int
	// Off lets a [MethodConfig] turn off an inherited bound.
	Off bool
}

// A Hedge sends a unary call that has no answer after Delay to the next backend in its
// key's order too. The first answer wins, and the other copy is cancelled. Set it only
// for methods that are safe to run twice.
type Hedge struct {
	// Delay must be above zero. About the method's 95th percentile suits most.
	Delay time.Duration
	// Budget is the most hedges for each call of the last 10 to 20 s, up to 1. The
	// default is 0.1. A channel may always send 100 more.
	Budget float64
	// Off lets a [MethodConfig] turn off an inherited hedge.
	Off bool
}

// ServiceConfigJSON returns a service config that selects the policy with c,
// for grpc.WithDefaultServiceConfig. To add a retry policy or to use another
// policy name, put the result of json.Marshal(c) in a service config instead.
func (c Config) ServiceConfigJSON() string {
	return fmt.Sprintf(`{"loadBalancingConfig":[{%q:%s}]}`, Name, c.text())
}
