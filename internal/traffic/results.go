package traffic

import (
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
)

// serverCodes point at the server rather than at the request or its caller. A server
// that sheds load says RESOURCE_EXHAUSTED, and one whose keys or clock are wrong says UNAUTHENTICATED.
var serverCodes = [...]codes.Code{
	codes.Unknown, codes.DeadlineExceeded, codes.ResourceExhausted, codes.Unimplemented,
	codes.Internal, codes.Unavailable, codes.DataLoss, codes.Unauthenticated,
}

// IsServerFault reports whether a code points at the server.
func IsServerFault(code codes.Code) bool { return slices.Contains(serverCodes[:], code) }

// mostSuccesses is how many successes are counted after a failure. From then on a
// success writes nothing, so the calls to a healthy backend do not contend.
const mostSuccesses = 1000

// EpisodeGap is how many successes in a row end an episode of failures.
const EpisodeGap = 8

// A ResultCounter counts what went wrong on one backend.
type ResultCounter struct {
	// These make the [Streak]. Attempts that end at the same instant may miscount it by a few.
	successesToCount atomic.Int32
	failuresInARow   atomic.Uint64
	longestRun       atomic.Uint64
	lastCode         atomic.Uint32
	lastFailure      atomic.Int64 // in Unix nanoseconds

	failed      [len(serverCodes)]atomic.Uint64
	silences    atomic.Uint64
	lastSilence atomic.Pointer[time.Time]
}

// AttemptEnded counts an attempt as failed if its code points at the server. Any
// other code is an answer, except that a cancellation proves nothing.
func (c *ResultCounter) AttemptEnded(code codes.Code) {
	if code != codes.OK {
		if i := slices.Index(serverCodes[:], code); i >= 0 {
			c.countFailure(i)
			return
		}
	}
	if code != codes.Canceled && c.successesToCount.Load() > 0 {
		c.successesToCount.Add(-1)
	}
}

func (c *ResultCounter) countFailure(codeIndex int) {
	c.failed[codeIndex].Add(1)
	c.lastCode.Store(uint32(serverCodes[codeIndex]))
	c.lastFailure.Store(time.Now().UnixNano())
	successes := mostSuccesses - c.successesToCount.Swap(mostSuccesses)
	if successes > 0 {
		c.failuresInARow.Store(0)
	}
	if run := c.failuresInARow.Add(1); successes >= EpisodeGap || run > c.longestRun.Load() {
		c.longestRun.Store(run)
	}
}

// WentSilent counts a time that the backend's connection answered nothing.
func (c *ResultCounter) WentSilent() {
	c.lastSilence.Store(new(time.Now()))
	c.silences.Add(1)
}

// Silences returns how often the backend has gone silent, and when it last did.
func (c *ResultCounter) Silences() (count uint64, last time.Time) {
	count = c.silences.Load()
	if at := c.lastSilence.Load(); at != nil {
		last = *at
	}
	return count, last
}

// A Streak is a backend's latest run of failed attempts, and what has come since.
// It shows a change within a few attempts, where a window would take many.
type Streak struct {
	Failures       uint64     // in a row; zero if no attempt has ever failed
	Code           codes.Code // of the last of them
	LastFailure    time.Time
	SuccessesSince uint64 // up to mostSuccesses
	// LongestRun is the most failures in a row in the latest episode. When a server stops
	// hanging, its last timeouts come mixed with new successes, so the last run is short.
	LongestRun uint64
}

// Streak returns the backend's latest run of failures.
func (c *ResultCounter) Streak() Streak {
	failures := c.failuresInARow.Load()
	if failures == 0 {
		return Streak{}
	}
	return Streak{
		Failures:       failures,
		LongestRun:     c.longestRun.Load(),
		Code:           codes.Code(c.lastCode.Load()),
		LastFailure:    time.Unix(0, c.lastFailure.Load()),
		SuccessesSince: uint64(mostSuccesses - max(c.successesToCount.Load(), 0)),
	}
}

// Failed returns the failed attempts.
func (c *ResultCounter) Failed() (f FailedAttempts) {
	for i := range f {
		f[i] = c.failed[i].Load()
	}
	return f
}

// FailedAttempts counts attempts by the code that they failed with.
type FailedAttempts [len(serverCodes)]uint64

// Total returns the count for all codes.
func (f FailedAttempts) Total() (total uint64) {
	for _, n := range f {
		total += n
	}
	return total
}

// Minus returns the attempts that have failed since earlier.
func (f FailedAttempts) Minus(earlier FailedAttempts) FailedAttempts {
	for i := range f {
		f[i] -= earlier[i]
	}
	return f
}

// ByCode leaves out the codes that have not come up. It returns nil if none has.
func (f FailedAttempts) ByCode() map[codes.Code]uint64 {
	var byCode map[codes.Code]uint64
	for i, n := range f {
		if n > 0 {
			if byCode == nil {
				byCode = make(map[codes.Code]uint64)
			}
			byCode[serverCodes[i]] = n
		}
	}
	return byCode
}
