package conns

import (
	"cmp"
	"time"

	"github.com/grpchash/grpchash/internal/routing"
)

// A grace is the time for which calls wait for a server that is connecting.
type grace struct {
	timer timer // runs while the server is ConnectingInGrace
	wave  *wave // of its latest grace, until it is ready or fails
}

// A wave is the servers that began to connect at about the same time. A server
// arrives when it becomes ready. While some keep arriving, the others are probably only
// slow, so their grace is extended. Otherwise the first would get every waiting call.
type wave struct {
	began         time.Time
	size, pending int // pending have neither arrived nor failed
	lastArrival   time.Time
	lastGap       time.Duration // before lastArrival
	lapsed        []*Server     // those whose grace has run out
}

// graceLeft returns how much longer the wave's arrivals extend a grace.
func (w *wave) graceLeft(length time.Duration) time.Duration {
	if w.lastArrival.IsZero() {
		return 0
	}
	// After an arrival, the others get one more grace. They get more if arrivals are far
	// apart, and the most if over half of the wave is still connecting.
	const mostGraces = 4
	graces := min(max(1, 1.5*float64(w.lastGap)/float64(length)), mostGraces)
	if 2*w.pending > w.size {
		graces = mostGraces
	}
	return time.Duration(min(graces*float64(length), float64(time.Hour))) - time.Since(w.lastArrival)
}

// startGraceLocked returns the state of a server that starts connecting now.
func (s *Server) startGraceLocked() routing.State {
	p, now := s.pool, time.Now()
	length := p.rule.ConnectGrace
	if length == 0 {
		return routing.ConnectingPastGrace
	}
	if p.wave == nil || now.Sub(p.wave.began) > length/2 {
		p.wave = &wave{began: now}
	}
	s.grace.wave = p.wave
	p.wave.size++
	p.wave.pending++
	s.connectingSince.Store(int64(p.Clock.At(now)))
	s.grace.timer.set(p, length, func() { s.endGraceLocked(length) })
	return routing.ConnectingInGrace
}

// endGraceLocked ends a grace of the given length, unless the server's wave extends it.
func (s *Server) endGraceLocked(length time.Duration) {
	w := s.grace.wave
	if more := w.graceLeft(length); more > 0 {
		// Later arrivals can shorten the extension, so it is looked at again.
		s.grace.timer.set(s.pool, min(more, length), func() { s.endGraceLocked(length) })
		return
	}
	w.lapsed = append(w.lapsed, s)
	s.setStateLocked(routing.ConnectingPastGrace)
}

// startSilentGraceLocked returns the state of a server that has just gone silent. Most
// pauses are over within this grace, so they move no key and pass no load to a
// neighbour. A channel that has shortened its connectGrace gets a shorter one here too.
func (s *Server) startSilentGraceLocked() routing.State {
	const longest, connectGraces = 5 * time.Second, 10
	length := connectGraces * min(s.pool.rule.ConnectGrace, longest/connectGraces)
	if length == 0 {
		return routing.ConnectingPastGrace
	}
	s.connectingSince.Store(int64(s.pool.Clock.Now()))
	s.grace.timer.set(s.pool, length, func() { s.setStateLocked(routing.ConnectingPastGrace) })
	return routing.ConnectingInGrace
}

// arriveLocked is told that the server is about to be ready. That extends the grace
// of the rest of its wave.
func (s *Server) arriveLocked() {
	now, length := time.Now(), s.pool.rule.ConnectGrace
	w := s.leaveWaveLocked()
	if w == nil || length == 0 {
		return
	}
	w.lastArrival, w.lastGap = now, now.Sub(cmp.Or(w.lastArrival, w.began))

	// With nothing ready, no call has gone elsewhere yet, so a grace that ran
	// out can be given back.
	if s.pool.ready > 0 {
		return
	}
	for _, other := range w.lapsed {
		if other.grace.wave == w && other.state == routing.ConnectingPastGrace {
			other.setStateLocked(routing.ConnectingInGrace)
			other.grace.timer.set(s.pool, length, func() { other.endGraceLocked(length) })
		}
	}
	w.lapsed = nil
}

// leaveWaveLocked returns the wave that the server was in, if any.
func (s *Server) leaveWaveLocked() *wave {
	w := s.grace.wave
	if w != nil {
		s.grace.wave = nil
		w.pending--
	}
	return w
}
