package fanout

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/batch"
)

const (
	// maxAttempts is gRPC's own cap on the attempts of a call.
	maxAttempts = 5
	// longestRoundWait is how long failed items wait for other parts to end, so that
	// all can be retried with one call to each backend.
	longestRoundWait = 250 * time.Millisecond
)

// ByKey sends a batch, such as a multi-get, with one call to each backend. It splits
// items by where each one's key goes now, under the settings of fullMethod, and runs
// call for each part. call must make its gRPC call with the context that it is given,
// and return that call's error.
//
// Each item ends in one part for which call returned nil, or in one [Failure]. A part
// keeps its items' order, and is call's to keep or change. An empty key follows onMissingKey.
//
// # When a backend fails
//
// Each item is routed and failed over as it would be in a call of its own. If a part's
// items no longer go to its backend, and nothing has been sent yet, the part's gRPC call ends
// with UNAVAILABLE. ByKey then splits those items again, and runs call for the new parts.
// call also runs for items with nowhere to go, and their gRPC call fails, unless it waits
// for ready.
//
// Items that were sent go to another backend in two cases, for up to 5 attempts in all:
//
//   - The method has retryElsewhere, and their part fails with UNAVAILABLE. The items of
//     all such parts are split again together, among backends that they have not tried.
//   - gRPC itself retries the part's only call, as under a retry policy, and its backend
//     is no longer ready.
func ByKey[T any](ctx context.Context, conn *grpc.ClientConn, fullMethod string, items []T,
	key func(T) string, call func(ctx context.Context, part []T) error,
) error {
	if len(items) == 0 {
		return nil
	}
	view, err := viewFor(ctx, conn, fullMethod)
	if err != nil {
		return nothingCalled(err, indices(len(items)))
	}
	s := &sender{conn: conn, method: fullMethod, keys: keysOf(items, key), view: view}
	s.runner = newRunner(view, min(len(items), usualBackends))
	s.call = func(ctx context.Context, j *job) error { return call(ctx, itemsAt(items, j.items)) }
	s.sendFirst(ctx)
	s.finish(ctx)
	return errorOf(s.failures)
}

// A sender is one use of ByKey. Only its caller's goroutine changes it. Package
// batch tells how it agrees with the picker on where each part goes.
type sender struct {
	method string
	keys   []string
	conn   *grpc.ClientConn
	view   *consistenthash.View
	call   func(context.Context, *job) error
	runner *runner

	// tried has the backends on which each item has failed. It is nil until one has.
	tried    [][]string
	toRetry  []*job // that have failed since the last round began
	failures []Failure
}

func (s *sender) sendFirst(ctx context.Context) {
	for backend, items := range s.view.Split(s.keys) {
		if backend == "" {
			s.sendUnrouted(ctx, items)
		} else {
			s.send(ctx, backend, items)
		}
	}
}

// sendUnrouted is for items with nowhere to go. They should wait if their call waits for
// ready, which only gRPC knows. So the call is made, with one part for each cause.
func (s *sender) sendUnrouted(ctx context.Context, unrouted []int) {
	byCause := make(map[string][]int)
	for _, i := range unrouted {
		cause := status.Convert(s.view.Err(s.keys[i])).Message()
		byCause[cause] = append(byCause[cause], i)
	}
	for _, items := range byCause {
		if err := s.view.Err(s.keys[items[0]]); err != nil && status.Code(err) != codes.Unavailable {
			s.failures = append(s.failures, Failure{Items: items, Err: err})
		} else {
			s.send(ctx, "", items)
		}
	}
}

func (s *sender) send(ctx context.Context, backend string, items []int) {
	part := &batch.Part{Method: s.method, Backend: backend, Keys: s.keys, Items: items, Outdated: s.view.Changed()}
	if s.tried != nil {
		// It is a copy, since a picker may read it at any time.
		part.Tried = itemsAt(s.tried, items)
	}
	s.runner.start(ctx, &job{backend: backend, items: items, part: part}, s.call)
}

// finish returns when every item has succeeded or failed.
func (s *sender) finish(ctx context.Context) {
	var roundDue <-chan time.Time
	for s.runner.running > 0 {
		startRound := false
		select {
		case j := <-s.runner.ended:
			s.settle(ctx, s.runner.collect(j))
			startRound = s.runner.running == 0
		case <-roundDue:
			startRound = true
		}
		switch {
		case len(s.toRetry) == 0:
		case startRound:
			roundDue = nil
			s.retry(ctx)
		case roundDue == nil:
			roundDue = time.After(roundWait(ctx))
		}
	}
}

// roundWait leaves most of the caller's time to the retries.
func roundWait(ctx context.Context) time.Duration {
	deadline, limited := ctx.Deadline()
	if !limited {
		return longestRoundWait
	}
	return min(max(time.Until(deadline)/4, time.Millisecond), longestRoundWait)
}

// settle moves the items of a job that has failed, keeps them for a round of retries, or fails them.
func (s *sender) settle(ctx context.Context, j *job) {
	if j.err == nil {
		return
	}
	moves, attempted := j.part.Moves()
	switch {
	case ctx.Err() != nil:
		s.fail(j, j.items)
	case moves != nil:
		if attempted {
			s.noteTried(j)
		}
		parts := make(map[string][]int)
		s.split(j, parts, func(n int) (string, bool) { return moves[n], true })
		for backend, items := range parts {
			s.send(ctx, backend, items)
		}
	case status.Code(j.err) == codes.Unavailable:
		s.noteTried(j)
		s.toRetry = append(s.toRetry, j)
	default:
		s.fail(j, j.items)
	}
}

// retry starts a round, with at most one call to a backend.
func (s *sender) retry(ctx context.Context) {
	// A failure is often the first sign of a change, so the old view will not do.
	view, err := viewFor(ctx, s.conn, s.method)
	if err == nil {
		s.view = view
	}
	parts := make(map[string][]int)
	for _, j := range s.toRetry {
		s.split(j, parts, func(n int) (string, bool) {
			i := j.items[n]
			backend := s.view.Reroute(s.keys[i], s.tried[i]).Backend
			return backend, backend != "" && ctx.Err() == nil
		})
	}
	s.toRetry = nil
	for backend, items := range parts {
		slices.Sort(items)
		s.send(ctx, backend, items)
	}
}

// split adds a failed job's items to parts. Those with nowhere to go, or no
// attempt left, fail with its error.
func (s *sender) split(j *job, parts map[string][]int, backendOf func(n int) (string, bool)) {
	var lost []int
	for n, i := range j.items {
		backend, ok := backendOf(n)
		if ok && (s.tried == nil || len(s.tried[i]) < maxAttempts) {
			parts[backend] = append(parts[backend], i)
		} else {
			lost = append(lost, i)
		}
	}
	if lost != nil {
		s.fail(j, lost)
	}
}

func (s *sender) noteTried(j *job) {
	if s.tried == nil {
		s.tried = make([][]string, len(s.keys))
	}
	for _, i := range j.items {
		s.tried[i] = append(s.tried[i], j.backend)
	}
}

func (s *sender) fail(j *job, items []int) {
	s.failures = append(s.failures, Failure{Backend: j.backend, Items: items, Err: j.err})
}
