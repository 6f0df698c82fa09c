package metrics

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/grpchash/grpchash/balancer/internal/forecast"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/routing"
)

// minSamplesEach keeps the noise in a sampled share well under what the skew alert allows.
const minSamplesEach = 200

// An expectation holds the shares of a channel that gives a key several owners,
// where zones and outages decide as much as the ring. They take many decisions to
// find, so they are kept from scrape to scrape.
type expectation struct {
	basis  uint64
	shares []float64 // nil in a fleet too large to sample
}

func (s *scrape) expectedShares(instance policy.Report) []float64 {
	basis := basisOf(instance)
	e := s.previous.expectations[instance.ID]
	if e.basis != basis {
		e = expectation{basis, largestShares(instance)}
	}
	s.expectations[instance.ID] = e
	return e.shares
}

// basisOf covers all that the shares depend on.
func basisOf(instance policy.Report) uint64 {
	digest := xxhash.New()
	_, _ = fmt.Fprintln(digest, instance.Fleet.Fingerprint())
	_ = json.NewEncoder(digest).Encode(instance.Config)
	for _, b := range instance.Backends {
		_, _ = fmt.Fprintln(digest, b.Zone, b.State, b.Resting)
	}
	return digest.Sum64()
}

// largestShares gives each backend the most that any method would, since picks are
// not counted by method. Its ring share is the least: retries and boundedLoad send
// calls to owners that no first attempt would reach.
func largestShares(instance policy.Report) []float64 {
	if forecast.SamplesEach(len(instance.Backends)) < minSamplesEach {
		return nil
	}
	plans := forecast.Plans(instance.Fleet)
	if slices.ContainsFunc(instance.Backends, func(b policy.BackendReport) bool { return b.Resting }) {
		plans = append(plans, forecast.Plans(withoutResting(instance))...)
	}
	shares := make([]float64, len(instance.Backends))
	for i, b := range instance.Backends {
		shares[i] = b.Share
		for _, plan := range plans {
			shares[i] = max(shares[i], plan.Shares[i])
		}
	}
	return shares
}

// withoutResting returns the fleet as if its resting backends were down, since other owners take their calls.
func withoutResting(instance policy.Report) *routing.Fleet {
	states := make([]routing.State, len(instance.Backends))
	for i, b := range instance.Backends {
		states[i] = b.State
		if b.Resting {
			states[i] = instance.Fleet.StateOf(i, routing.Failed)
		}
	}
	return new(routing.NewFleet(instance.Fleet.Layout, states, routing.FixedLoad{}))
}
