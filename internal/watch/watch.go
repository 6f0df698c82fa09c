// Package watch is the watch-and-retry loop behind every resolver whose list
// can change. The channel keeps its last good list while a source fails.
package watch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/resolver/attr"
)

const (
	firstRetryDelay = 100 * time.Millisecond
	// DefaultMaxRetryDelay suits a source that a whole fleet of clients shares.
	DefaultMaxRetryDelay = 5 * time.Second
)

// A Source sends each list of backends that it sees to the feed, until it
// fails or ctx ends. It leaves nothing running when it returns.
type Source func(ctx context.Context, feed *Feed) error

// Start runs source in the background. Each time it returns, Start reports its
// error to the channel, prefixed with scheme, and runs it again after a
// jittered delay that doubles up to maxDelay.
func Start(cc resolver.ClientConn, scheme string, maxDelay time.Duration, source Source) resolver.Resolver {
	return start(nil, cc, scheme, maxDelay, source)
}

// StartResolver is [Start] for a channel's resolver. Until its first list, its
// failures also appear in the policy's snapshots, under target.
func StartResolver(target resolver.Target, cc resolver.ClientConn, scheme string, maxDelay time.Duration, source Source) resolver.Resolver {
	return start(&resolverinfo.Failure{Target: target.URL.Redacted()}, cc, scheme, maxDelay, source)
}

func start(early *resolverinfo.Failure, cc resolver.ClientConn, scheme string, maxDelay time.Duration, source Source) resolver.Resolver {
	ctx, cancel := context.WithCancel(context.Background())
	w := &watcher{
		feed:   Feed{cc: cc, scheme: scheme, hints: make(chan struct{}, 1), early: early},
		cancel: cancel,
		done:   make(chan struct{}),
	}
	go w.run(ctx, maxDelay, source)
	return w
}

type watcher struct {
	feed   Feed
	cancel context.CancelFunc
	done   chan struct{}
}

func (w *watcher) run(ctx context.Context, maxDelay time.Duration, source Source) {
	defer close(w.done)
	defer w.feed.withdrawEarlyFailure()
	backoff := Backoff{First: firstRetryDelay, Max: maxDelay}
	for {
		started := time.Now()
		w.feed.updated = false
		err := source(ctx, &w.feed)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			w.feed.Report(err)
		}
		// A source that gives a list and fails at once still has to back off.
		if w.feed.updated && time.Since(started) > maxDelay {
			backoff.reset()
		}
		if !backoff.Wait(ctx) {
			return
		}
	}
}

func (w *watcher) ResolveNow(resolver.ResolveNowOptions) {
	select {
	case w.feed.hints <- struct{}{}:
	default:
	}
}

func (w *watcher) Close() {
	w.cancel()
	<-w.done
}

// A Feed is a source's way to the channel. Use it from one goroutine at a time.
type Feed struct {
	cc      resolver.ClientConn
	scheme  string
	hints   chan struct{}
	last    *resolver.State       // nil when the channel must be told again
	updated bool                  // whether this run of the source has given a list
	early   *resolverinfo.Failure // nil once the channel has had a list
}

// Update sends state's Endpoints and Attributes to the channel, unless it has
// them already. Sources list endpoints in a fixed order for that reason,
// and do not change a list that they have sent.
func (f *Feed) Update(state resolver.State) {
	f.updated = true
	if f.last != nil && sameState(*f.last, state) {
		return
	}
	// Policies built on balancer/base read only Addresses, which have no status.
	state.Addresses = nil
	for _, endpoint := range state.Endpoints {
		if len(endpoint.Addresses) > 0 && attr.StatusOf(endpoint) == attr.Serving {
			state.Addresses = append(state.Addresses, endpoint.Addresses[0])
		}
	}
	f.last = &state
	f.withdrawEarlyFailure()
	// A policy that refuses this list would refuse it again, and it tells callers why.
	_ = f.cc.UpdateState(state)
	// With endpoints but no address, pick_first would make calls wait for ever.
	notDown := func(e resolver.Endpoint) bool { return attr.StatusOf(e) != attr.Down }
	if len(state.Endpoints) > 0 && !slices.ContainsFunc(state.Endpoints, notDown) {
		f.cc.ReportError(fmt.Errorf("%s: every backend is down", f.scheme))
	}
}

// Clear tells the channel that the source works and truly has no backends, so
// that calls fail with cause.
func (f *Feed) Clear(cause error) {
	f.Update(resolverinfo.Set(resolver.State{}, resolverinfo.Info{WhyEmpty: fmt.Sprintf("%s: %v", f.scheme, cause)}))
	f.Report(cause)
}

// Report tells the channel of a failure. The last list stays in use.
func (f *Feed) Report(err error) {
	// Sending the next list, even an unchanged one, shows that the failure is over.
	f.last = nil
	err = fmt.Errorf("%s: %w", f.scheme, err)
	if f.early != nil {
		f.early.Cause.Store(new(err.Error()))
		resolverinfo.Failing.Add(f.early)
	}
	f.cc.ReportError(err)
}

func (f *Feed) withdrawEarlyFailure() {
	if f.early != nil {
		resolverinfo.Failing.Remove(f.early)
		f.early = nil
	}
}

func sameState(a, b resolver.State) bool {
	return a.Attributes.Equal(b.Attributes) && slices.EqualFunc(a.Endpoints, b.Endpoints, func(a, b resolver.Endpoint) bool {
		return a.Attributes.Equal(b.Attributes) && slices.EqualFunc(a.Addresses, b.Addresses, resolver.Address.Equal)
	})
}
