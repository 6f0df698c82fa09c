package fanout_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestPartsGoWhereSingleCallsGoAndKeepTheirOrder(t *testing.T) {
	simulate(t, 5, func(t *testing.T, s *simulation) {
		s.statuses[s.ids[3]] = attr.Draining
		c := s.open(`{"methods":[{"name":"`+unaryMethod+`","keyHash":"xxhash"}]}`, s.list())
		s.kill(s.ids[1])
		b := batch{keys: append(testkit.Keys(100), "user-7")}

		single, want := b.sendSingly(t.Context(), c), map[string][]string{}
		for _, key := range b.keys {
			want[single.server[key]] = append(want[single.server[key]], key)
		}
		r := b.send(t.Context(), c)
		if r.err != nil || len(r.parts) != 3 {
			t.Fatalf("reached %d servers, want 3: %v", len(r.parts), r.err)
		}
		for server, parts := range r.parts {
			if len(parts) != 1 || !slices.Equal(parts[0], want[server]) {
				t.Errorf("%s got %q, want %q in one part", server, parts, want[server])
			}
		}
	})
}

func TestNoItemsNeedNoChannel(t *testing.T) {
	if err := fanout.ByKey(t.Context(), nil, unaryMethod, nil, sameKey, nil); err != nil {
		t.Error(err)
	}
}

func TestEmptyKeysFollowOnMissingKey(t *testing.T) {
	keys := append(make([]string, 200), "alice")
	for setting, servers := range map[string]int{"spread": 3, "hash": 1, "fail": 0} {
		runSimulated(t, setting, 3, func(t *testing.T, s *simulation) {
			r, reached := batch{keys: keys}.send(t.Context(), s.open(`{"onMissingKey":"`+setting+`"}`, s.list())), 0
			for _, parts := range r.parts {
				if slices.Contains(parts[0], "") {
					reached++
				}
			}
			if reached != servers || r.server["alice"] == "" {
				t.Errorf("empty keys reached %d servers, want %d; alice reached %q", reached, servers, r.server["alice"])
			}
			if setting == "fail" && (status.Code(r.err) != codes.Internal || !slices.Equal(failedBackends(t, r.err), []string{""})) {
				t.Errorf("got %v, want one INTERNAL failure with no backend", r.err)
			}
		})
	}
}

func TestKeysWithNoRouteFailWithTheirCause(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c, l := s.open(`{"failover":"none"}`, s.list()), s.keepLedger(nil)
		s.kill(s.ids[0])
		r := batch{keys: sampleKeys}.send(t.Context(), c)
		for _, key := range sampleKeys {
			if owner, sent := c.view().Owners(key)[0], len(l.servers[key]) > 0; sent == (owner == s.ids[0]) {
				t.Errorf("%s, owned by %s: sent is %v", key, owner, sent)
			}
		}
		wantError(t, r.err, codes.Unavailable, fmt.Sprintf(`owner is down and failover is "none"; backend %q`, s.ids[0]))
	})
}

func TestWhenAFailedPartIsSentAgain(t *testing.T) {
	const forTheMethod = `"methods":[{"name":"` + unaryMethod + `","retryElsewhere":`
	for _, tc := range []struct {
		name, config string
		code         codes.Code
		mayTry       int
	}{
		{"not by default", `{}`, codes.Unavailable, 1},
		{"not for another code", `{"retryElsewhere":true}`, codes.Internal, 1},
		{"not without failover", `{"retryElsewhere":true,"failover":"none"}`, codes.Unavailable, 1},
		{"not if the method says no", `{"retryElsewhere":true,` + forTheMethod + `false}]}`, codes.Unavailable, 1},
		{"among the owners", `{"retryElsewhere":true,"owners":2,"failover":"none"}`, codes.Unavailable, 2},
		{"as far as the limit", `{"retryElsewhere":true,"failoverLimit":2}`, codes.Unavailable, 3},
		{"until one answers", `{` + forTheMethod + `true}]}`, codes.Unavailable, 5},
	} {
		runSimulated(t, tc.name, 5, func(t *testing.T, s *simulation) {
			c, l := s.open(tc.config, s.list()), s.keepLedger(refusing(tc.code, s.ids[1:]...))
			keys, view := testkit.Keys(200), c.view()
			r := batch{keys: keys}.send(t.Context(), c)
			for _, key := range keys {
				needed, made := 1+slices.Index(slices.Collect(view.Order(key)), s.ids[0]), len(l.servers[key])
				if delivered := r.server[key] != ""; made != min(needed, tc.mayTry) || delivered != (needed <= tc.mayTry) {
					t.Fatalf("%s needs %d attempts and may make %d; it made %d, and delivered is %v", key, needed, tc.mayTry, made, delivered)
				}
			}
			for _, failure := range failuresIn(t, r.err) {
				last := slices.Collect(view.Order(keys[failure.Items[0]]))[tc.mayTry-1]
				if failure.Backend != last || status.Convert(failure.Err).Message() != last+" refuses" {
					t.Errorf("got %+v, want the refusal of %s", failure, last)
				}
			}
		})
	}
}

