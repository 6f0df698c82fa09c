package conns

import (
	"sync/atomic"
	"time"

	"github.com/grpchash/grpchash/internal/liveness"
)

// The watchdog divides silenceTimeout into steps, and counts its timer's firings instead of
// reading the clock. If this process is paused, that then uses up only one step, and what
// arrived during the pause is read before the next.
const (
	stepsBeforeAsking  = 2
	stepsBeforeDialing = 4
	stepsInTimeout     = 6
)

// A watchdog answers one question: is the server still reading the connection that
// calls use? It never judges by errors or speed, since moving a slow server's keys
// would break affinity and pass its overload on.
//
// A pick starts a watch, and any byte from the server ends it. After a third of the
// timeout the server is asked for a sign of life. After two thirds a second connection
// is made ready, while the first stays in service. At the timeout a [silence] begins.
type watchdog struct {
	// Picks and reads use these, without a lock.
	wire     atomic.Pointer[liveness.Conn] // nil unless the server is ready and can be watched
	timer    *time.Timer                   // made before the server is first ready
	armed    atomic.Bool                   // whether the timer is set
	objected atomic.Bool                   // the server answered with ENHANCE_YOUR_CALM, so it is not asked again

	steps int // that have passed in silence; zero until the server has been asked
}

// setWatchStep reports whether the step has changed.
func (p *Pool) setWatchStep(timeout time.Duration) bool {
	var step time.Duration
	if timeout > 0 {
		step = max(timeout/stepsInTimeout, time.Millisecond)
	}
	return p.watchStep.Swap(int64(step)) != int64(step)
}

func (p *Pool) step() time.Duration { return time.Duration(p.watchStep.Load()) }

func (p *Pool) watches() bool { return p.step() > 0 }

// startWatch notes when a call began to wait for the server, and sets the watchdog's timer. If the
// connection cannot be watched, the time stays noted, so that later picks skip this function.
func (h *Handle) startWatch() {
	pool, w := h.server.pool, &h.server.watchdog
	now := max(int64(pool.Clock.Now()), 1)
	if !h.watchBegan.CompareAndSwap(0, now) || w.armed.Load() || w.wire.Load() == nil {
		return
	}
	if step := pool.step(); step > 0 && !w.armed.Swap(true) {
		w.timer.Reset(stepsBeforeAsking * step)
	}
}

func (h *Handle) endWatch() {
	if h.watchBegan.Load() != 0 {
		h.watchBegan.Store(0)
	}
}

// watchLocked turns the watchdog to a connection, or to none.
func (s *Server) watchLocked(wire *liveness.Conn) {
	w := &s.watchdog
	if wire == w.wire.Load() {
		return
	}
	if w.timer == nil {
		w.timer = time.AfterFunc(time.Hour, s.checkWatch)
	}
	w.wire.Store(wire)
	s.endWatchLocked()
}

func (s *Server) endWatchLocked() {
	w := &s.watchdog
	if w.timer != nil {
		w.timer.Stop()
	}
	w.armed.Store(false)
	w.steps = 0
	s.handle.Load().endWatch()
}

func (w *watchdog) arm(wait time.Duration) {
	w.armed.Store(true)
	w.timer.Reset(wait)
}

// checkWatch runs when the watchdog's timer fires.
func (s *Server) checkWatch() {
	s.pool.mu.Lock()
	defer s.pool.unlock()
	w, step := &s.watchdog, s.pool.step()
	// This comes first, so that a pick which starts a watch is either seen below or sets the timer.
	w.armed.Store(false)
	wire := w.wire.Load()
	if wire == nil || step == 0 || w.objected.Load() || !s.hasCurrentConnectionLocked() {
		return
	}
	fullness := &s.current.connection.fullness
	if w.steps > 0 && wire.Unanswered() {
		s.countSilentStepLocked()
		return
	}
	w.steps = 0
	fullness.sample(wire)
	began := time.Duration(s.handle.Load().watchBegan.Load())
	if began == 0 {
		return
	}
	if wait := stepsBeforeAsking*step - (s.pool.Clock.Now() - began); wait > 0 {
		w.arm(wait)
		return
	}
	if !wire.Unanswered() {
		fullness.judge(wire, giveUpAfter-stepsBeforeAsking*step)
	}
	wire.Ask()
	w.steps = stepsBeforeAsking
	w.arm(step)
}

func (s *Server) countSilentStepLocked() {
	w := &s.watchdog
	w.steps++
	if w.steps == stepsBeforeDialing {
		s.prepareSecondLocked()
	}
	if w.steps == stepsInTimeout && s.current.connection.fullness.explainsSilence() && s.hasAnsweringSpareLocked() {
		w.steps = stepsBeforeAsking // The server is alive. The spare is asked again, to see that it stays so.
	}
	if w.steps < stepsInTimeout {
		w.arm(s.pool.step())
	} else {
		s.beginSilenceLocked()
	}
}
