package fanout_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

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

func TestAllCallsRunTogether(t *testing.T) {
	const backends = 2000
	simulate(t, 0, func(t *testing.T, s *simulation) {
		conn := s.unreached(backends, `,"replicas":4`)
		var calls atomic.Int32
		began := time.Now()
		err := fanout.ToAll(t.Context(), conn, func(context.Context, string) error {
			calls.Add(1)
			time.Sleep(time.Second)
			return nil
		})
		if took := time.Since(began); err != nil || calls.Load() != backends || took != time.Second {
			t.Errorf("made %d calls of a second in %v: %v", calls.Load(), took, err)
		}
	})
}

func TestSilentZoneOfALargeFleetHoldsUpNoOtherBackend(t *testing.T) {
	simulate(t, 600, func(t *testing.T, s *simulation) {
		s.setZones("abc")
		c, keys := s.open(`{"owners":3,"replicas":8}`, s.list()), testkit.Keys(3000)
		s.answerWith(func(ctx context.Context, server string) error {
			if s.zones[server] == "a" {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		began := time.Now()
		testkit.Must(t, c.write(t.Context(), 2, keys...))
		wantNoWait(t, began)

		r, view := batch{keys: keys}.send(testkit.Within(t, time.Second), c), c.view()
		for _, key := range keys {
			if silent := s.zones[view.Owners(key)[0]] == "a"; silent != (r.failed[key] != nil) {
				t.Fatalf("%s gave %v; its backend is silent: %v", key, r.failed[key], silent)
			}
		}
		t.Logf("the batch lost the silent backends' %d items", len(r.failed))
	})
}

func TestNestedFanOutsDoNotWaitForEachOther(t *testing.T) {
	simulate(t, 0, func(t *testing.T, s *simulation) {
		const backends = 128
		ctx, conn := testkit.Within(t, testkit.Patience), s.unreached(backends, `,"replicas":4,"owners":2`)
		var outer sync.WaitGroup
		outer.Add(backends)
		var inner atomic.Int32
		err := fanout.ToAll(ctx, conn, func(ctx context.Context, backend string) error {
			outer.Done()
			outer.Wait()
			return fanout.ToOwners(ctx, conn, unaryMethod, backend, func(context.Context, string) error {
				inner.Add(1)
				return nil
			})
		})
		if err != nil || inner.Load() != 2*backends {
			t.Errorf("made %d inner calls, want %d: %v", inner.Load(), 2*backends, err)
		}
	})
}

func TestByKeyAllocatesForPartsAndNotForItems(t *testing.T) {
	simulate(t, 0, func(t *testing.T, s *simulation) {
		conn := s.unreached(10, "")
		keys := testkit.Keys(10_000)
		allocations := testing.AllocsPerRun(5, func() {
			if err := fanout.ByKey(t.Context(), conn, unaryMethod, keys, sameKey,
				func(context.Context, []string) error { return nil }); err != nil {
				t.Error(err)
			}
		})
		if allocations > 100 {
			t.Errorf("%v allocations for 10 parts", allocations)
		}
	})
}
