package lbconfig

import (
	"cmp"
	"time"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/routing"
)

// Settings are what the top level of a config sets. A nil field is not set. The
// values are never changed once they are stored, so copies may share them.
//
// The tags serve only to print a config, in the order of these fields.
type Settings struct {
	Placement   *string `json:"placement,omitzero"`
	MinRingSize *int    `json:"minRingSize,omitzero"`
	MaxRingSize *int    `json:"maxRingSize,omitzero"`
	MethodSettings
	Zone            *string   `json:"zone,omitzero"`
	Connect         *string   `json:"connect,omitzero"`
	ConnectGrace    *Duration `json:"connectGrace,omitzero"`
	SilenceTimeout  *Duration `json:"silenceTimeout,omitzero"`
	RedialInterval  *Duration `json:"redialInterval,omitzero"`
	ResolveInterval *Duration `json:"resolveInterval,omitzero"`
	HotKeys         *bool     `json:"hotKeys,omitzero"`
}

// MethodSettings are the settings that an entry of "methods" can override.
type MethodSettings struct {
	Replicas          *int     `json:"replicas,omitzero"`
	KeyHash           *string  `json:"keyHash,omitzero"`
	Owners            *int     `json:"owners,omitzero"`
	Header            *string  `json:"header,omitzero"`
	RequestHashHeader *string  `json:"requestHashHeader,omitzero"`
	ArgumentHeaders   []string `json:"argumentHeaders,omitzero"`
	Fields            []string `json:"fields,omitzero"`
	Arguments         []int    `json:"arguments,omitzero"`
	IndicesHeader     *string  `json:"indicesHeader,omitzero"`
	OnMissingKey      *string  `json:"onMissingKey,omitzero"`
	Failover          *string  `json:"failover,omitzero"`
	FailoverLimit     *int     `json:"failoverLimit,omitzero"`
	RetryElsewhere    *bool    `json:"retryElsewhere,omitzero"`
	BoundedLoad       *Bound   `json:"boundedLoad,omitzero"`
	Hedge             *Hedge   `json:"hedge,omitzero"`
}

// defaults apply where neither the user nor the resolver sets a value. The
// defaults that depend on other settings are in [complete].
var defaults = Settings{
	Placement: new(ring.Dubbo.String()),
	MethodSettings: MethodSettings{
		Replicas:       new(ring.DefaultReplicas),
		KeyHash:        new(routing.HashMD5),
		Owners:         new(1),
		IndicesHeader:  new(""),
		OnMissingKey:   new(routing.MissingKeySpread),
		Failover:       new(routing.FailoverNext),
		RetryElsewhere: new(false),
	},
	Connect:         new(routing.ConnectEager),
	ConnectGrace:    new(Duration(500 * time.Millisecond)),
	SilenceTimeout:  new(Duration(1500 * time.Millisecond)),
	RedialInterval:  new(Duration(5 * time.Second)),
	ResolveInterval: new(Duration(30 * time.Second)),
}

const (
	defaultHeader      = "x-hash-arg"
	defaultFactor      = 1.25
	defaultMinInFlight = 8
	defaultHedgeBudget = 0.1

	// These are those of grpc-go's ring_hash.
	defaultMinRingSize = 1024
	defaultMaxRingSize = 4096
	maxRingSize        = 8 << 20
)

// over returns s with each field that it does not set taken from base.
func (s Settings) over(base Settings) Settings {
	return Settings{
		Placement:       cmp.Or(s.Placement, base.Placement),
		MinRingSize:     cmp.Or(s.MinRingSize, base.MinRingSize),
		MaxRingSize:     cmp.Or(s.MaxRingSize, base.MaxRingSize),
		MethodSettings:  s.MethodSettings.over(base.MethodSettings),
		Zone:            cmp.Or(s.Zone, base.Zone),
		Connect:         cmp.Or(s.Connect, base.Connect),
		ConnectGrace:    cmp.Or(s.ConnectGrace, base.ConnectGrace),
		SilenceTimeout:  cmp.Or(s.SilenceTimeout, base.SilenceTimeout),
		RedialInterval:  cmp.Or(s.RedialInterval, base.RedialInterval),
		ResolveInterval: cmp.Or(s.ResolveInterval, base.ResolveInterval),
		HotKeys:         cmp.Or(s.HotKeys, base.HotKeys),
	}
}

