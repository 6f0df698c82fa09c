package fanout

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/rpc"
)

const (
	// maxAttempts is gRPC's own cap on the attempts of a call.
	maxAttempts = 5
	// longestRoundWait is how long retries wait to be merged with those of calls
	// that are still running.
	longestRoundWait = 250 * time.Millisecond
)

// ByKey splits items by where each one's key goes now, under the settings of
// fullMethod, and calls each of those backends once. A part keeps its items'
// order, and is call's to keep or change. An empty key follows onMissingKey.
//
// A batch fares as its items' single calls would. If a part's backend turns out
// not to take them before anything was sent, the part's gRPC call ends with
// UNAVAILABLE, and call runs again for where they go now. So call must return
// its gRPC call's error. It runs for items with nowhere to go too, and their gRPC
// call fails, unless it waits for ready.
//
// Items that were sent go again only if their part fails with UNAVAILABLE and the
// method has retryElsewhere. Those retries go in merged rounds, to backends that
// the items have not tried, for up to 5 attempts. If gRPC itself retries a part's
// only call and its backend is not ready, the items move on, which is an attempt too.
//
// Each item ends in one part for which call returned nil, or in one [Failure].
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
	b := &batch{conn: conn, view: view, runner: newRunner(usualBackends)}
	b.Method, b.Keys = fullMethod, keysOf(items, key)
	b.call = func(ctx context.Context, j *job) error { return call(ctx, itemsAt(items, j.items)) }
	b.sendFirst(ctx)
	b.finish(ctx)
	return errorOf(b.failures)
}

// A batch is one use of ByKey. Only its caller's goroutine changes it.
type batch struct {
	rpc.Batch
	conn   *grpc.ClientConn
	view   *consistenthash.View
	call   func(context.Context, *job) error
	runner *runner

	// tried has the backends on which each item has failed. It is nil until one has.
	tried    [][]string
	toRetry  []*job // that have failed since the last round began
	failures []Failure
}

func (b *batch) sendFirst(ctx context.Context) {
	for backend, items := range b.view.Split(b.Keys) {
		if backend == "" {
			b.sendUnrouted(ctx, items)
		} else {
			b.send(ctx, backend, items)
		}
	}
}

// sendUnrouted is for items with nowhere to go. Only gRPC knows whether their call
// waits for ready, so it is made, once for each cause, and the policy holds or fails it.
func (b *batch) sendUnrouted(ctx context.Context, unrouted []int) {
	byCause := make(map[string][]int)
	for _, i := range unrouted {
		cause := status.Convert(b.view.Err(b.Keys[i])).Message()
		byCause[cause] = append(byCause[cause], i)
	}
	for _, items := range byCause {
		if err := b.view.Err(b.Keys[items[0]]); err != nil && status.Code(err) != codes.Unavailable {
			b.failures = append(b.failures, Failure{Items: items, Err: err})
		} else {
			b.send(ctx, "", items)
		}
	}
}

func (b *batch) send(ctx context.Context, backend string, items []int) {
	j := &job{backend: backend, items: items}
	j.part.Batch, j.part.Indices = &b.Batch, items
	j.part.Outdated = b.view.Changed()
	if b.tried != nil {
		// It is a copy, since a picker may read it at any time.
		j.part.Tried = itemsAt(b.tried, items)
	}
	b.runner.start(ctx, b.view, j, b.call)
}

// finish returns when every item has succeeded or failed.
func (b *batch) finish(ctx context.Context) {
	var roundDue <-chan time.Time
	for b.runner.running > 0 {
		startRound := false
		select {
		case j := <-b.runner.ended:
			b.settle(ctx, b.runner.collect(j))
			startRound = b.runner.running == 0
		case <-roundDue:
			startRound = true
		}
		switch {
		case len(b.toRetry) == 0:
		case startRound:
			roundDue = nil
			b.retry(ctx)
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

func (b *batch) settle(ctx context.Context, j *job) {
	if j.err == nil {
		return
	}
	next, retried := j.part.Next()
	switch {
	case ctx.Err() != nil:
		b.fail(j, j.items)
	case next != nil:
		if retried {
			b.noteTried(j)
		}
		parts := make(map[string][]int)
		b.split(j, parts, func(n int) (string, bool) { return next[n], true })
		for backend, items := range parts {
			b.send(ctx, backend, items)
		}
	case status.Code(j.err) == codes.Unavailable:
		b.noteTried(j)
		b.toRetry = append(b.toRetry, j)
	default:
		b.fail(j, j.items)
	}
}

// retry starts a round, with at most one call to a backend.
func (b *batch) retry(ctx context.Context) {
	// A failure is often the first sign of a change, so the old view will not do.
	view, err := viewFor(ctx, b.conn, b.Method)
	if err == nil {
		b.view = view
	}
	parts := make(map[string][]int)
	for _, j := range b.toRetry {
		b.split(j, parts, func(n int) (string, bool) {
			i := j.items[n]
			backend := b.view.Reroute(b.Keys[i], b.tried[i]).Backend
			return backend, backend != "" && ctx.Err() == nil
		})
	}
	b.toRetry = nil
	for backend, items := range parts {
		slices.Sort(items)
		b.send(ctx, backend, items)
	}
}

// split adds a failed job's items to parts. Those with nowhere to go, or no
// attempt left, fail with its error.
func (b *batch) split(j *job, parts map[string][]int, backendOf func(n int) (string, bool)) {
	var lost []int
	for n, i := range j.items {
		backend, ok := backendOf(n)
		if ok && (b.tried == nil || len(b.tried[i]) < maxAttempts) {
			parts[backend] = append(parts[backend], i)
		} else {
			lost = append(lost, i)
		}
	}
	if lost != nil {
		b.fail(j, lost)
	}
}

func (b *batch) noteTried(j *job) {
	if b.tried == nil {
		b.tried = make([][]string, len(b.Keys))
	}
	for _, i := range j.items {
		b.tried[i] = append(b.tried[i], j.backend)
	}
}

func (b *batch) fail(j *job, items []int) {
	b.failures = append(b.failures, Failure{Backend: j.backend, Items: items, Err: j.err})
}
