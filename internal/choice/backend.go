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
)

// A Backend is what a channel has lately seen of one server. The zero Backend is
// one that has had no calls.
type Backend struct {
	// open counts the calls that are open by the second in which they began. Older
	// calls drop out of it, so that long-lived streams do not make a backend look busy.
	open recentCount
	// bad counts the bad answers since the last good one.
	bad atomic.Int32

	// These count from the last bad answer or trial call.
	passes    atomic.Int32
	restBegan atomic.Int64 // on the channel's clock

	_ [32]byte // fills a cache line, so that calls to different backends do not contend
}

// IsResting reports whether calls avoid the backend when they have another owner.
func (b *Backend) IsResting() bool { return b.bad.Load() >= badBeforeRest }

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
	b.passes.Store(0)
	b.restBegan.Store(int64(c.clock.now()))
	if b.bad.Load() < badBeforeRest+restDoublings && b.bad.Add(1) == badBeforeRest {
		c.onRest()
	}
}
