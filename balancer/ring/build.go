package ring

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// DefaultReplicas is the number of points for each member that Dubbo uses.
const DefaultReplicas = 160

// New builds the ring of members. Each gets replicas points, rounded down to a
// multiple of 4, times its weight. It fails if there are no members, if an ID
// is empty or repeated, or if one of the limits is passed.
func New(members []Member, replicas int) (*Ring, error) {
	if replicas < MinReplicas || replicas > MaxReplicas {
		return nil, fmt.Errorf("ring: replicas is %d; want %d to %d", replicas, MinReplicas, MaxReplicas)
	}
	empty := Ring{replicas: replicas - replicas%pointsPerDigest}
	return empty.WithMembers(members)
}

// WithMembers returns the ring that [New] would build from members and r's
// replicas, with r's placement. It hashes only the members that r lacks, and
// returns r itself if nothing differs.
func (r *Ring) WithMembers(members []Member) (*Ring, error) {
	members, err := sortedMembers(members)
	if err != nil {
		return nil, fmt.Errorf("ring: %w", err)
	}
	if slices.Equal(members, r.members) {
		return r, nil
	}
	if r.ringHash != nil {
		return NewRingHash(members, r.ringHash.minSize, r.ringHash.maxSize)
	}
	size, err := countPoints(members, r.replicas)
	if err != nil {
		return nil, fmt.Errorf("ring: %w", err)
	}
	newIndex, joined := matchMembers(r.members, members)
	added := placeMembers(members, joined, r.replicas)
	points := r.mergePoints(newIndex, added, size)
	return newRing(Ring{circle: newCircle(points), members: members, replicas: r.replicas, placement: r.placement}), nil
}

// sortedMembers returns a sorted copy of members with weights filled in.
func sortedMembers(members []Member) ([]Member, error) {
	if len(members) == 0 {
		return nil, errors.New("no members")
	}
	if len(members) > MaxMembers {
		return nil, fmt.Errorf("%d members; the limit is %d", len(members), MaxMembers)
	}
	members = slices.Clone(members)
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.ID, b.ID) })
	for i, m := range members {
		switch {
		case m.ID == "":
			return nil, errors.New("a member has an empty ID")
		case i > 0 && m.ID == members[i-1].ID:
			return nil, fmt.Errorf("two members have the ID %q", m.ID)
		case m.Weight < 0:
			return nil, fmt.Errorf("member %q has weight %d; want 1 or more", m.ID, m.Weight)
		}
		members[i].Weight = max(m.Weight, 1)
	}
	return members, nil
}

// countPoints checks the limits that the number of points depends on.
func countPoints(members []Member, replicas int) (int, error) {
	var points int64
	for _, m := range members {
		if m.Weight > MaxPoints/replicas {
			return 0, fmt.Errorf("member %q has weight %d, which with %d replicas passes the limit of %d points",
				m.ID, m.Weight, replicas, MaxPoints)
		}
		points += int64(m.Weight * replicas)
	}
	if points > MaxPoints {
		return 0, fmt.Errorf("%d members with these weights and %d replicas need %d points; the limit is %d",
			len(members), replicas, points, MaxPoints)
	}
	return int(points), nil
}

func (m Member) digests(replicas int) int { return m.Weight * replicas / pointsPerDigest }

// departed stands in newIndex for a member whose points are not kept.
const departed = MaxMembers

// matchMembers compares two sorted lists. It returns where each member of
// before is in after, and which members of after are new or have a new weight.
func matchMembers(before, after []Member) (newIndex, joined []uint16) {
	newIndex = slices.Repeat([]uint16{departed}, len(before))
	old := 0
	for i, m := range after {
		for old < len(before) && before[old].ID < m.ID {
			old++
		}
		if old < len(before) && before[old] == m {
			newIndex[old] = uint16(i)
		} else {
			joined = append(joined, uint16(i))
		}
	}
	return newIndex, joined
}

// mergePoints interleaves the points that r keeps with the sorted added ones.
// Renumbering keeps members in order, so kept points stay sorted.
func (r *Ring) mergePoints(newIndex []uint16, added []rank, size int) []point {
	old, points := r.points, makePoints(size)
	n := 0
	for i := range old {
		hash, member := old[i].hash(), newIndex[old[i].member]
		if member == departed {
			continue
		}
		for len(added) > 0 && added[0] < newRank(hash, member) {
			points[n].set(added[0].hash(), added[0].member())
			added = added[1:]
			n++
		}
		points[n].set(hash, member)
		n++
	}
	for i, p := range added {
		points[n+i].set(p.hash(), p.member())
	}
	return points
}
