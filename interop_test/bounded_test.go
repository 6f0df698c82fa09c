package interop

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

const bounded = `{"boundedLoad":{"factor":1.25},"retryElsewhere":true}`

// holdCalls starts a call for each key at once, and returns how many of them
// each server holds. They stay in flight until release.
func holdCalls(c *client, servers []*testkit.Server, keys []string) (held []int, release func()) {
	arrivals, released := make(chan int, len(keys)), make(chan struct{})
	for i, s := range servers {
		s.OnCall(func(context.Context) error { arrivals <- i; <-released; return nil })
	}
	var calls sync.WaitGroup
	for _, key := range keys {
		calls.Go(func() {
			if _, err := c.call(key); err != nil {
				c.t.Error(err)
			}
		})
	}
	held = make([]int, len(servers))
	for range keys {
		select {
		case i := <-arrivals:
			held[i]++
		case <-time.After(testkit.Patience):
			c.t.Fatalf("only %v arrived", held)
		}
	}
	return held, func() { close(released); calls.Wait() }
}

func (c *client) awaitInFlight(want int) {
	c.t.Helper()
	c.await(fmt.Sprint(want, " calls in flight"), func(s consistenthash.Snapshot) bool {
		sum := 0
		for _, b := range s.Backends {
			sum += b.InFlight
		}
		return s.ID != 0 && s.InFlight == want && sum == want
	})
}

func TestBoundHoldsTheBusiestBackendNearTheMean(t *testing.T) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(9, 9)), 1.1, 1, 10_000)
	var zipfKeys []string
	for range 200 {
		zipfKeys = append(zipfKeys, fmt.Sprint("user-", zipf.Uint64()))
	}
	for name, keys := range map[string][]string{"one key": slices.Repeat([]string{"hot"}, 200), "Zipf": zipfKeys} {
		t.Run(name, func(t *testing.T) {
			servers := testkit.StartServers(t, 10)
			busiest := func(config string) (float64, *client) {
				c := dial(t, config, testkit.NamedEndpoints(servers...), consistenthash.DialOptions()...)
				held, release := holdCalls(c, servers, keys)
				release()
				return float64(slices.Max(held)) / 20, c
			}
			without, _ := busiest(`{}`)
			with, c := busiest(bounded)
			t.Logf("the busiest has %.2f times the mean, and %.2f without the bound", with, without)
			if with > 1.35 || without < 1.5 {
				t.Fail()
			}
			c.awaitInFlight(0)
			if got := c.picks(); got.Overflow == 0 || got.Overflow+got.Owner != 200 {
				t.Errorf("picks = %+v", got)
			}
			newScraper(t, c.Target()).want(float64(c.picks().Overflow), "picks_total", "reason=overflow")
		})
	}
}

func TestBoundFollowsWeights(t *testing.T) {
	servers := inRingOrder(t, "hot", testkit.StartServers(t, 2))
	c := dial(t, bounded, append(testkit.EndpointsOf(servers[1]), weighted(testkit.EndpointAt(servers[0].Addr), 3)), consistenthash.DialOptions()...)
	for range 160 {
		c.openStream(testkit.WithArgs(t.Context(), "hot"), nil)
	}
	// The heavier backend owns the key, and may hold 1.25 times three quarters.
	for _, b := range c.snapshot().Backends {
		if want := map[int]int{3: 150, 1: 10}[b.Weight]; b.InFlight != want {
			t.Errorf("weight %d holds %d calls, want %d", b.Weight, b.InFlight, want)
		}
	}
}

func TestLightLoadStaysWithItsOwner(t *testing.T) {
	servers := inRingOrder(t, "hot", testkit.StartServers(t, 10))
	c := dial(t, bounded, testkit.EndpointsOf(servers...), consistenthash.DialOptions()...)
	for range 10 {
		held, release := holdCalls(c, servers, slices.Repeat([]string{"hot"}, 4))
		release()
		if held[0] != 4 {
			t.Fatalf("the servers held %v", held)
		}
	}
}

func TestInFlightCountsReturnToZero(t *testing.T) {
	servers := inRingOrder(t, "key", testkit.StartServers(t, 3))
	c := dialRetrying(t, bounded, 3, testkit.EndpointsOf(servers...))
	keyed := testkit.WithArgs(t.Context(), "key")

	servers[0].OnCall(func(ctx context.Context) error { <-ctx.Done(); return status.FromContextError(ctx.Err()).Err() })
	ctx, cancel := context.WithCancel(keyed)
	failed := make(chan error)
	go func() { _, err := testkit.Call(ctx, c.ClientConn); failed <- err }()
	c.awaitInFlight(1)
	cancel()
	wantError(t, <-failed, codes.Canceled)
	c.awaitInFlight(0)

	soon, cancel := context.WithTimeout(keyed, 50*time.Millisecond)
	defer cancel()
	_, err := testkit.Call(soon, c.ClientConn)
	wantError(t, err, codes.DeadlineExceeded)
	c.awaitInFlight(0)

	refuse(servers, 2)
	c.mustCall(keyed)
	c.awaitInFlight(0)

	refuse(servers, 0)
	streams, cancel := context.WithCancel(keyed)
	c.openStream(streams, nil)
	c.openDuplex(streams)
	c.awaitInFlight(2)
	c.mustUpdate(testkit.EndpointsOf(servers[1:]...)...)
	c.mustUpdate(testkit.EndpointsOf(servers...)...)
	cancel()
	c.awaitInFlight(0)
}

func TestPickEndsWhenEveryBackendIsFullDownOrTried(t *testing.T) {
	servers := inRingOrder(t, "key", testkit.StartServers(t, 3))
	c := dialRetrying(t, `{"boundedLoad":{"factor":1,"minInFlight":1},"retryElsewhere":true}`, 2, testkit.EndpointsOf(servers...))
	ctx := testkit.WithArgs(t.Context(), "key")

	// One stream fills server 1, and then server 2 goes down.
	log := refuse(servers, 1)
	c.openStream(ctx, nil)
	log.want(t, 0, 1)
	servers[2].Kill()
	c.awaitReady(2)

	// The retry finds server 0 tried, 1 full and 2 down, and settles for 1.
	c.mustCall(ctx)
	log.want(t, 0, 1)
}
