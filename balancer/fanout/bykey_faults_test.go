package fanout_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestFirstBatchLosesNothingToABackendThatDoesNotConnect(t *testing.T) {
	const grace = 500 * time.Millisecond
	for fault, longest := range map[string]time.Duration{"refuses": 0, "is silent": grace} {
		for _, kind := range []string{"new", "woken", "lazy"} {
			runSimulated(t, kind+" channel, one "+fault, 5, func(t *testing.T, s *simulation) {
				config := `{}`
				if kind == "lazy" {
					config = `{"connect":"lazy"}`
				}
				c := s.newChannel(config, "", s.list(), grpc.WithIdleTimeout(time.Minute))
				if kind == "woken" {
					s.warm(c)
					pass(3 * time.Minute)
				}
				s.kill(s.ids[0])
				if fault == "is silent" {
					acceptSilently(s.Listen(t, s.ids[0]))
				}
				if c.GetState() != connectivity.Idle {
					t.Fatalf("the channel is %v", c.GetState())
				}

				b, l := batch{keys: testkit.Keys(500)}, s.keepLedger(nil)
				r := b.send(t.Context(), c)
				s.wantAllAtOwners(r, s.ids[1:]...)
				l.wantEachOnce(t, b.keys)
				t.Logf("took %v, in %d calls", r.took, l.total)
				if r.took > longest {
					t.Errorf("took %v, want at most %v", r.took, longest)
				}
			})
		}
	}
}

// acceptSilently keeps each connection open, and says nothing, until the listener closes.
func acceptSilently(listener net.Listener) {
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			defer conn.Close()
		}
	}()
}

func TestPartsThatAreYetToBeSentFollowAFleetThatShrinks(t *testing.T) {
	simulate(t, 30, func(t *testing.T, s *simulation) {
		c, l := s.open(`{}`, s.list()), s.keepLedger(nil)
		time.AfterFunc(50*time.Millisecond, func() { c.mustUpdate(s.list(s.ids[10:]...)...) })
		b := batch{keys: testkit.Keys(1000), delay: 100 * time.Millisecond}
		r := b.send(t.Context(), c)
		l.wantEachOnce(t, b.keys)
		s.wantAllAtOwners(r, s.ids[10:]...)
	})
}

func TestItemsWithNoKeyStayInTheirPartWhileItsBackendTakesThem(t *testing.T) {
	for _, status := range []attr.Status{attr.Serving, attr.Draining} {
		runSimulated(t, status.String(), 6, func(t *testing.T, s *simulation) {
			c, l := s.open(`{}`, s.list(s.ids[:5]...)), s.keepLedger(nil)
			// The new list outdates the view, so the picker looks at each item again.
			s.statuses[s.ids[0]] = status
			time.AfterFunc(time.Second/2, func() { c.mustUpdate(s.list()...) })
			testkit.Must(t, batch{keys: make([]string, 500), delay: time.Second}.send(t.Context(), c).err)
			if status == attr.Serving && (l.total != 5 || l.calls[s.ids[5]] > 0) || status == attr.Draining && l.calls[s.ids[0]] > 0 {
				t.Errorf("the calls were %v", l.calls)
			}
		})
	}
}

func TestItemsWithNoKeyLeaveABackendThatHasLeftTheirShard(t *testing.T) {
	simulate(t, 6, func(t *testing.T, s *simulation) {
		// The shard of the tenant "key" is the first in ids that are listed.
		c, l := s.open(`{}`, s.list(s.ids[1:]...)), s.keepLedger(nil)
		time.AfterFunc(time.Second/2, func() { c.mustUpdate(s.list()...) })
		ctx := consistenthash.WithShard(t.Context(), "key", 2)
		testkit.Must(t, batch{keys: make([]string, 100), delay: time.Second}.send(ctx, c).err)
		wantSet(t, "the calls reached", l.servers[""], s.ids[:2]...)
	})
}

func TestPartStaysIfItsFunctionHadSentAnotherCall(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(`{}`, s.list())
		err := fanout.ByKey(t.Context(), c.ClientConn, unaryMethod, []string{"key"}, sameKey, func(ctx context.Context, _ []string) error {
			if _, err := c.reach(ctx); err != nil {
				return err
			}
			s.kill(s.ids[0])
			return c.callAimed(ctx, "")
		})
		wantError(t, err, codes.Unavailable, "no longer goes to")
		wantSet(t, "the calls reached", s.takeReached(), s.ids[0])
	})
}

