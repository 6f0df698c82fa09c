package rpc

import (
	"sync/atomic"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ProbeMethod is the method of a probe, unless routes go by method.
const ProbeMethod = "/grpchash.View/Find"

// A Probe marks a call whose only purpose is to meet its channel's picker.
type Probe struct {
	Target, Method string
	// Stay, if not nil, keeps the probe waiting, and is told of each instance that meets it.
	Stay func(instance uint64)

	found atomic.Uint64
}

// It is a status error, so that gRPC neither waits nor retries.
var errProbeEnded = status.Error(codes.Canceled, "consistenthash.ViewOf made this call to find the channel's policy; it is never sent")

// IsFor reports false if a pick belongs to another call, which only inherited the
// probe's context. A nil Probe is for none.
func (p *Probe) IsFor(channel *Channel, method string) bool {
	return p != nil && p.Method == method && p.Target == channel.Target
}

// Answer notes the policy instance that met the probe, and returns the pick's error.
func (p *Probe) Answer(instance uint64) error {
	if p.Stay != nil {
		p.Stay(instance)
		return balancer.ErrNoSubConnAvailable
	}
	p.found.Store(instance)
	return errProbeEnded
}

// Found returns the ID of the instance that answered, or zero.
func (p *Probe) Found() uint64 { return p.found.Load() }
