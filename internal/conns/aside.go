package conns

import (
	"slices"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/internal/liveness"
	"github.com/grpchash/grpchash/internal/routing"
)

// A child that is aside has a connection that new calls do not use: one that went
// silent, or a spare.
//
// A connection that has had calls is never closed while its server is listed. Closing
// it would fail calls that are only held up, as behind a blocked event loop or a slow
// upload, and even a graceful shutdown strands those that are queued for a stream.
// TCP ends a dead connection in time.
const (
	// giveUpAfter is how long a connection must be silent to be taken for dead. Its
	// streams are then told to move.
	giveUpAfter = 30 * time.Second
	// unusedSpareLife is how long a spare that has had no call is kept after it was last
	// wanted. Closing it at once would mean a handshake for each call on a slow link.
	unusedSpareLife = time.Minute

	// A server's limit on streams is for each connection, so more would let more calls past it.
	maxLiveConnections = 2
	maxConnections     = 4 // with those that have been given up
)

// hasRoomLocked reports whether the server may have another connection.
func (s *Server) hasRoomLocked() bool {
	children := s.childrenLocked()
	live := 0
	for _, ch := range children {
		if ch.connection == nil || !ch.connection.givenUp {
			live++
		}
	}
	return live < maxLiveConnections && len(children) < maxConnections
}

// prepareSecondLocked finds out whether another connection would work. It asks the
// spare, or dials if there is none.
func (s *Server) prepareSecondLocked() {
	hasSpare := false
	for _, ch := range s.aside {
		if c := ch.connection; !c.isUnanswered() {
			hasSpare = true
			if c != nil && c.wire != nil {
				c.wire.Ask()
			}
			s.setAsideTimerLocked(ch, stepsBeforeDialing)
		}
	}
	if !hasSpare && s.hasRoomLocked() {
		second := s.newChildLocked()
		s.aside = append(s.aside, second)
		s.setAsideTimerLocked(second, 0)
		s.pool.toConnect = append(s.pool.toConnect, second)
	}
}

func (s *Server) hasAnsweringSpareLocked() bool {
	return slices.ContainsFunc(s.aside, func(ch *child) bool { return ch.connection != nil && !ch.connection.isUnanswered() })
}

func (s *Server) hasCurrentConnectionLocked() bool {
	return s.current != nil && s.current.connection != nil
}

// askSparesLocked is for a server that takes no new connection. It may still serve
// one that it has, and calls go to the first that answers.
func (s *Server) askSparesLocked() {
	for _, ch := range s.aside {
		if c := ch.connection; c != nil && c.wire != nil && !s.watchdog.objected.Load() {
			c.wire.Ask()
		}
	}
}

// chooseSecondLocked returns a child aside that has answered or is still connecting, or nil.
func (s *Server) chooseSecondLocked() *child {
	for _, ch := range slices.Clone(s.aside) {
		if !ch.connection.isUnanswered() {
			return ch
		}
		if !ch.connection.used {
			s.removeAsideLocked(ch) // A new connection may work where this one does not.
		}
	}
	return nil
}

// makeCurrentLocked swaps the current child for one that is aside, or for none.
func (s *Server) makeCurrentLocked(next *child) {
	if next != nil {
		next.timer.stop()
		s.aside = slices.DeleteFunc(s.aside, func(ch *child) bool { return ch == next })
	}
	switch old := s.current; {
	case old == nil:
	case old.hasStoppedLocked():
		s.dropCurrentLocked()
	default:
		s.aside = append(s.aside, old)
		s.setAsideTimerLocked(old, s.watchdog.steps)
	}
	s.current = next
}

// setAsideTimerLocked closes a child in time if it has had no calls, and else gives it
// up in time if it stays silent. It has been silent for so many steps already.
func (s *Server) setAsideTimerLocked(ch *child, silentSteps int) {
	c := ch.connection
	if c == nil || !c.used {
		ch.timer.set(s.pool, unusedSpareLife, func() { s.dropAsideLocked(ch) })
		return
	}
	ch.timer.set(s.pool, giveUpAfter-time.Duration(silentSteps)*s.pool.step(), func() {
		if c.isUnanswered() {
			c.givenUp, c.displaced = true, false
			s.afterAsideChangedLocked()
		}
	})
}

// asideAnswered is told that a connection which calls do not use has answered.
func (s *Server) asideAnswered(ch *child, wire *liveness.Conn) {
	s.pool.mu.Lock()
	defer s.pool.unlock()
	if !ch.retired && ch != s.current && ch.connection != nil && ch.connection.wire == wire {
		s.asideAnsweredLocked(ch)
	}
}

func (s *Server) asideAnsweredLocked(ch *child) {
	c := ch.connection
	goesBack := c.displaced && ch.state == connectivity.Ready
	c.givenUp, c.displaced = false, false
	if !goesBack && s.returnsToFullLocked() {
		return
	}
	if s.silence.underWay || goesBack || s.state == routing.Failed && !s.hasCurrentConnectionLocked() {
		s.resumeLocked(ch)
	}
}

// dropAsideLocked closes a child that has had no calls, or whose connection has ended.
func (s *Server) dropAsideLocked(ch *child) {
	s.removeAsideLocked(ch)
	s.afterAsideChangedLocked()
}

func (s *Server) removeAsideLocked(ch *child) {
	s.aside = slices.DeleteFunc(s.aside, func(other *child) bool { return other == ch })
	ch.retireLocked()
	go ch.close()
}

func (s *Server) afterAsideChangedLocked() {
	s.reviewSilenceLocked()
	s.reportIfChangedLocked()
}
