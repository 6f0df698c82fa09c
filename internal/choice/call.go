package choice

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// An answer is slow if it takes over slowFactor times its method's median. One that
	// comes within neverSlow is not, since the client's own scheduler adds that much.
	slowFactor = 4
	neverSlow  = time.Millisecond
	// sampleOneIn is how rarely a call to a healthy backend is timed. Reading the clock
	// twice would cost as much as the rest of a pick.
	sampleOneIn = 16
)

// ErrOvertaken is the cause with which to cancel a call whose hedge has answered first.
var ErrOvertaken = errors.New("the call's hedge answered first")

// A call is one attempt that is under way. gRPC tells a pick's Done nothing of the
// pick, so Done must be a closure. Calls are pooled with theirs, so that a pick does
// not allocate.
type call struct {
	done func(balancer.DoneInfo) // the call's end method

	ctx     context.Context
	method  string
	channel *Channel
	backend *Backend
	next    func(balancer.DoneInfo)
	second  uint32 // in which it began

	// The rest is set only if the call is timed.
	median *median
	began  time.Duration
	// isSample says that the call was not timed just because its backend is in doubt.
	// Only samples make the median, or a slow backend's answers would outweigh the rest.
	isSample bool
}

var calls sync.Pool

// Begin counts a call to backend i as open. It returns the pick's Done, which must
// be called at most once, and which calls next unless that is nil.
func (c *Chooser) Begin(i int, pick balancer.PickInfo, next func(balancer.DoneInfo)) (done func(balancer.DoneInfo)) {
	begun, ok := calls.Get().(*call)
	if !ok {
		begun = new(call)
		begun.done = begun.end
	}
	backend := c.Owners[i].Backend
	begun.ctx, begun.channel, begun.backend, begun.next = pick.Ctx, c.Channel, backend, next
	begun.method, begun.second = pick.FullMethodName, c.Channel.clock.second()

	// Timing the first call of each second lets a quiet client learn quickly too.
	isFirst := backend.open.add(begun.second)
	begun.isSample = isFirst || rand.Uint32()%sampleOneIn == 0
	if begun.isSample || backend.bad.Load() > 0 {
		begun.median, begun.began = c.Channel.medians.of(pick.FullMethodName), c.Channel.clock.now()
	}
	return begun.done
}

func (c *call) end(info balancer.DoneInfo) {
	c.backend.open.remove(c.second)
	if info.Err != nil || c.median != nil {
		c.judge(info)
	}
	next := c.next
	c.ctx, c.channel, c.backend, c.next, c.median = nil, nil, nil, nil, nil
	calls.Put(c)
	if next != nil {
		next(info)
	}
}

func (c *call) judge(info balancer.DoneInfo) {
	code, took := status.Code(info.Err), c.channel.clock.now()-c.began
	switch {
	case code == codes.OK && !info.BytesSent:
		// gRPC threw the pick away.
	case code == codes.DeadlineExceeded && c.median != nil && c.median.isEarly(took):
		// The caller left no time for even a usual answer.
	case c.channel.isFault(code) && c.mayBeOldStream(info):
		// A restart or a deadline ends many streams at once, and that says nothing of new calls.
	case c.channel.isFault(code), code == codes.Canceled && errors.Is(context.Cause(c.ctx), ErrOvertaken):
		c.backend.noteBadAnswer(c.channel)
	case c.median == nil:
		// An answer that was not timed may have been a slow one.
	case code == codes.Canceled:
		// Any other cancellation proves nothing, unless the answer was overdue by then.
		if !info.BytesReceived && c.median.isSlow(took) {
			c.backend.noteBadAnswer(c.channel)
		}
	default:
		if c.median.isSlow(took) {
			c.backend.noteBadAnswer(c.channel)
		} else {
			c.backend.noteGoodAnswer()
		}
		if c.isSample {
			c.median.add(took)
		}
	}
}

// mayBeOldStream reports whether the call had heard from its server, and has lasted for
// seconds without being slow for its method. A pick is not told which calls are streams.
func (c *call) mayBeOldStream(info balancer.DoneInfo) bool {
	leastAge := c.channel.clock.now() - time.Duration(c.second)*time.Second
	return info.BytesReceived && leastAge >= time.Second && !c.channel.medians.of(c.method).isSlow(leastAge)
}