func TestRetriesEndWhenEveryBackendHasRefused(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		b, l := batch{keys: append(testkit.Keys(50), "")}, s.keepLedger(overloaded)
		b.send(t.Context(), s.open(`{"retryElsewhere":true}`, s.list()))
		for _, key := range b.keys {
			if attempts := len(l.servers[key]); attempts != 4 {
				t.Errorf("%q was sent %d times to 4 backends", key, attempts)
			}
		}
	})
}

func TestRetryDoesNotWaitForOtherParts(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c, ctx := s.open(`{"retryElsewhere":true}`, s.list()), testkit.Within(t, time.Minute)
		retried := make(chan struct{})
		var calls atomic.Int32
		testkit.Must(t, fanout.ByKey(ctx, c.ClientConn, unaryMethod, sampleKeys, sameKey, func(context.Context, []string) error {
			switch calls.Add(1) {
			case 3:
				return fmt.Errorf("wrapped: %w", status.Error(codes.Unavailable, "not now"))
			case 4:
				close(retried)
			}
			select {
			case <-retried:
			case <-ctx.Done():
			}
			return ctx.Err()
		}))
	})
}

func TestCallMayChangeItsPart(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		c, keys := s.open(`{"retryElsewhere":true}`, s.list()), slices.Clone(sampleKeys)
		s.answerWith(refusing(codes.Unavailable, s.ids[2]))
		var mu sync.Mutex
		var delivered []string
		err := fanout.ByKey(t.Context(), c.ClientConn, unaryMethod, keys, sameKey, func(ctx context.Context, part []string) error {
			_, err := c.reach(ctx)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				delivered = append(delivered, part...)
			}
			clear(append(part, "one more"))
			clear(part)
			return err
		})
		if slices.Sort(delivered); err != nil || !slices.Equal(keys, sampleKeys) || !slices.Equal(delivered, setOf(keys)) {
			t.Errorf("got %v; delivered %q of %q", err, delivered, keys)
		}
	})
}

func TestLazyChannelDialsOnlyTheBackendsOfItsKeys(t *testing.T) {
	simulate(t, 10, func(t *testing.T, s *simulation) {
		r := batch{keys: testkit.Keys(3)}.send(t.Context(), s.newChannel(`{"connect":"lazy"}`, "", s.list()))
		s.wantAllAtOwners(r, s.ids...)
		spare := 0
		for id, server := range s.servers {
			if len(r.parts[id]) == 0 {
				spare += server.Connections()
			} else if server.Connections() != 1 || len(r.parts[id]) != 1 {
				t.Errorf("%s has %d connections for %d parts", id, server.Connections(), len(r.parts[id]))
			}
		}
		if spare > 1 {
			t.Errorf("%d connections had no part, want only the one that a lazy channel keeps", spare)
		}
	})
}

func TestEveryItemIsAccountedForUnderChurnAndKills(t *testing.T) {
	for _, config := range []string{`{}`, `{"retryElsewhere":true}`,
		`{"retryElsewhere":true,"owners":2,"failoverLimit":1,"connect":"lazy"}`} {
		runSimulated(t, config, 6, func(t *testing.T, s *simulation) {
			c, random := s.open(config, s.list()), rand.New(rand.NewPCG(10, 11))
			// Servers hold each call a while, so that faults fall inside batches.
			l := s.keepLedger(func(context.Context, string) error {
				time.Sleep(90 * time.Millisecond)
				return nil
			})
			var stop atomic.Bool
			var batches, failed atomic.Int32
			var senders sync.WaitGroup
			for range 3 {
				senders.Go(func() {
					for ; !stop.Load(); time.Sleep(10 * time.Millisecond) {
						b, n := batch{}, batches.Add(1)
						for _, key := range sampleKeys[:30] {
							b.keys = append(b.keys, fmt.Sprint(key, "-", n))
						}
						failed.Add(int32(len(b.send(t.Context(), c).failed)))
					}
				})
			}
			for range 30 {
				list, victim := s.list(), s.ids[random.IntN(len(s.ids))]
				random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
				list[0] = attr.SetStatus(list[0], attr.Status(random.IntN(3)))
				c.mustUpdate(list[:2+random.IntN(5)]...)
				s.servers[victim].Kill()
				s.start(victim)
			}
			stop.Store(true)
			senders.Wait()
			s.settle()
			resent := slices.ContainsFunc(slices.Collect(maps.Values(l.servers)), func(servers []string) bool { return len(servers) > 1 })
			if config == `{}` && resent {
				t.Error("an item was sent twice without retryElsewhere")
			}
			if failed.Load() == 0 && !resent {
				t.Error("no batch met a fault")
			}
		})
	}
}
