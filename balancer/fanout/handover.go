package fanout

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
)

const (
	// handOverPartSize keeps a part within gRPC's default limit of 4 MiB, for items of up to about 60 kB.
	handOverPartSize = 64
	// handOverCalls is how many parts one backend is sent at a time.
	handOverCalls = 4
)

// HandOver copies a node's data to where it is needed while backends join or drain. Give it
// all the items that the node holds. It sends each one whose owners and next owners differ, under
// the settings of fullMethod and any shard in ctx, to all its [consistenthash.View.Keepers].
//
// An item is done when it has the quorums of a [Write], and every keeper that is not yet an owner
// has it. Give the need that you give Write: a majority lets a dead node be drained. HandOver waits
// for all its calls, so give ctx a deadline. Its error names just the items that are not done. Run
// it again, with those or with all, until it succeeds.
//
// Parts have up to 64 items, and a backend is sent four at a time. A part that gRPC refuses as
// too large is sent again in halves. Nothing is called if need is below 1, or a key has fewer
// owners than that, or no next owners.
//
// # The operator's steps
//
// No data is lost if these are repeated in order:
//
//  1. Edit the list of backends. An edit may start or abandon joins and drains, or it may
//     finish some, but never both. Start a node before you list it.
//  2. Wait until every client and node has that list, and their earlier calls have ended.
//  3. Every live node runs HandOver until it succeeds. When all have, each may drop what
//     [Droppable] gives, before the next edit.
//
// If HandOver fails only at a node that is dead, drop nothing, and have the next edit
// just drain that node or abandon its join.
func HandOver[T any](ctx context.Context, conn *grpc.ClientConn, fullMethod string, need int, items []T,
	key func(T) string, call func(ctx context.Context, backend string, part []T) error,
) error {
	view, err := quorumView(ctx, conn, fullMethod, need, len(items))
	if err != nil || len(items) == 0 {
		return err
	}
	h := &handOver{view: view, need: need, keys: keysOf(items, key), waiting: make(map[string][][]int)}
	if err := h.plan(); err != nil {
		return nothingCalled(err, indices(len(items)))
	}
	failed := h.send(ctx, func(ctx context.Context, j *job) error { return call(ctx, j.backend, itemsAt(items, j.items)) })
	return errorOf(h.failuresThatCount(failed))
}

// A handOver is one use of HandOver.
type handOver struct {
	view *consistenthash.View
	need int
	keys []string
	// waiting has each backend's parts that are yet to be sent, as indices into keys.
	waiting map[string][][]int
}

func (h *handOver) plan() error {
	itemsOf := make(map[string][]int)
	for i, key := range h.keys {
		owners, next := h.view.Owners(key), h.view.NextOwners(key)
		if len(owners) < h.need {
			return whyTooFew(h.view, key, h.need)
		}
		if len(next) == 0 {
			return status.Error(codes.FailedPrecondition, "every backend is draining, so there is none to hand data over to")
		}
		if isSameSet(owners, next) {
			continue
		}
		for _, backend := range h.view.Keepers(key) {
			itemsOf[backend] = append(itemsOf[backend], i)
		}
	}
	for backend, items := range itemsOf {
		h.waiting[backend] = slices.Collect(slices.Chunk(items, handOverPartSize))
	}
	return nil
}

func isSameSet(a, b []string) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(id string) bool { return !slices.Contains(b, id) })
}

// send returns the jobs that have failed, once all have ended.
func (h *handOver) send(ctx context.Context, call func(context.Context, *job) error) (failed []*job) {
	r, running := newRunner(h.view, len(h.waiting)), make(map[string]int)
	sendMore := func(backend string) {
		for ; running[backend] < handOverCalls && len(h.waiting[backend]) > 0; running[backend]++ {
			r.start(ctx, &job{backend: backend, items: h.waiting[backend][0]}, call)
			h.waiting[backend] = h.waiting[backend][1:]
		}
	}
	for backend := range h.waiting {
		sendMore(backend)
	}
	for r.running > 0 {
		j := r.next()
		if half := len(j.items) / 2; half > 0 && isTooLarge(j.err) {
			h.waiting[j.backend] = append(h.waiting[j.backend], j.items[:half:half], j.items[half:])
		} else if j.err != nil {
			failed = append(failed, j)
		}
		running[j.backend]--
		sendMore(j.backend)
	}
	return failed
}

// isTooLarge reports whether grpc-go refused a message for its size. The code alone
// could come from a server that is overloaded, which more calls would not help.
func isTooLarge(err error) bool {
	return status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max")
}

// failuresThatCount leaves out the items that are done although some of their owners failed.
func (h *handOver) failuresThatCount(failed []*job) []Failure {
	failedAt := make(map[int][]string)
	for _, j := range failed {
		for _, i := range j.items {
			failedAt[i] = append(failedAt[i], j.backend)
		}
	}
	return failuresOf(failed, func(item int) bool { return !h.isDone(h.keys[item], failedAt[item]) })
}

// isDone reports whether a key has been handed over, though some of its keepers failed.
func (h *handOver) isDone(key string, failed []string) bool {
	owners, next := h.view.Owners(key), h.view.NextOwners(key)
	if slices.ContainsFunc(failed, func(id string) bool { return !slices.Contains(owners, id) }) {
		return false
	}
	// In a fleet that shrinks below its owners setting, no new keeper makes up for an owner that is leaving.
	return len(without(owners, failed)) >= h.need && len(without(next, failed)) >= min(h.need, len(next))
}

func without(ids, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(unwanted, id) })
}

// Droppable returns the items that a node no longer needs, in their order: those of which self,
// the node's identity, is not among the [consistenthash.View.Keepers]. Drop them only when every
// live node's [HandOver] has succeeded under the present list.
//
// It follows the settings of fullMethod, so name the method that writes the data, and any shard
// in ctx. It returns an error, and no items, if self is not listed or a key has no owners.
func Droppable[T any](ctx context.Context, conn *grpc.ClientConn, fullMethod, self string, items []T,
	key func(T) string,
) ([]T, error) {
	fleet, err := consistenthash.ViewOfMethod(ctx, conn, fullMethod)
	if err != nil {
		return nil, nothingCalled(err, nil)
	}
	// A node outside a shard drops all of that tenant's items, but a misspelt name must drop nothing.
	if !slices.ContainsFunc(fleet.Backends(), func(b consistenthash.Backend) bool { return b.ID == self }) {
		const message = "%q is not the identity of any of the resolver's %d backends, so nothing may be dropped"
		return nil, nothingCalled(status.Errorf(codes.FailedPrecondition, message, self, len(fleet.Backends())), nil)
	}
	view := inShardOf(ctx, fleet)
	var droppable []T
	for i, item := range items {
		k := key(item)
		if len(view.Owners(k)) == 0 {
			return nil, nothingCalled(whyNoOwners(view, k), []int{i})
		}
		if !slices.Contains(view.Keepers(k), self) {
			droppable = append(droppable, item)
		}
	}
	return droppable, nil
}
