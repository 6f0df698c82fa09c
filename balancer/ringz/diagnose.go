package ringz

import (
	"cmp"
	"slices"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ring"
)

const (
	// Nothing is judged from fewer than minCalls, and load is not called even
	// with fewer than minCallsEach for a backend.
	minCalls     = 100
	minCallsEach = 20
	// notableShare of calls diverted, refused or with no key is named even if load is even.
	notableShare = 0.05
)

// diagnose names one cause. What fails calls comes first, then what overloads
// the busiest backend, then what costs calls their owner without overloading any.
func diagnose(c *channel) diagnosis {
	down, calls := c.Down(), c.RecentPicks
	if len(down) == len(c.Backends) {
		return nothingUp(c)
	}
	if len(down) > 0 && neverFailsOver(c.Config) {
		return ownersDown(down)
	}
	failed := c.snapshot.RecentFailedPicks
	if refused := failed.MissingKey + failed.BadKey; fraction(refused, refused+calls.Total) >= notableShare {
		return refusedForKey(failed, refused+calls.Total)
	}
	if calls.Total < minCalls {
		return tooFewCalls(c)
	}

	busiest := busiestFirst(c.Backends)
	e := newEvidence(c)
	for _, b := range busiest {
		if e.excessive(b.TrafficShare, b.FairShare, calls.Total) {
			if d, ok := e.explain(b); ok {
				return d
			}
		}
	}

	switch {
	case fraction(calls.NoKey, calls.Total) >= notableShare && calls.NoKey >= calls.Diverted():
		return noKey(c, fraction(calls.NoKey, calls.Total))
	case fraction(calls.Diverted(), calls.Total) >= notableShare:
		return diverted(c, calls)
	case len(down) > 0 && calls.Failover > 0:
		return failedOver(c)
	case e.lostCalls || len(down) > 0 && failed.OwnerDown > 0:
		return ownersDown(down)
	case len(down) > 0:
		return downButUnused(down)
	case calls.Total < minCallsEach*uint64(len(c.Backends)):
		return tooFewCalls(c)
	}
	return even(busiest[0])
}

func neverFailsOver(config consistenthash.Config) bool {
	return config.Failover == "none" &&
		!slices.ContainsFunc(config.Methods, func(m consistenthash.MethodConfig) bool { return m.Failover == "next" })
}

func busiestFirst(backends []backend) []backend {
	sorted := slices.Clone(backends)
	slices.SortStableFunc(sorted, func(a, b backend) int { return cmp.Compare(b.Load, a.Load) })
	return sorted
}

// evidence is what a channel's backends are judged against.
type evidence struct {
	*channel
	// Picks are not counted by method, so a backend is allowed the largest share
	// that any of the channel's rings gives it.
	largest []ringShare
	// demand estimates the calls that had a key, including those that failed
	// for want of their owner and so were never counted.
	demand float64
	// lostCalls says that such failures have skewed the counts.
	lostCalls bool
}

type ringShare struct {
	share    float64
	replicas int
}

func newEvidence(c *channel) evidence {
	e := evidence{channel: c, largest: make([]ringShare, len(c.Backends)), demand: float64(c.RecentPicks.keyed())}
	for replicas, r := range c.snapshot.Rings {
		for i, share := range r.Shares() {
			if share > e.largest[i].share {
				e.largest[i] = ringShare{share, replicas}
			}
		}
	}
	if c.snapshot.RecentFailedPicks.OwnerDown == 0 {
		return e
	}
	var steadyCalls, steadyShare float64
	for _, b := range c.Backends {
		if !b.Down && b.LastError == "" {
			steadyCalls += float64(b.RecentPicks.Owner)
			steadyShare += b.RingShare
		}
	}
	if steadyShare > 0 {
		e.demand = max(e.demand, steadyCalls/steadyShare)
		keyed := c.RecentPicks.keyed()
		e.lostCalls = keyed > 0 && e.excessive(steadyCalls/float64(keyed), steadyShare, keyed)
	}
	return e
}

func (e evidence) excessive(observed, expected float64, draws uint64) bool {
	return excessive(observed, expected, float64(draws), len(e.Backends))
}

// explain splits an overloaded backend's extra calls by where they came from,
// and names the largest part that is out of the ordinary, if one is.
func (e evidence) explain(b backend) (d diagnosis, ok bool) {
	all, own, onRing := e.RecentPicks, b.RecentPicks, e.largest[b.index]
	// A method's ring may be idle, so it is not blamed for what a key explains.
	if _, hot := e.hotKeyOf(b, b.RingShare); hot {
		onRing = ringShare{b.RingShare, e.Config.Replicas}
	}
	owned, byRing, byWeight := float64(own.Owner), e.demand*onRing.share, e.demand*b.FairShare

	most := 0.0
	consider := func(extra float64, unusual bool, name func() diagnosis) {
		if unusual && extra > most {
			most, d, ok = extra, name(), true
		}
	}
	consider(min(owned, byRing)-byWeight, onRing.share/b.FairShare >= lopsidedAt(len(e.Backends), onRing.replicas),
		func() diagnosis { return lopsidedRing(e.channel, b, onRing) })
	// Keys and ring can overload a backend together when neither would alone.
	keysMatter := owned >= unevenLoad*byRing || owned-byRing >= byRing-byWeight
	consider(owned-byRing, all.keyed() > 0 && keysMatter && beyondChance(owned/e.demand, onRing.share, float64(all.keyed()), len(e.Backends)),
		func() diagnosis { return e.explainKeys(b, onRing.share) })
	consider(float64(own.Diverted()), fraction(own.Diverted(), own.Total) >= notableShare,
		func() diagnosis { return diverted(e.channel, own) })
	consider(float64(own.NoKey)-float64(all.NoKey)*b.FairShare, fraction(own.NoKey, own.Total) >= notableShare && e.excessive(fraction(own.NoKey, all.NoKey), b.FairShare, all.NoKey),
		func() diagnosis { return noKey(e.channel, fraction(all.NoKey, all.Total)) })
	return d, ok
}

// lopsidedAt excuses what is usual for a ring of the default size or more. A
// smaller ring was somebody's choice, and has a plain remedy.
func lopsidedAt(backends, replicas int) float64 {
	if replicas < ring.DefaultReplicas {
		return unevenLoad
	}
	return max(unevenLoad, ordinaryPeak(backends, replicas))
}
