package interop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

// itemHeader tells a server which items a call carries.
const itemHeader = "x-item"

// Ways to fill in a method's entry in a service config.
const (
	waitsForReady = `,"waitForReady":true`
	fiveAttempts  = `,"retryPolicy":{"maxAttempts":5,"initialBackoff":"0.001s","maxBackoff":"0.001s",
		"backoffMultiplier":1,"retryableStatusCodes":["UNAVAILABLE"]}`
)

func configWithMethod(policyConfig, methodFields string) string {
	const format = `{"loadBalancingConfig":[{"consistent_hash":%s}],
		"methodConfig":[{"name":[{"service":"grpc.testing.TestService"}]%s}]}`
	return fmt.Sprintf(format, policyConfig, methodFields)
}

// newChannel returns a channel that has not been used yet, with gRPC's default backoff.
func (s *simulation) newChannel(policyConfig, methodFields string, list []resolver.Endpoint, options ...grpc.DialOption) *client {
	usual := []grpc.DialOption{
		s.DialOption(), defaultBackoff, grpc.WithReadBufferSize(memnet.BufferSize), grpc.WithWriteBufferSize(memnet.BufferSize),
	}
	options = slices.Concat(usual, consistenthash.DialOptions(), options)
	return dialWith(s.t, configWithMethod(policyConfig, methodFields), list, options...)
}

// warm returns c once it has made the connections that it makes by itself.
func (s *simulation) warm(c *client) *client {
	c.view()
	s.settle()
	return c
}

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

// A batch is one use of ByKey, whose items are distinct keys.
type batch struct {
	keys    []string
	delay   time.Duration // before each gRPC call
	options []grpc.CallOption
}

// A batchResult is what became of some keys, in a batch or in single calls.
type batchResult struct {
	server map[string]string // that answered
	failed map[string]error
	err    error
	took   time.Duration
}

func newBatchResult() batchResult {
	return batchResult{server: map[string]string{}, failed: map[string]error{}}
}

func (b batch) call(ctx context.Context, c *client) (server string, err error) {
	response, err := testpb.NewTestServiceClient(c).UnaryCall(ctx, &testpb.SimpleRequest{}, b.options...)
	return response.GetServerId(), err
}

// send also checks that each item is in one successful part or one failure.
func (b batch) send(ctx context.Context, c *client) batchResult {
	c.t.Helper()
	r, began := newBatchResult(), time.Now()
	outcomes := map[string]int{}
	var mu sync.Mutex
	itself := func(key string) string { return key }
	r.err = fanout.ByKey(ctx, c.ClientConn, unaryMethod, b.keys, itself, func(ctx context.Context, part []string) error {
		time.Sleep(b.delay - time.Since(began))
		server, err := b.call(metadata.NewOutgoingContext(ctx, metadata.MD{itemHeader: part}), c)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for _, key := range part {
			r.server[key] = server
			outcomes[key]++
		}
		return nil
	})
	r.took = time.Since(began)
	if failed, ok := errors.AsType[*fanout.Error](r.err); ok {
		for _, failure := range failed.Failures {
			for _, i := range failure.Items {
				r.failed[b.keys[i]] = failure.Err
				outcomes[b.keys[i]]++
			}
		}
	}
	for _, key := range b.keys {
		if outcomes[key] != 1 {
			c.t.Errorf("%s has %d outcomes; the error is %v", key, outcomes[key], r.err)
			break
		}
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
			server, err := b.call(consistenthash.WithKey(ctx, key), c)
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
	view, err := consistenthash.NewView(consistenthash.Config{}, s.list(ids...))
	if err != nil {
		s.t.Fatal(err)
	}
	for key, server := range r.server {
		if owner := view.Owners(key)[0]; server != owner {
			s.t.Fatalf("%s reached %s, want %s", key, server, owner)
		}
	}
}
