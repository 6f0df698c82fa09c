// Package fanout spreads one piece of work over the backends of a
// consistent_hash channel: a batch split by key, a write or a read with a quorum,
// a call to each owner of a key, a broadcast, or a node's hand-over of its data.
//
// Each function runs call for all its backends at once, so none waits for another. The
// context that call is given is aimed at one backend, as by [consistenthash.View.Aim]:
// on that channel the aim beats any key, and other channels do not see it. Except in
// [ByKey], an aimed call waits for a backend that is connecting, even past
// connectGrace, so give it a deadline.
//
// One failure does not cancel the rest, and every error returned is an [*Error].
// Once ctx has ended, what has not begun fails without being called. If call
// panics, nothing more begins, the stack is logged, and the caller's goroutine
// panics with the same value when the others have returned.
//
// The backends are those of [consistenthash.ViewOfMethod], and where it fails,
// nothing is called. Under [consistenthash.WithShard], they are the shard's.
package fanout

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/rpc"
)

// ToOwners calls each owner and each next owner of key, under the settings of
// fullMethod. So it reaches backends that are joining or draining too. Calls to one
// that is down fail, and no other backend takes its place. An empty key is an error
// unless onMissingKey is "hash".
func ToOwners(ctx context.Context, conn *grpc.ClientConn, fullMethod, key string,
	call func(ctx context.Context, backend string) error,
) error {
	view, err := viewFor(ctx, conn, fullMethod)
	if err != nil {
		return nothingCalled(err, nil)
	}
	if len(view.Owners(key)) == 0 {
		return nothingCalled(whyNoOwners(view, key), nil)
	}
	return errorOf(callEach(ctx, view, view.Keepers(key), call))
}

func whyNoOwners(view *consistenthash.View, key string) error {
	if err := view.Err(key); err != nil {
		return err
	}
	return status.Error(codes.InvalidArgument, `an empty key has no owners unless onMissingKey is "hash"`)
}

// ToAll calls every backend, including those that are joining or draining, and on a lazy
// channel those not yet dialled. Calls to one that is down fail, so it is never a
// silent gap. Having no backends is an error too, and so is a view that is
// [consistenthash.View.Partial].
//
// In a shard, it calls the members and the next members, under the top-level settings.
// It names no method, so on an xds target it needs a route that matches every method.
func ToAll(ctx context.Context, conn *grpc.ClientConn, call func(ctx context.Context, backend string) error) error {
	view, err := viewFor(ctx, conn, rpc.ProbeMethod)
	if err != nil {
		return nothingCalled(err, nil)
	}
	var ids []string
	for _, backend := range view.Backends() {
		ids = append(ids, backend.ID)
	}
	if len(ids) == 0 {
		return nothingCalled(view.Err(anyKey), nil)
	}
	failures := callEach(ctx, view, ids, call)
	if view.Partial() {
		const gap = "a parent policy runs several instances of consistent_hash, and only one's backends were called"
		failures = append(failures, Failure{Err: status.Error(codes.FailedPrecondition, gap)})
	}
	return errorOf(failures)
}

// anyKey stands for all keys, where each would give the same error.
const anyKey = "key"

func callEach(ctx context.Context, view *consistenthash.View, backends []string, call func(context.Context, string) error) []Failure {
	r := newRunner(view, len(backends))
	for _, backend := range backends {
		r.start(ctx, &job{backend: backend}, func(ctx context.Context, j *job) error { return call(ctx, j.backend) })
	}
	var failures []Failure
	for r.running > 0 {
		if j := r.next(); j.err != nil {
			failures = append(failures, Failure{Backend: j.backend, Err: j.err})
		}
	}
	return failures
}

func viewFor(ctx context.Context, conn *grpc.ClientConn, fullMethod string) (*consistenthash.View, error) {
	view, err := consistenthash.ViewOfMethod(ctx, conn, fullMethod)
	if err != nil {
		return nil, err
	}
	return inShardOf(ctx, view), nil
}

func inShardOf(ctx context.Context, view *consistenthash.View) *consistenthash.View {
	if shard := rpc.ValuesFrom(ctx).Shard; shard != nil {
		return view.ForShard(shard.Tenant, shard.Size)
	}
	return view
}

func indices(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

func keysOf[T any](items []T, key func(T) string) []string {
	keys := make([]string, len(items))
	for i, item := range items {
		keys[i] = key(item)
	}
	return keys
}

func itemsAt[T any](items []T, indices []int) []T {
	chosen := make([]T, len(indices))
	for n, i := range indices {
		chosen[n] = items[i]
	}
	return chosen
}
