package ringz

import (
	"fmt"
	"math"
	"slices"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/routing"
)

// unevenZone is the least multiple of a zone's fair share that is blamed on its
// size. The ring's own unevenness mostly cancels out over a zone.
const unevenZone = 1.1

// smallZone finds a zone that must own a part of more keys than its size calls for.
func (o overload) smallZone() *diagnosis {
	if o.plan.Owners == 1 {
		return nil
	}
	zone := o.c.backendsThat(func(b backend) bool { return b.Zone == o.b.Zone })
	planned, fair := sumOver(zone, o.plan.Shares), sumOver(zone, o.fairShares)
	if planned < unevenZone*fair {
		return nil
	}
	return finding(causeUnevenOwners,
		fmt.Sprintf(`The zones are uneven: a key's %d owners are in different zones, `+
			`so zone "%s" gets about %s of the calls with %s of the weight, and %s.`,
			o.plan.Owners, o.b.Zone.Short(), percent(planned), percent(fair), o.b.timesFair()),
		"Give each zone about the same total weight, and every backend a zone. A larger ring will not help.")
}

// lightOwner finds that a backend takes calls that a heavier one cannot, since
// no backend is more than one of a key's owners.
func (o overload) lightOwner() *diagnosis {
	if o.plan.Owners == 1 {
		return nil
	}
	for i, fair := range o.fairShares {
		if heavy := o.c.Backends[i]; heavy.Weight > o.b.Weight && heavy.Zone == o.b.Zone &&
			fair >= unevenLoad*o.plan.Shares[i] && fair*float64(o.plan.Owners) >= 1 {
			return finding(causeUnevenOwners,
				fmt.Sprintf("A key's %d owners share its calls equally, so %s cannot take what its weight calls for, and %s.",
					o.plan.Owners, heavy.ID.Short(), o.b.timesFair()),
				"Use weights that are closer together, more backends or fewer owners. A larger ring will not help.")
		}
	}
	return nil
}

// absentOwners explains an overload when every backend owns every key, so that keys are not the
// cause. A call goes to any owner that can take it, and no reason marks that it passed one that could not.
func (o overload) absentOwners() *diagnosis {
	if !o.c.allOwnEveryKey() {
		return nil
	}
	return finding(causeUnevenOwners,
		fmt.Sprintf("Every backend owns every key, so keys are not why %s.", o.b.timesFair()),
		"It took calls while other owners were connecting, at their load bound or already tried. After a start, that passes by itself.")
}

func (c *channel) allOwnEveryKey() bool {
	present := len(c.Backends) - c.fleet.Counts.Joining()
	return !slices.ContainsFunc(c.fleet.Rules, func(r routing.Rule) bool { return r.Owners == 1 || r.Owners < present })
}

func (o overload) lopsidedRing() *diagnosis {
	r := o.plan.Ring()
	if o.planned < lopsidedAt(len(o.c.Backends), r)*o.fair {
		return nil
	}
	which, share := "The ring", "owns "+percent(o.planned)+" of it"
	if r.Replicas() != o.c.fleet.Default.Replicas {
		which = "A method's own ring"
	}
	if !math.IsInf(o.plan.Samples, 1) {
		share = "gets " + percent(o.planned) + " of a sample of keys"
	}
	size := plural(r.Replicas(), "replica")
	remedy := "Raise replicas on every client at once, which moves keys; ringctl shares says how many it takes."
	if r.Replicas() >= ring.DefaultReplicas {
		remedy = "Run ringctl shares: it finds backends that share points, and says how many replicas would even the ring."
	}
	if o.c.IsRingHash() {
		size = plural(r.Size(), "point")
		remedy = "Raise minRingSize on every client at once, which moves keys. The ring stops at 4,096 points, as in grpc-go."
	}
	return finding(causeLopsidedRing,
		fmt.Sprintf("%s is lopsided: with %s, %s %s where %s would be fair.", which, size, o.b.ID.Short(), share, percent(o.fair)),
		remedy+offerEvenPlacement(o.c))
}

// lopsidedAt returns the multiple of a fair share from which the ring is blamed. It allows for the
// usual unevenness of Dubbo's ring at the default size or more. A smaller ring gets no allowance,
// since it can simply be enlarged, and nor does the even placement, which usually stays within a few percent.
func lopsidedAt(backends int, r *ring.Ring) float64 {
	if r.Replicas() < ring.DefaultReplicas || r.Placement() == ring.Even {
		return unevenLoad
	}
	return max(unevenLoad, ordinaryPeak(backends, r.Replicas()))
}

// offerEvenPlacement follows any advice to enlarge the ring.
func offerEvenPlacement(c *channel) string {
	const offer = ` Or set "placement": "even" on every client`
	switch c.fleet.Default.Placement {
	case ring.Even.String():
		return ""
	case ring.RingHash.String():
		return offer + "; switching moves nearly every key and ends agreement with ring_hash."
	default:
		return offer + ", which needs no more memory; switching moves nearly every key and ends agreement with Dubbo."
	}
}
