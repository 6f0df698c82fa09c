package conns

import (
	"sync/atomic"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A Handle is all that a pick reads of a server. The policy keeps handles side by
// side, because in a large fleet each pointer that a pick follows is a cache miss.
type Handle struct {
	subConn      atomic.Pointer[balancer.SubConn]
	firstSubConn balancer.SubConn // where subConn points, unless it has changed since
	// watchBegan is when the first pick since the last byte from the server was made,
	// on the pool's clock. It is zero if there has been none.
	watchBegan atomic.Int64
	done       func(balancer.DoneInfo)
	server     *Server
}

// An Observer hears how a server fares. Its methods must not block.
type Observer interface {
	AttemptEnded(codes.Code)
	WentSilent()
}

// Watch tells the watchdog that a call is about to wait for an answer. It is
// apart from Result so that both are inlined into a pick.
func (h *Handle) Watch() {
	if h.watchBegan.Load() == 0 {
		h.startWatch()
	}
}

// Result returns the result of a pick for a server that is ready.
func (h *Handle) Result() balancer.PickResult {
	return balancer.PickResult{SubConn: *h.subConn.Load(), Done: h.done}
}

// takeOver makes a new handle the server's, and carries on any watch. It needs the pool's mutex.
func (h *Handle) takeOver(s *Server) {
	h.server, h.done = s, s.done
	h.setSubConn(s.subConn)
	if old := s.handle.Load(); old != nil {
		h.watchBegan.Store(old.watchBegan.Load())
	}
	s.handle.Store(h)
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

func (s *Server) attemptEnded(info balancer.DoneInfo) {
	(*s.observer.Load()).AttemptEnded(status.Code(info.Err))
}

// InFlight returns the counted calls on the server, which may be nil.
func (s *Server) InFlight() int64 {
	if s == nil {
		return 0
	}
	return s.inFlight.Load()
}

// CountCall counts a call as in flight. It returns the Done to use in place of
// the handle's.
func (s *Server) CountCall() func(balancer.DoneInfo) {
	s.addInFlight(1)
	return s.countedDone
}

func (s *Server) addInFlight(n int64) {
	s.inFlight.Add(n)
	s.pool.inFlight.Add(n)
}
