package conns

import (
	"slices"

	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/internal/routing"
)

// followCurrentLocked sets the server's state from what its current child last reported. Each of
// the on...Locked methods handles one of the child's states, and returns the server's next.
func (s *Server) followCurrentLocked() {
	switch ch := s.current; ch.state {
	case connectivity.Ready:
		if !s.returnsToFullLocked() {
			s.setStateLocked(s.onReadyLocked())
		}
	case connectivity.TransientFailure:
		s.setStateLocked(s.onFailureLocked(ch.err))
	case connectivity.Idle:
		s.setStateLocked(s.onEndLocked())
	default:
		s.setStateLocked(s.onConnectingLocked())
	}
}

// enoughLazyServers is how many ready servers a lazy channel needs before it leaves
// idle one that has recovered. An outage makes it dial one server after another,
// and it would otherwise end up connected to them all.
const enoughLazyServers = 16

func (s *Server) onReadyLocked() routing.State {
	if s.delaysSecondLocked() {
		return s.state
	}
	s.endSilenceLocked()
	s.endRedialsLocked()
	if s.state == routing.Failed || s.state == routing.ConnectingPastGrace {
		s.noteRecoveryLocked()
	}
	if s.state == routing.Failed && s.pool.rule.IsLazy() && s.pool.ready >= enoughLazyServers && !s.current.connection.used {
		s.dropCurrentLocked()
		return routing.Idle
	}
	s.current.connection.used = true
	s.arriveLocked()
	return routing.Ready
}

func (s *Server) onFailureLocked(err error) routing.State {
	if s.putsOffFailureLocked(err) {
		return s.state
	}
	s.noteErrorLocked(err)
	s.leaveWaveLocked()
	if !s.hasCurrentConnectionLocked() {
		s.askSparesLocked()
	}
	return routing.Failed
}

// onConnectingLocked gives a failed server no new grace, so that calls never wait for it twice.
func (s *Server) onConnectingLocked() routing.State {
	if s.state == routing.Ready || s.state == routing.Idle {
		return s.startGraceLocked()
	}
	return s.state
}

// onEndLocked is told that the server has closed the connection.
func (s *Server) onEndLocked() routing.State {
	if s.noteHangUpLocked() {
		return s.onFailureLocked(errHangsUp)
	}
	if s.current.watched != s.pool.watches() {
		s.dropCurrentLocked() // The setting has changed, and a child's connections are all wrapped or none.
	}
	if s.leaving || s.state == routing.Ready && s.pool.rule.IsLazy() {
		s.leaveWaveLocked()
		return routing.Idle
	}
	s.dialLocked()
	return s.onConnectingLocked()
}

// setStateLocked shows picks the server's state, and the connection to use if it is ready.
func (s *Server) setStateLocked(state routing.State) {
	if state != routing.ConnectingInGrace {
		s.grace.timer.stop()
	}
	if state == routing.Idle {
		s.dialRequested.Store(false)
	}
	s.countIfReadyLocked(-1)
	s.state = state
	s.countIfReadyLocked(1)
	s.reportIfChangedLocked()

	if state != routing.Ready {
		s.watchLocked(nil)
		return
	}
	// The report is made later, at unlock, so a pick that sees Ready finds all this.
	c := s.current.connection
	s.watchLocked(c.wire)
	s.subConn = c.subConn
	s.readyNumber.Store(c.number)
	s.handle.Load().setSubConn(c.subConn)
}

// reportIfChangedLocked queues a report if the server's status has changed, or a connection was lost.
func (s *Server) reportIfChangedLocked() {
	lost := s.listLiveConnectionsLocked()
	if status := s.statusLocked(); status != s.reported || lost {
		s.reported = status
		s.pool.queueLocked(status)
	}
}

// queueLocked keeps only the last of several changes to one server, so that picks never see the others.
func (p *Pool) queueLocked(status Status) {
	if last := len(p.changed) - 1; last >= 0 && p.changed[last].Index == status.Index {
		p.changed[last] = status
	} else {
		p.changed = append(p.changed, status)
	}
}

func (s *Server) statusLocked() Status {
	return Status{Index: s.index, State: s.state, Silent: s.silence.underWay && s.state.IsConnecting()}
}

func (s *Server) countIfReadyLocked(n int) {
	if s.state == routing.Ready && s.takesKeys {
		s.pool.ready += n
	}
}

// listLiveConnectionsLocked updates what [Server.HasConnection] reads, and reports whether one was lost.
func (s *Server) listLiveConnectionsLocked() (lost bool) {
	var before, live []uint64
	if listed := s.liveNumbers.Load(); listed != nil {
		before = *listed
	}
	for _, ch := range s.childrenLocked() {
		if c := ch.connection; c != nil && c.used && !c.givenUp {
			live = append(live, c.number)
		}
	}
	if !slices.Equal(live, before) {
		s.liveNumbers.Store(new(live))
	}
	return slices.ContainsFunc(before, func(number uint64) bool { return !slices.Contains(live, number) })
}
