package routing

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// maxQuickPasses limits how many backends one call dials on a lazy channel. A quick pass is
// when a call passes a connecting backend without having waited long for it. After this many,
// the call dials no more. Otherwise a call with a short deadline, or under a short grace,
// would dial a backend, pass it, dial the next, and so on through the whole fleet.
const maxQuickPasses = 3

// isQuickPass reports whether passing a backend in state s counts toward maxQuickPasses.
func (r *Rule) isQuickPass(s State) bool {
	const longWait = 100 * time.Millisecond
	return s == ConnectingInGrace || s == ConnectingPastGrace && r.ConnectGrace < longWait
}

// A search goes along a key's order, and remembers the first backend of each
// kind that it passed.
type search struct {
	fleet *Fleet
	rule  *Rule
	call  *Call

	reason       Reason // why it passed the first backend that it passed
	firstReady   int    // ready, though perhaps tried or full
	firstFull    int    // ready, but at its load bound
	firstPending int    // connecting or idle
	awaited      int    // the backend that the call should wait for, at which the search ends
	connect      int    // the idle backend to dial
	quickPasses  int    // see maxQuickPasses
}

// chooseForKey takes an owner if it can, and else the first backend after them that is not
// down, tried or full. If it first meets a backend that is within its grace, the call waits
// for that one. For a call in a shard, restOfShard is the order after the owners. For any
// other call it is nil, and the order is read from the ring.
func (f *Fleet) chooseForKey(d *Decision, r *Rule, owners, restOfShard []int, call *Call) {
	s := search{fleet: f, rule: r, call: call, firstReady: None, firstFull: None, firstPending: None, awaited: None, connect: None}
	chosen := s.amongOwners(owners)
	if chosen == None && s.awaited == None && r.reach > r.Owners {
		if call.confined {
			chosen = s.along(restOfShard[:min(len(restOfShard), r.reach-r.Owners)])
		} else {
			chosen = s.pastOwners(d.Hash, owners)
		}
	}

	d.Owner, d.Reason, d.FirstReady, d.Connect, d.AllTried = owners[0], s.reason, s.firstReady, s.connect, false
	switch {
	case chosen != None:
		d.Verdict, d.Backend = Go, chosen
		if call.OutOfPatience {
			d.Connect = None // The backend that the call gave up on will probably connect soon, so dial no other.
		}
	case s.firstFull != None: // Exceeding the load bound is better than waiting or failing.
		d.Verdict, d.Backend = Go, s.firstFull
	case s.awaited != None:
		d.Verdict, d.Backend = Wait, s.awaited
	case s.firstReady != None: // The call has tried every ready backend, and starts over.
		d.Verdict, d.Backend, d.AllTried = Go, s.firstReady, true
	case s.firstPending != None: // With nothing ready, the call waits even past the grace.
		d.Verdict, d.Backend = Wait, s.firstPending
		if f.State(d.Backend) == Idle {
			d.Connect = d.Backend
		}
	case call.confined && r.reach >= len(owners)+len(restOfShard):
		d.Verdict, d.Backend, d.Cause = Fail, None, CauseShardDown
	default:
		d.Backend = None
		d.Verdict, d.Cause = f.withNoneLeft(r)
	}
	if slices.Contains(owners, d.Backend) {
		d.Reason = ReasonOwner
	}
}

// withNoneLeft judges a call that found every backend within its reach down.
func (f *Fleet) withNoneLeft(r *Rule) (Verdict, Cause) {
	switch {
	case r.reach == r.Owners:
		return Fail, CauseOwnerDown
	case r.reach < f.present:
		return Fail, CauseFailoverLimit
	case f.Counts.Of(Ready)+f.Counts.Of(Idle)+f.Counts.Connecting() > 0:
		return Wait, 0 // The states changed during the search.
	default:
		return Fail, CauseAllDown
	}
}

// amongOwners tries the owners in the client's zone, then the others.
func (s *search) amongOwners(owners []int) int {
	if len(owners) == 1 {
		if s.consider(owners[0]) {
			return owners[0]
		}
		return None
	}
	var buffer OwnerBuffer
	for _, local := range [...]bool{true, false} {
		if local && s.fleet.local == nil {
			continue
		}
		usable, passedReady := buffer[:0], s.firstReady != None
		for _, i := range owners {
			if s.fleet.isLocal(i) == local && s.consider(i) {
				usable = append(usable, i)
			}
		}
		if len(usable) > 0 {
			chosen := s.oneOf(usable)
			if !passedReady {
				s.firstReady = chosen // The usable owners are equally good, so the one that was chosen counts as the first.
			}
			return chosen
		}
		// On a lazy channel it is usual for the local owner not to be connected yet,
		// and no reason to leave the zone.
		if s.awaited != None && s.rule.IsLazy() {
			break
		}
	}
	return None
}

