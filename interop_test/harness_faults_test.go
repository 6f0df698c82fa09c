package interop

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

// A faultyFleet is real servers on a synctest clock, behind a network that fails
// in quiet ways. Its channels have gRPC's default backoff, as users' do.
type faultyFleet struct {
	*memnet.Faulty
	t       *testing.T
	servers []*testkit.Server // in the order of "key"
	victim  string            // the address of the first
	asks    atomic.Int64      // for a sign of life, that its channels have written
}

func withFaults(t *testing.T, servers int, test func(*testing.T, *faultyFleet), options ...grpc.ServerOption) {
	synctest.Test(t, func(t *testing.T) {
		f := &faultyFleet{Faulty: memnet.NewFaulty(t), t: t}
		for i := range servers {
			f.servers = append(f.servers, f.Serve(t, fmt.Sprintf("server-%d:1", i), options...))
		}
		if servers > 0 {
			f.servers = inRingOrder(t, "key", f.servers)
			f.victim = f.servers[0].Addr
		}
		test(t, f)
	})
}

// dial is the network's Dial, for a connection whose asks are counted.
func (f *faultyFleet) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := f.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return &askCounter{Conn: conn, asks: &f.asks}, nil
}

// An askCounter counts the empty SETTINGS frames that come after a client's preface and first frame.
type askCounter struct {
	net.Conn
	writes int
	asks   *atomic.Int64
}

func (c *askCounter) Write(p []byte) (int, error) {
	if c.writes++; c.writes > 2 && string(p) == "\x00\x00\x00\x04\x00\x00\x00\x00\x00" {
		c.asks.Add(1)
	}
	return c.Conn.Write(p)
}

var defaultBackoff = grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 20 * time.Second})

// open returns a channel to all the servers that has had a second to connect.
func (f *faultyFleet) open(serviceConfig string, options ...grpc.DialOption) *client {
	defer pass(time.Second)
	return f.connect(serviceConfig, testkit.EndpointsOf(f.servers...), options...)
}

// connect does not wait.
func (f *faultyFleet) connect(serviceConfig string, list []resolver.Endpoint, options ...grpc.DialOption) *client {
	small := []grpc.DialOption{grpc.WithReadBufferSize(memnet.BufferSize), grpc.WithWriteBufferSize(memnet.BufferSize)}
	c := dialWith(f.t, serviceConfig, list, slices.Concat(small, []grpc.DialOption{grpc.WithContextDialer(f.dial), defaultBackoff}, options)...)
	c.Connect()
	return c
}

// dialsTo returns when address was dialled.
func (f *faultyFleet) dialsTo(address string) (times []time.Time) {
	for _, dial := range f.Dials() {
		if dial.Address == address {
			times = append(times, dial.At)
		}
	}
	return times
}

// slowDown makes the victim take d over each call.
func (f *faultyFleet) slowDown(d time.Duration) {
	f.servers[0].OnCall(func(ctx context.Context) error {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return nil
	})
}

// A workload is calls at a fixed rate, whether or not earlier ones have ended.
type workload struct {
	perSecond int
	lasts     time.Duration
	deadline  time.Duration // zero for none
	keys      []string      // taken in turn; a thousand if nil
}

// An outcome is what became of some calls. Its times count from the first call's start.
type outcome struct {
	calls, failed, offOwner int
	// These are when the latest call of each kind began.
	lastFailed, lastOffOwner time.Duration
}

func (o outcome) String() string {
	return fmt.Sprintf("of %d calls, %d failed (the last at %v) and %d left their owner (the last at %v)",
		o.calls, o.failed, o.lastFailed, o.offOwner, o.lastOffOwner)
}

// offer gives up, 10 s after its last call began, on those that have no deadline.
func (f *faultyFleet) offer(c *client, w workload) (got outcome) {
	if w.keys == nil {
		w.keys = testkit.Keys(1000)
	}
	model := modelOf(f.servers...)
	ctx, giveUp := context.WithCancel(f.t.Context())
	defer giveUp()
	var calls sync.WaitGroup
	var mu sync.Mutex
	for began := time.Duration(0); began < w.lasts; began += time.Second / time.Duration(w.perSecond) {
		key := w.keys[got.calls%len(w.keys)]
		got.calls++
		calls.Go(func() {
			server, err := callWithin(consistenthash.WithKey(ctx, key), c.ClientConn, w.deadline)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				got.failed++
				got.lastFailed = max(got.lastFailed, began)
			} else if server != model.Owner(key) {
				got.offOwner++
				got.lastOffOwner = max(got.lastOffOwner, began)
			}
		})
		time.Sleep(time.Second / time.Duration(w.perSecond))
	}
	if w.deadline == 0 {
		defer time.AfterFunc(10*time.Second, giveUp).Stop()
	}
	calls.Wait()
	return got
}

// callWithin sets no deadline if it is given zero.
func callWithin(ctx context.Context, conn *grpc.ClientConn, deadline time.Duration) (string, error) {
	if deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, deadline)
		defer cancel()
	}
	response, err := testpb.NewTestServiceClient(conn).UnaryCall(ctx, &testpb.SimpleRequest{})
	return response.GetServerId(), err
}
