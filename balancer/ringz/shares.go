package ringz

import (
	"github.com/grpchash/grpchash/balancer/internal/forecast"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/resolver/attr"
)

// fairShares divides some of the recent picks by weight among the backends that
// are not joining or draining. A preferred zone is meant to get more, so its backends
// divide what it did get.
func (c *channel) fairShares(counted func(picks) uint64) []float64 {
	var weight, preferredWeight, preferredPicks uint64
	for _, b := range c.Backends {
		if !b.hasShare() {
			continue
		}
		weight += uint64(b.Weight)
		if c.isPreferred(b) {
			preferredWeight += uint64(b.Weight)
			preferredPicks += counted(b.RecentPicks)
		}
	}
	shares := make([]float64, len(c.Backends))
	for i, b := range c.Backends {
		if !b.hasShare() {
			continue
		}
		shares[i] = fraction(uint64(b.Weight), weight)
		if c.isPreferred(b) {
			shares[i] = max(shares[i], fraction(preferredPicks, counted(c.RecentPicks))*fraction(uint64(b.Weight), preferredWeight))
		}
	}
	return shares
}

// plans are for the fleet with nothing down, so that an outage is not blamed on the ring.
// The preferred zone's total in each is made that of fair, since picks are not counted
// by method and so the mix of plans is unknown.
func (c *channel) plans(fair []float64) []forecast.Plan {
	states := make([]routing.State, len(c.Backends))
	for i, m := range c.fleet.Members {
		states[i] = routing.Ready
		if m.Status != attr.Down {
			states[i] = c.fleet.StateOf(i, routing.Ready)
		}
	}
	plans := forecast.Plans(new(routing.NewFleet(c.fleet.Layout, states, routing.FixedLoad{})))
	preferred := c.backendsThat(c.isPreferred)
	for _, p := range plans {
		if planned := sumOver(preferred, p.Shares); planned > 0 {
			scale := sumOver(preferred, fair) / planned
			for _, b := range preferred {
				p.Shares[b.index] *= scale
			}
		}
	}
	return plans
}

func sumOver(backends []backend, shares []float64) (sum float64) {
	for _, b := range backends {
		sum += shares[b.index]
	}
	return sum
}
