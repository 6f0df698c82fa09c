package ringz

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

// A timedFleet is five real servers in memory, on a synctest clock.
type timedFleet struct {
	fleet
	network *memnet.Faulty
	sent    int
}

func onTheClock(t *testing.T, config string, test func(*testing.T, *timedFleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &timedFleet{fleet: fleet{servers: make(map[string]*testkit.Server)}, network: memnet.NewFaulty(t)}
		var endpoints []resolver.Endpoint
		for _, m := range caches(5) {
			f.servers[m.ID] = f.network.Serve(t, m.ID+":1")
			endpoints = append(endpoints, endpoint(m, m.ID+":1"))
		}
		f.conn, _ = dial(t, "cache", testkit.ServiceConfig(config), endpoints, f.network.DialOption())
		time.Sleep(time.Second)
		test(t, f)
	})
}

// run makes ten calls a second, each with a deadline of one.
func (f *timedFleet) run(t *testing.T, duration time.Duration, key func(int) string) {
	const interval = 100 * time.Millisecond
	for range duration / interval {
		ctx, cancel := context.WithTimeout(consistenthash.WithKey(t.Context(), key(f.sent)), time.Second)
		f.sent++
		go func() {
			defer cancel()
			_, _ = testkit.Call(ctx, f.conn) // The page is to tell what failed.
		}()
		time.Sleep(interval)
	}
}

// runPicks is run for calls whose results do not matter, at less cost.
func (f *timedFleet) runPicks(t *testing.T, duration time.Duration, key func(int) string) {
	for range duration / time.Second {
		for range 10 {
			ctx := consistenthash.WithKey(t.Context(), key(f.sent))
			f.sent++
			_ = f.conn.Invoke(ctx, unaryCall, nil, nil, grpc.PerRPCCredentials(neverSent{}))
		}
		time.Sleep(time.Second)
	}
}

func TestWhatHasStoppedIsToldInThePast(t *testing.T) {
	for name, test := range map[string]struct {
		config, key string
		want        cause
		says        string
	}{
		"a hot key":              {`{"hotKeys":true}`, "celebrity", causeHotKey, `"celebrity", made about`},
		"a hot key, not tracked": {`{}`, "celebrity", causeUnevenKeys, "Load was uneven"},
		"keyless calls":          {`{}`, "", causeNoKey, "had no key"},
		"keyless calls, refused": {`{"onMissingKey":"fail"}`, "", causeNoKey, "for having no key"},
	} {
		t.Run(name, func(t *testing.T) {
			onTheClock(t, test.config, func(t *testing.T, f *timedFleet) {
				f.runPicks(t, 150*time.Second, everyOther(test.key))
				wantCause(t, test.want, test.says)
				wantNoText(t, "", "That has stopped")

				f.runPicks(t, 3*time.Minute, distinctKeys)
				wantCause(t, test.want, test.says, "That has stopped")

				f.runPicks(t, 30*time.Second, everyOther(test.key))
				wantCause(t, test.want, test.says)
				wantNoText(t, "", "That has stopped", "no calls since")

				time.Sleep(3 * time.Minute)
				wantCause(t, test.want, test.says, "There have been no calls since")
			})
		})
	}
}

func TestWhatHasStoppedHidesNothingThatGoesOn(t *testing.T) {
	onTheClock(t, `{"onMissingKey":"fail"}`, func(t *testing.T, f *timedFleet) {
		f.runPicks(t, 30*time.Second, func(int) string { return "" })
		f.runPicks(t, 150*time.Second, everyFifth("celebrity"))
		wantFindings(t, "unevenKeys warn", "noKey quiet")
	})
}

