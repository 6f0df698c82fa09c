package ringz

import (
	"context"
	"math/rand/v2"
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
			wantCause(t, causeFailing, "cache-2 failed 100% of its attempts", "with code Unavailable, while the rest failed 0%")
			wantNoText(t, "", "keys are uneven", "split")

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
	wantCause(t, causeFailing, "cache-0 failed 100%", "cache-1 and 1 other failed many too")
}

func TestFailuresOnEveryBackendAreNotGreen(t *testing.T) {
	f := startFleet(t, `{}`, caches(2))
	f.answerWith(codes.Internal, "cache-0", "cache-1")
	f.try(t, 300, distinctKeys)
	wantCause(t, causeFailing, "100% of attempts failed in the last", "with code Internal, and no backend stands out")
}

func TestAFailingBackendComesBeforeOneThatIsDown(t *testing.T) {
	f := startFleet(t, `{}`, caches(4))
	f.kill(t, "cache-0")
	f.answerWith(codes.Internal, "cache-1")
	f.try(t, 300, distinctKeys)
	wantCause(t, causeFailing, "cache-1 failed")
	wantText(t, getPage(t, Handler(), ""), "Also: cache-0 is down")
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
			if d := failingBackend(m.channel()); d != nil {
				t.Errorf("%d backends that each fail %v of %d attempts: %s", backends, rate, attempts, d.Summary)
			}
		}
	}
}
