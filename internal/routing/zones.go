package routing

import (
	"cmp"
	"slices"

	"github.com/grpchash/grpchash/balancer/ring"
)

// zoneRings lets a search for owners reach a small zone without a long walk. It
// relies on a ring of some members giving them in the same order as the ring of all.
type zoneRings struct {
	zoneOf []uint16 // by member; zones are numbered from the heaviest
	sizes  []int    // by zone
	// inRound[n] is how many zones have more than n members.
	inRound []int
	// from[z] holds at least the members of zone z and the lighter ones, and is
	// small enough that they are a good part of it.
	from []*partialRing
}

type partialRing struct {
	*ring.Ring
	members []uint16 // the layout's index of each of the ring's members
}

// rankZones numbers the zones from the heaviest. Their names play no part.
func rankZones(members []Member) (zoneOf []uint16, weights []int64) {
	weightOf := make(map[string]int64)
	var zones []string
	for _, m := range members {
		if weightOf[m.Zone] == 0 {
			zones = append(zones, m.Zone)
		}
		weightOf[m.Zone] += int64(m.Weight)
	}
	slices.SortStableFunc(zones, func(a, b string) int { return cmp.Compare(weightOf[b], weightOf[a]) })
	rank := make(map[string]uint16, len(zones))
	for z, zone := range zones {
		rank[zone] = uint16(z)
		weights = append(weights, weightOf[zone])
	}
	for _, m := range members {
		zoneOf = append(zoneOf, rank[m.Zone])
	}
	return zoneOf, weights
}

// newZoneRings returns nil if all members are in one zone.
func newZoneRings(whole *ring.Ring, members []Member) (*zoneRings, error) {
	if !slices.ContainsFunc(members, func(m Member) bool { return m.Zone != members[0].Zone }) {
		return nil, nil
	}
	zoneOf, weights := rankZones(members)
	z := &zoneRings{zoneOf: zoneOf, sizes: make([]int, len(weights))}
	for _, zone := range zoneOf {
		if z.sizes[zone] == len(z.inRound) {
			z.inRound = append(z.inRound, 0)
		}
		z.inRound[z.sizes[zone]]++
		z.sizes[zone]++
	}

	var remaining, lastWeight int64
	for _, weight := range weights {
		remaining += weight
	}
	last := &partialRing{Ring: whole}
	for zone := range min(len(weights), maxShardSize) {
		// Each ring is at most a quarter of the last, so all add a third at most.
		if zone == 0 || remaining <= lastWeight/4 {
			next := new(partialRing)
			var kept []ring.Member
			for i, m := range whole.Members() {
				if int(zoneOf[i]) >= zone {
					kept = append(kept, m)
					next.members = append(next.members, uint16(i))
				}
			}
			var err error
			next.Ring, err = last.WithMembers(kept)
			if err != nil {
				return nil, err
			}
			last, lastWeight = next, remaining
		}
		z.from = append(z.from, last)
		remaining -= weights[zone]
	}
	return z, nil
}

// A quota shares a number of places out among zones, in rounds: each zone has a
// place in each full round for as long as it has members, and the extra places go
// to the zones that come first with one more.
type quota struct{ fullRounds, extra int }

func (z *zoneRings) quotaFor(places int) quota {
	q := quota{extra: places}
	for q.fullRounds < len(z.inRound) && z.inRound[q.fullRounds] <= q.extra {
		q.extra -= z.inRound[q.fullRounds]
		q.fullRounds++
	}
	return q
}

// hasPlace reports whether a zone that has taken so many places can take another.
func (z *zoneRings) hasPlace(q quota, zone uint16, taken int) bool {
	return taken < z.sizes[zone] && (taken < q.fullRounds || taken == q.fullRounds && q.extra > 0)
}

func (z *zoneRings) countIn(zone uint16, members []int) (count int) {
	for _, i := range members {
		if z.zoneOf[i] == zone {
			count++
		}
	}
	return count
}
