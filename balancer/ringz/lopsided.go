package ringz

import (
	"fmt"
	"math"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/routing"
)

const (
	// noticeablyUneven is the least multiple of a fair share that is put down to a zone's size or to the ring.
	noticeablyUneven = 1.1
	// ringHashCap is the most points that ring_hash makes, whatever its config.
	ringHashCap = 4096
)

// plannedExcess returns how much of the overload even keys would give the backend too, or zero if that is little.
func (o overload) plannedExcess() float64 {
	if o.got < noticeablyUneven*o.fair || !excessive(o.planned, o.fair, o.plan.Samples, len(o.c.Backends)) {
		return 0
	}
	return min(o.got, o.planned) - o.fair
}

// smallZone finds a zone that must own a part of more keys than its size calls for.
func (o overload) smallZone() *finding {
	if o.plan.Owners == 1 || o.plannedExcess() == 0 {
		return nil
	}
	zone := o.c.backendsThat(func(b backend) bool { return b.Zone == o.b.Zone })
	planned, fair := sumOver(zone, o.plan.Shares), sumOver(zone, o.fairShares)
	if planned < noticeablyUneven*fair {
		return nil
	}
	summary := fmt.Sprintf(`The zones are uneven: a key's %d owners are in different zones, `+
		`so zone "%s" gets about %s of the calls with %s of the weight, and %s.`,
		o.plan.Owners, o.b.Zone.Short(), percent(planned), percent(fair), o.timesFair())
	return warning(causeUnevenOwners, planned-fair, summary, "Give each zone about the same total weight, and every backend a zone.")
}

// lightOwner finds that a backend takes calls that a heavier one cannot, since
// no backend is more than one of a key's owners.
func (o overload) lightOwner() *finding {
	if o.plan.Owners == 1 || o.plannedExcess() == 0 {
		return nil
	}
	for i, fair := range o.fairShares {
		if heavy := o.c.Backends[i]; heavy.Weight > o.b.Weight && heavy.Zone == o.b.Zone &&
			fair >= unevenLoad*o.plan.Shares[i] && fair*float64(o.plan.Owners) >= 1 {
			summary := fmt.Sprintf("A key's %d owners share its calls equally, so %s cannot take what its weight calls for, and %s.",
				o.plan.Owners, heavy.ID.Short(), o.timesFair())
			const remedy = "Use weights that are closer together, more backends or fewer owners."
			return warning(causeUnevenOwners, o.plannedExcess(), summary, remedy)
		}
	}
	return nil
}

// lopsidedRing is for a planned excess that the zones and the weights do not explain.
func (o overload) lopsidedRing() *finding {
	rule := o.plan.Rule
	if o.plannedExcess() == 0 || o.planned < lopsidedAt(len(o.c.Backends), rule)*o.fair || o.smallZone() != nil || o.lightOwner() != nil {
		return nil
	}
	which, size, share := "The ring", plural(rule.Replicas, "replica"), "owns "+percent(o.planned)+" of it"
	if rule.Replicas != o.c.fleet.Default.Replicas {
		which = "A method's own ring"
	}
	if rule.IsRingHash() {
		size = plural(rule.Ring().Size(), "point")
	}
	if !math.IsInf(o.plan.Samples, 1) {
		share = "gets " + percent(o.planned) + " of a sample of keys"
	}
	summary := fmt.Sprintf("%s is lopsided: with %s, %s %s where %s would be fair.", which, size, o.b.ID.Short(), share, percent(o.fair))
	return warning(causeLopsidedRing, o.plannedExcess(), summary, o.c.howToEvenRing(rule))
}

// lopsidedAt returns the multiple of a fair share from which the ring is blamed. It allows for the
// usual unevenness of Dubbo's ring at the default size or more. A smaller ring gets no allowance,
// since it can simply be enlarged, and nor does the even placement, which usually stays within a few percent.
func lopsidedAt(backends int, rule *routing.Rule) float64 {
	if rule.Replicas < ring.DefaultReplicas || rule.Placement == ring.Even.String() {
		return unevenLoad
	}
	return max(unevenLoad, ordinaryPeak(backends, rule.Replicas))
}

// howToEvenRing advises a larger ring only if the ring can at least double.
func (c *channel) howToEvenRing(rule *routing.Rule) string {
	var advice string
	switch {
	case rule.IsRingHash() && 2*rule.Ring().Size() > ringHashCap:
		advice = "A ring_hash ring stops at 4,096 points, as in grpc-go, so this one can grow little or no more."
	case rule.IsRingHash() && rule.MaxRingSize < ringHashCap:
		advice = "Raise minRingSize and maxRingSize, up to 4,096, on every client at once. That moves keys."
	case rule.IsRingHash():
		advice = "Raise minRingSize, up to 4,096, on every client at once. That moves keys."
	case 2*rule.Replicas > c.fleet.MostReplicas():
		advice = "The ring is near the limit on its size."
	case rule.Replicas < ring.DefaultReplicas:
		advice = "Raise replicas on every client at once. That moves keys; ringctl shares says how many it takes."
	default:
		advice = "Run ringctl shares. It finds backends that share points, and says whether more replicas would even the ring."
	}
	const offer = ` Setting "placement": "even" on every client gives a more even ring. It moves nearly every key and ends agreement with `
	switch rule.Placement {
	case ring.RingHash.String():
		return advice + offer + "ring_hash."
	case ring.Dubbo.String():
		return advice + offer + "Dubbo."
	default:
		return advice
	}
}
