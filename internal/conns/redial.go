package conns

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
)

// A channel redials dead servers at most 100 times a second: up to 20 follow gRPC's
// backoff, whose default starts at one dial a second, and the rest share 75.
const (
	maxUnpaced = 20
	pacedGap   = time.Second / 75

	minPacedWait = 100 * time.Millisecond
)

// A redialBudget is what a pool's failed servers share.
type redialBudget struct {
	unpaced int       // how many follow gRPC's backoff
	due     []*Server // paced servers that wait for their turn, in order
	gap     timer     // runs from one paced dial until the next is allowed
}

// A redial brings a failed server back within redialInterval. gRPC's backoff
// grows to two minutes and cannot be reset, but a new child has none.
//
// A server first follows that backoff, which the user may have shortened. Once it
// would wait too long the server is paced: it has a new child for each attempt,
// and none between them.
type redial struct {
	timer        timer
	failingSince time.Time
	unpaced      bool // it counts in the budget's unpaced
	paced        bool
	waiting      bool // it is paced, and between attempts
	// shortLives counts its latest connections in a row that died at once.
	shortLives int
}

// attemptFailed is told that a child has failed to connect to one of its addresses.
func (s *Server) attemptFailed(ch *child) {
	p, r := s.pool, &s.redial
	p.mu.Lock()
	defer p.unlock()
	if ch != s.current || ch.trying > 0 || ch.state != connectivity.TransientFailure || p.rule.RedialInterval == 0 {
		return
	}
	r.failingSince = cmp.Or(r.failingSince, time.Now())
	if !r.paced && !r.unpaced && p.budget.unpaced < maxUnpaced {
		r.unpaced = true
		p.budget.unpaced++
	}
	if !r.unpaced {
		s.paceLocked(s.pacedWaitLocked())
		return
	}
	r.timer.set(p, jitter(p.rule.RedialInterval), func() {
		// An attempt that is under way is left alone, since it may be a slow handshake.
		if ch == s.current && ch.trying == 0 {
			s.paceLocked(0)
		}
	})
}

var errHangsUp = errors.New("the server keeps closing new connections at once")

// noteHangUpLocked is told that the current connection has ended, and reports whether
// that fails the server. gRPC has no backoff for a server that greets and hangs up,
// and calls that waited for each new connection would all fail on it. So it is paced.
func (s *Server) noteHangUpLocked() bool {
	const shortLife = 50 * time.Millisecond
	r, greetedAt := &s.redial, s.current.greetedAt
	s.current.greetedAt = time.Time{}
	switch {
	case s.silence.underWay:
		// A second connection that ends before it has taken a call has failed.
	case !greetedAt.IsZero() && time.Since(greetedAt) >= shortLife:
		r.shortLives = 0
		s.endRedialsLocked()
		return false
	default:
		r.shortLives++
		if r.shortLives == 1 {
			return false
		}
	}
	r.failingSince = cmp.Or(r.failingSince, time.Now())
	s.paceLocked(s.pacedWaitLocked())
	return true
}

// pacedWaitLocked returns as long as the server has been failing, which doubles the wait each time.
func (s *Server) pacedWaitLocked() time.Duration {
	longest := cmp.Or(s.pool.rule.RedialInterval, backoff.DefaultConfig.MaxDelay)
	return jitter(min(max(time.Since(s.redial.failingSince), minPacedWait), longest))
}

// jitter takes off up to a fifth, so that clients do not dial together.
func jitter(wait time.Duration) time.Duration { return wait - rand.N(wait/5+1) }

// paceLocked drops the current child, and dials again after wait, once the budget allows.
func (s *Server) paceLocked(wait time.Duration) {
	p := s.pool
	s.dropCurrentLocked()
	s.stopRedialLocked()
	s.redial.paced, s.redial.waiting = true, true
	s.redial.timer.set(p, wait, func() {
		p.budget.due = append(p.budget.due, s)
		if !p.budget.gap.isSet() {
			p.keepPaceLocked()
		}
	})
}

// keepPaceLocked dials one due server after each gap, until none is left.
func (p *Pool) keepPaceLocked() {
	if p.dialNextDueLocked() {
		p.budget.gap.set(p, pacedGap, p.keepPaceLocked)
	}
}

// dialNextDueLocked dials the server that has been due for longest, if there is one.
func (p *Pool) dialNextDueLocked() bool {
	for len(p.budget.due) > 0 {
		s := p.budget.due[0]
		p.budget.due[0], p.budget.due = nil, p.budget.due[1:]
		if s.redial.waiting {
			s.redial.waiting = false
			s.dialLocked()
			return true
		}
	}
	return false
}

func (s *Server) stopRedialLocked() {
	s.redial.timer.stop()
	s.redial.waiting = false
	if s.redial.unpaced {
		s.redial.unpaced = false
		s.pool.budget.unpaced--
	}
}

// endRedialsLocked forgets a run of failures, unless the server may hang up again.
func (s *Server) endRedialsLocked() {
	s.stopRedialLocked()
	if s.redial.shortLives > 1 {
		return
	}
	if s.redial.paced {
		// The outage may be over, so each success allows two dials beyond the budget.
		// A large fleet is then back in a few round trips.
		s.pool.dialNextDueLocked()
		s.pool.dialNextDueLocked()
	}
	s.redial = redial{shortLives: s.redial.shortLives}
}