func TestPartThatWaitsForReadyLeavesABackendThatIsDelisted(t *testing.T) {
	for name, wait := range map[string]struct {
		methodFields string
		options      []grpc.CallOption
	}{
		"by the service config": {methodFields: waitsForReady},
		"by a call option":      {options: []grpc.CallOption{grpc.WaitForReady(true)}},
	} {
		for config, want := range map[string]time.Duration{`{}`: time.Second, `{"failover":"none"}`: 5 * time.Second} {
			for _, diesAfter := range []time.Duration{0, time.Second / 2} {
				runSimulated(t, fmt.Sprint(name, config, diesAfter), 5, func(t *testing.T, s *simulation) {
					c := s.warm(s.newChannel(config, wait.methodFields, s.list()))
					if diesAfter == 0 {
						s.kill(s.ids[0])
					} else {
						time.AfterFunc(diesAfter, s.servers[s.ids[0]].Kill)
					}
					defer time.AfterFunc(5*time.Second, func() { c.mustUpdate(s.list(s.ids[1:]...)...) }).Stop()
					r := batch{keys: testkit.Keys(500), delay: time.Second, options: wait.options}.send(testkit.Within(t, time.Hour), c)
					s.wantAllAtOwners(r, s.ids[1:]...)
					if r.took != want {
						t.Errorf("took %v, want %v", r.took, want)
					}
				})
			}
		}
	}
}

func TestRetriesGoInMergedRoundsOfFiveAttempts(t *testing.T) {
	for name, methodFields := range map[string]string{"alone": "", "beside a retry policy": fiveAttempts} {
		runSimulated(t, name, 100, func(t *testing.T, s *simulation) {
			c := s.warm(s.newChannel(`{"retryElsewhere":true}`, methodFields, s.list()))
			b, l := batch{keys: testkit.Keys(1000)}, s.keepLedger(overloaded)
			r := b.send(t.Context(), c)
			wantError(t, r.err, codes.Unavailable, "overloaded")
			view := c.view()
			for _, key := range b.keys {
				if want := slices.Collect(view.Order(key))[:5]; !slices.Equal(l.servers[key], want) {
					t.Fatalf("%s reached %v, want %v", key, l.servers[key], want)
				}
			}
			t.Logf("%d calls", l.total)
			if most := slices.Max(slices.Collect(maps.Values(l.calls))); most > 5 {
				t.Errorf("a backend had %d calls in 5 rounds", most)
			}
		})
	}
}

func TestRetryPolicyKeepsAPartThatHasNowhereElseToGo(t *testing.T) {
	for _, config := range []string{`{}`, `{"retryElsewhere":true,"failoverLimit":0}`} {
		runSimulated(t, config, 3, func(t *testing.T, s *simulation) {
			c := s.warm(s.newChannel(config, fiveAttempts, s.list()))
			l := s.keepLedger(overloaded)
			wantError(t, batch{keys: []string{"key"}}.send(t.Context(), c).err, codes.Unavailable, "overloaded")
			if want := slices.Repeat(s.ids[:1], 5); !slices.Equal(l.servers["key"], want) {
				t.Errorf("reached %v, want %v", l.servers["key"], want)
			}
		})
	}
}

func TestPartWhoseBackendDiesUnderItMovesOnlyIfItMayBeRetried(t *testing.T) {
	for name, tc := range map[string]struct {
		config, methodFields string
		servers              int
	}{
		"by default":     {`{}`, "", 1},
		"wait for ready": {`{}`, waitsForReady, 1},
		"a retry policy": {`{}`, fiveAttempts, 2},
		"retryElsewhere": {`{"retryElsewhere":true}`, "", 2},
	} {
		runSimulated(t, name, 3, func(t *testing.T, s *simulation) {
			c := s.warm(s.newChannel(tc.config, tc.methodFields, s.list()))
			l := s.keepLedger(func(context.Context, string) error {
				time.Sleep(200 * time.Millisecond)
				return nil
			})
			time.AfterFunc(100*time.Millisecond, s.servers[s.ids[0]].Kill)
			r := batch{keys: []string{"key"}}.send(t.Context(), c)
			if s.settle(); !slices.Equal(l.servers["key"], s.ids[:tc.servers]) || (r.err == nil) != (tc.servers == 2) {
				t.Errorf("reached %v with %v, want %v", l.servers["key"], r.err, s.ids[:tc.servers])
			}
		})
	}
}

func TestRetryRoundDoesNotWaitLongForASlowPart(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.warm(s.newChannel(`{"retryElsewhere":true}`, "", s.list()))
		began := time.Now()
		var retriedAfter atomic.Int64
		s.keepLedger(func(ctx context.Context, server string) error {
			switch server {
			case s.ids[0]:
				return overloaded(ctx, server)
			case s.ids[1]:
				retriedAfter.Store(int64(time.Since(began)))
			default:
				time.Sleep(time.Second)
			}
			return nil
		})
		s.wantAllAtOwners(batch{keys: sampleKeys}.send(t.Context(), c), s.ids[1:]...)
		if got := time.Duration(retriedAfter.Load()); got != 250*time.Millisecond {
			t.Errorf("the retry came after %v", got)
		}
	})
}

