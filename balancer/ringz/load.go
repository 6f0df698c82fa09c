package ringz

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/grpchash/grpchash/balancer/internal/forecast"
)

// Load is not judged from fewer than minCalls, and is not called even with fewer
// than minCallsEach for a backend.
const (
	minCalls     = 100
	minCallsEach = 20
)

// allIsWell is for when no check has found anything.
func allIsWell(c *channel) finding {
	if calls := c.RecentPicks.routed(); calls < uint64(max(minCalls, minCallsEach*len(c.Backends))) {
		summary := fmt.Sprintf("It is too early to judge: %s over %s", plural(calls, "recent attempt"), plural(len(c.Backends), "backend"))
		if c.RecentPicks.Direct > 0 {
			summary += ", aimed calls aside"
		}
		return finding{Cause: causeTooFewCalls, Summary: summary + "."}
	}
	b := busiestFirst(c.Backends)[0]
	if b.Load < unevenLoad {
		return finding{Cause: causeNone, Summary: fmt.Sprintf("Load is even: the busiest backend has %.2f times its fair share.", b.Load)}
	}
	f := finding{Cause: causeNone, Summary: fmt.Sprintf("Nothing stands out. The busiest backend has %.2f times its fair share", b.Load)}
	if c.fleet.MostOwners == 1 {
		f.Summary += fmt.Sprintf(", and owns %.2f times its share of the ring", b.RingShare/b.FairShare)
		if b.RingShare >= noticeablyUneven*b.FairShare {
			f.Remedy = "If that lasts and matters: " + c.howToEvenRing(c.fleet.Default)
		}
	}
	f.Summary += "."
	return f
}

func busiestFirst(backends []backend) []backend {
	sorted := slices.Clone(backends)
	slices.SortStableFunc(sorted, func(a, b backend) int { return cmp.Compare(b.Load, a.Load) })
	return sorted
}

// An overload is a backend with too many calls to be chance, and what it is judged against.
type overload struct {
	c    *channel
	b    backend
	over bool // only the recent counts still show it

	// Picks are not counted by method, so this is the plan that gives the backend most.
	plan forecast.Plan
	// These are shares of the calls that had a key. got leaves out those that were diverted to it.
	fairShares         []float64
	fair, planned, got float64
}

// findOverloads returns the busiest first.
func findOverloads(c *channel) []overload {
	calls := c.RecentPicks.routed()
	overloaded := c.backendsThat(func(b backend) bool {
		return calls >= minCalls && b.FairShare > 0 && excessive(b.TrafficShare, b.FairShare, float64(calls), len(c.Backends))
	})
	if len(overloaded) == 0 {
		return nil
	}
	fair := c.fairShares(picks.keyed)
	plans, draining := c.plans(fair), len(c.Draining()) > 0
	var overloads []overload
	for _, b := range busiestFirst(overloaded) {
		own := b.RecentPicks.Owner
		if draining {
			own += b.RecentPicks.Failover // The plans hand on those keys too.
		}
		o := overload{c: c, b: b, plan: plans[0], fairShares: fair, fair: fair[b.index], got: fraction(own, c.RecentPicks.keyed())}
		// A method's ring may be idle, so it is not blamed for what a key explains.
		if o.busiestKey() == nil {
			o.plan = slices.MaxFunc(plans, func(p, q forecast.Plan) int { return cmp.Compare(p.Shares[b.index], q.Shares[b.index]) })
		}
		o.planned, o.over = o.plan.Shares[b.index], c.overloadHasEnded(b)
		overloads = append(overloads, o)
	}
	return overloads
}

// overloadHasEnded reports whether the backend's share of the latest attempts is ordinary, and lower by more than chance.
func (c *channel) overloadHasEnded(b backend) bool {
	attempts := picks{c.report.Latest.Picks}.routed()
	share := fraction(b.latestPicks.routed(), attempts)
	return share < unevenLoad*max(b.FairShare, b.RingShare) && differsBeyondChance(share, b.TrafficShare, float64(attempts), 1)
}

// explain makes a check that names the busiest backend for which a cause still holds, or else one for which it did.
func explain(cause func(overload) *finding) check {
	return func(c *channel) (past *finding) {
		for _, o := range c.overloads {
			f := cause(o)
			if f != nil && !f.overIf(o.over).Over {
				return f
			}
			past = cmp.Or(past, f)
		}
		return past
	}
}

// excess is the share of all attempts that the backend has beyond its fair one.
func (o overload) excess() float64 { return o.b.TrafficShare - o.b.FairShare }

func (o overload) timesFair() string {
	return fmt.Sprintf("%s had %.1f times its fair share", o.b.ID.Short(), o.b.Load)
}