// oneOf chooses among owners that could all take the call.
func (s *search) oneOf(usable []int) int {
	if s.call.Prefers != nil {
		if i := slices.IndexFunc(usable, s.call.Prefers); i >= 0 {
			return usable[i]
		}
	}
	if s.call.InOrder || len(usable) == 1 {
		return usable[0]
	}
	if s.fleet.Chooser != nil {
		return s.fleet.Chooser.Choose(usable)
	}
	return usable[rand.IntN(len(usable))]
}

// pastOwners returns the first backend after the owners that can take the call, or None.
// It uses skipAhead where that gives the same answer as the slower walk.
func (s *search) pastOwners(hash uint32, owners []int) int {
	f, r := s.fleet, s.rule
	ready := f.Counts.Of(Ready)
	onlyStatesMatter := s.call.Tried == nil && (!r.BoundedLoad.On || ready == 0) || ready+f.Counts.Connecting()+f.Counts.Of(Idle) == 0
	// Only a walk counts quick passes, which matter if there is an idle backend to dial.
	countsPasses := f.Counts.Of(Idle) > 0 && (s.call.OutOfPatience || r.isQuickPass(ConnectingPastGrace))
	if r.reach >= f.present && onlyStatesMatter && !countsPasses {
		if i := s.skipAhead(hash); i != None && s.consider(i) {
			return i
		}
		return None
	}
	return s.walk(hash, owners)
}

// walk considers each backend after the owners in turn, as far as the rule's reach.
func (s *search) walk(hash uint32, owners []int) int {
	chosen, places := None, len(owners)
	s.rule.walkPastOwners(hash, owners, func(i int) (more bool) {
		if s.consider(i) {
			chosen = i
		}
		places++
		return chosen == None && s.awaited == None && places < s.rule.reach
	})
	return chosen
}

// along is walk for an order that is already listed, as a shard's is.
func (s *search) along(order []int) int {
	for _, i := range order {
		if s.consider(i) {
			return i
		}
		if s.awaited != None {
			break
		}
	}
	return None
}

// skipAhead returns the first backend on the ring whose state lets the call go to it or wait
// for it, or None. Unlike a walk, it need not count places or remember which backends it has
// met, and those are most of the cost of passing many that have failed.
func (s *search) skipAhead(hash uint32) int {
	counts, states := &s.fleet.Counts, s.fleet.States
	var wanted uint32 // a bit for each state
	switch {
	case !s.call.OutOfPatience && counts.Of(Ready)+counts.Of(ConnectingInGrace)+counts.Of(Idle) > 0:
		wanted = 1<<Ready | 1<<ConnectingInGrace | 1<<Idle
	case counts.Of(Ready) > 0:
		wanted = 1 << Ready
	case counts.Connecting() > 0:
		wanted = 1<<ConnectingInGrace | 1<<ConnectingPastGrace
	default:
		return None
	}
	return s.rule.firstThat(hash, func(i int) bool { return wanted>>(states[i].Load()%32)&1 != 0 })
}

// consider reports whether the call can go to backend i now. If not, it notes what kind of backend it passed.
func (s *search) consider(i int) bool {
	state := s.fleet.State(i)
	if state == Idle && s.call.IdleIsReady {
		state = Ready
	}
	if state == Ready {
		keepFirst(&s.firstReady, i)
	}
	obstacle := s.fleet.obstacle(s.rule, i, state, s.call)
	if obstacle == 0 {
		return true
	}
	s.reason = cmp.Or(s.reason, obstacle)
	if obstacle == ReasonOverflow {
		keepFirst(&s.firstFull, i)
	}
	if state == Idle || state.IsConnecting() {
		s.passPending(i, state, obstacle == ReasonRetry)
	}
	return false
}

// passPending notes a backend that is idle or connecting, and decides whether to dial it and whether to wait for it.
func (s *search) passPending(i int, state State, tried bool) {
	keepFirst(&s.firstPending, i)
	if s.rule.isQuickPass(state) {
		s.quickPasses++
	}
	if tried || s.awaited != None {
		return
	}
	if state == Idle && s.quickPasses < maxQuickPasses {
		keepFirst(&s.connect, i)
	}
	// A call that has passed a full backend never waits: it looks past those that
	// are connecting, and else settles for the full one.
	if (state == ConnectingInGrace && s.firstFull == None || s.connect == i) && !s.call.OutOfPatience {
		s.awaited = i
	}
}

func keepFirst(first *int, i int) {
	if *first == None {
		*first = i
	}
}