// over returns s with each field that it does not set taken from base.
func (s MethodSettings) over(base MethodSettings) MethodSettings {
	return MethodSettings{
		Replicas:          cmp.Or(s.Replicas, base.Replicas),
		KeyHash:           cmp.Or(s.KeyHash, base.KeyHash),
		Owners:            cmp.Or(s.Owners, base.Owners),
		Header:            cmp.Or(s.Header, base.Header),
		RequestHashHeader: cmp.Or(s.RequestHashHeader, base.RequestHashHeader),
		ArgumentHeaders:   listOr(s.ArgumentHeaders, base.ArgumentHeaders),
		Fields:            listOr(s.Fields, base.Fields),
		Arguments:         listOr(s.Arguments, base.Arguments),
		IndicesHeader:     cmp.Or(s.IndicesHeader, base.IndicesHeader),
		OnMissingKey:      cmp.Or(s.OnMissingKey, base.OnMissingKey),
		Failover:          cmp.Or(s.Failover, base.Failover),
		FailoverLimit:     cmp.Or(s.FailoverLimit, base.FailoverLimit),
		RetryElsewhere:    cmp.Or(s.RetryElsewhere, base.RetryElsewhere),
		BoundedLoad:       cmp.Or(s.BoundedLoad, base.BoundedLoad),
		Hedge:             cmp.Or(s.Hedge, base.Hedge),
	}
}

// rule returns s as routing reads it. What s does not set is zero.
func (s Settings) rule() routing.Rule {
	return routing.Rule{
		Placement:         orZero(s.Placement),
		MinRingSize:       orZero(s.MinRingSize),
		MaxRingSize:       orZero(s.MaxRingSize),
		Replicas:          orZero(s.Replicas),
		KeyHash:           orZero(s.KeyHash),
		Owners:            orZero(s.Owners),
		Header:            orZero(s.Header),
		RequestHashHeader: orZero(s.RequestHashHeader),
		ArgumentHeaders:   s.ArgumentHeaders,
		Fields:            s.Fields,
		Arguments:         s.Arguments,
		IndicesHeader:     orZero(s.IndicesHeader),
		OnMissingKey:      orZero(s.OnMissingKey),
		Failover:          orZero(s.Failover),
		FailoverLimit:     s.FailoverLimit,
		RetryElsewhere:    orZero(s.RetryElsewhere),
		BoundedLoad:       routing.Bound(orZero(s.BoundedLoad)),
		Hedge:             orZero(s.Hedge).Hedge,
		Zone:              orZero(s.Zone),
		Connect:           orZero(s.Connect),
		ConnectGrace:      time.Duration(orZero(s.ConnectGrace)),
		SilenceTimeout:    time.Duration(orZero(s.SilenceTimeout)),
		RedialInterval:    time.Duration(orZero(s.RedialInterval)),
		ResolveInterval:   time.Duration(orZero(s.ResolveInterval)),
		HotKeys:           orZero(s.HotKeys),
	}
}

func (s Settings) isRingHash() bool { return orZero(s.Placement) == ring.RingHash.String() }

func (s Settings) ringSizes() (least, most int) {
	return cmp.Or(orZero(s.MinRingSize), defaultMinRingSize), cmp.Or(orZero(s.MaxRingSize), defaultMaxRingSize)
}

// hasKeySource reports whether s says where a call's arguments are.
func (s MethodSettings) hasKeySource() bool {
	return s.Header != nil || s.RequestHashHeader != nil || s.hasArgumentList()
}

// hasArgumentList reports whether s gives each argument a header or a field of its own.
func (s MethodSettings) hasArgumentList() bool { return s.ArgumentHeaders != nil || s.Fields != nil }

func orZero[T any](setting *T) (value T) {
	if setting != nil {
		value = *setting
	}
	return value
}

// listOr is cmp.Or for lists. A list that is empty but not nil counts as set.
func listOr[T any](list, otherwise []T) []T {
	if list == nil {
		return otherwise
	}
	return list
}
