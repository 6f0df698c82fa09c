package ringz

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestFailuresEverywhereComeBeforeAHotKey(t *testing.T) {
	f := startFleet(t, `{"hotKeys":true}`, caches(5))
	f.answerWith(codes.Internal, slices.Collect(maps.Keys(f.servers))...)
	f.try(t, 3000, everyFifth("celebrity"))
	wantFindings(t, "failing bad", "hotKey warn")
	wantCause(t, causeFailing, "All calls are failing", "with code Internal")
	if d := getChannel(t, "").Diagnosis; d.Remedy != "" || !strings.Contains(d.Also, `One hot key, "celebrity"`) {
		t.Errorf("diagnosis is %+v, want no remedy for a cause that is unknown, and then the key", d)
	}
}

func TestNamesABackendThatShedsLoadOrRefusesCredentials(t *testing.T) {
	for _, code := range []codes.Code{codes.ResourceExhausted, codes.Unauthenticated} {
		t.Run(code.String(), func(t *testing.T) {
			f := startFleet(t, `{}`, caches(5))
			f.answerWith(code, "cache-2")
			f.try(t, 300, distinctKeys)
			wantFindings(t, "failing bad")
			wantCause(t, causeFailing, "cache-2 failed", "with code "+code.String())
		})
	}
}

