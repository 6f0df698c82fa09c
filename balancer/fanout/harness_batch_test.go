package fanout_test

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
)

// itemHeader tells a server which items a call carries.
const itemHeader = "x-item"

// A ledger is what the servers have received of batches.
type ledger struct {
	mu      sync.Mutex
	servers map[string][]string // that each item reached, in order
	calls   map[string]int      // by server
	total   int
}

// keepLedger has the servers note each part, and then answer it. A nil answer is success.
func (s *simulation) keepLedger(answer func(ctx context.Context, server string) error) *ledger {
	l := &ledger{servers: map[string][]string{}, calls: map[string]int{}}
	s.answerWith(func(ctx context.Context, server string) error {
		l.note(server, metadata.ValueFromIncomingContext(ctx, itemHeader))
		if answer == nil {
			return nil
		}
		return answer(ctx, server)
	})
	return l
}

func (l *ledger) note(server string, items []string) {
	if len(items) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls[server]++
	l.total++
	for _, item := range items {
		l.servers[item] = append(l.servers[item], server)
	}
}

// wantEachOnce checks that every item reached one server, once.
func (l *ledger) wantEachOnce(t *testing.T, items []string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, item := range items {
		if len(l.servers[item]) != 1 {
			t.Fatalf("%s reached %v, want one server", item, l.servers[item])
		}
	}
}

// A batch is one use of ByKey.
type batch struct {
	keys    []string
	delay   time.Duration // before each gRPC call
	options []grpc.CallOption
}

// A batchResult is what became of some keys, in a batch or in single calls.
type batchResult struct {
	server map[string]string     // that answered
	parts  map[string][][]string // that succeeded, by the server that answered
	failed map[string]error
	err    error
	took   time.Duration
}

func newBatchResult() batchResult {
	return batchResult{server: map[string]string{}, parts: map[string][][]string{}, failed: map[string]error{}}
}

// send also checks that each item is in one successful part or one failure.
func (b batch) send(ctx context.Context, c *client) batchResult {
	c.t.Helper()
	r, began := newBatchResult(), time.Now()
	outcomes := map[string]int{}
	var mu sync.Mutex
	r.err = fanout.ByKey(ctx, c.ClientConn, unaryMethod, b.keys, sameKey, func(ctx context.Context, part []string) error {
		time.Sleep(b.delay - time.Since(began))
		server, err := c.reach(metadata.NewOutgoingContext(ctx, metadata.MD{itemHeader: part}), b.options...)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		r.parts[server] = append(r.parts[server], part)
		for _, key := range part {
			r.server[key] = server
			outcomes[key]++
		}
		return nil
	})
	r.took = time.Since(began)
	for _, failure := range failuresIn(c.t, r.err) {
		if failure.Err == nil || len(failure.Items) == 0 || !slices.IsSorted(failure.Items) {
			c.t.Errorf("malformed failure %+v", failure)
		}
		for _, i := range failure.Items {
			r.failed[b.keys[i]] = failure.Err
			outcomes[b.keys[i]]++
		}
	}
	items := map[string]int{}
	for _, key := range b.keys {
		items[key]++
	}
	if !maps.Equal(outcomes, items) {
		c.t.Errorf("the outcomes %v do not match the items; the error is %v", outcomes, r.err)
	}
	return r
}

// sendSingly makes a call for each key, all at once.
func (b batch) sendSingly(ctx context.Context, c *client) batchResult {
	r, began := newBatchResult(), time.Now()
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, key := range b.keys {
		calls.Go(func() {
			time.Sleep(b.delay)
			server, err := c.reach(consistenthash.WithKey(ctx, key), b.options...)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				r.failed[key] = err
			} else {
				r.server[key] = server
			}
		})
	}
	calls.Wait()
	r.took = time.Since(began)
	return r
}

// wantAllAtOwners checks that no key failed, and that each reached its owner among some servers.
func (s *simulation) wantAllAtOwners(r batchResult, ids ...string) {
	s.t.Helper()
	if len(r.failed) > 0 {
		s.t.Fatalf("%d items failed: %v", len(r.failed), r.err)
	}
	view := s.viewOf(ids...)
	for key, server := range r.server {
		if owner := view.Owners(key)[0]; server != owner {
			s.t.Fatalf("%s reached %s, want %s", key, server, owner)
		}
	}
}
