package choice

import (
	"sync/atomic"
	"time"
)

// A clock tells the time since a channel began.
type clock struct {
	start time.Time
	// thisSecond spares most picks a reading of the time. A timer sets it to zero
	// as that second ends, so a channel with no calls has no timer.
	thisSecond atomic.Uint32
}

func (c *clock) now() time.Duration { return time.Since(c.start) }

// second returns the number of the present second, from 1.
func (c *clock) second() uint32 {
	if second := c.thisSecond.Load(); second != 0 {
		return second
	}
	return c.readSecond()
}

func (c *clock) readSecond() uint32 {
	now := c.now()
	second := uint32(now/time.Second) + 1
	if c.thisSecond.CompareAndSwap(0, second) {
		time.AfterFunc(time.Second-now%time.Second, func() { c.thisSecond.Store(0) })
	}
	return second
}

// A recentCount counts things by the period in which they began, and forgets all but
// the last two periods. Each word has a period's number in its upper half, and that
// period's count in its lower.
type recentCount [2]atomic.Uint64

// add counts one, and reports whether it is the period's first.
func (r *recentCount) add(period uint32) (isFirst bool) {
	word := &r[period%2]
	for {
		old := word.Load()
		switch held := uint32(old >> 32); {
		case held > period:
			return false // The caller was held up until its period was forgotten.
		case held == period && word.CompareAndSwap(old, old+1):
			return false
		case held < period && word.CompareAndSwap(old, uint64(period)<<32+1):
			return true
		}
	}
}

// remove takes back one that was added in a period, unless that is forgotten.
func (r *recentCount) remove(period uint32) {
	word := &r[period%2]
	for {
		if old := word.Load(); uint32(old>>32) != period || word.CompareAndSwap(old, old-1) {
			return
		}
	}
}

// sum returns the count of a period and the one before it.
func (r *recentCount) sum(period uint32) (total int64) {
	for i := range r {
		if word := r[i].Load(); uint32(word>>32)+1 >= period {
			total += int64(uint32(word))
		}
	}
	return total
}
