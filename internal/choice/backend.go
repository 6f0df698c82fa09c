package choice

import (
	"sync/atomic"
	"time"
)

const (
	// badBeforeRest is how many bad answers in a row put a backend to rest.
	badBeforeRest = 3
	// The first rest is short, since a healthy backend too has runs of bad answers.
	// Each further bad answer doubles it, up to a second.
	longestRest   = time.Second
	restDoublings = 5
	// passesBeforeTrial keeps trials a small part of a quiet client's calls.
	passesBeforeTrial = 20
	// restLapsesAfter is how long a rest outlasts the last bad answer. Trials that are
	// streams, or are cancelled, give no answer that could end it.
	restLapsesAfter = 10 * time.Second
)

// A Backend is what a channel has lately seen of one server. The zero Backend is
// one that has had no calls.
type Backend struct {
	// open counts the calls that are open by the second in which they began. Older
	// calls drop out of it, so that long-lived streams do not make a backend look busy.
	open recentCount
	// bad counts the bad answers since the last good one.
	bad     atomic.Int32
	lastBad atomic.Int64 // on the channel's clock

	// These count from the last bad answer or trial call.
	passes    atomic.Int32
	restBegan atomic.Int64 // on the channel's clock

	_ [16]byte // fills a cache line, so that calls to different backends do not contend
}

func (b *Backend) isResting(clock *clock) bool {
	return b.bad.Load() >= badBeforeRest && !b.hasLapsed(clock)
}

func (b *Backend) hasLapsed(clock *clock) bool {
	return clock.now()-time.Duration(b.lastBad.Load()) >= restLapsesAfter
}

func (b *Backend) takeTrial(clock *clock) bool {
	if b.passes.Load() < passesBeforeTrial {
		b.passes.Add(1)
		return false
	}
	rest := longestRest >> max(restDoublings-(b.bad.Load()-badBeforeRest), 0)
	began, now := b.restBegan.Load(), clock.now()
	if now-time.Duration(began) < rest || !b.restBegan.CompareAndSwap(began, int64(now)) {
		return false
	}
	b.passes.Store(0)
	return true
}

func (b *Backend) noteGoodAnswer() {
	if b.bad.Load() != 0 {
		b.bad.Store(0)
	}
}

func (b *Backend) noteBadAnswer(c *Channel) {
	now := c.clock.now()
	b.passes.Store(0)
	b.restBegan.Store(int64(now))
	sinceLast, bad := now-time.Duration(b.lastBad.Swap(int64(now))), b.bad.Load()
	if bad < badBeforeRest+restDoublings {
		bad = b.bad.Add(1)
	}
	if bad == badBeforeRest || bad > badBeforeRest && sinceLast >= restLapsesAfter {
		c.onRest()
	}
}
