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
}

func (f *fullness) sample(wire *liveness.Conn) {
	const longestHandler = time.Minute
	switch {
	case f.sampledAt.IsZero():
		f.sampledAt = time.Now()
	case time.Since(f.sampledAt) >= longestHandler:
		*f = fullness{earlier: f.later, later: wire.Abandoned(), sampledAt: time.Now()}
	}
}

// mayBeFull reports whether the server may have been sent more calls than it can be running.
func (f *fullness) mayBeFull(wire *liveness.Conn) bool {
	limit := wire.StreamLimit()
	return limit > 0 && wire.Unfinished()-f.earlier > limit
}
