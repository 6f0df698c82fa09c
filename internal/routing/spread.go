package routing

import "math/rand/v2"

// spreadWidth is how many backends a lazy channel connects for the sake of calls with no key.
// With no such limit, those calls would in the end connect it to every backend.
const spreadWidth = 8

// spread chooses a ready backend for a call that has no key.
func (f *Fleet) spread(r *Rule, call *Call) Decision {
	ready := f.Counts.Of(Ready)
	if ready == 0 {
		return f.awaitAny(r, call)
	}
	// Drawing by weight is even however lopsided the ring is.
	const draws = 16
	first := f.randomMember()
	chosen := None
	for n, i := 0, first; n < draws && chosen == None; n++ {
		if f.obstacle(r, i, f.State(i), call) == 0 {
			chosen = i
		} else {
			i = f.randomMember()
		}
	}
	allTried := false
	if chosen == None {
		chosen, allTried = f.findReady(r, call, first)
	}
	if allTried && r.IsLazy() && !call.OutOfPatience {
		if untried := f.awaitAny(r, call); untried.Backend != None && !call.Tried(untried.Backend) {
			return untried
		}
	}

	d := goTo(chosen, ReasonNoKey)
	d.AllTried = allTried
	if chosen == None {
		d.Verdict = Wait // The states changed during the search.
	}
	// As in gRFC A76, calls with no key dial more backends, one at a time. Otherwise they would all use the first.
	if f.Counts.Of(Idle) > 0 && ready < spreadWidth && f.Counts.Of(ConnectingInGrace) == 0 &&
		f.Counts.Connecting() < maxQuickPasses && f.State(first) == Idle {
		d.Connect = first
	}
	return d
}

// findReady searches for a ready backend after random draws have found none that will do.
// If it must, it settles for one that is full, or else for one that was tried.
func (f *Fleet) findReady(r *Rule, call *Call, start int) (backend int, allTried bool) {
	if call.Tried == nil && !r.BoundedLoad.On {
		return r.firstThat(rand.Uint32(), func(i int) bool { return f.State(i) == Ready }), false
	}
	full, tried := None, None
	for n := range f.States {
		i := (start + n) % len(f.States)
		if f.State(i) != Ready {
			continue
		}
		switch f.obstacle(r, i, Ready, call) {
		case ReasonOverflow:
			keepFirst(&full, i)
		case ReasonRetry:
			keepFirst(&tried, i)
		default:
			return i, false
		}
	}
	if full != None {
		return full, false
	}
	return tried, tried != None
}

// awaitAny decides for a call with no key when no ready backend will do. The call waits for a
// backend that is connecting, or for an idle one that it dials. With neither, it fails.
func (f *Fleet) awaitAny(r *Rule, call *Call) Decision {
	connecting, idle := f.Counts.Connecting(), f.Counts.Of(Idle)
	if connecting+idle == 0 {
		return failure(CauseAllDown)
	}
	inGrace := f.Counts.Of(ConnectingInGrace)
	quickPasses := inGrace
	if r.isQuickPass(ConnectingPastGrace) {
		quickPasses = connecting
	}
	dial := idle > 0 && (inGrace == 0 || call.OutOfPatience) && quickPasses < maxQuickPasses
	pending := func(i int) bool { return dial && f.State(i) == Idle || !dial && f.State(i).IsConnecting() }
	d := Decision{Verdict: Wait, Backend: None, Owner: None, FirstReady: None, Connect: None}
	if call.Tried != nil {
		d.Backend = r.firstThat(rand.Uint32(), func(i int) bool { return pending(i) && !call.Tried(i) })
	}
	if d.Backend == None {
		d.Backend = r.firstThat(rand.Uint32(), pending)
	}
	if dial {
		d.Connect = d.Backend
	}
	return d
}
