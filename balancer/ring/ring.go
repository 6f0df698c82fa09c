// Package ring is an immutable consistent-hash ring. It gives every key an
// order of all the members, with the key's owner first. By default it places
// members and keys exactly as Apache Dubbo does; the [Even] placement spreads
// keys more evenly, and [RingHash] agrees with gRPC's ring_hash policy.
//
// A ring depends only on its members' IDs and weights, the number of replicas
// and the placement, never on the order of members or on earlier rings.
//
// It knows nothing of gRPC, nor of which members are up, so it cannot tell a
// server whether to serve a key or forward it. Package balancer/node does both.
//
// Methods that work with hashes name a member by its index in [Ring.Members].
package ring

import (
	"iter"
	"slices"
	"sync"
)

// A Member is one place that keys can go.
type Member struct {
	// ID places the member. One that ends in ":port" is hashed as Dubbo hashes
	// a provider's address. Any other is a name, such as "cache-0".
	ID string
	// Weight multiplies the member's points. Zero means 1.
	Weight int
}

// A Ring maps keys to members. It has at least one member, never changes and
// is safe for concurrent use. Make one with [New].
type Ring struct {
	circle
	placement Placement
	members   []Member // ascending by ID, with no zero weight
	replicas  int
	ringHash  *ringHash // nil under other placements

	// These are computed on first use, since each needs a pass over all points, which would slow a rebuild.
	shares      func() []float64
	fingerprint func() string
}

// newRing returns a copy of r that will measure itself when asked.
func newRing(r Ring) *Ring {
	r.shares = sync.OnceValue(r.measureShares)
	r.fingerprint = sync.OnceValue(r.digestRoutes)
	return &r
}

// Owner returns the ID of the member that owns key, hashed with [Ring.HashKey].
func (r *Ring) Owner(key string) string {
	return r.members[r.OwnerIndex(r.HashKey(key))].ID
}

// OwnerIndex returns the first member in hash's order.
func (r *Ring) OwnerIndex(hash uint32) int {
	if r.placement == Even {
		return r.evenOwner(hash)
	}
	// The padding after the last point stands for the first.
	return int(r.padded()[r.search(hash)].member)
}

// Find returns the first member in hash's order that accept takes, or -1. It
// remembers nothing, so it may offer a member again after it was refused, but
// first offers come in order. It does not allocate or keep accept.
//
// Prefer [Ring.Walk]. Find serves this library's own picks, which a walk would slow, and may change.
func (r *Ring) Find(hash uint32, accept func(member int) bool) int {
	start := r.search(hash)
	after, before := r.points[start:], r.points[:start]
	if r.placement == Even {
		// The first lap stops only at the points that this hash's sieve lets through.
		sieve := sieveFor(hash)
		if member := sieve.find(after, accept); member >= 0 {
			return member
		}
		if member := sieve.find(before, accept); member >= 0 {
			return member
		}
	}
	for i := range after {
		if member := int(after[i].member); accept(member) {
			return member
		}
	}
	for i := range before {
		if member := int(before[i].member); accept(member) {
			return member
		}
	}
	if r.ringHash != nil {
		// Under ring_hash a light member may have no point. It still has a place in the order.
		for _, member := range r.ringHash.pointless {
			if accept(member) {
				return member
			}
		}
	}
	return -1
}

// Walk yields hash's order, which has every member once: first its owner, then
// the member that would own it without that one, and so on.
func (r *Ring) Walk(hash uint32) iter.Seq[int] {
	return func(yield func(int) bool) {
		var seen [(MaxMembers + 63) / 64]uint64
		unseen := len(r.members)
		r.Find(hash, func(member int) (done bool) {
			word, bit := &seen[member/64], uint64(1)<<(member%64)
			if *word&bit != 0 {
				return false
			}
			*word |= bit
			unseen--
			return !yield(member) || unseen == 0
		})
	}
}

// Members returns the members in ascending order of ID.
func (r *Ring) Members() []Member { return slices.Clone(r.members) }

// Replicas returns the number of points that a member of weight 1 has. It is zero
// under [RingHash].
func (r *Ring) Replicas() int { return r.replicas }

// Size returns the number of points.
func (r *Ring) Size() int { return len(r.points) }

// Points yields each point's hash and member once, clockwise from hash, so that
// Points(0) ascends. Of members that share a point, its owner comes first. Under
// [Even] the first of them need not name the owner of hash.
func (r *Ring) Points(hash uint32) iter.Seq2[uint32, int] {
	return func(yield func(uint32, int) bool) {
		points, i := r.points, r.search(hash)
		for range points {
			if i == len(points) {
				i = 0
			}
			if !yield(points[i].hash(), int(points[i].member)) {
				return
			}
			i++
		}
	}
}
