package fanout_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

func TestReadCancelsTheCallsThatItDoesNotNeed(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(threeOwners, s.list())
		held := s.slowDown(time.Second, s.ids[0])
		results, err := fanout.Read(t.Context(), c.ClientConn, unaryMethod, 2, []string{"key"}, sameKey,
			func(ctx context.Context, _ string, _ []string) (string, error) {
				server, err := c.reach(ctx)
				time.Sleep(time.Millisecond) // The slow call arrives meanwhile.
				return server, err
			})
		testkit.Must(t, err)
		wantSet(t, "the results", results, s.ids[1:]...)
		s.settle()
		held.want(t, "0 running, 0 finished, 1 cancelled")
	})
}

func TestQuorumEndsWithItsContext(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(threeOwners, s.list())
		held := s.slowDown(memnet.Never, s.ids...)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		wantError(t, c.write(ctx, 2, "key"), codes.Canceled)
		held.want(t, "0 running, 0 finished, 3 cancelled")
		for _, err := range c.writeAndRead(ctx, 2, "key") {
			wantError(t, err, codes.Canceled)
		}
		held.want(t, "0 running, 0 finished, 3 cancelled")

		ctx, cancel = context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantError(t, c.write(ctx, 2, "key"), codes.DeadlineExceeded)
		held.want(t, "0 running, 0 finished, 6 cancelled")
	})
}

func TestLateCallsEndAtTheDeadlineOrAfterThirtySeconds(t *testing.T) {
	for deadline, want := range map[time.Duration]time.Duration{0: 30 * time.Second, time.Second: time.Second, time.Minute: time.Minute} {
		runSimulated(t, deadline.String(), 3, func(t *testing.T, s *simulation) {
			c, held := s.open(threeOwners, s.list()), s.slowDown(memnet.Never, s.ids[0])
			ctx, cancel := context.WithCancel(t.Context())
			if deadline > 0 {
				defer cancel()
				ctx, cancel = context.WithTimeout(ctx, deadline)
			}
			testkit.Must(t, c.write(ctx, 2, "key"))
			cancel()
			pass(want - time.Millisecond)
			held.want(t, "1 running, 0 finished, 0 cancelled")
			pass(time.Millisecond)
			held.want(t, "0 running, 0 finished, 1 cancelled")
		})
	}
}

func TestLateCallsToAFrozenBackendDoNotPileUp(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(threeOwners, s.list())
		var running atomic.Int64
		frozen := func(ctx context.Context, backend string, _ []string) error {
			if backend == s.ids[0] {
				running.Add(1)
				defer running.Add(-1)
				<-ctx.Done()
			}
			return ctx.Err()
		}
		// The second time shows that calls which have ended give their places back.
		for range 2 {
			for range 1100 {
				testkit.Must(t, fanout.Write(t.Context(), c.ClientConn, unaryMethod, 2, []string{"key"}, sameKey, frozen))
			}
			synctest.Wait()
			if got := running.Load(); got != 1024 {
				t.Errorf("%d late calls are running, want 1024", got)
			}
			pass(30 * time.Second)
			if got := running.Load(); got != 0 {
				t.Errorf("%d late calls outlast their time", got)
			}
		}
	})
}

func TestLateCallKeepsItsItemsAndItsCallersValues(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c, items, seen := s.open(threeOwners, s.list()), []string{"key"}, make(chan string, 1)
		ctx := consistenthash.WithKey(t.Context(), "value")
		testkit.Must(t, fanout.Write(ctx, c.ClientConn, unaryMethod, 2, items, sameKey, func(ctx context.Context, backend string, part []string) error {
			if backend == s.ids[0] {
				time.Sleep(time.Second)
				value, _ := consistenthash.KeyFromContext(ctx)
				seen <- part[0] + " " + value
			}
			return nil
		}))
		items[0] = "changed"
		if got := <-seen; got != "key value" {
			t.Errorf("the late call saw %q", got)
		}
	})
}

func TestPanicInAQuorumReachesTheCallerThoughAnotherCallIsFrozen(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c, keys := s.open(threeOwners, s.list()), []string{"key"}
		call := func(ctx context.Context, backend string, _ []string) error {
			if backend == s.ids[0] {
				time.Sleep(time.Millisecond)
				panic("a deliberate panic")
			}
			<-ctx.Done()
			return ctx.Err()
		}
		wantPanic := func(run func()) {
			defer func() {
				if got := recover(); got != "a deliberate panic" {
					t.Errorf("recovered %v", got)
				}
			}()
			run()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		defer wantNoWait(t, time.Now().Add(2*time.Millisecond))
		wantPanic(func() { _ = fanout.Write(ctx, c.ClientConn, unaryMethod, 2, keys, sameKey, call) })
		wantPanic(func() {
			_, _ = fanout.Read(ctx, c.ClientConn, unaryMethod, 2, keys, sameKey,
				func(ctx context.Context, backend string, part []string) (int, error) {
					return 0, call(ctx, backend, part)
				})
		})
	})
}

func TestPanicInALateCallIsLogged(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(threeOwners, s.list())
		testkit.Must(t, fanout.Write(t.Context(), c.ClientConn, unaryMethod, 2, []string{"key"}, sameKey,
			func(_ context.Context, backend string, _ []string) error {
				if backend == s.ids[0] {
					time.Sleep(time.Millisecond)
					panic(fmt.Sprintf("a deliberate panic on %q", c.Target()))
				}
				return nil
			}))
		pass(time.Second)
		if logged := loggedErrors.Of(c.Target()); len(logged) != 1 || !strings.Contains(logged[0], t.Name()) {
			t.Errorf("logged %q, want one error with the call's stack", logged)
		}
	})
}
