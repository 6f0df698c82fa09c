package policy

import (
	"context"
	"errors"
	"testing"
	"time"

	"google.golang.org/grpc/balancer"
)

func TestCallWaitsForAConnectingOwnerForAtMostHalfItsDeadline(t *testing.T) {
	for name, tc := range map[string]struct{ deadline, stillWaits, hasGone time.Duration }{
		"a short deadline": {200 * time.Millisecond, 74 * time.Millisecond, 100 * time.Millisecond},
		"a long deadline":  {time.Minute, 499 * time.Millisecond, 500 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, `{}`, func(t *testing.T, f *fixture) {
				f.list("a:1", "b:1")
				order := f.orderOf("key")
				f.list(order[1])
				f.pass(time.Second)
				f.Ignores = func(string) bool { return true }
				f.list(order...)

				ctx, cancel := context.WithTimeout(withKey(t.Context(), "key"), tc.deadline)
				defer cancel()
				_, _ = f.Route(ctx)
				f.pass(tc.stillWaits)
				waitedOn := f.State().Picker
				if got, err := f.Route(ctx); !errors.Is(err, balancer.ErrNoSubConnAvailable) {
					t.Fatalf("after %v the call went to %q: %v", tc.stillWaits, got, err)
				}
				f.pass(tc.hasGone - tc.stillWaits)
				if f.State().Picker == waitedOn {
					t.Error("there is no new picker, so gRPC would not pick again")
				}
				if got, err := f.Route(ctx); got != order[1] {
					t.Errorf("after %v the call went to %q: %v", tc.hasGone, got, err)
				}
			})
		})
	}
}

func TestAlarmRingsAtTheEarliestTimeAskedForAndNotAfterItStops(t *testing.T) {
	withFixture(t, `{}`, func(t *testing.T, f *fixture) {
		rang := make(chan time.Duration, 10)
		clock := f.balancer.conns.Clock
		a := alarm{clock: clock, run: func() { rang <- clock.Now() }}
		for _, at := range []time.Duration{3 * time.Second, time.Second, 2 * time.Second} {
			a.noLaterThan(at)
		}
		f.pass(5 * time.Second)
		a.noLaterThan(6 * time.Second)
		a.stop()
		a.noLaterThan(5500 * time.Millisecond)
		f.pass(time.Minute)
		if times, first := len(rang), <-rang; times != 1 || first != time.Second {
			t.Errorf("it rang %d times, first at %v", times, first)
		}
	})
}
