package node

import (
	"container/list"
	"context"
	"fmt"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
)

// Hold returns a context that ends when the node stops serving key, however briefly.
// Keep what you know of the key in memory while its Err is nil, and drop that when it
// ends. It has already ended if the node does not serve the key. A call can still
// arrive then; its handler should work from storage, and keep nothing.
//
// [context.Cause] says why it ended: [ErrNotServed], [ErrPaused], [ErrClosed], or that
// ctx ended or the returned function was called. Call that once the hold is not needed.
// Done is closed soon after a change or a pause, but Err reports either at once.
//
// The key is placed by the settings of fullMethod, such as "/pkg.Service/Method", or by
// the config's top level if that is empty. It follows a shard in ctx. For a hold that
// outlasts a call, pass context.WithoutCancel of the call's context.
//
// In the first 5 s after [New], Hold waits for the resolver's first answer.
func (n *Node) Hold(ctx context.Context, fullMethod, key string) (context.Context, context.CancelFunc) {
	inner, cancel := context.WithCancelCause(ctx)
	if fullMethod != "" {
		if err := lbconfig.CheckMethodName(fullMethod); err != nil {
			cancel(fmt.Errorf("%w: the method is %.80q; %w", ErrNotServed, fullMethod, err))
			return inner, func() {}
		}
	}
	n.awaitList(ctx)
	n.pauses.check()
	h := &hold{Context: inner, node: n, cancel: cancel, subject: subject{method: fullMethod, key: key, shard: rpc.ValuesFrom(ctx).Shard}}
	var d routing.Decision
	p := n.holds.add(ctx, h, &d)
	n.reportIfNeverListed(p)
	if d.Backend != routing.None && d.Backend != p.viewpoint.Self {
		// The node may make no calls to that backend, and would never learn that it should stand in.
		n.instance.Load().CheckOn(p.viewpoint.IDOf(d.Backend))
	}
	return h, h.release
}

// A hold is the context that [Node.Hold] returns.
type hold struct {
	context.Context
	subject
	node   *Node
	cancel context.CancelCauseFunc
	stripe *stripe

	// The stripe's mutex guards the rest.
	element  *list.Element // nil once it has ended
	standsIn bool
	// checked is the version of a place up to which the node is known to have served the key.
	checked      uint64
	stopWatching func() bool // for the end of the parent context; nil if that cannot end
}

// Err does not wait for the node's goroutines to notice a pause or a change, since a
// call that has waited through either may run before they do.
func (h *hold) Err() error {
	if h.Context.Err() == nil {
		h.node.pauses.check()
		h.node.holds.catchUp(h)
	}
	return h.Context.Err()
}

func (h *hold) release() {
	h.stripe.mu.Lock()
	defer h.stripe.mu.Unlock()
	h.stripe.endLocked(h, nil)
}