func (f fleet) hangCallsTo(ids ...string) {
	for _, id := range ids {
		f.servers[id].OnCall(func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
	}
}

func TestHandlersThatHangAreNamedAfterAFewTimeouts(t *testing.T) {
	onTheClock(t, `{}`, func(t *testing.T, f *timedFleet) {
		f.run(t, 40*time.Second, distinctKeys)
		wantFindings(t, "none good")
		f.hangCallsTo("cache-2")
		for getChannel(t, "").Backends[2].FailedAttempts["DeadlineExceeded"] < minFailures {
			f.run(t, 200*time.Millisecond, distinctKeys)
		}
		wantFindings(t, "failing bad")
		wantCause(t, causeFailing, "cache-2 failed its last", "with code DeadlineExceeded")
	})
}

func TestAWholeFleetThatStartsToFailIsNamedPromptly(t *testing.T) {
	onTheClock(t, `{}`, func(t *testing.T, f *timedFleet) {
		f.run(t, 40*time.Second, distinctKeys)
		f.answerWith(codes.Unavailable, slices.Collect(maps.Keys(f.servers))...)
		f.run(t, 2*time.Second, distinctKeys)
		wantCause(t, causeFailing, "with code Unavailable")
		f.run(t, 6*time.Second, distinctKeys)
		wantFindings(t, "failing bad")
		wantCause(t, causeFailing, "All calls are failing")
	})
}

func TestABackendThatAnswersAgainIsToldAsPast(t *testing.T) {
	for name, fault := range map[string]func(*testing.T, *timedFleet) (mend func()){
		"frozen": func(_ *testing.T, f *timedFleet) func() { return f.network.Freeze("cache-2:1") },
		"hung": func(_ *testing.T, f *timedFleet) func() {
			f.hangCallsTo("cache-2")
			return func() { f.answerWith(codes.OK, "cache-2") }
		},
		"failing, and restarted": func(t *testing.T, f *timedFleet) func() {
			f.answerWith(codes.Internal, "cache-2")
			return func() {
				f.servers["cache-2"].Kill()
				f.servers["cache-2"] = f.network.Serve(t, "cache-2:1")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onTheClock(t, `{}`, func(t *testing.T, f *timedFleet) {
				f.run(t, 20*time.Second, distinctKeys)
				mend := fault(t, f)
				f.run(t, 10*time.Second, distinctKeys)
				mend()
				f.run(t, 7*time.Second, distinctKeys)
				for _, finding := range getChannel(t, "").Findings {
					if !finding.Over || !strings.Contains(finding.Summary, "cache-2") {
						t.Errorf("want only findings about cache-2 that are over, and got %+v", finding)
					}
				}
				for n := range getPage(t, Handler(), "").Descendants() {
					if class := attribute(n, "class"); strings.HasSuffix(class, " bad") || class == "error" {
						t.Errorf("%q is still red", textOf(n))
					}
				}
			})
		})
	}
}

// Each backend has about 200 keys. Its load can pass 1.2 when the ring and the keys both favor it a little.
func TestAThousandKeysOnFiveBackendsGetNoFalseRemedy(t *testing.T) {
	random, uneven := rand.New(rand.NewPCG(1, 2)), 0
	for range 110 {
		m := newModelWith(t, `"hotKeys":true`, endpointsOf(randomFleet(random, 5, 1)))
		m.sendKeys(random, 1000, 50)
		c := m.channel()
		busiest := busiestFirst(c.Backends)[0]
		if busiest.Load >= unevenLoad {
			uneven++
		}
		for _, f := range findAll(c) {
			advisesOnRing := strings.Contains(f.Remedy, "ring")
			if f.Cause != causeNone && f.Cause != causeLopsidedRing || advisesOnRing && busiest.RingShare < noticeablyUneven*busiest.FairShare {
				t.Errorf("with %.2f of the ring on the busiest backend, the page says %+v", busiest.RingShare, f)
			}
		}
	}
	if uneven < 5 {
		t.Errorf("only %d fleets were uneven enough to show anything", uneven)
	}
}

func TestCallsThatLoseTheirKeyAreNamedAtTheirPresentRate(t *testing.T) {
	for _, healthy := range []time.Duration{2 * time.Minute, 15*time.Minute + 3*time.Second} {
		onTheClock(t, `{}`, func(t *testing.T, f *timedFleet) {
			f.runPicks(t, healthy, distinctKeys)
			noKey := func(int) string { return "" }
			f.runPicks(t, time.Second, noKey)
			wantCause(t, causeNoKey)
			f.runPicks(t, 8*time.Second, noKey)
			wantCause(t, causeNoKey, "100% of attempts in the last")
		})
	}
}

func TestAFaultIsNotOverBecauseCallersHaveStopped(t *testing.T) {
	onTheClock(t, `{}`, func(t *testing.T, f *timedFleet) {
		f.answerWith(codes.Unavailable, "cache-2")
		f.run(t, 30*time.Second, distinctKeys)
		for _, pause := range []time.Duration{15 * time.Second, 2 * time.Minute, 20 * time.Minute} {
			time.Sleep(pause)
			wantFindings(t, "failing warn")
			wantCause(t, causeFailing, "cache-2 failed its last", "There have been no calls since")
			wantNoText(t, "", "stopped")
		}
	})
}

func TestMissingKeysAndBadKeysAreBothNamedWithTheirHeaders(t *testing.T) {
	for config, want := range map[string][]string{
		`{"header":"user","indicesHeader":"x-indices"}`:                       {"badKey bad", "noKey warn"},
		`{"header":"user","indicesHeader":"x-indices","onMissingKey":"fail"}`: {"noKey bad", "badKey bad"},
	} {
		t.Run(config, func(t *testing.T) {
			f := startFleet(t, config, caches(3))
			for i := range 400 {
				headers := []string{"user", distinctKeys(i)}
				if i%20 < 4 {
					headers = nil
				} else if i%20 < 7 {
					headers = append(headers, "x-indices", "first")
				}
				_, _ = testkit.Call(metadata.AppendToOutgoingContext(t.Context(), headers...), f.conn) // The page is to tell what failed.
			}
			wantFindings(t, want...)
			wantText(t, getPage(t, Handler(), ""), "20% of attempts", `header "user"`, "15% of attempts", `header "x-indices" is "first"`)
		})
	}
}

func TestADrainedZoneAndUnevenZonesAreBothNamed(t *testing.T) {
	endpoints := withStatus(inZones(endpointsOf(caches(6)), "a", "b", "c", "c", "c", "c"), attr.Draining, 0)
	startOnOneServer(t, `{"owners":3,"zone":"a"}`, endpoints).pick(t, 1000, distinctKeys)
	wantFindings(t, "unevenOwners warn", "leavingZone warn")
	wantText(t, getPage(t, Handler(), ""), "The zones are uneven", `Calls are leaving zone "a"`)
}

func TestAdviceForRingHashCanWork(t *testing.T) {
	for sizes, want := range map[string]string{
		`"minRingSize":1024`:                      "Raise minRingSize, up to",
		`"minRingSize":512,"maxRingSize":512`:     "Raise minRingSize and maxRingSize",
		`"minRingSize":4096`:                      "stops at 4,096 points",
		`"minRingSize":10000,"maxRingSize":20000`: "stops at 4,096 points",
	} {
		m := newModelWith(t, `"placement":"ring_hash",`+sizes, endpointsOf(caches(100)))
		m.sendKeys(rand.New(rand.NewPCG(1, 2)), 100_000, 1)
		d := m.diagnose()
		if d.Cause != causeLopsidedRing || !strings.Contains(d.Remedy, want) || strings.Contains(d.Remedy, "Raise") != strings.Contains(want, "Raise") {
			t.Errorf("with %s the diagnosis is %+v, want %q", sizes, d, want)
		}
		shown := textOf(getPage(t, m, "?key=k"))
		for _, setting := range []string{"replicas", "keyHash", "key hash", "Shard size"} {
			if strings.Contains(shown, setting) {
				t.Errorf("with %s the page speaks of %s", sizes, setting)
			}
		}
	}
}

func TestAFewKeylessCallsThatOverloadOneBackendOfManyAreNamed(t *testing.T) {
	m := newModelWith(t, `"onMissingKey":"hash"`, endpointsOf(caches(200)))
	m.sendKeys(rand.New(rand.NewPCG(1, 2)), 50_000, 1)
	m.Backends[7].Recent.Picks.NoKey = 1000
	if d := m.diagnose(); d.Cause != causeNoKey {
		t.Errorf("diagnosis is %+v, want the calls with no key", d)
	}
}

// slowDown makes one server take 250 ms, and the others 3.
func (f *timedFleet) slowDown(slow string) {
	for id, server := range f.servers {
		delay := 3 * time.Millisecond
		if id == slow {
			delay = 250 * time.Millisecond
		}
		server.OnCall(func(context.Context) error {
			time.Sleep(delay)
			return nil
		})
	}
}

func TestNamesARestingOwnerAndDoesNotBlameTheKeys(t *testing.T) {
	onTheClock(t, `{"owners":2,"hotKeys":true}`, func(t *testing.T, f *timedFleet) {
		f.slowDown("cache-2")
		f.call(t, 2000, distinctKeys)
		wantFindings(t, "resting warn")
		wantCause(t, causeResting, "cache-2 is resting")
		if got := listed(getPage(t, Handler(), "?state=resting")); !slices.Equal(got, []string{"cache-2"}) {
			t.Errorf("the backends that rest are %v", got)
		}
	})
}

func TestARestingOwnerDoesNotHideABusyKey(t *testing.T) {
	onTheClock(t, `{"owners":2}`, func(t *testing.T, f *timedFleet) {
		f.slowDown("cache-2")
		key := keyOwnedBy(t, "cache-2")
		f.call(t, 1000, func(int) string { return key })
		wantFindings(t, "unevenKeys warn", "resting warn")
	})
}

func TestDoesNotSayThatCallsAvoidOwnersWhenAllRest(t *testing.T) {
	onTheClock(t, `{"owners":3}`, func(t *testing.T, f *timedFleet) {
		f.answerWith(codes.Internal, slices.Collect(maps.Keys(f.servers))...)
		f.try(t, 100, distinctKeys)
		wantFindings(t, "failing bad", "resting warn")
		wantText(t, shownFindings(t)[1], "so they still get them")
	})
}

func TestHedgesAreNotCalledRetries(t *testing.T) {
	onTheClock(t, `{"hedge":{"delay":"12ms"}}`, func(t *testing.T, f *timedFleet) {
		f.slowDown("cache-2")
		f.call(t, 200, distinctKeys)
		wantCause(t, causeRetry, "were hedges that went elsewhere")
		wantNoText(t, "", "after failing")
		time.Sleep(time.Second) // for the slow handlers to end
	})
}

func TestAHotKeyThatHasStoppedDoesNotHideTheNext(t *testing.T) {
	m := newModelWith(t, `"hotKeys":true`, endpointsOf(caches(20)))
	m.sendKeys(rand.New(rand.NewPCG(1, 2)), 9000, 1)
	m.sendHotKey("earlier", 600, 10_000)
	m.sendHotKey("present", 400, 10_000)
	m.HotKeys[0].Stopped = true
	if d := m.diagnose(); d.Over || !strings.Contains(d.Summary, `"present"`) {
		t.Errorf("diagnosis is %+v, want the key that is still hot", d)
	}
}