func TestAFailingBackendIsNamedAtOnceOnAQuietChannelAndThenInThePast(t *testing.T) {
	onTheClock(t, `{}`, func(t *testing.T, f *timedFleet) {
		f.runPicks(t, 5*time.Minute, distinctKeys)
		f.answerWith(codes.Unavailable, "cache-2")
		f.run(t, 10*time.Second, distinctKeys)
		wantCause(t, causeFailing, "cache-2 failed")
		f.run(t, time.Minute, distinctKeys)
		wantNoText(t, "", "That has stopped")

		f.answerWith(codes.OK, "cache-2")
		f.run(t, 10*time.Second, distinctKeys)
		wantCause(t, causeFailing, "cache-2 failed", "That has stopped")
	})
}

func TestNamesABackendThatWentSilent(t *testing.T) {
	for config, want := range map[string]cause{`{}`: causeFailover, `{"failover":"none"}`: causeUnavailable} {
		t.Run(config, func(t *testing.T) {
			onTheClock(t, config, func(t *testing.T, f *timedFleet) {
				f.run(t, 20*time.Second, distinctKeys)
				thaw := f.network.Freeze("cache-2:1")
				f.run(t, 20*time.Second, distinctKeys)
				wantCause(t, want, "is down")
				wantText(t, getPage(t, Handler(), ""), "cache-2 went silent")
				wantText(t, getPage(t, Handler(), ""), "DeadlineExceeded. Went silent")
				if b := getChannel(t, "").Backends[2]; b.Silences != 1 {
					t.Errorf("the JSON has %+v, want one silence", b)
				}

				thaw()
				f.runPicks(t, 3*time.Minute, distinctKeys)
				wantText(t, getPage(t, Handler(), ""), "cache-2 went silent")
				wantNoText(t, "", "is down")
			})
		})
	}
}

func TestAHotKeyThatHasStoppedIsMarked(t *testing.T) {
	f := startFleet(t, `{"hotKeys":true}`, caches(5))
	f.pick(t, 3000, func(i int) string { return []string{"celebrity", distinctKeys(i)}[i%2] })
	wantNoText(t, "", "stopped")
	f.pick(t, 1500, distinctKeys)
	wantCause(t, causeHotKey, `"celebrity", made about`, "That has stopped")
	wantText(t, getPage(t, Handler(), ""), "celebrity stopped")
}

func TestNamesABackendWhoseConnectionAloneWentSilent(t *testing.T) {
	onTheClock(t, `{}`, func(t *testing.T, f *timedFleet) {
		f.run(t, time.Minute, distinctKeys)
		f.network.Forget("cache-2:1")
		f.runPicks(t, 2*time.Minute, distinctKeys)
		wantCause(t, causeFailing, "cache-2 went silent", "and answers again")
	})
}

func TestNamesAFrozenBackendWhileCallsStillWaitForIt(t *testing.T) {
	onTheClock(t, `{}`, func(t *testing.T, f *timedFleet) {
		f.run(t, 20*time.Second, distinctKeys)
		defer f.network.Freeze("cache-2:1")()
		for range 50 {
			if getChannel(t, "").Backends[2].Silences == 0 {
				f.run(t, 200*time.Millisecond, distinctKeys)
			}
		}
		wantCause(t, causeFailing, "cache-2 went silent", "has answered nothing since")
		wantText(t, getPage(t, Handler(), "?key="+keyOwnedBy(t, "cache-2")), "wait for cache-2, which has gone silent")
	})
}

func TestAnOldPauseIsNotBlamedForABackendThatDies(t *testing.T) {
	onTheClock(t, `{}`, func(t *testing.T, f *timedFleet) {
		f.run(t, 5*time.Second, distinctKeys)
		thaw := f.network.Freeze("cache-2:1")
		f.run(t, 4*time.Second, distinctKeys)
		thaw()
		f.run(t, 10*time.Second, distinctKeys)
		wantText(t, getPage(t, Handler(), ""), "cache-2 went silent", "answers again")
		f.servers["cache-2"].Kill()
		f.run(t, 5*time.Second, distinctKeys)
		wantCause(t, causeFailover, "cache-2 is down")
	})
}
