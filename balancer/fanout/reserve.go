package fanout

import (
	"maps"
	"slices"
	"time"

	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/traffic"
)

// A reserve is the backends that a hedged [Read] does not call at first, because every
// item can make its quorum without them. They are called after the delay, or a failure.
type reserve struct {
	held  map[string]*share // nil once they have been called
	timer *time.Timer
	start func(*share)
	// hedges are the backends that were called because the delay had passed.
	hedges []string
}

// holdInReserve takes backends out of q.open, the least preferred first. A backend is held
// whole or not at all, so that it still gets one call. It returns nil if it can hold none.
func (q *quorum) holdInReserve(fullMethod string, start func(*share)) *reserve {
	instance := policy.Find(q.runner.channel.Instance)
	if instance == nil {
		return nil
	}
	delay := instance.HedgeDelay(fullMethod)
	if delay == 0 {
		return nil
	}
	held := make(map[string]*share)
	// These count the backends that are held as if they had failed.
	now, next := slices.Clone(q.now), slices.Clone(q.next)
	for _, backend := range instance.LeastPreferredFirst(slices.Collect(maps.Keys(q.open))) {
		if s := q.open[backend]; takeSpare(now, s.now, next, s.next) {
			held[backend] = s
			delete(q.open, backend)
		}
	}
	if len(held) == 0 {
		return nil
	}
	return &reserve{held: held, timer: time.NewTimer(delay), start: start}
}

// takeSpare takes one from the spare of each of a backend's items, if they all have one.
func takeSpare(now []count, nowItems []int, next []count, nextItems []int) bool {
	if slices.ContainsFunc(nowItems, func(i int) bool { return now[i].spare == 0 }) ||
		slices.ContainsFunc(nextItems, func(i int) bool { return next[i].spare == 0 }) {
		return false
	}
	for _, i := range nowItems {
		now[i].spare--
	}
	for _, i := range nextItems {
		next[i].spare--
	}
	return true
}

// nextJob waits for a job to end, and calls the reserve if one fails or the delay passes.
func (q *quorum) nextJob() *job {
	r := q.reserve
	if r == nil || r.held == nil {
		return q.runner.next()
	}
	select {
	case j := <-q.runner.ended:
		if q.runner.collect(j).err != nil {
			q.callReserve()
		}
		return j
	case <-r.timer.C:
		r.hedges = q.callReserve()
		q.runner.count(traffic.HedgeSent, len(r.hedges))
		return q.runner.next()
	}
}

// callReserve calls the held backends that have an item which is not yet done, and returns them.
func (q *quorum) callReserve() (called []string) {
	for backend, s := range q.reserve.held {
		if slices.ContainsFunc(s.items, func(i int) bool { return !q.isDone(i) }) {
			q.open[backend] = s
			q.reserve.start(s)
			called = append(called, backend)
		}
	}
	q.reserve.held = nil
	return called
}

// isHedge reports whether a backend was called because the delay had passed. A nil reserve has none.
func (r *reserve) isHedge(backend string) bool { return r != nil && slices.Contains(r.hedges, backend) }
