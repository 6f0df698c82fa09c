package node

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// usualPauseLimit is the limit for the default silenceTimeout.
	usualPauseLimit = time.Second
	// minPauseLimit keeps a very short silenceTimeout from making every hiccup a pause.
	minPauseLimit = 100 * time.Millisecond
	beatsPerLimit = 10
)

// A pauseDetector ends every hold when the process has stood still, as under SIGSTOP,
// in a frozen container or in a machine that was suspended. A goroutine notes the time
// at short intervals, and whoever finds that note too old has found a pause.
type pauseDetector struct {
	holds *holdSet

	mu   sync.Mutex // held while holds are ended, so that all who find the pause wait for that
	beat atomic.Pointer[beat]
}

// A beat is a moment at which the process was running.
type beat struct {
	at    time.Time
	limit time.Duration // the shortest gap after it that counts as a pause
}

func newPauseDetector(holds *holdSet) *pauseDetector {
	d := &pauseDetector{holds: holds}
	d.beat.Store(&beat{at: time.Now(), limit: usualPauseLimit})
	return d
}

// limit is how long a pause must be for a client with the node's config to pass it. The
// client asks a silent server after a third of silenceTimeout, and waits for the rest.
// With no such timeout, clients still pass a server that does not greet a new connection.
func (d *pauseDetector) limit() time.Duration {
	layout := d.holds.latest().layout
	if layout == nil || layout.Default.SilenceTimeout == 0 {
		return usualPauseLimit
	}
	return max(layout.Default.SilenceTimeout/3*2, minPauseLimit)
}

// isOverdue reads the wall clock too, because the monotonic one stops while a machine is suspended.
func (b *beat) isOverdue(now time.Time) bool {
	return max(now.Sub(b.at), now.Round(0).Sub(b.at)) >= b.limit
}

// check returns once the holds from before any pause have ended.
func (d *pauseDetector) check() {
	if d.beat.Load().isOverdue(time.Now()) {
		d.noteTime()
	}
}

func (d *pauseDetector) noteTime() {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	if d.beat.Load().isOverdue(now) {
		d.holds.endAll(ErrPaused)
		now = time.Now()
	}
	d.beat.Store(&beat{at: now, limit: d.limit()})
}

func (d *pauseDetector) runUntil(done <-chan struct{}) {
	timer := time.NewTimer(usualPauseLimit / beatsPerLimit)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
			d.noteTime()
			timer.Reset(min(d.beat.Load().limit, usualPauseLimit) / beatsPerLimit)
		case <-done:
			return
		}
	}
}
