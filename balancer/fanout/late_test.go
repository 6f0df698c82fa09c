package fanout_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/balancer/metrics"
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

func (c *client) wantCopiesGivenUp(want int) {
	c.t.Helper()
	synctest.Wait()
	for _, snapshot := range consistenthash.Snapshots() {
		if got := snapshot.Events["copies_given_up"]; snapshot.Target == c.Target() && got == uint64(want) {
			return
		} else if snapshot.Target == c.Target() {
			c.t.Fatalf("%d copies were given up, want %d", got, want)
		}
	}
	c.t.Fatal("the channel has no snapshot")
}

// A laggard stands in for the calls of writes, so that thousands are cheap. One backend takes its time over them.
type laggard struct {
	backend                     string
	takes                       atomic.Int64 // a time.Duration
	running, delivered, written atomic.Int64
}

func (l *laggard) call(ctx context.Context, backend string, _ []string) error {
	if backend != l.backend {
		return nil
	}
	l.running.Add(1)
	defer l.running.Add(-1)
	select {
	case <-time.After(time.Duration(l.takes.Load())):
		l.delivered.Add(1)
	case <-ctx.Done():
	}
	return ctx.Err()
}

// offer writes at a steady rate, while the backend takes so long over each call.
func (l *laggard) offer(c *client, perSecond int, lasts, takes time.Duration) {
	l.takes.Store(int64(takes))
	for began := time.Now(); time.Since(began) < lasts; pass(time.Second / time.Duration(perSecond)) {
		testkit.Must(c.t, fanout.Write(c.t.Context(), c.ClientConn, unaryMethod, 2, []string{"key"}, sameKey, l.call))
		l.written.Add(1)
	}
}

func TestSlowOwnerGetsEveryCopyOfABusyWriter(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c, slow := s.open(threeOwners, s.list()), &laggard{backend: s.ids[0]}
		slow.offer(c, 8000, 2*time.Second, 200*time.Millisecond)
		pass(time.Second)
		if got := slow.delivered.Load(); got != 16_000 {
			t.Errorf("the slow owner got %d of 16,000 copies", got)
		}
		c.wantCopiesGivenUp(0)
	})
}

func TestLateCallsToAFrozenBackendDoNotPileUp(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c, frozen := s.open(threeOwners, s.list()), &laggard{backend: s.ids[0]}
		// Each backlog is the longer of 1,024 calls and 1.5 s of writes, and then four trials a second.
		for _, tc := range []struct{ perSecond, backlog int }{{500, 1024 + 4}, {1000, 1500 + 6}} {
			frozen.offer(c, tc.perSecond, 3*time.Second, memnet.Never)
			if got := frozen.running.Load(); got != int64(tc.backlog) {
				t.Errorf("at %d writes a second, %d late calls are running, want %d", tc.perSecond, got, tc.backlog)
			}
			c.wantCopiesGivenUp(int(frozen.written.Load()) - tc.backlog)
			pass(30 * time.Second)
			if got := frozen.running.Load(); got != 0 {
				t.Errorf("%d late calls outlast their time", got)
			}
			c.wantCopiesGivenUp(int(frozen.written.Load()))
		}
	})
}

func TestOwnerThatAnswersAgainGetsEveryCopyThoughItsOldCallsHang(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c, owner := s.open(threeOwners, s.list()), &laggard{backend: s.ids[0]}
		owner.offer(c, 1000, 2*time.Second, memnet.Never)
		owner.offer(c, 100, 400*time.Millisecond, 100*time.Millisecond)
		pass(100 * time.Millisecond)
		owner.delivered.Store(0)
		owner.offer(c, 100, 3*time.Second, 100*time.Millisecond)
		pass(30 * time.Second)
		if got := owner.delivered.Load(); got != 300 {
			t.Errorf("the owner got %d of 300 copies", got)
		}
	})
}

// A nearby owner is seldom the last to answer, so its late calls are slow to show that it is back.
func TestOwnerThatAnswersInTimeAgainGetsItsLateCopiesThoughItsOldCallsHang(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c, owner := s.open(threeOwners, s.list()), &laggard{backend: s.ids[0]}
		owner.offer(c, 1000, 2*time.Second, memnet.Never)
		othersAreSlower := func(ctx context.Context, backend string, part []string) error {
			if backend != owner.backend {
				time.Sleep(2 * time.Millisecond)
			}
			return owner.call(ctx, backend, part)
		}
		for i := range 1000 {
			owner.takes.Store(int64(time.Millisecond))
			if i%50 == 49 {
				owner.takes.Store(int64(3 * time.Millisecond))
			}
			testkit.Must(t, fanout.Write(t.Context(), c.ClientConn, unaryMethod, 2, []string{"key"}, sameKey, othersAreSlower))
		}
		pass(30 * time.Second)
		if got := owner.delivered.Load(); got != 1000 {
			t.Errorf("the owner got %d of 1,000 copies", got)
		}
	})
}

func TestCopiesThatNoErrorNamesAreCountedForPrometheus(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(threeOwners, s.list())
		s.kill(s.ids[0])
		s.slowDown(time.Second, s.ids[1:]...) // So the dead owner fails before the write returns.
		testkit.Must(t, c.write(t.Context(), 2, sampleKeys...))
		c.wantCopiesGivenUp(len(sampleKeys))

		wantError(t, c.write(t.Context(), 3, sampleKeys...), codes.Unavailable)
		_, err := c.read(t.Context(), 2, sampleKeys...)
		testkit.Must(t, err)
		c.wantCopiesGivenUp(len(sampleKeys))

		registry := prometheus.NewRegistry()
		registry.MustRegister(metrics.NewCollector())
		page := httptest.NewRecorder()
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		testkit.Must(t, testkit.ContainsAll(page.Body.String(), fmt.Sprintf("copies_given_up_total{target=%q} 100\n", c.Target())))
	})
}

func TestLateCallKeepsItsItemsAndItsCallersValues(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c, items, seen := s.open(threeOwners, s.list()), []string{"key"}, make(chan string, 1)
		ctx := consistenthash.WithKey(t.Context(), "value")
		testkit.Must(t, fanout.Write(ctx, c.ClientConn, unaryMethod, 2, items, sameKey,
			func(ctx context.Context, backend string, part []string) error {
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
