package ringz

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/traffic"
)

func (f fleet) answerWith(code codes.Code, ids ...string) {
	for _, id := range ids {
		f.servers[id].OnCall(func(context.Context) error { return status.Error(code, "as the test asked") })
	}
}

func TestNamesABackendThatFailsItsAttempts(t *testing.T) {
	for _, config := range []string{`{}`, `{"retryElsewhere":true}`} {
		t.Run(config, func(t *testing.T) {
			f := startFleetWith(t, withRetries(config), caches(5))
			f.answerWith(codes.Unavailable, "cache-2")
			f.try(t, 500, distinctKeys)
			wantCause(t, causeFailing, "cache-2 failed its last", "with code Unavailable, while the rest failed 0%")
			wantNoText(t, "", "uneven", "split")

			b := getChannel(t, "").Backends[2]
			attempts := b.RecentPicks["total"]
			if b.RecentFailedAttempts["Unavailable"] != attempts || b.FailedAttempts["Unavailable"] != attempts {
				t.Errorf("the JSON has %+v, want every attempt to have failed", b)
			}
			wantText(t, getPage(t, Handler(), ""), "Recent failed attempts: "+commas(attempts)+" Unavailable")
		})
	}
}

func TestCodesThatPointAtTheRequestAreNoFailure(t *testing.T) {
	f := startFleet(t, `{}`, caches(3))
	f.answerWith(codes.NotFound, "cache-1")
	f.try(t, 600, distinctKeys)
	wantCause(t, causeNone)
}

func TestFailingBackendsDoNotHideEachOther(t *testing.T) {
	f := startFleet(t, `{}`, caches(5))
	f.answerWith(codes.Internal, "cache-0", "cache-1", "cache-2")
	f.try(t, 300, distinctKeys)
	wantCause(t, causeFailing, "cache-0 failed its last", "cache-1 and 1 other failed many too")
}

func TestFailuresOnEveryBackendAreNotGreen(t *testing.T) {
	f := startFleet(t, `{}`, caches(2))
	for _, server := range f.servers {
		var calls atomic.Int32
		server.OnCall(func(context.Context) error {
			if calls.Add(1)%4 == 0 {
				return status.Error(codes.Internal, "as the test asked")
			}
			return nil
		})
	}
	f.try(t, 400, distinctKeys)
	wantCause(t, causeFailing, "25% of attempts in the last", "failed, with code Internal, on cache-0 and 1 other")
	wantFindings(t, "failing bad")
}

func TestFailuresOnEveryBackendDoNotHideOneThatFailsAll(t *testing.T) {
	f := startFleet(t, `{}`, caches(5))
	for _, server := range f.servers {
		var calls atomic.Int32
		server.OnCall(func(context.Context) error {
			if calls.Add(1)%2 == 0 {
				return status.Error(codes.Internal, "as the test asked")
			}
			return nil
		})
	}
	f.answerWith(codes.Unavailable, "cache-1")
	f.try(t, 500, distinctKeys)
	wantFindings(t, "failing bad", "failing bad")
	wantCause(t, causeFailing, "most often with code Internal")
	wantText(t, shownFindings(t)[1], "cache-1 failed its last", "with code Unavailable")
}

func TestAFailingBackendComesBeforeOneThatIsDown(t *testing.T) {
	f := startFleet(t, `{}`, caches(4))
	f.kill(t, "cache-0")
	f.answerWith(codes.Internal, "cache-1")
	f.try(t, 300, distinctKeys)
	wantCause(t, causeFailing, "cache-1 failed")
	wantFindings(t, "failing bad", "failover warn")
}

func TestFailuresThatFallByChanceBlameNoBackend(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, backends := range []int{2, 5, 50, 1000} {
		m := newModel(t, caches(backends), 4)
		for range min(40, 10_000/backends) {
			attempts, rate := oneOf(random, 3, 10, 30, 100), oneOf(random, 0.01, 0.05, 0.2, 0.5)
			for i := range m.Backends {
				var results traffic.ResultCounter
				for range attempts {
					if random.Float64() < rate {
						results.AttemptEnded(codes.Internal)
					} else {
						results.AttemptEnded(codes.OK)
					}
				}
				b := &m.Backends[i]
				b.Recent = traffic.Counts{Picks: traffic.Picks{Owner: uint64(attempts)}, Failed: results.Failed()}
				b.Latest, b.Streak = b.Recent, results.Streak()
			}
			if d := failingBackends(m.channel()); d != nil {
				t.Errorf("%d backends that each fail %v of %d attempts: %s", backends, rate, attempts, d.Summary)
			}
		}
	}
}
