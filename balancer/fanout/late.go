package fanout

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc"
)

const (
	// longestLate is how long a write's calls may outlast it, if it has no deadline.
	longestLate = 30 * time.Second
	// maxLate keeps a frozen backend from making one channel's late calls pile up.
	// Writes that are under way when it is reached can each add one more.
	maxLate = 1024
)

// lateCounts has the late calls of all writes. It holds no zero.
var lateCounts = struct {
	sync.Mutex
	of map[destination]int
}{of: make(map[destination]int)}

type destination struct {
	conn    *grpc.ClientConn
	backend string
}

func countLate(to destination, n int) {
	lateCounts.Lock()
	defer lateCounts.Unlock()
	lateCounts.of[to] += n
	if lateCounts.of[to] == 0 {
		delete(lateCounts.of, to)
	}
}

func hasRoomForLate(to destination) bool {
	lateCounts.Lock()
	defer lateCounts.Unlock()
	return lateCounts.of[to] < maxLate
}

// lateCalls gives the calls of one write contexts that can outlast it.
type lateCalls struct {
	conn *grpc.ClientConn
	// lasting outlasts the write, and brief ends with it.
	lasting, brief         context.Context
	cancelAll, cancelBrief context.CancelFunc
	detach                 func() bool // from the caller's cancelling
}

func newLateCalls(ctx context.Context, conn *grpc.ClientConn) *lateCalls {
	l := &lateCalls{conn: conn}
	if deadline, limited := ctx.Deadline(); limited {
		l.lasting, l.cancelAll = context.WithDeadline(context.WithoutCancel(ctx), deadline)
	} else {
		l.lasting, l.cancelAll = context.WithCancel(context.WithoutCancel(ctx))
	}
	l.brief, l.cancelBrief = context.WithCancel(l.lasting)
	l.detach = context.AfterFunc(ctx, func() {
		// At the deadline the calls end by themselves, with the right code.
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			l.cancelAll()
		}
	})
	return l
}

func (l *lateCalls) contextFor(backend string) context.Context {
	if hasRoomForLate(destination{l.conn, backend}) {
		return l.lasting
	}
	return l.brief
}

// letRun is called as the write returns. It sees the quorum's other jobs to their end.
func (l *lateCalls) letRun(q *quorum) {
	l.detach()
	l.cancelBrief()
	c := q.runner
	if c.running == 0 {
		l.cancelAll()
		return
	}
	for backend := range q.open {
		countLate(destination{l.conn, backend}, 1)
	}
	go func() {
		defer l.cancelAll()
		if _, limited := l.lasting.Deadline(); !limited {
			defer time.AfterFunc(longestLate, l.cancelAll).Stop()
		}
		for range c.running {
			j := <-c.ended
			countLate(destination{l.conn, j.backend}, -1)
		}
	}()
}
