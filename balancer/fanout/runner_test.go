package fanout_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
)

// idleFleet returns a lazy channel to backends that no call is made to. They never connect or fail.
func idleFleet(t *testing.T, size int, config string) *grpc.ClientConn {
	endpoints := make([]resolver.Endpoint, size)
	for i := range endpoints {
		endpoints[i] = testkit.NamedAt(fmt.Sprint("node-", i), fmt.Sprintf("node-%d:1", i))
	}
	r := manual.NewBuilderWithScheme("test")
	r.InitialState(resolver.State{Endpoints: endpoints})
	neverConnect := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})
	config = `{"connect":"lazy","connectGrace":"60s"` + config + `}`
	return testkit.Dial(t, "test:///idle", testkit.ServiceConfig(config), grpc.WithResolvers(r), neverConnect)
}

func TestCallsRunTogetherUpToTheLimit(t *testing.T) {
	const backends, limit = 10_000, 128
	ctx, conn := testkit.Within(t, testkit.Patience), idleFleet(t, backends, `,"replicas":4`)
	full, markFull := context.WithCancel(ctx)
	defer markFull()
	var running, calls atomic.Int32
	err := fanout.ToAll(ctx, conn, func(context.Context, string) error {
		defer running.Add(-1)
		calls.Add(1)
		if now := running.Add(1); now > limit {
			return fmt.Errorf("%d calls at once", now)
		} else if now == limit {
			markFull()
		}
		<-full.Done()
		runtime.Gosched()
		return ctx.Err()
	})
	if err != nil || calls.Load() != backends {
		t.Errorf("made %d calls: %v", calls.Load(), err)
	}
}

func TestPanicAndGoexitReachTheCallerAfterTheOtherCalls(t *testing.T) {
	f := startFleet(t, 3, `,"owners":3`)
	f.connect(t)
	conn, value := f.conn, errors.New("this panic is part of a test")
	for name, spread := range spreaders {
		for _, want := range []error{value, nil} {
			var calls, returned atomic.Int32
			var caller sync.WaitGroup
			caller.Go(func() {
				defer func() {
					if got, _ := recover().(error); !errors.Is(got, want) || returned.Load() != 2 {
						t.Errorf("%s: recovered %v after %d other calls returned, want %v after 2", name, got, returned.Load(), want)
					}
				}()
				leaving, leave := context.WithCancel(testkit.Within(t, testkit.Patience))
				err := spread(t.Context(), conn, func(context.Context, string) error {
					if calls.Add(1) < 3 {
						<-leaving.Done()
						returned.Add(1)
						return nil
					}
					defer leave()
					if want == nil {
						runtime.Goexit()
					}
					panic(want)
				})
				leave()
				t.Errorf("%s returned %v", name, err)
			})
			caller.Wait()
		}
	}
}

func TestNestedFanOutsDoNotShareTheLimit(t *testing.T) {
	const limit = 128
	ctx, conn := testkit.Within(t, testkit.Patience), idleFleet(t, limit, `,"replicas":4,"owners":2`)
	var outer sync.WaitGroup
	outer.Add(limit)
	var inner atomic.Int32
	err := fanout.ToAll(ctx, conn, func(ctx context.Context, backend string) error {
		outer.Done()
		outer.Wait()
		return fanout.ToOwners(ctx, conn, method, backend, func(context.Context, string) error {
			inner.Add(1)
			return nil
		})
	})
	if err != nil || inner.Load() != 2*limit {
		t.Errorf("made %d inner calls, want %d: %v", inner.Load(), 2*limit, err)
	}
}

func TestByKeyAllocatesForPartsAndNotForItems(t *testing.T) {
	conn := idleFleet(t, 10, "")
	keys := testkit.Keys(10_000)
	allocations := testing.AllocsPerRun(5, func() {
		if err := fanout.ByKey(t.Context(), conn, method, keys, itself, func(context.Context, []string) error { return nil }); err != nil {
			t.Error(err)
		}
	})
	if allocations > 100 {
		t.Errorf("%v allocations for 10 parts", allocations)
	}
}
