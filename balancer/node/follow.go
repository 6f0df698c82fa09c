package node

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/membership"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
)

const (
	// firstListTimeout is how long after New holds and calls may wait for the resolver.
	firstListTimeout = 5 * time.Second

	// A probe that ends is opened again, at intervals that double while the policy does not answer.
	minProbeInterval = time.Second
	maxProbeInterval = 30 * time.Second
)

var (
	errAnotherPolicy = fmt.Errorf(`%w: its channel does not use the policy "consistent_hash"`, ErrNotServed)
	errSplit         = fmt.Errorf("%w: %s", ErrNotServed, policy.SplitWarning)
)

// follow keeps the node's place up to date, until ctx ends or the channel closes.
func (n *Node) follow(ctx context.Context) {
	f := &follower{node: n}
	defer f.stopFollowing(ErrClosed)
	// The first probe does not wait for ready, so that a resolver's failure ends the wait for a list.
	waitForReady, interval := false, minProbeInterval
	for {
		next := time.After(interval)
		answered, err := f.probe(ctx, waitForReady)
		if ctx.Err() != nil || n.conn.GetState() == connectivity.Shutdown {
			return
		}
		switch {
		case errors.Is(err, rpc.ErrAnotherPolicy):
			f.stopFollowing(errAnotherPolicy)
			n.logOnce(`it holds no key and forwards no call, because its channel does not use the policy "consistent_hash"`)
		case !waitForReady:
			waitForReady = true
			if !answered {
				n.markStarted()
				continue
			}
		case n.instance.Load() == nil:
			n.logOnce("it holds no key and forwards no call until it finds its channel's policy: %s", status.Convert(err).Message())
		}
		n.markStarted()
		interval = min(2*interval, maxProbeInterval)
		if answered {
			interval = minProbeInterval
		}
		select {
		case <-next:
		case <-ctx.Done():
			return
		}
	}
}

// A follower joins a node to whichever policy instance picks for its channel.
type follower struct {
	node *Node

	mu       sync.Mutex // taken before the instance's own
	instance uint64     // 0 while it follows none
	stop     func()
	answered bool // whether an instance has met the present probe
}

// probe returns when the probe has ended, and says whether the policy met it.
func (f *follower) probe(ctx context.Context, waitForReady bool) (answered bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	isXDS := routing.IsXDS(f.node.conn.Target())
	err = rpc.StayOn(ctx, f.node.conn, waitForReady, func(instance uint64) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		if isXDS && !f.answered {
			// A call keeps its route, so only a new probe can find that the route has changed.
			time.AfterFunc(maxProbeInterval, cancel)
		}
		f.answered = true
		f.meetLocked(instance)
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	answered, f.answered = f.answered, false
	return answered, err
}

func (f *follower) meetLocked(id uint64) {
	instance := policy.Find(id)
	if instance == nil {
		return // It has just closed, and the probe will meet the next.
	}
	defer f.node.markStarted()
	switch {
	case instance.IsSplit():
		f.leaveLocked()
		f.node.holds.publish(&place{cause: errSplit})
	case id != f.instance:
		f.leaveLocked()
		f.node.instance.Store(instance)
		f.instance, f.stop = id, instance.Follow(f)
	}
}

func (f *follower) leaveLocked() {
	if f.instance != 0 {
		f.stop()
		f.instance = 0
	}
}

func (f *follower) stopFollowing(cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.leaveLocked()
	f.node.holds.publish(&place{cause: cause})
}

// RoutingChanged implements policy.Follower.
func (f *follower) RoutingChanged(fleet *routing.Fleet, members []membership.Backend) {
	p := newPlace(f.node.id, fleet, members)
	if p.identity() != "" {
		f.node.wasListed.Store(true)
	}
	f.node.holds.publish(p)
}

// awaitList waits for the first list, if the node is new.
func (n *Node) awaitList(ctx context.Context) {
	select {
	case <-n.started.Done():
	case <-ctx.Done():
	}
}

// reportIfNeverListed is for a node that has been asked for a key. One that has been
// listed before is probably about to stop, and that is no mistake.
func (n *Node) reportIfNeverListed(p *place) {
	if p.viewpoint != nil && !n.wasListed.Load() {
		n.logOnce("no backend has that identity or address, so it holds no key until one has, and serves only the calls "+
			"that it cannot forward; the list has %s", p.someIdentities())
	}
}
