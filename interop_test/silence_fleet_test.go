package interop

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/ringmodel"
)

var busyFleetWorkers = flag.Int("workers", 1, "how many workers each server of the busy fleet has")

// A busyFleet is eight servers that are 70% busy, and on which a key costs five
// times as much away from its owner. Moving keys can tip it into overload.
type busyFleet struct {
	*faultyFleet
	workers int
}

const busyFleetCallTime = 100 * time.Millisecond

func (b busyFleet) start() {
	var model ringmodel.Model
	queue := grpc.MaxConcurrentStreams(uint32(4 * b.workers))
	for i := range 8 {
		address := fmt.Sprintf("server-%d:1", i)
		pool := make(chan struct{}, b.workers)
		// Every method waits for a worker, as on a server with one pool of threads.
		work := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			select {
			case pool <- struct{}{}:
				defer func() { <-pool }()
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			for _, key := range metadata.ValueFromIncomingContext(ctx, "x-hash-arg") {
				cost := busyFleetCallTime
				if model.Owner(key) != address {
					cost *= 5
				}
				select {
				case <-time.After(cost):
				case <-b.t.Context().Done():
				}
			}
			return handle(ctx, request)
		}
		b.servers = append(b.servers, b.Serve(b.t, address, grpc.UnaryInterceptor(work), noAcknowledgements, queue))
	}
	model = modelOf(b.servers...)
}

// run makes calls for a minute, at the usual rate times what load says, and counts those that fail.
func (b busyFleet) run(c *client, load func(since time.Duration) float64) (calls int, failed int32) {
	random, keys := rand.New(rand.NewPCG(1, 1)), testkit.Keys(1000)
	usualGap := float64(busyFleetCallTime) / (0.7 * float64(len(b.servers)*b.workers))
	var running sync.WaitGroup
	var failures atomic.Int32
	for began := time.Now(); time.Since(began) < time.Minute; calls++ {
		ctx := testkit.WithArgs(b.t.Context(), keys[random.IntN(len(keys))])
		running.Go(func() {
			if _, err := callWithin(ctx, c.ClientConn, 5*time.Second); err != nil {
				failures.Add(1)
			}
		})
		time.Sleep(time.Duration(usualGap / load(time.Since(began))))
	}
	running.Wait()
	return calls, failures.Load()
}

func TestBusyFleetFailsNoMoreCallsThanWithNoWatchdog(t *testing.T) {
	for name, tc := range map[string]struct {
		pausesEach int
		surge      float64
	}{
		"each server pauses twice for 3 s": {pausesEach: 2, surge: 1},
		"it meets 1.6 times its load":      {surge: 1.6},
	} {
		t.Run(name, func(t *testing.T) {
			failuresWith := func(config string) (calls int, failed int32) {
				withFaults(t, 0, func(_ *testing.T, f *faultyFleet) {
					fleet := busyFleet{faultyFleet: f, workers: *busyFleetWorkers}
					fleet.start()
					c := f.open(testkit.ServiceConfig(config))
					for i := range tc.pausesEach * len(f.servers) {
						time.AfterFunc(time.Duration(i+1)*time.Second, func() {
							time.AfterFunc(3*time.Second, f.Freeze(f.servers[i%len(f.servers)].Addr))
						})
					}
					calls, failed = fleet.run(c, func(since time.Duration) float64 {
						if since > 10*time.Second && since < 40*time.Second {
							return tc.surge
						}
						return 1
					})
				})
				return calls, failed
			}
			calls, without := failuresWith(`{"silenceTimeout":"0s"}`)
			_, with := failuresWith(`{}`)
			t.Logf("of %d calls, %d failed with the watchdog and %d without", calls, with, without)
			// Calls that are released together are served in no fixed order.
			if with > without+without/10+int32(calls/200) {
				t.Fail()
			}
		})
	}
}

func TestFreezeAfterBusyMinutesIsFoundAsFastAsEver(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		f.slowDown(6 * time.Second)
		f.offer(c, workload{perSecond: 2, lasts: 3 * time.Minute, deadline: 10 * time.Second, keys: onlyKey})
		f.Freeze(f.victim)
		if got := f.offer(c, workload{perSecond: 20, lasts: 10 * time.Second, deadline: time.Second, keys: onlyKey}); got.lastFailed > failingTime {
			t.Error(got)
		}
	}, grpc.MaxConcurrentStreams(4))
}
