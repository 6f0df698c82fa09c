package interop

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	_ "github.com/grpchash/grpchash/resolver/static"
)

// These tests give the figures in docs/hot-keys.md.

const (
	hotKeyBackends = 10
	hotKeyReads    = 2000
	hotKeyShare    = 0.3
)

// A readThroughCache is servers that each keep the version of a hot key that they
// first read, until they are told to delete it.
type readThroughCache struct {
	mu         sync.Mutex
	version    int                       // in the database
	copies     map[string]map[string]int // by server, then by key
	reads      map[string]int            // by server
	hotServers map[string]bool
	hotReads   int
	staleReads int
}

func (c *readThroughCache) serve(ctx context.Context, server string) {
	md, _ := metadata.FromIncomingContext(ctx)
	c.mu.Lock()
	if deleted := md.Get("delete"); deleted != nil {
		delete(c.copies[server], deleted[0])
		c.mu.Unlock()
		return
	}
	c.reads[server]++
	if key := md.Get("x-hash-arg")[0]; strings.HasPrefix(key, "hot") {
		c.hotServers[server] = true
		c.hotReads++
		if version, cached := c.copies[server][key]; !cached {
			c.copies[server][key] = c.version
		} else if version != c.version {
			c.staleReads++
		}
	}
	c.mu.Unlock()
	time.Sleep(10 * time.Millisecond)
}

func (c *readThroughCache) change() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.version++
}

// A hotKeyRemedy is a row of the manual's table.
type hotKeyRemedy struct {
	name, config string
	names        int  // how many keys stand for the hot one
	toAll        bool // whether a delete goes to every backend, or to the owners
	clientCache  bool // whether the client reads the hot key once for every 20 ms

	// What the manual says of it.
	busiestOver, busiestUnder float64
	goesStale                 bool
}

func (r hotKeyRemedy) invalidate(ctx context.Context, conn *grpc.ClientConn, key string) error {
	remove := func(ctx context.Context, _ string) error {
		_, err := testkit.Call(metadata.AppendToOutgoingContext(ctx, "delete", key), conn)
		return err
	}
	if r.toAll {
		return fanout.ToAll(ctx, conn, remove)
	}
	return fanout.ToOwners(ctx, conn, testpb.TestService_UnaryCall_FullMethodName, key, remove)
}

// try offers 5,000 reads a second, and changes the hot key's value after every 100.
func (r hotKeyRemedy) try(t *testing.T) *readThroughCache {
	var network memnet.Net
	var addresses, names []string
	c := &readThroughCache{copies: map[string]map[string]int{}, reads: map[string]int{}, hotServers: map[string]bool{}}
	for i := range hotKeyBackends {
		address := fmt.Sprintf("cache-%d:1", i)
		addresses, c.copies[address] = append(addresses, address), map[string]int{}
		network.Serve(t, address).OnCall(func(ctx context.Context) error {
			c.serve(ctx, address)
			return nil
		})
	}
	for i := range r.names {
		names = append(names, fmt.Sprint("hot#", i))
	}
	conn := testkit.Dial(t, "static:///"+strings.Join(addresses, ","), testkit.ServiceConfig(r.config), network.DialOption())
	conn.Connect()
	time.Sleep(time.Second)

	workload, nameChoice := rand.New(rand.NewPCG(1, 1)), rand.New(rand.NewPCG(2, 2))
	var cachedUntil time.Time
	var calls sync.WaitGroup
	defer calls.Wait()
	for i := range hotKeyReads {
		time.Sleep(200 * time.Microsecond)
		if i%100 == 99 {
			c.change()
			for _, name := range names {
				testkit.Must(t, r.invalidate(t.Context(), conn, name))
			}
		}
		key := fmt.Sprint("user-", i)
		if workload.Float64() < hotKeyShare {
			if r.clientCache && time.Now().Before(cachedUntil) {
				continue
			}
			key, cachedUntil = names[nameChoice.IntN(len(names))], time.Now().Add(20*time.Millisecond)
		}
		calls.Go(func() {
			if _, err := testkit.Call(testkit.WithArgs(t.Context(), key), conn); err != nil {
				t.Error(err)
			}
		})
	}
	return c
}

func busiestOverMean(calls map[string]int, backends int) float64 {
	total, most := 0, 0
	for _, n := range calls {
		total, most = total+n, max(most, n)
	}
	return float64(most*backends) / float64(total)
}

func TestRemediesForAHotKey(t *testing.T) {
	const bounded = `{"boundedLoad":{"factor":1.25}}`
	for _, r := range []hotKeyRemedy{
		{name: "none", config: `{}`, names: 1, busiestOver: 3.3, busiestUnder: 4},
		{name: "a cache in the client", config: `{}`, names: 1, clientCache: true, busiestUnder: 1.4},
		{name: "three owners", config: `{"owners":3}`, names: 1, busiestUnder: 1.7},
		{name: "sixteen names", config: `{}`, names: 16, busiestUnder: 1.9},
		{name: "boundedLoad and ToOwners", config: bounded, names: 1, busiestUnder: 1.7, goesStale: true},
		{name: "boundedLoad and ToAll", config: bounded, names: 1, toAll: true, busiestUnder: 1.7},
	} {
		t.Run(r.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := r.try(t)
				busiest := busiestOverMean(c.reads, hotKeyBackends)
				t.Logf("busiest %.2f; %d backends have the key; %d of its %d reads are stale", busiest, len(c.hotServers), c.staleReads, c.hotReads)
				if busiest < r.busiestOver || busiest > r.busiestUnder || (c.staleReads > 0) != r.goesStale {
					t.Errorf("want the busiest from %v to %v, and stale reads to be %v", r.busiestOver, r.busiestUnder, r.goesStale)
				}
			})
		})
	}
}

func TestKeyThatAllTenantsShareIsEvenOnlyWithTheTenantInIt(t *testing.T) {
	const backends, shardSize = 100, 16
	var endpoints []resolver.Endpoint
	for i := range backends {
		endpoints = append(endpoints, testkit.EndpointAt(fmt.Sprintf("cache-%d:1", i)))
	}
	view, err := consistenthash.NewView(consistenthash.Config{}, endpoints)
	testkit.Must(t, err)
	shared, own := map[string]int{}, map[string]int{}
	for _, tenant := range testkit.Keys(10_000) {
		shard := view.ForShard(tenant, shardSize)
		shared[shard.Route("settings").Backend]++
		own[shard.Route(tenant+"/settings").Backend]++
	}
	piled, even := busiestOverMean(shared, backends), busiestOverMean(own, backends)
	t.Logf("the busiest has %.1f times the mean, or %.1f with the tenant in the key", piled, even)
	if piled < shardSize*0.8 || even > 1.5 {
		t.Error("want about the shard's size, and under 1.5")
	}
}
