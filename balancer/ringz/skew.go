package ringz

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/grpchash/grpchash/balancer/internal/forecast"
	"github.com/grpchash/grpchash/internal/routing"
)

// Load is not judged from fewer than minCalls, and is not called even with fewer
// than minCallsEach for a backend.
const (
	minCalls     = 100
	minCallsEach = 20
)

func tooFewCalls(c *channel) *diagnosis { return tooEarlyBelow(c, minCalls) }

func tooFewCallsEach(c *channel) *diagnosis { return tooEarlyBelow(c, minCallsEach*len(c.Backends)) }

func tooEarlyBelow(c *channel, needed int) *diagnosis {
	calls, aimed := c.RecentPicks.routed(), ""
	if calls >= uint64(needed) {
		return nil
	}
	if c.RecentPicks.Aimed() > 0 {
		aimed = ", aimed calls aside"
	}
	return finding(causeTooFewCalls,
		fmt.Sprintf("It is too early to judge: %s over %s%s.",
			plural(calls, "recent attempt"), plural(len(c.Backends), "backend"), aimed), "")
}

// evenLoad is for when no check has found anything.
func evenLoad(c *channel) *diagnosis {
	load := busiestFirst(c.Backends)[0].Load
	if load < unevenLoad {
		return finding(causeNone, fmt.Sprintf("Load is even: the busiest backend has %.2f times its fair share.", load), "")
	}
	remedy := "Chance explains that much."
	if !c.allOwnEveryKey() {
		enlarging := "more replicas"
		if c.IsRingHash() {
			enlarging = "a greater minRingSize"
		}
		remedy += " If it lasts and matters, " + enlarging + " would make the ring more even." + offerEvenPlacement(c)
	}
	return finding(causeNone,
		fmt.Sprintf("Load is as even as this ring and this many calls allow: the busiest backend has %.2f times its fair share.", load),
		remedy)
}

// overloadedBackend explains the busiest backend that it can, and one whose
// overload is over only if there is no other.
func overloadedBackend(c *channel) *diagnosis {
	overloaded := c.overloaded()
	if len(overloaded) == 0 {
		return nil
	}
	fair := c.fairShares(picks.keyed)
	plans := c.plans(fair)
	draining := len(c.Draining()) > 0
	return firstOngoing(overloaded, func(b backend) *diagnosis { return newOverload(c, b, fair, plans, draining).largestPart() })
}

// overloaded returns the backends with too many calls to be chance, busiest first.
func (c *channel) overloaded() []backend {
	calls := c.RecentPicks.routed()
	if calls < minCalls {
		return nil
	}
	return busiestFirst(c.backendsThat(func(b backend) bool {
		return b.FairShare > 0 && excessive(b.TrafficShare, b.FairShare, float64(calls), len(c.Backends))
	}))
}

func busiestFirst(backends []backend) []backend {
	sorted := slices.Clone(backends)
	slices.SortStableFunc(sorted, func(a, b backend) int { return cmp.Compare(b.Load, a.Load) })
	return sorted
}

// An overload is one backend's excess of calls, with what it is judged against.
// Its shares are of the calls that had a key.
type overload struct {
	c *channel
	b backend
	// Picks are not counted by method, so this is the plan that gives it most.
	plan       forecast.Plan
	fairShares []float64

	keyed              float64
	fair, planned, got float64
	// failedOver counts the calls that it took over from a backend that was down.
	failedOver uint64
}

func newOverload(c *channel, b backend, fair []float64, plans []forecast.Plan, draining bool) overload {
	o := overload{c: c, b: b, fairShares: fair, keyed: float64(c.RecentPicks.keyed()), fair: fair[b.index]}
	own := b.RecentPicks[routing.ReasonOwner]
	if draining {
		own += b.RecentPicks[routing.ReasonFailover] // The plans hand on those keys too.
	} else {
		o.failedOver = b.RecentPicks[routing.ReasonFailover]
	}
	o.got = fraction(own, c.RecentPicks.keyed())
	o.plan = slices.MaxFunc(plans, func(p, q forecast.Plan) int { return cmp.Compare(p.Shares[b.index], q.Shares[b.index]) })
	// A method's ring may be idle, so it is not blamed for what a key explains.
	if hotKeyOn(c, b, o.got-plans[0].Shares[b.index]) != nil {
		o.plan = plans[0]
	}
	o.planned = o.plan.Shares[b.index]
	return o
}

// largestPart splits the excess by where it came from, and names the largest
// part that is out of the ordinary, if one is.
func (o overload) largestPart() (largest *diagnosis) {
	most := 0.0
	for _, part := range []func() (float64, *diagnosis){o.fromRing, o.fromKeys, o.fromFailover, o.fromBusyOwners, o.fromKeyless} {
		if calls, d := part(); d != nil && calls > most {
			most, largest = calls, d
		}
	}
	return largest
}

func (o overload) fromRing() (calls float64, d *diagnosis) {
	if !excessive(o.planned, o.fair, o.plan.Samples, len(o.c.Backends)) {
		return 0, nil
	}
	return o.keyed * (min(o.got, o.planned) - o.fair), cmp.Or(o.smallZone(), o.lightOwner(), o.lopsidedRing())
}

func (o overload) fromKeys() (calls float64, d *diagnosis) {
	// Keys and ring can overload a backend together when neither would alone.
	keysMatter := o.got >= unevenLoad*o.planned || o.got-o.planned >= o.planned-o.fair
	// A sampled plan adds its own noise to that of the calls.
	draws := 1 / (1/o.keyed + 1/o.plan.Samples)
	if !keysMatter || o.planned == 0 || !beyondChance(o.got, o.planned, draws, len(o.c.Backends)) {
		return 0, nil
	}
	d = cmp.Or(o.absentOwners(), hotKeyOn(o.c, o.b, o.got-o.planned), o.fewKeys(), o.unevenKeys())
	return o.keyed * (o.got - o.planned), endedIf(o.b.cooled, d)
}

func (o overload) fromFailover() (calls float64, d *diagnosis) {
	if !o.isNotable(o.failedOver) {
		return 0, nil
	}
	return float64(o.failedOver), recoveredFromFailover(o.c)
}

func (o overload) fromBusyOwners() (calls float64, d *diagnosis) {
	pushed := pushedAway(o.b.RecentPicks)
	if !o.isNotable(pushed) {
		return 0, nil
	}
	return float64(pushed), whyPushedAway(o.c, o.b.RecentPicks)
}

func (o overload) fromKeyless() (calls float64, d *diagnosis) {
	own, all := o.b.RecentPicks[routing.ReasonNoKey], o.c.RecentPicks[routing.ReasonNoKey]
	if !o.isNotable(own) || !excessive(fraction(own, all), o.b.FairShare, float64(all), len(o.c.Backends)) {
		return 0, nil
	}
	return float64(own) - float64(all)*o.b.FairShare, noKey(o.c)
}

func (o overload) isNotable(calls uint64) bool {
	return fraction(calls, o.b.RecentPicks.routed()) >= notableShare
}

func (b backend) timesFair() string {
	return fmt.Sprintf("%s %s %.1f times its fair share", b.ID.Short(), tense(b.cooled, "has", "had"), b.Load)
}
