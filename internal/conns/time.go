package conns

import "time"

// A Clock gives monotonic time as a number that fits an atomic.
type Clock struct{ start time.Time }

func newClock() Clock { return Clock{start: time.Now()} }

// At returns what the clock reads at t.
func (c Clock) At(t time.Time) time.Duration { return t.Sub(c.start) }

// Now returns what the clock reads.
func (c Clock) Now() time.Duration { return time.Since(c.start) }

// A timer runs a function under the pool's mutex, which also guards the timer. So once
// it has been stopped or set again, the function will not run.
type timer struct{ pending *time.Timer }

func (t *timer) set(p *Pool, wait time.Duration, doLocked func()) {
	t.stop()
	var self *time.Timer
	// A timer of zero can crash the race detector under testing/synctest (golang/go#78156).
	self = time.AfterFunc(max(wait, time.Nanosecond), func() {
		p.mu.Lock()
		defer p.unlock()
		if t.pending == self {
			t.pending = nil
			doLocked()
		}
	})
	t.pending = self
}

func (t *timer) stop() {
	if t.pending != nil {
		t.pending.Stop()
		t.pending = nil
	}
}

func (t *timer) isSet() bool { return t.pending != nil }
