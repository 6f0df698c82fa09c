package routing

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/grpchash/grpchash/balancer/ring"
)

// pointStep is how many points one digest gives, so a member's points are a multiple of it.
const pointStep = 4

// buildRings gives each rule its ring, which holds all the members but those joining.
func (l *Layout) buildRings(previous *Layout) error {
	replicas := make(map[int]bool)
	for _, r := range l.Rules {
		replicas[r.Replicas] = true
	}
	if err := l.checkLimits(replicas); err != nil || l.present == 0 {
		return err
	}
	l.Rings = make(map[int]*ring.Ring)
	for count := range replicas {
		built, err := l.buildRing(count, previous.Rings[count])
		if err != nil {
			return err
		}
		l.Rings[count] = built
	}
	for i := range l.Rules {
		l.Rules[i].ring = l.Rings[l.Rules[i].Replicas]
	}
	if l.Default.IsRingHash() {
		return nil
	}
	return l.buildZoneRings(previous)
}

// checkLimits counts joining members too, so that they cannot be refused when they serve.
func (l *Layout) checkLimits(replicas map[int]bool) error {
	if l.Default.IsRingHash() {
		if l.present < len(l.Members) {
			const why = `joining needs the placement "dubbo" or "even", since "ring_hash" moves keys between unchanged backends`
			return fmt.Errorf("backend %q is joining; %s", l.Members[l.present].ID, why)
		}
		return nil
	}
	var weight, allReplicas, points int64
	for _, m := range l.Members {
		if m.Weight > ring.MaxWeight && !l.Default.XDS {
			return fmt.Errorf("backend %q has weight %d; the limit is %d", m.ID, m.Weight, ring.MaxWeight)
		}
		weight += int64(m.Weight)
	}
	for count := range replicas {
		allReplicas += int64(count)
		points += l.pointsWith(count)
	}
	if points > ring.MaxPoints {
		return fmt.Errorf("%d backends of total weight %d, with %d replicas over all rings, need %d ring points; the limit is %d",
			len(l.Members), weight, allReplicas, points, ring.MaxPoints)
	}
	return nil
}

func (l *Layout) pointsWith(replicas int) (points int64) {
	members, pointsPerWeight := l.ringMembers(l.Members, replicas)
	for _, m := range members {
		points += int64(m.Weight) * int64(pointsPerWeight)
	}
	return points
}

// MostReplicas returns the greatest "replicas" that keeps these members within the limit on ring
// points, if every rule has that value. It is 0 under ring_hash.
func (l *Layout) MostReplicas() int {
	if l.Default.IsRingHash() {
		return 0
	}
	return pointStep * sort.Search(ring.MaxReplicas/pointStep, func(steps int) bool {
		return l.pointsWith((steps+1)*pointStep) > ring.MaxPoints
	})
}

// buildRing derives a ring from old, which may be nil. It returns old itself if nothing differs.
func (l *Layout) buildRing(replicas int, old *ring.Ring) (built *ring.Ring, err error) {
	members, pointsPerWeight := l.ringMembers(l.Members[:l.present], replicas)
	switch {
	case l.Default.IsRingHash():
		built, err = ring.NewRingHash(members, l.Default.MinRingSize, l.Default.MaxRingSize)
		if err == nil && old != nil && slices.Equal(old.Members(), members) && old.Fingerprint() == built.Fingerprint() {
			return old, nil
		}
		return built, err
	case old != nil:
		built, err = old.WithMembers(members)
	default:
		built, err = ring.New(members, pointsPerWeight)
	}
	if err != nil {
		return nil, err
	}
	if l.Default.Placement == ring.Even.String() {
		return built.WithPlacement(ring.Even), nil
	}
	return built.WithPlacement(ring.Dubbo), nil
}

// ringMembers returns the members and replicas to build a ring from.
//
// It reads the weights of an xds target as relative, since grpc-go scales
// them to sum to about 2^31 whenever one changes. A typical weight is the unit, so
// equal weights give the ring that weight 1 gives, whatever their rounding. Relative
// weights are seldom whole, so that ring is built in the smallest steps.
func (l *Layout) ringMembers(members []Member, replicas int) (result []ring.Member, pointsPerWeight int) {
	result = make([]ring.Member, len(members))
	for i, m := range members {
		result[i] = ring.Member{ID: m.ID, Weight: m.Weight}
	}
	if !l.Default.XDS || l.Default.IsRingHash() || len(members) == 0 {
		return result, replicas
	}
	unit := typicalWeight(members)
	for i, m := range members {
		relative := min(float64(m.Weight)/unit, ring.MaxWeight)
		result[i].Weight = int(max(math.Round(relative*float64(replicas/pointStep)), 1))
	}
	return result, pointStep
}

// typicalWeight returns the mean of the middle half of the weights. When it changes,
// every member's points change and keys move between them. A median would jump when
// one join tips it from one weight to another, and a plain mean would follow a
// single outlier.
func typicalWeight(members []Member) float64 {
	// With each weight listed four times, a quarter of the list is a whole number of entries.
	n := len(members)
	weights := make([]int, 0, 4*n)
	for _, m := range members {
		weights = append(weights, m.Weight, m.Weight, m.Weight, m.Weight)
	}
	slices.Sort(weights)
	var sum int64
	for _, weight := range weights[n : 3*n] {
		sum += int64(weight)
	}
	return float64(sum) / float64(2*n)
}

func (l *Layout) buildZoneRings(previous *Layout) error {
	l.zoneRings = make(map[int]*zoneRings)
	if maps.Equal(l.Rings, previous.Rings) && slices.Equal(l.Members, previous.Members) {
		maps.Copy(l.zoneRings, previous.zoneRings)
	}
	for i := range l.Rules {
		r := &l.Rules[i]
		if _, built := l.zoneRings[r.Replicas]; !built {
			zones, err := newZoneRings(r.ring, l.Members[:l.present])
			if err != nil {
				return err
			}
			l.zoneRings[r.Replicas] = zones
		}
		r.zones = l.zoneRings[r.Replicas]
	}
	return nil
}
