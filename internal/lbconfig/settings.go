package lbconfig

import (
	"time"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/routing"
)

type rule = routing.Rule

// Each setting has its name in the JSON, its traits, its check, its default if any,
// and its field of a rule. The defaults that depend on other settings are in complete.
var (
	Placement = ofChannel("placement", shared, oneOf(ring.Dubbo.String(), ring.Even.String(), ring.RingHash.String()),
		new(ring.Dubbo.String()), func(r *rule) *string { return &r.Placement })
	MinRingSize = ofChannel("minRingSize", shared|ringHashOnly, intBetween(0, maxRingSize),
		nil, func(r *rule) *int { return &r.MinRingSize })
	MaxRingSize = ofChannel("maxRingSize", shared|ringHashOnly, intBetween(0, maxRingSize),
		nil, func(r *rule) *int { return &r.MaxRingSize })
	Replicas = ofMethod("replicas", shared, intBetween(ring.MinReplicas, ring.MaxReplicas),
		new(ring.DefaultReplicas), func(r *rule) *int { return &r.Replicas })
	KeyHash = ofMethod("keyHash", shared, oneOf(routing.HashMD5, routing.HashXX),
		new(routing.HashMD5), func(r *rule) *string { return &r.KeyHash })
	Owners = ofMethod("owners", shared, intBetween(1, routing.MaxOwners),
		new(1), func(r *rule) *int { return &r.Owners })

	Header = ofMethod("header", shared, parseHeader,
		nil, func(r *rule) *string { return &r.Header })
	RequestHashHeader = ofMethod("requestHashHeader", shared, parseHeaderOrNone,
		nil, func(r *rule) *string { return &r.RequestHashHeader })
	ArgumentHeaders = ofMethod("argumentHeaders", shared, listOf(parseHeader),
		nil, func(r *rule) *[]string { return &r.ArgumentHeaders })
	Fields = ofMethod("fields", shared, listOf(parseFieldPath),
		nil, func(r *rule) *[]string { return &r.Fields })
	Arguments = ofMethod("arguments", shared, parseIndices,
		nil, func(r *rule) *[]int { return &r.Arguments })
	IndicesHeader = ofMethod("indicesHeader", shared, parseHeaderOrNone,
		new(""), func(r *rule) *string { return &r.IndicesHeader })
	OnMissingKey = ofMethod("onMissingKey", shared, oneOf(routing.MissingKeySpread, routing.MissingKeyHash, routing.MissingKeyFail),
		new(routing.MissingKeySpread), func(r *rule) *string { return &r.OnMissingKey })

	Failover = ofMethod("failover", shared, oneOf(routing.FailoverNext, routing.FailoverNone),
		new(routing.FailoverNext), func(r *rule) *string { return &r.Failover })
	FailoverLimit = ofMethod("failoverLimit", shared, optional(intBetween(0, ring.MaxMembers)),
		nil, func(r *rule) **int { return &r.FailoverLimit })
	RetryElsewhere = ofMethod("retryElsewhere", local, parseBool,
		new(false), func(r *rule) *bool { return &r.RetryElsewhere })
	BoundedLoad = ofMethod("boundedLoad", local, parseBound,
		nil, func(r *rule) *routing.Bound { return &r.BoundedLoad })
	Zone = ofChannel("zone", local, parseZone,
		nil, func(r *rule) *string { return &r.Zone })

	Connect = ofChannel("connect", local, oneOf(routing.ConnectEager, routing.ConnectLazy),
		new(routing.ConnectEager), func(r *rule) *string { return &r.Connect })
	ConnectGrace = ofChannel("connectGrace", local, parseDuration,
		new(500*time.Millisecond), func(r *rule) *time.Duration { return &r.ConnectGrace })
	SilenceTimeout = ofChannel("silenceTimeout", local, parseDuration,
		new(1500*time.Millisecond), func(r *rule) *time.Duration { return &r.SilenceTimeout })
	RedialInterval = ofChannel("redialInterval", local, parseDuration,
		new(5*time.Second), func(r *rule) *time.Duration { return &r.RedialInterval })
	HotKeys = ofChannel("hotKeys", local, parseBool,
		nil, func(r *rule) *bool { return &r.HotKeys })
)

// settings are read and printed in this order. Placement is first, since it decides
// which of the others are read.
var settings = [...]definition{
	Placement.definition, MinRingSize.definition, MaxRingSize.definition,
	Replicas.definition, KeyHash.definition, Owners.definition,
	Header.definition, RequestHashHeader.definition, ArgumentHeaders.definition, Fields.definition,
	Arguments.definition, IndicesHeader.definition, OnMissingKey.definition,
	Failover.definition, FailoverLimit.definition, RetryElsewhere.definition, BoundedLoad.definition, Zone.definition,
	Connect.definition, ConnectGrace.definition, SilenceTimeout.definition, RedialInterval.definition, HotKeys.definition,
}

const (
	defaultHeader      = "x-hash-arg"
	defaultFactor      = 1.25
	defaultMinInFlight = 8

	// These are those of grpc-go's ring_hash.
	defaultMinRingSize = 1024
	defaultMaxRingSize = 4096
	maxRingSize        = 8 << 20
)
