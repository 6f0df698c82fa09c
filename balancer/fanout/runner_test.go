package fanout_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

// unreached returns a lazy channel to backends that no call is made to, and that so need no servers.
func (s *simulation) unreached(backends int, config string) *grpc.ClientConn {
	ids := nodeNames(backends)
	for _, id := range ids {
		s.Delay(id, memnet.Never)
	}
	return s.newChannel(`{"connect":"lazy"`+config+`}`, "", s.list(ids...)).ClientConn
}

func TestPanicAndGoexitReachTheCallerAfterTheOtherCalls(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		conn, value := s.open(threeOwners, s.list()).ClientConn, errors.New("this panic is part of a test")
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
					err := spread(t.Context(), conn, unaryMethod, func(context.Context, string) error {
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
	})
}

func TestCallsRunTogetherUpToTheLimit(t *testing.T) {
	simulate(t, 0, func(t *testing.T, s *simulation) {
		const backends, limit = 10_000, 128
		ctx, conn := testkit.Within(t, testkit.Patience), s.unreached(backends, `,"replicas":4`)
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
	})
}

func TestNestedFanOutsDoNotShareTheLimit(t *testing.T) {
	simulate(t, 0, func(t *testing.T, s *simulation) {
		const limit = 128
		ctx, conn := testkit.Within(t, testkit.Patience), s.unreached(limit, `,"replicas":4,"owners":2`)
		var outer sync.WaitGroup
		outer.Add(limit)
		var inner atomic.Int32
		err := fanout.ToAll(ctx, conn, func(ctx context.Context, backend string) error {
			outer.Done()
			outer.Wait()
			return fanout.ToOwners(ctx, conn, unaryMethod, backend, func(context.Context, string) error {
				inner.Add(1)
				return nil
			})
		})
		if err != nil || inner.Load() != 2*limit {
			t.Errorf("made %d inner calls, want %d: %v", inner.Load(), 2*limit, err)
		}
	})
}

func TestByKeyAllocatesForPartsAndNotForItems(t *testing.T) {
	simulate(t, 0, func(t *testing.T, s *simulation) {
		conn := s.unreached(10, "")
		keys := testkit.Keys(10_000)
		allocations := testing.AllocsPerRun(5, func() {
			if err := fanout.ByKey(t.Context(), conn, unaryMethod, keys, sameKey, func(context.Context, []string) error { return nil }); err != nil {
				t.Error(err)
			}
		})
		if allocations > 100 {
			t.Errorf("%v allocations for 10 parts", allocations)
		}
	})
}
