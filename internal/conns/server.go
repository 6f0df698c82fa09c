package conns

import (
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/routing"
)

// A Server is the pool's link to one set of addresses. It outlasts its connections,
// and can be carried from one list to the next.
type Server struct {
	pool *Pool

	// These are read without a lock.
	addresses       atomic.Pointer[[]resolver.Address]
	handle          atomic.Pointer[Handle] // from the latest list
	observer        atomic.Pointer[Observer]
	history         atomic.Pointer[History]
	connectingSince atomic.Int64 // on the pool's clock
	dialRequested   atomic.Bool  // whether RequestDial has been called since the server was last idle
	inFlight        atomic.Int64
	readyNumber     atomic.Uint64            // see Connection
	liveNumbers     atomic.Pointer[[]uint64] // see HasConnection
	// These are made once, so that a pick allocates nothing.
	done, countedDone func(balancer.DoneInfo)

	// The pool's mutex guards the rest.
	index     int // in the latest list, or routing.None
	takesKeys bool
	leaving   bool
	state     routing.State    // with no flag
	reported  Status           // the latest
	subConn   balancer.SubConn // the latest that was ready
	current   *child           // nil until it is dialled, and between paced redials
	aside     []*child         // those whose connections new calls do not use (aside.go)
	grace     grace
	redial    redial
	watchdog  watchdog
	silence   silence
}

// NewServer returns a server that is not yet in a list.
func (p *Pool) NewServer() *Server {
	s := &Server{pool: p, index: routing.None, state: routing.Idle}
	s.done = s.attemptEnded
	s.countedDone = func(info balancer.DoneInfo) {
		s.addInFlight(-1)
		s.attemptEnded(info)
	}
	return s
}

// A History is a server's latest failure and recovery.
type History struct {
	LastError           string
	FailedAt, Recovered time.Time
}

// History returns the zero History for a nil Server.
func (s *Server) History() History {
	if s == nil || s.history.Load() == nil {
		return History{}
	}
	return *s.history.Load()
}

func (s *Server) noteErrorLocked(err error) {
	history := s.History()
	history.LastError, history.FailedAt = err.Error(), time.Now()
	s.history.Store(&history)
}

func (s *Server) noteRecoveryLocked() {
	history := s.History()
	history.Recovered = time.Now()
	s.history.Store(&history)
}

// ConnectingSince returns when the latest grace began, on the pool's clock.
func (s *Server) ConnectingSince() time.Duration { return time.Duration(s.connectingSince.Load()) }

// Connection returns the number of the connection that calls use. No two
// connections of a pool have the same.
func (s *Server) Connection() uint64 { return s.readyNumber.Load() }

// HasConnection reports whether a connection is still open and has not been given up
// for dead. New calls may be using another, to the same process.
func (s *Server) HasConnection(number uint64) bool {
	live := s.liveNumbers.Load()
	return live != nil && slices.Contains(*live, number)
}

// RequestDial dials the server if it is idle. It does not block.
func (s *Server) RequestDial() {
	if s.dialRequested.Swap(true) {
		return
	}
	go func() {
		s.pool.mu.Lock()
		defer s.pool.unlock()
		s.dialIfIdleLocked()
	}()
}

// updateLocked takes the server's entry in a new list.
func (s *Server) updateLocked(entry Entry) {
	s.observer.Store(&entry.Observer)
	entry.Handle.takeOver(s)
	if old := s.addresses.Load(); old == nil || !slices.EqualFunc(*old, entry.Addresses, sameAddress) {
		s.addresses.Store(new(slices.Clone(entry.Addresses)))
		s.pool.toConnect = append(s.pool.toConnect, s.aside...)
		if s.current != nil && s.state != routing.Idle {
			s.pool.toConnect = append(s.pool.toConnect, s.current)
		}
	}
	s.leaving = entry.Leaving
	if !s.pool.rule.IsLazy() && !s.leaving {
		s.dialIfIdleLocked()
	}
	s.reported = s.statusLocked()
}

// sameAddress stands in for Address.Equal, which would panic if a resolver put a map in Metadata.
func sameAddress(a, b resolver.Address) bool {
	return a.Addr == b.Addr && a.ServerName == b.ServerName && a.Attributes.Equal(b.Attributes)
}

// retireLocked stops the timers of a server that has left, and returns its children for closing.
func (s *Server) retireLocked() []*child {
	s.leaveWaveLocked()
	s.grace.timer.stop()
	s.stopRedialLocked()
	s.watchLocked(nil)
	s.endSilenceLocked()
	children := s.childrenLocked()
	for _, ch := range children {
		ch.retireLocked()
	}
	s.current, s.aside = nil, nil
	return children
}

func (s *Server) childrenLocked() []*child {
	if s.current == nil {
		return slices.Clone(s.aside)
	}
	return append([]*child{s.current}, s.aside...)
}

func (s *Server) dialIfIdleLocked() {
	if s.state == routing.Idle && s.index != routing.None {
		s.setStateLocked(s.startGraceLocked())
		s.dialLocked()
	}
}

// dialLocked has the current child connect, and makes one if there is none.
func (s *Server) dialLocked() {
	if s.current == nil {
		if s.redial.waiting || s.silence.underWay && !s.hasRoomLocked() {
			return // It is dialled again when the redial is due, or when there is room.
		}
		s.current = s.newChildLocked()
	}
	s.pool.toConnect = append(s.pool.toConnect, s.current)
}

// dropCurrentLocked closes the current child.
func (s *Server) dropCurrentLocked() {
	s.current.retireLocked()
	go s.current.close()
	s.current = nil
}
