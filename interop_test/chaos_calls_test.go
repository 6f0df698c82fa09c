package interop

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

// callByKey makes the key its own tenant, unless shardSize is 0.
func (c *chaos) callByKey(key string, shardSize int) error {
	ctx := testkit.WithArgs(c.t.Context(), key)
	if shardSize > 0 {
		ctx = consistenthash.WithShard(ctx, key, shardSize)
	}
	var route consistenthash.Route
	began := c.era.Load()
	server, err := testkit.Call(ctx, c.ClientConn, consistenthash.ReportRoute(&route))
	usable := began.usableBy(unaryMethod, key, shardSize)
	if err == nil && route.Key != "" && !began.ending.Load() && !slices.Contains(usable, server) {
		return fmt.Errorf("with %s and a shard of %d, a call went by %+v to %s; want one of %v", began.config.json, shardSize, route, server, usable)
	}
	return c.judge(err, began, func(e *era) bool { return e.usableBy(unaryMethod, key, shardSize) != nil })
}

func (c *chaos) streamByKey(key string) error {
	ctx, cancel := context.WithTimeout(testkit.WithArgs(c.t.Context(), key), testkit.Patience)
	defer cancel()
	began, request := c.era.Load(), &testpb.StreamingOutputCallRequest{Payload: &testpb.Payload{Body: []byte(key)}}
	stream, err := testpb.NewTestServiceClient(c).StreamingOutputCall(ctx, request, consistenthash.OnMove(func(consistenthash.Route) {}))
	if err == nil {
		_, err = stream.Recv()
	}
	return c.judge(err, began, func(e *era) bool { return e.usableBy(streamMethod, key, 0) != nil })
}

// callAimed calls the key's last owner, as the latest view has it.
func (c *chaos) callAimed(key string) error {
	began := c.era.Load()
	view, err := consistenthash.ViewOf(c.t.Context(), c.ClientConn)
	if err != nil {
		return err
	}
	id := "a"
	if owners := view.Owners(key); owners != nil {
		id = owners[len(owners)-1]
	}
	server, err := testkit.Call(consistenthash.WithBackend(c.t.Context(), id), c.ClientConn)
	if err == nil && !began.ending.Load() && server != began.reachable[id] {
		return fmt.Errorf("a call aimed at %s reached %s; want %q", id, server, began.reachable[id])
	}
	return c.judge(err, began, func(e *era) bool { return e.reachable[id] != "" })
}

// judge excuses UNAVAILABLE only if a server was killed during the call, or if
// at some time during it no backend could serve it.
func (c *chaos) judge(err error, began *era, couldServe func(*era) bool) error {
	if err == nil {
		c.served.Add(1)
		return nil
	}
	for e := began; status.Code(err) == codes.Unavailable; e = e.next {
		if e.endsInKill.Load() || !couldServe(e) {
			c.excused.Add(1)
			return nil
		} else if !e.ending.Load() {
			break
		}
		select {
		case <-e.ended:
		case <-c.t.Context().Done():
			return nil
		}
	}
	return fmt.Errorf("with %s and %v up, a call failed: %w", began.config.json, began.reachable, err)
}

// An era lasts from when the channel has taken in one change until it has taken
// in the next.
type era struct {
	config chaosConfig
	view   *consistenthash.View
	// These give the address of each healthy backend, with and without those that join or drain.
	reachable, serving map[string]string

	ending, endsInKill atomic.Bool
	ended              chan struct{} // closed once next is set
	next               *era
}

// usableBy returns the addresses to which a call with key may go.
func (e *era) usableBy(method, key string, shardSize int) (addresses []string) {
	view := e.view.ForMethod(method)
	if shardSize > 0 {
		view = view.ForShard(key, shardSize)
	}
	order := slices.Collect(view.Order(key))
	for _, id := range order[:min(len(order), e.config.reach)] {
		if address, ok := e.serving[id]; ok {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// settle waits until the channel knows the health of each server that it has dialled.
func (c *chaos) settle() *era {
	c.await("the servers' health", func(s consistenthash.Snapshot) bool {
		return !slices.ContainsFunc(s.Backends, func(b consistenthash.BackendSnapshot) bool {
			if b.Status == attr.Down || c.unhealthy[b.Addresses[0]] {
				return b.State != connectivity.TransientFailure && b.State != connectivity.Idle
			}
			return b.State != connectivity.Ready && b.State != connectivity.Idle
		})
	})
	e := &era{config: c.config, view: c.view(), reachable: map[string]string{}, serving: map[string]string{}, ended: make(chan struct{})}
	takesCalls := attr.Draining // as a last resort
	if slices.ContainsFunc(e.view.Backends(), func(b consistenthash.Backend) bool { return b.Status == attr.Serving }) {
		takesCalls = attr.Serving
	}
	for _, b := range e.view.Backends() {
		if address := b.Addresses[0]; b.Status != attr.Down && !c.unhealthy[address] {
			if e.reachable[b.ID] = address; b.Status == takesCalls {
				e.serving[b.ID] = address
			}
		}
	}
	return e
}

func (c *chaos) change(do func()) {
	last := c.era.Load()
	last.ending.Store(true)
	do()
	last.next = c.settle()
	c.era.Store(last.next)
	close(last.ended)
}
