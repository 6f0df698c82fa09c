package fanout

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"

	"github.com/grpchash/grpchash/internal/traffic"
)

// longestLate is how long a write's calls may outlast it, if it has no deadline.
const longestLate = 30 * time.Second

// lateCalls lets the calls of one write outlast it.
type lateCalls struct {
	conn *grpc.ClientConn
	// lasting outlasts the write, and brief ends with it.
	lasting, brief         context.Context
	cancelAll, cancelBrief context.CancelFunc
	detach                 func() bool // keeps the caller's context from cancelling lasting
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

// contextFor lets a call outlast the write if its backend's backlog has room.
func (l *lateCalls) contextFor(backend string) context.Context {
	if backlogs.admit(destination{l.conn, backend}) {
		return l.lasting
	}
	return l.brief
}

// letRun is called as the write returns. It sees the quorum's other jobs to their end.
func (l *lateCalls) letRun(q *quorum) {
	l.detach()
	l.cancelBrief()
	q.runner.count(traffic.CopyGivenUp, q.unreported)
	if q.runner.running == 0 {
		l.cancelAll()
		return
	}
	for backend := range q.open {
		backlogs.add(destination{l.conn, backend})
	}
	go func() {
		defer l.cancelAll()
		if _, limited := l.lasting.Deadline(); !limited {
			defer time.AfterFunc(longestLate, l.cancelAll).Stop()
		}
		for range q.runner.running {
			j := <-q.runner.ended
			succeeded := j.returned && j.err == nil
			backlogs.remove(destination{l.conn, j.backend}, succeeded)
			if !succeeded {
				q.runner.count(traffic.CopyGivenUp, len(j.items))
			}
		}
	}()
}
