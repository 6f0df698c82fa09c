package fanout

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/choice"
	"github.com/grpchash/grpchash/internal/traffic"
)

// Write sends each item to all of its key's owners and next owners, under the
// settings of fullMethod, with one call to each backend. An item is done when need
// of its owners have succeeded, and so have need of its next owners, or all of them
// if they are fewer. So with a majority for need, a [Read] meets every write that
// was done, though backends join and drain. No backend stands in for one that is down.
//
// Write returns once every item is done or cannot be. Its error names just the
// items that missed their quorum, under each backend that failed them. Nothing is
// called if need is below 1, or a key has fewer owners than that.
//
// The other calls run on to ctx's deadline, or else for 30 s, even if ctx is
// cancelled after Write has returned. So call must not use what the caller then
// changes. A panic in one is logged as an error; a panic before then cancels the other calls.
//
// To bound memory, new calls to a backend are cancelled as Write returns while it has
// 1,024 such calls from the channel and has answered none for 1.5 s, or has 32,768. Each
// copy that fails, and that no error names, is counted in the channel's copies_given_up.
func Write[T any](ctx context.Context, conn *grpc.ClientConn, fullMethod string, need int, items []T,
	key func(T) string, call func(ctx context.Context, backend string, part []T) error,
) error {
	q, err := newQuorum(ctx, conn, fullMethod, need, items, key)
	if err != nil || len(items) == 0 {
		return err
	}
	late := newLateCalls(ctx, conn)
	defer late.letRun(q)
	q.runner.cancelOthers = late.cancelAll
	for backend, s := range q.open {
		// A late call must not see what the caller does to items afterwards.
		part := itemsAt(items, s.items)
		q.runner.start(late.contextFor(backend), &s.job, func(ctx context.Context, _ *job) error {
			return call(ctx, backend, part)
		})
	}
	return q.await(func(backend string) { backlogs.noteAnswer(destination{conn, backend}) })
}

