package conns

import (
	"sync/atomic"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A Handle is all that a pick reads of a connection. The owner keeps handles side
// by side, because in a large fleet each pointer that a pick follows is a cache miss.
type Handle struct {
	subConn      atomic.Pointer[balancer.SubConn]
	firstSubConn balancer.SubConn // where subConn points, unless it has changed since
	// waitingSince is when the first pick since the last answer was made, on the
	// group's clock. It is zero if there has been none.
	waitingSince atomic.Int64
	done         func(balancer.DoneInfo)
	conn         *Conn
}

// notWatched is the waitingSince of a connection whose watchdog is off.
const notWatched = -1

// An Observer hears how a connection fares. Its methods must not block.
type Observer interface {
	AttemptFailed(codes.Code)
	WentSilent()
}

// Watch tells the watchdog that a call is about to wait for an answer. It is
// apart from Result so that both are inlined into a pick.
func (h *Handle) Watch() {
	if h.waitingSince.Load() == 0 {
		h.startWatch()
	}
}

// Result returns the result of a pick for a connection that is ready.
func (h *Handle) Result() balancer.PickResult {
	return balancer.PickResult{SubConn: *h.subConn.Load(), Done: h.done}
}

func (h *Handle) setSubConn(subConn balancer.SubConn) {
	switch current := h.subConn.Load(); {
	case subConn == nil:
	case current == nil:
		h.firstSubConn = subConn
		h.subConn.Store(&h.firstSubConn)
	case *current != subConn:
		h.subConn.Store(new(subConn))
	}
}

func (c *Conn) attemptEnded(info balancer.DoneInfo) {
	code := status.Code(info.Err)
	if code != codes.OK {
		(*c.observer.Load()).AttemptFailed(code)
	}
	// A stream that its caller ended may have had its last bytes long ago.
	endedHere := (code == codes.DeadlineExceeded || code == codes.Canceled) && len(info.Trailer) == 0
	if info.BytesReceived && !endedHere {
		c.handle.Load().endWatch()
	}
}

// InFlight returns the counted calls on the connection, which may be nil.
func (c *Conn) InFlight() int64 {
	if c == nil {
		return 0
	}
	return c.inFlight.Load()
}

// CountCall counts a call as in flight. It returns the Done to use in place of
// the handle's.
func (c *Conn) CountCall() func(balancer.DoneInfo) {
	c.addInFlight(1)
	return c.countedDone
}

func (c *Conn) addInFlight(n int64) {
	c.inFlight.Add(n)
	c.group.inFlight.Add(n)
}
