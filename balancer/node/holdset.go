package node

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/grpchash/grpchash/internal/routing"
)

// A holdSet keeps a node's holds, and checks them against every place that the node
// has had. Publishing a place takes constant time, since the policy waits for that.
// A goroutine then sweeps the holds.
type holdSet struct {
	// With several stripes, a sweep keeps a new hold waiting only for a small part of its time.
	stripes [256]stripe
	added   atomic.Uint32
	count   func(ended int)
	wake    chan struct{}

	mu      sync.Mutex // orders the changes of history, and guards closed
	history atomic.Pointer[history]
	closed  bool
}

// A history does not change once stored.
type history struct {
	latest *place
	// unswept are the places that some holds have not been checked against, oldest first.
	unswept []*place
}

// A stripe is a part of the holds. They are in lists because a map never shrinks.
type stripe struct {
	mu sync.Mutex
	// An owner loses its keys only to a new list or config. A stand-in also loses
	// them to a change of state, which is far more common.
	owned, standingIn list.List
}

func newHoldSet(count func(ended int)) *holdSet {
	s := &holdSet{count: count, wake: make(chan struct{}, 1)}
	s.history.Store(&history{latest: &place{cause: errNoList}})
	return s
}

func (s *holdSet) latest() *place { return s.history.Load().latest }

func (s *holdSet) publish(p *place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	old := s.history.Load()
	p.version, p.newLayout = old.latest.version+1, p.layout != old.latest.layout
	s.history.Store(&history{latest: p, unswept: append(old.unswept, p)})
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *holdSet) close() {
	s.mu.Lock()
	s.closed = true
	s.history.Store(&history{latest: &place{cause: ErrClosed}})
	s.mu.Unlock()
	s.endAll(ErrClosed)
}

// add keeps h until it or its parent ends, or ends it if the node does not serve its
// key. It returns the place by which it made the decision d.
func (s *holdSet) add(parent context.Context, h *hold, d *routing.Decision) *place {
	// Holds that are made one after another lie side by side in memory. Keeping runs of
	// them together saves a sweep most of its cache misses, which are most of its time.
	const run = 256
	h.stripe = &s.stripes[s.added.Add(1)/run%uint32(len(s.stripes))]
	h.stripe.mu.Lock()
	defer h.stripe.mu.Unlock()
	// The place is read under the lock, so the sweep for any later one finds the hold.
	p := s.latest()
	if cause := p.decide(d, &h.subject); cause != nil {
		h.cancel(cause)
		return p
	}
	h.checked, h.standsIn = p.version, d.Reason != routing.ReasonOwner
	h.element = h.stripe.listOf(h).PushBack(h)
	if parent.Done() != nil {
		h.stopWatching = context.AfterFunc(parent, func() {
			<-h.Done() // The hold must first take the parent's cause.
			h.release()
		})
	}
	return p
}

func (s *holdSet) sweepUntil(done <-chan struct{}) {
	for {
		select {
		case <-s.wake:
			s.sweep()
		case <-done:
			return
		}
	}
}

func (s *holdSet) sweep() {
	places := s.history.Load().unswept
	newLayout := slices.ContainsFunc(places, func(p *place) bool { return p.newLayout })
	for i := range s.stripes {
		st := &s.stripes[i]
		s.change(st, func() {
			check := func(h *hold) { st.checkLocked(h, places) }
			forEach(&st.standingIn, check)
			if newLayout {
				forEach(&st.owned, check)
			}
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.history.Load(); !s.closed {
		s.history.Store(&history{latest: old.latest, unswept: append([]*place(nil), old.unswept[len(places):]...)})
	}
}

// catchUp checks one hold ahead of the sweep, if one is due.
func (s *holdSet) catchUp(h *hold) {
	if places := s.history.Load().unswept; len(places) > 0 {
		s.change(h.stripe, func() { h.stripe.checkLocked(h, places) })
	}
}

func (s *holdSet) endAll(cause error) {
	for i := range s.stripes {
		st := &s.stripes[i]
		s.change(st, func() {
			end := func(h *hold) { st.endLocked(h, cause) }
			forEach(&st.standingIn, end)
			forEach(&st.owned, end)
		})
	}
}

// change runs edit under a stripe's mutex, and counts the holds that it ends.
func (s *holdSet) change(st *stripe, edit func()) {
	st.mu.Lock()
	defer st.mu.Unlock()
	before := st.lenLocked()
	edit()
	if ended := before - st.lenLocked(); ended > 0 {
		s.count(ended)
	}
}

// forEach lets visit take the hold out of the list.
func forEach(holds *list.List, visit func(*hold)) {
	for element := holds.Front(); element != nil; {
		h := element.Value.(*hold)
		element = element.Next()
		visit(h)
	}
}

func (st *stripe) lenLocked() int { return st.owned.Len() + st.standingIn.Len() }

func (st *stripe) listOf(h *hold) *list.List {
	if h.standsIn {
		return &st.standingIn
	}
	return &st.owned
}

// checkLocked ends h if the node did not serve its key in one of the places.
func (st *stripe) checkLocked(h *hold, places []*place) {
	for _, p := range places {
		if h.element == nil {
			return
		}
		if p.version <= h.checked || !h.standsIn && !p.newLayout {
			continue
		}
		h.checked = p.version
		var d routing.Decision
		if cause := p.decide(&d, &h.subject); cause != nil {
			st.endLocked(h, cause)
		} else if standsIn := d.Reason != routing.ReasonOwner; standsIn != h.standsIn {
			st.listOf(h).Remove(h.element)
			h.standsIn = standsIn
			h.element = st.listOf(h).PushBack(h)
		}
	}
}

// endLocked cancels under the mutex, so that whoever finds a stripe empty knows that its holds have ended.
func (st *stripe) endLocked(h *hold, cause error) {
	if h.element == nil {
		return
	}
	st.listOf(h).Remove(h.element)
	h.element = nil
	if h.stopWatching != nil {
		h.stopWatching()
	}
	h.cancel(cause)
}
