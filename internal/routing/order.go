package routing

import (
	"cmp"
	"iter"
	"slices"
)

// MaxOwners is the most owners that a key can have.
const MaxOwners = 16

// OwnerBuffer has room for any key's owners.
type OwnerBuffer [MaxOwners]int

type shardBuffer [maxShardSize]int

// OwnersOf returns the owners of a hash, up or down, in buffer. They are taken in
// rounds: the first backend of each zone, then the second of each, and so on.
func (l *Layout) OwnersOf(r *Rule, shard *Shard, hash uint32, buffer *OwnerBuffer) []int {
	switch {
	case shard != nil:
		var order shardBuffer
		return buffer[:copy(buffer[:r.Owners], l.shardOrder(r, shard, hash, &order))]
	case r.Owners == 1:
		buffer[0] = r.ring.OwnerIndex(hash)
		return buffer[:1]
	default:
		owners := buffer[:min(r.Owners, l.present)]
		r.firstInRounds(hash, owners, nil)
		if r.zones != nil && len(owners) > len(r.zones.sizes) {
			r.zones.promote(owners, len(owners))
		}
		return owners
	}
}

// Order yields every backend of the shard once, but for those that are joining:
// the owners of hash, then the rest.
func (l *Layout) Order(r *Rule, shard *Shard, hash uint32) iter.Seq[int] {
	return func(yield func(int) bool) {
		if shard != nil {
			var buffer shardBuffer
			slices.Values(l.shardOrder(r, shard, hash, &buffer))(yield)
			return
		}
		var buffer OwnerBuffer
		owners := l.OwnersOf(r, nil, hash, &buffer)
		for _, i := range owners {
			if !yield(i) {
				return
			}
		}
		r.walkPastOwners(hash, owners, yield)
	}
}

// walkPastOwners yields the backends that are not owners, in the ring's order from hash.
// It takes yield as an argument because returning an iterator would allocate.
func (r *Rule) walkPastOwners(hash uint32, owners []int, yield func(int) bool) {
	for i := range r.ring.Walk(hash) {
		if !slices.Contains(owners, i) && !yield(i) {
			return
		}
	}
}

// firstThat returns the first backend on the ring from hash that accept takes, or
// None. It is quicker than a walk, since it may offer a backend again.
func (r *Rule) firstThat(hash uint32, accept func(backend int) bool) int {
	return r.ring.Find(hash, accept)
}

// WithinReach reports whether the failover limit lets calls with this hash go to
// a backend. With no limit and no shard that holds even for [None].
func (l *Layout) WithinReach(r *Rule, shard *Shard, hash uint32, backend int) bool {
	if r.reach == unlimited && shard == nil {
		return true
	}
	places := 0
	for i := range l.Order(r, shard, hash) {
		places++
		if i == backend || places == r.reach {
			return i == backend
		}
	}
	return false
}

// firstInRounds fills chosen with the owners that hash would have if it had len(chosen) of
// them. They come in the ring's order, and [zoneRings.promote] sorts them into rounds.
// The ring must have that many members, and t must be empty or nil.
func (r *Rule) firstInRounds(hash uint32, chosen []int, t *tallies) {
	found := 0
	z := r.zones
	if z == nil {
		r.ring.Find(hash, func(i int) bool {
			if !t.has(i, chosen[:found]) {
				chosen[found] = i
				found++
				if t != nil {
					t.add(nil, i)
				}
			}
			return found == len(chosen)
		})
		return
	}

	// Walk the ring, and take each backend whose zone still has a place in the quota. Once the
	// heavy zones are full, most points would be refused, so the walk starts again on a smaller
	// ring that leaves those zones out.
	q := z.quotaFor(len(chosen))
	var heaviest uint16 // of the zones that have a place left
	for found < len(chosen) {
		part := z.from[heaviest]
		part.Find(hash, func(member int) bool {
			i := int(part.members[member])
			taken := t.countIn(z, z.zoneOf[i], chosen[:found])
			if !z.hasPlace(q, z.zoneOf[i], taken) || taken > 0 && t.has(i, chosen[:found]) {
				return false
			}
			chosen[found] = i
			found++
			if found == len(chosen) {
				return true
			}
			if t != nil {
				t.add(z, i)
			}
			if taken == q.fullRounds {
				q.extra--
			}
			if part == z.from[len(z.from)-1] {
				return false // There is no smaller ring to go on with.
			}
			for !z.hasPlace(q, heaviest, t.countIn(z, heaviest, chosen[:found])) {
				heaviest++
			}
			return z.from[heaviest] != part
		})
	}
}

// promote fills the first n places of order in rounds: the first backend of each zone, then
// the second of each, and so on. The other backends follow in the order that they had.
func (z *zoneRings) promote(order []int, n int) {
	for place := 1; place < n; place++ {
		best, bestRound := place, place
		for k := place; k < len(order) && bestRound > 0; k++ {
			if round := z.countIn(z.zoneOf[order[k]], order[:place]); round < bestRound {
				best, bestRound = k, round
			}
		}
		promoted := order[best]
		copy(order[place+1:best+1], order[place:best])
		order[place] = promoted
	}
}

// shardOrder returns a hash's order within a shard, in buffer. The shard is what
// the tenant's owners would be if its name were a key. Within it the order is by
// rendezvous hashing, which is even and costs nothing that grows with the fleet.
func (l *Layout) shardOrder(r *Rule, shard *Shard, hash uint32, buffer *shardBuffer) []int {
	order := buffer[:min(shard.Size, l.present)]
	switch {
	case len(order) == l.present:
		for i := range order {
			order[i] = i
		}
	case len(order) <= MaxOwners:
		r.firstInRounds(r.Hash(shard.Tenant), order, nil)
	default:
		r.firstInRounds(r.Hash(shard.Tenant), order, new(tallies))
	}
	slices.SortFunc(order, func(a, b int) int {
		if byScore := cmp.Compare(score(l.idHashes[b], hash), score(l.idHashes[a], hash)); byScore != 0 {
			return byScore
		}
		return cmp.Compare(a, b)
	})
	if r.zones != nil {
		r.zones.promote(order, min(r.Owners, len(order)))
	}
	return order
}

// score is SplitMix64's output for the state idHash + keyHash. The rule is in
// docs/placement.md, and can never change.
func score(idHash uint64, keyHash uint32) uint64 {
	z := idHash + uint64(keyHash) + 0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}
