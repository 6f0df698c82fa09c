package conns

import (
	"time"

	"github.com/grpchash/grpchash/internal/liveness"
)

// A fullness tells when silence may only mean that a server is full.
//
// A client that gives up on a call may open another stream at once, though the
// handler still runs. When that would pass its MaxConcurrentStreams, a grpc-go server
// stops reading the connection until a handler returns. Calls must not move to a second
// connection then, since the limit is for each connection, and they would get round it.
type fullness struct {
	// These are the connection's abandoned calls at two samples, of which the later was taken
	// at sampledAt. Handlers that were abandoned before the earlier are taken to have returned.
	earlier, later int64
	sampledAt      time.Time

	until time.Time // until when the present silence may only mean that the server is full
}

func (f *fullness) sample(wire *liveness.Conn) {
	const longestHandler = time.Minute
	switch {
	case f.sampledAt.IsZero():
		f.sampledAt = time.Now()
	case time.Since(f.sampledAt) >= longestHandler:
		f.earlier, f.later, f.sampledAt = f.later, wire.Abandoned(), time.Now()
	}
}

// judge is told that the server is about to be asked. If it may have been sent more calls
// than it can be running, that explains its silence for the given time.
func (f *fullness) judge(wire *liveness.Conn, patience time.Duration) {
	f.until = time.Time{}
	if limit := wire.StreamLimit(); limit > 0 && wire.Unfinished()-f.earlier > limit {
		f.until = time.Now().Add(patience)
	}
}

func (f *fullness) explainsSilence() bool { return time.Now().Before(f.until) }

// returnsToFullLocked is told that the server has answered on another connection than the
// silent one. If that one may only be full, calls go back to it, and it reports true.
func (s *Server) returnsToFullLocked() bool {
	if !s.silence.underWay {
		return false
	}
	for _, ch := range s.aside {
		if c := ch.connection; c != nil && c.displaced && c.fullness.explainsSilence() {
			c.displaced = false
			s.resumeLocked(ch)
			s.handle.Load().Watch() // It must be given up in time even if no more calls come.
			return true
		}
	}
	return false
}