// Read is [Write] for calls that give a result. Once every item is done or cannot
// be, it cancels its other calls without waiting for them. It returns the results
// of the calls that had succeeded, in no particular order, even with an error.
//
// If fullMethod has a hedge, Read at first leaves out the backends that its quorums can
// do without. It calls them when the hedge's delay has passed, or a call has failed.
func Read[T, R any](ctx context.Context, conn *grpc.ClientConn, fullMethod string, need int, items []T,
	key func(T) string, call func(ctx context.Context, backend string, part []T) (R, error),
) ([]R, error) {
	q, err := newQuorum(ctx, conn, fullMethod, need, items, key)
	if err != nil || len(items) == 0 {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	q.runner.cancelOthers = cancel
	resultOf := make(map[string]*R, len(q.open))
	start := func(ctx context.Context, s *share) {
		part, result := itemsAt(items, s.items), new(R)
		resultOf[s.backend] = result
		q.runner.start(ctx, &s.job, func(ctx context.Context, _ *job) (err error) {
			*result, err = call(ctx, s.backend, part)
			return err
		})
	}
	q.reserve = q.holdInReserve(fullMethod, func(s *share) { start(ctx, s) })
	firstCtx, cancelFirst := context.WithCancelCause(ctx)
	defer cancelFirst(nil)
	for _, s := range q.open {
		start(firstCtx, s)
	}

	var results []R
	hedgesWon := 0
	err = q.await(func(backend string) {
		results = append(results, *resultOf[backend])
		if q.reserve.isHedge(backend) {
			hedgesWon++
		}
	})
	if hedgesWon > 0 {
		q.runner.count(traffic.HedgeWon, hedgesWon)
		cancelFirst(choice.ErrOvertaken)
	}
	return results, err
}

// A quorum is one use of Write or Read.
type quorum struct {
	view    *consistenthash.View
	runner  *runner
	open    map[string]*share // by backend, until its job has been collected
	reserve *reserve          // nil unless it is a hedged Read that has held backends back
	// Each item has a count among its owners, and one among its next owners.
	now, next []count
	// unreported counts the copies that failed while their items made the quorum without them.
	unreported int
}

// A share is one backend's job. Its items are those that it owns now or next.
type share struct {
	job
	now, next []int
}

// A count says how many more of an item's calls must succeed, and how many more
// may fail. The zero count is met.
type count struct{ lacking, spare int16 }

func newCount(owners, need int) count {
	need = min(need, owners)
	return count{lacking: int16(need), spare: int16(owners - need)}
}

func newQuorum[T any](ctx context.Context, conn *grpc.ClientConn, fullMethod string, need int, items []T,
	key func(T) string,
) (*quorum, error) {
	view, err := quorumView(ctx, conn, fullMethod, need, len(items))
	if err != nil || len(items) == 0 {
		return nil, err
	}
	q := &quorum{
		view: view,
		open: make(map[string]*share, min(len(items), usualBackends)),
		now:  make([]count, len(items)),
		next: make([]count, len(items)),
	}
	for i, item := range items {
		if err := q.add(i, key(item), need); err != nil {
			return nil, nothingCalled(err, indices(len(items)))
		}
	}
	for _, s := range q.open {
		s.items = union(s.now, s.next)
	}
	q.runner = newRunner(view, len(q.open))
	return q, nil
}

// quorumView returns the view for so many items, or an [*Error] that names them all. No items need no view.
func quorumView(ctx context.Context, conn *grpc.ClientConn, fullMethod string, need, items int) (*consistenthash.View, error) {
	if need < 1 {
		return nil, nothingCalled(status.Errorf(codes.InvalidArgument, "need is %d; want from 1 to the method's owners", need), indices(items))
	}
	if items == 0 {
		return nil, nil
	}
	view, err := viewFor(ctx, conn, fullMethod)
	if err == nil {
		err = errIfEnded(ctx)
	}
	if err != nil {
		return nil, nothingCalled(err, indices(items))
	}
	return view, nil
}

// add gives an item to its key's owners and next owners.
func (q *quorum) add(item int, key string, need int) error {
	owners := q.view.Owners(key)
	if len(owners) < need {
		return whyTooFew(q.view, key, need)
	}
	q.now[item] = newCount(len(owners), need)
	for _, backend := range owners {
		s := q.shareOf(backend)
		s.now = append(s.now, item)
	}
	if q.view.Changing() {
		next := q.view.NextOwners(key)
		q.next[item] = newCount(len(next), need)
		for _, backend := range next {
			s := q.shareOf(backend)
			s.next = append(s.next, item)
		}
	}
	return nil
}

func (q *quorum) shareOf(backend string) *share {
	s := q.open[backend]
	if s == nil {
		const usualItems = 48 // Growing each share from one item would be a tenth of a large write's time.
		s = &share{job: job{backend: backend}, now: make([]int, 0, min(len(q.now), usualItems))}
		q.open[backend] = s
	}
	return s
}

func whyTooFew(view *consistenthash.View, key string, need int) error {
	owners, backends := len(view.Owners(key)), len(slices.Collect(view.Order(key)))
	switch owners {
	case 0:
		return whyNoOwners(view, key)
	case backends:
		return status.Errorf(codes.FailedPrecondition, "need is %d, but the backends that can own a key number %d", need, backends)
	default:
		return status.Errorf(codes.InvalidArgument, "need is %d, but the method's owners setting is %d", need, owners)
	}
}

// union takes and returns ascending items.
func union(a, b []int) []int {
	if len(b) == 0 {
		return a
	}
	both := slices.Concat(a, b)
	slices.Sort(both)
	return slices.Compact(both)
}

func (q *quorum) isDone(item int) bool { return q.now[item].lacking <= 0 && q.next[item].lacking <= 0 }

func (q *quorum) isMissed(item int) bool { return q.now[item].spare < 0 || q.next[item].spare < 0 }

// await returns once every item is done or cannot be. It reports each call that succeeds before then.
func (q *quorum) await(succeeded func(backend string)) error {
	var failed []*job
	// An item that is done or missed stays so, and needs no second look.
	for item := range q.now {
		for !q.isDone(item) && !q.isMissed(item) {
			if j := q.collect(); j.err == nil {
				succeeded(j.backend)
			} else {
				failed = append(failed, j)
			}
		}
	}

	for _, j := range failed {
		for _, item := range j.items {
			if !q.isMissed(item) {
				q.unreported++
			}
		}
	}
	return errorOf(failuresOf(failed, q.isMissed))
}

// collect waits for a job to end, and counts it.
func (q *quorum) collect() *job {
	j := q.nextJob()
	s := q.open[j.backend]
	delete(q.open, j.backend)
	tally(q.now, s.now, j.err)
	tally(q.next, s.next, j.err)
	return j
}

func tally(counts []count, items []int, err error) {
	for _, i := range items {
		if err == nil {
			counts[i].lacking--
		} else {
			counts[i].spare--
		}
	}
}
