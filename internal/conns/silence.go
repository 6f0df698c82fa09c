package conns

import (
	"cmp"
	"fmt"
	"time"

	"github.com/grpchash/grpchash/internal/routing"
)

// failAfter is how long a server must have been silent before a failure to connect to it again
// makes it Failed. A server that has only paused may refuse a second connection from one client.
const failAfter = 20 * time.Second

// A silence begins when the connection that calls use has answered nothing for the
// timeout. That connection is set aside, and a second one becomes current. The silence
// ends in one of three ways:
//
//   - The first connection speaks. The server had only paused, and calls go back to it.
//   - The second is ready. The first is probably dead, and no key has to move. But if
//     the server may only be full (fullness.go), calls go back to the first.
//   - The first ends. The server is then connecting, or has failed, like any other.
//
// Until then the server is frozen or cut off, and counts as connecting.
type silence struct {
	underWay bool
	// failTimer runs until failAfter has passed. Until then, a failure to make the second
	// connection does not fail the server, and is only kept in failure.
	failTimer timer
	failure   error
}

func (s *Server) beginSilenceLocked() {
	first := s.current
	timeout := stepsInTimeout * s.pool.step()
	unanswered := fmt.Errorf("the connection answered nothing for %v", timeout.Round(time.Millisecond))
	s.noteErrorLocked(unanswered)
	(*s.observer.Load()).WentSilent()
	s.silence.underWay = true
	s.silence.failTimer.set(s.pool, failAfter-timeout, func() {
		if s.silence.failure != nil || s.current == nil {
			s.setStateLocked(s.onFailureLocked(cmp.Or(s.silence.failure, unanswered)))
		}
	})

	first.connection.displaced = true
	s.makeCurrentLocked(s.chooseSecondLocked())
	s.setStateLocked(s.startSilentGraceLocked())
	if s.current == nil {
		s.dialLocked()
	} else {
		s.followCurrentLocked()
	}
	// If the first connection answered just before it was set aside, asideAnswered was not called.
	if !first.connection.isUnanswered() {
		s.asideAnsweredLocked(first)
	}
}

// delaysSecondLocked reports whether a new connection that is ready must wait a
// step. A server that resumes answers both connections at once, and the first should win.
func (s *Server) delaysSecondLocked() bool {
	ch := s.current
	wait := s.pool.step() - time.Since(ch.greetedAt)
	if !s.silence.underWay || ch.connection.used || wait <= 0 {
		return false
	}
	ch.timer.set(s.pool, wait, func() {
		if ch.connection != nil {
			s.followCurrentLocked()
		}
	})
	return true
}

// putsOffFailureLocked reports whether it is too early in a silence to fail the server for err.
// A failure while the child has a connection comes from a health check, so it is never put off.
func (s *Server) putsOffFailureLocked(err error) bool {
	if !s.silence.failTimer.isSet() || s.hasCurrentConnectionLocked() {
		return false
	}
	s.silence.failure = err
	return true
}

// resumeLocked ends any silence, and moves calls to a child that has just spoken.
func (s *Server) resumeLocked(ch *child) {
	s.stopRedialLocked()
	s.endSilenceLocked()
	s.makeCurrentLocked(ch)
	s.followCurrentLocked()
}

// reviewSilenceLocked is told that a connection aside has ended or has been given up.
func (s *Server) reviewSilenceLocked() {
	if !s.silence.underWay {
		return
	}
	if failure := s.silence.failure; len(s.aside) == 0 {
		s.endSilenceLocked()
		if failure != nil && s.state != routing.Failed {
			s.setStateLocked(s.onFailureLocked(failure))
		}
	}
	if s.current == nil {
		s.dialLocked() // There may be room now.
	}
}

func (s *Server) endSilenceLocked() {
	s.silence.failTimer.stop()
	s.silence = silence{}
}