func TestBatchFailsAtOnceIfTheResolverFailsBeforeItsFirstList(t *testing.T) {
	for name, tc := range map[string]struct {
		methodFields string
		options      []grpc.DialOption
		waits        bool
	}{
		"by default":                   {},
		"unless the method waits":      {methodFields: waitsForReady, waits: true},
		"unless all the calls do wait": {options: []grpc.DialOption{grpc.WithDefaultCallOptions(grpc.WaitForReady(true))}, waits: true},
	} {
		runSimulated(t, name, 3, func(t *testing.T, s *simulation) {
			c := s.newChannel(`{}`, tc.methodFields, nil, tc.options...)
			r := c.resolver
			time.AfterFunc(time.Second, func() { r.CC().ReportError(errors.New("no such host")) })
			defer time.AfterFunc(time.Minute, func() { r.UpdateState(resolver.State{Endpoints: s.list()}) }).Stop()

			got, want := batch{keys: sampleKeys}.send(t.Context(), c), time.Minute
			if tc.waits {
				s.wantAllAtOwners(got, s.ids...)
			} else {
				wantError(t, got.err, codes.Unavailable, "no such host")
				want = time.Second
			}
			if got.took != want {
				t.Errorf("took %v, want %v", got.took, want)
			}
		})
	}
}

func TestGracefulStopsUnderLoadLoseNoItem(t *testing.T) {
	// Calls that are queued for a stream when its connection drains are ones that gRPC retries by itself.
	fewStreams := grpc.MaxConcurrentStreams(4)
	simulate(t, 5, func(t *testing.T, s *simulation) {
		l := s.keepLedger(func(context.Context, string) error {
			time.Sleep(3 * time.Millisecond)
			return nil
		})
		// With calls in flight both ways, some cross the server's GOAWAY.
		for _, id := range s.ids {
			s.SetLatency(id, 2*time.Millisecond)
		}
		c := s.warm(s.newChannel(`{}`, "", s.list(), s.DialOption()))

		var stopped atomic.Bool
		var senders sync.WaitGroup
		var items atomic.Int64
		for sender := range 8 {
			senders.Go(func() {
				time.Sleep(time.Duration(sender) * 900 * time.Microsecond)
				for n := 0; !stopped.Load(); n++ {
					var b batch
					for i := range 20 {
						b.keys = append(b.keys, fmt.Sprint(sender, "-", n, "-", i))
					}
					if r := b.send(t.Context(), c); r.err != nil {
						t.Error(r.err)
						return
					}
					items.Add(int64(len(b.keys)))
				}
			})
		}
		for _, id := range s.ids[1:] {
			time.Sleep(20 * time.Millisecond)
			go s.servers[id].Drain()
		}
		time.Sleep(50 * time.Millisecond)
		stopped.Store(true)
		senders.Wait()
		l.wantEachOnce(t, slices.Collect(maps.Keys(l.servers)))
		t.Logf("%d items", items.Load())
		if int(items.Load()) != len(l.servers) {
			t.Errorf("%d items succeeded, and the servers have %d", items.Load(), len(l.servers))
		}
	}, fewStreams)
}

func TestRetryRoundLeavesMostOfAShortDeadlineToTheRetry(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(`{"retryElsewhere":true}`, s.list())
		s.answerWith(func(ctx context.Context, server string) error {
			if server == s.ids[2] {
				<-ctx.Done()
			}
			return cmp.Or(ctx.Err(), refusing(codes.Unavailable, s.ids[0])(ctx, server))
		})
		r := batch{keys: append([]string{"key"}, sampleKeys...)}.send(testkit.Within(t, 200*time.Millisecond), c)
		if r.server["key"] != s.ids[1] {
			t.Errorf("the key reached %q: %v", r.server["key"], r.failed["key"])
		}
	})
}

func TestRetryGoesStraightToWhereTheLatestListSays(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(`{"retryElsewhere":true}`, s.list())
		var aims []string
		testkit.Must(t, fanout.ByKey(t.Context(), c.ClientConn, unaryMethod, []string{"key"}, sameKey,
			func(ctx context.Context, _ []string) error {
				backend, _ := consistenthash.BackendFromContext(ctx)
				if aims = append(aims, backend); backend != s.ids[0] {
					return c.callAimed(ctx, backend)
				}
				c.mustUpdate(s.list(s.at(0, 2)...)...)
				return overloaded(ctx, backend)
			}))
		if !slices.Equal(aims, s.at(0, 2)) {
			t.Errorf("the parts were aimed at %v, want %v", aims, s.at(0, 2))
		}
	})
}

func TestItemThatKillsItsBackendsHasFiveAttemptsUnderARetryPolicy(t *testing.T) {
	simulate(t, 8, func(t *testing.T, s *simulation) {
		c := s.warm(s.newChannel(`{}`, fiveAttempts, s.list()))
		l := s.keepLedger(func(ctx context.Context, server string) error {
			go s.servers[server].Kill()
			<-ctx.Done()
			return ctx.Err()
		})
		wantError(t, batch{keys: []string{"key"}}.send(t.Context(), c).err, codes.Unavailable)
		if s.settle(); !slices.Equal(l.servers["key"], s.ids[:5]) {
			t.Errorf("the item reached %v, want %v", l.servers["key"], s.ids[:5])
		}
	})
}
