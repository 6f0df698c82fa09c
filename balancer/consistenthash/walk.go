package consistenthash

import (
	"cmp"
	"math/rand/v2"
)

// follow chooses the backend for a key's hash.
func (p *picker) follow(r *rule, hash uint32, tried *attempt) choice {
	owner := r.ring.OwnerIndex(hash)
	if p.mode(owner) == modeReady && tried == nil && (r.bound == nil || !p.full(owner, r.bound)) {
		return choice{owner: owner, chosen: owner, home: owner, reason: ReasonOwner}
	}
	if r.ownerOnly || p.tally.ready == 0 {
		return choice{owner: owner, chosen: noSlot}
	}
	var c choice
	if tried == nil && r.bound == nil {
		c = p.failOver(r, hash)
	} else {
		c = p.walk(r, hash, tried, true)
	}
	c.owner = owner
	if c.chosen == owner {
		c.reason = ReasonOwner
	}
	return c
}

// failOver is a patient walk that only has backends that are down to pass. It
// need not remember whom it has met, which is most of the cost of a long walk.
func (p *picker) failOver(r *rule, hash uint32) choice {
	for _, i := range r.ring.Points(hash) {
		if m := p.mode(i); m == modeReady {
			return choice{chosen: i, home: i, reason: ReasonFailover}
		} else if m == modeAwaited {
			break
		}
	}
	return choice{chosen: noSlot}
}

// walk goes clockwise from hash, once, past the backends that are down, tried
// or full. Its reason is why it passed the first. If it passes them all, it
// settles for the first that was only full, or else the first that was ready.
//
// A patient walk stops, with no choice, at a backend within its grace.
func (p *picker) walk(r *rule, hash uint32, tried *attempt, patient bool) choice {
	firstReady, firstFull := noSlot, noSlot
	var reason Reason
	for i := range r.ring.Walk(hash) {
		m := p.mode(i)
		if m == modeReady && firstReady == noSlot {
			firstReady = i
		}
		var passed Reason
		switch {
		case tried != nil && tried.includes(p.slots[i].backend):
			passed = ReasonRetry
		case m == modeAwaited && patient && firstFull == noSlot:
			return choice{chosen: noSlot}
		case m != modeReady:
			passed = ReasonFailover
		case r.bound != nil && p.full(i, r.bound):
			passed = ReasonOverflow
			if firstFull == noSlot {
				firstFull = i
			}
		default:
			return choice{chosen: i, home: firstReady, reason: reason}
		}
		reason = cmp.Or(reason, passed)
	}
	if firstFull != noSlot {
		return choice{chosen: firstFull, home: firstReady, reason: reason}
	}
	return choice{chosen: firstReady, home: firstReady, reason: reason, lapped: true}
}

// full applies the bound of Mirrokni, Thorup and Zadimoghaddam, "Consistent
// Hashing with Bounded Loads", counting the call being picked.
func (p *picker) full(i int, bound *BoundedLoad) bool {
	s := &p.slots[i]
	inFlight := s.backend.inFlight.Load()
	if inFlight < int64(bound.MinInFlight) {
		return false
	}
	all := p.balancer.inFlight.Load() + 1
	return float64(inFlight)*float64(p.tally.readyWeight) >= bound.Factor*float64(all)*float64(s.Weight)
}

// spread chooses a ready backend for a call that has no key.
func (p *picker) spread(r *rule, tried *attempt) choice {
	if p.tally.ready == 0 {
		return choice{owner: noSlot, chosen: noSlot}
	}
	// Drawing by weight is even however lopsided the ring is. The walk bounds
	// the time when most backends are down.
	const draws = 16
	for range draws {
		i := p.randomSlot()
		if p.mode(i) == modeReady && !tried.includes(p.slots[i].backend) && (r.bound == nil || !p.full(i, r.bound)) {
			return choice{owner: noSlot, chosen: i, home: i}
		}
	}
	c := p.walk(r, rand.Uint32(), tried, false)
	c.owner = noSlot
	return c
}
