package consistenthash

import (
	"sync/atomic"
	"time"
	"unsafe"
)

const stripeBits = 3

// A pickCounter counts one backend's picks by reason. The counts are split over
// several cache lines, so that callers with one hot key do not queue on one.
type pickCounter struct {
	stripes *[1 << stripeBits]stripe
	since   time.Time
}

// A stripe is indexed by Reason and fills a cache line.
type stripe [8]atomic.Uint64

func newPickCounter() pickCounter {
	return pickCounter{stripes: new([1 << stripeBits]stripe), since: time.Now()}
}

// add staggers the stripes by slot, or a goroutine's lines would all compete for
// an eighth of the cache.
func (c *pickCounter) add(reason Reason, slot int) {
	// A stack address tells goroutines apart at no cost and keeps each on one
	// line. It is only hashed, so any value is correct.
	var onStack byte
	const stackAlignmentBits, fibonacci = 11, 0x9E3779B97F4A7C15
	goroutine := uint64(uintptr(unsafe.Pointer(&onStack))) >> stackAlignmentBits
	c.stripes[(goroutine*fibonacci>>(64-stripeBits)+uint64(slot))%(1<<stripeBits)][reason].Add(1)
}

func (c *pickCounter) load() (p Picks) {
	for i := range c.stripes {
		s := &c.stripes[i]
		p.Owner += s[ReasonOwner].Load()
		p.Failover += s[ReasonFailover].Load()
		p.Retry += s[ReasonRetry].Load()
		p.Overflow += s[ReasonOverflow].Load()
		p.NoKey += s[ReasonNoKey].Load()
	}
	return p
}

// Picks counts the times that a backend was chosen, by [Reason].
type Picks struct {
	Owner, Failover, Retry, Overflow, NoKey uint64
}

// Total returns the count for all reasons.
func (p Picks) Total() uint64 { return p.Owner + p.Failover + p.Retry + p.Overflow + p.NoKey }

func (p Picks) minus(earlier Picks) Picks {
	return Picks{
		Owner:    p.Owner - earlier.Owner,
		Failover: p.Failover - earlier.Failover,
		Retry:    p.Retry - earlier.Retry,
		Overflow: p.Overflow - earlier.Overflow,
		NoKey:    p.NoKey - earlier.NoKey,
	}
}

// FailedPicks counts the picks that gave an error, by cause. A wait-for-ready
// call is counted each time that it is turned away.
type FailedPicks struct {
	MissingKey uint64 // no key, and onMissingKey is "fail"
	BadKey     uint64 // a malformed indices header, or fields that cannot be read
	NoBackends uint64 // the resolver gave none, or its first list was refused
	AllDown    uint64
	OwnerDown  uint64 // and failover is "none"
}

func (f FailedPicks) minus(earlier FailedPicks) FailedPicks {
	return FailedPicks{
		MissingKey: f.MissingKey - earlier.MissingKey,
		BadKey:     f.BadKey - earlier.BadKey,
		NoBackends: f.NoBackends - earlier.NoBackends,
		AllDown:    f.AllDown - earlier.AllDown,
		OwnerDown:  f.OwnerDown - earlier.OwnerDown,
	}
}

type failureCause int

const (
	causeMissingKey failureCause = iota
	causeBadKey
	causeNoBackends
	causeAllDown
	causeOwnerDown
	failureCauses
)

func (b *hashBalancer) loadFailedPicks() FailedPicks {
	return FailedPicks{
		MissingKey: b.failedPicks[causeMissingKey].Load(),
		BadKey:     b.failedPicks[causeBadKey].Load(),
		NoBackends: b.failedPicks[causeNoBackends].Load(),
		AllDown:    b.failedPicks[causeAllDown].Load(),
		OwnerDown:  b.failedPicks[causeOwnerDown].Load(),
	}
}
