package fanout_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/resolver/attr"
)

type backendCall = func(ctx context.Context, backend string) error

// A spreader is any of the package's functions, in the shape of ToAll.
type spreader func(ctx context.Context, conn *grpc.ClientConn, method string, call backendCall) error

func toAll(ctx context.Context, conn *grpc.ClientConn, _ string, call backendCall) error {
	return fanout.ToAll(ctx, conn, call)
}

func toOwnersOf(key string) spreader {
	return func(ctx context.Context, conn *grpc.ClientConn, method string, call backendCall) error {
		return fanout.ToOwners(ctx, conn, method, key, call)
	}
}

func byKey(ctx context.Context, conn *grpc.ClientConn, method string, call backendCall) error {
	return fanout.ByKey(ctx, conn, method, sampleKeys, sameKey, func(ctx context.Context, _ []string) error {
		backend, _ := consistenthash.BackendFromContext(ctx)
		return call(ctx, backend)
	})
}

var spreaders = map[string]spreader{"ToAll": toAll, "ToOwners": toOwnersOf("key"), "ByKey": byKey}

func mustNotCall(t *testing.T) backendCall {
	return func(_ context.Context, backend string) error {
		t.Errorf("%q was called", backend)
		return nil
	}
}

// reachBy returns the servers that answered, in ascending order.
func (c *client) reachBy(spread spreader) (reached []string, err error) {
	var mu sync.Mutex
	err = spread(testkit.Within(c.t, time.Minute), c.ClientConn, unaryMethod, func(ctx context.Context, backend string) error {
		server, err := c.reach(ctx)
		if err != nil {
			return err
		}
		if server != backend {
			c.t.Errorf("the call for %s reached %s", backend, server)
		}
		mu.Lock()
		defer mu.Unlock()
		reached = append(reached, server)
		return nil
	})
	slices.Sort(reached)
	return reached, err
}

func TestToOwnersReachesAnOwnerInEachZone(t *testing.T) {
	for _, connect := range []string{"eager", "lazy"} {
		runSimulated(t, connect, 6, func(t *testing.T, s *simulation) {
			s.setZones("abc")
			c := s.newChannel(`{"connect":"`+connect+`","methods":[{"name":"`+unaryMethod+`","owners":3}]}`, "", s.list())
			for _, key := range testkit.Keys(20) {
				reached, err := c.reachBy(toOwnersOf(key))
				zones := map[string]bool{}
				for _, id := range reached {
					zones[s.zones[id]] = true
				}
				if want := setOf(c.view().Owners(key)); err != nil || len(zones) != 3 || !slices.Equal(reached, want) {
					t.Fatalf("%s reached %v in %d zones, want %v in 3: %v", key, reached, len(zones), want, err)
				}
			}
		})
	}
}

func TestNoBackendStandsInForAnOwnerThatIsDown(t *testing.T) {
	simulate(t, 5, func(t *testing.T, s *simulation) {
		c := s.open(`{"owners":3,"retryElsewhere":true}`, s.list())
		s.kill(s.ids[0])
		reached, err := c.reachBy(toOwnersOf("key"))
		wantSet(t, "the calls reached", reached, s.ids[1:3]...)
		wantSet(t, "the failures", failedBackends(t, err), s.ids[0])
		wantError(t, err, codes.Unavailable)
	})
}

func TestToOwnersWithAnEmptyKey(t *testing.T) {
	for setting, want := range map[string]codes.Code{"spread": codes.InvalidArgument, "fail": codes.Internal, "hash": codes.OK} {
		runSimulated(t, setting, 2, func(t *testing.T, s *simulation) {
			reached, err := s.open(`{"onMissingKey":"`+setting+`"}`, s.list()).reachBy(toOwnersOf(""))
			if status.Code(err) != want || (len(reached) == 1) != (want == codes.OK) {
				t.Errorf("reached %v with %v, want %v", reached, err, want)
			}
		})
	}
}

func TestToAllReachesDrainingBackendsAndNamesThoseThatAreDown(t *testing.T) {
	for _, connect := range []string{"eager", "lazy"} {
		runSimulated(t, connect, 5, func(t *testing.T, s *simulation) {
			s.statuses[s.ids[0]], s.statuses[s.ids[1]] = attr.Draining, attr.Down
			s.kill(s.ids[3])
			reached, err := s.newChannel(`{"connect":"`+connect+`"}`, "", s.list()).reachBy(toAll)
			wantSet(t, "the calls reached", reached, s.at(0, 2, 4)...)
			wantSet(t, "the failures", failedBackends(t, err), s.at(1, 3)...)
		})
	}
}

func TestWorkInsideACallCanGoElsewhere(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		outer := s.open(`{}`, s.list())
		// The other channel has some of the same names, so an inherited aim could pass unseen.
		for _, inner := range []*client{outer, s.open(`{}`, s.list(s.ids[:2]...))} {
			view := inner.view()
			wantOwner := func(ctx context.Context, key string) error {
				server, err := inner.reach(ctx)
				if owner := view.Owners(key)[0]; err == nil && server != owner {
					return fmt.Errorf("%s reached %s, want %s", key, server, owner)
				}
				return err
			}
			testkit.Must(t, fanout.ToAll(t.Context(), outer.ClientConn, func(ctx context.Context, _ string) error {
				return errors.Join(
					fanout.ByKey(ctx, inner.ClientConn, unaryMethod, sampleKeys, sameKey,
						func(ctx context.Context, part []string) error { return wantOwner(ctx, part[0]) }),
					fanout.ToOwners(ctx, inner.ClientConn, unaryMethod, "alice",
						func(ctx context.Context, _ string) error { return wantOwner(ctx, "alice") }),
					wantOwner(consistenthash.WithKey(consistenthash.WithoutKey(ctx), "bob"), "bob"),
				)
			}))
		}
	})
}

func TestWorkThatCannotBeginSaysWhy(t *testing.T) {
	simulate(t, 1, func(t *testing.T, s *simulation) {
		empty, closed, working := s.open(`{}`, s.list()), s.open(`{}`, s.list()), s.open(`{}`, s.list())
		_ = empty.update() // An empty list is an error, and takes effect.
		_ = closed.Close()
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		plain := testkit.Dial(t, "passthrough:///"+s.ids[0], "{}", s.Net.DialOption())
		for _, tc := range []struct {
			ctx  context.Context
			conn *grpc.ClientConn
			code codes.Code
			text string
		}{
			{t.Context(), empty.ClientConn, codes.Unavailable, "no backends"},
			{t.Context(), closed.ClientConn, codes.Canceled, "closed"},
			{t.Context(), plain, codes.FailedPrecondition, "another policy"},
			{cancelled, working.ClientConn, codes.Canceled, "context canceled"},
		} {
			for name, spread := range spreaders {
				call := mustNotCall(t)
				if name == "ByKey" && tc.conn == empty.ClientConn {
					call = empty.callAimed // Such a call may be one that waits for ready.
				}
				err := spread(tc.ctx, tc.conn, unaryMethod, call)
				wantError(t, err, tc.code, tc.text)
				if failures := failuresIn(t, err); len(failures) != 1 || name == "ByKey" && len(failures[0].Items) != len(sampleKeys) {
					t.Errorf("%s: got %v, want one failure that names every item", name, err)
				}
				if tc.ctx == cancelled && !errors.Is(err, context.Canceled) {
					t.Errorf("%s: %v is not context.Canceled", name, err)
				}
			}
		}
	})
}

func TestOneFailureCancelsNothingAndCanBeUnwrapped(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(threeOwners, s.list())
		for name, spread := range spreaders {
			err := spread(t.Context(), c.ClientConn, unaryMethod, func(ctx context.Context, backend string) error {
				if backend == s.ids[0] {
					return &fs.PathError{Op: "read", Path: "shard", Err: fs.ErrClosed}
				}
				time.Sleep(time.Millisecond)
				return c.callAimed(ctx, backend)
			})
			if _, ok := errors.AsType[*fs.PathError](err); !ok || !errors.Is(err, fs.ErrClosed) || len(failuresIn(t, err)) != 1 {
				t.Errorf("%s: got %v, want the one error that call returned", name, err)
			}
		}
	})
}

func TestBlackHolesKeepABroadcastFromNoHealthyBackend(t *testing.T) {
	simulate(t, 600, func(t *testing.T, s *simulation) {
		// They come first in the view, so they are called first.
		ids := slices.Sorted(slices.Values(s.ids))
		holes, healthy := ids[:130], ids[130:]
		for _, id := range holes {
			s.Delay(id, memnet.Never)
		}
		c := s.open(`{}`, s.list())
		done := make(chan error)
		go func() { done <- fanout.ToAll(testkit.Within(t, time.Second), c.ClientConn, c.callAimed) }()
		pass(time.Millisecond)
		if reached := s.takeReached(); len(reached) != len(healthy) {
			t.Errorf("reached %d of %d healthy backends at once", len(reached), len(healthy))
		}

		var named []string
		if failed, ok := errors.AsType[*fanout.Error](<-done); ok {
			for _, failure := range failed.Failures {
				named = append(named, failure.Backend)
			}
		}
		wantSet(t, "the failures", named, holes...)
	})
}

func TestCallsOnAnotherChannelInsideAFanOutGoByTheirKeys(t *testing.T) {
	simulate(t, 7, func(t *testing.T, s *simulation) {
		outer := s.open(`{}`, s.list(s.ids[:4]...))
		for name, ids := range map[string][]string{"other names": s.ids[4:], "the same names": s.ids[:4], "some of each": s.ids[2:]} {
			inner := s.open(`{}`, s.list(ids...))
			for kind, spread := range spreaders {
				err := spread(t.Context(), outer.ClientConn, unaryMethod, func(ctx context.Context, backend string) error {
					r := batch{keys: testkit.Keys(50)}.sendSingly(ctx, inner)
					for _, key := range testkit.Keys(50) {
						if owner := inner.view().Owners(key)[0]; r.server[key] != owner {
							return fmt.Errorf("%s reached %q, want %s: %w", key, r.server[key], owner, r.failed[key])
						}
					}
					// On its own channel the aim beats a key, such as an interceptor may set.
					if server, err := testkit.Call(consistenthash.WithKey(ctx, "key"), outer.ClientConn); server != backend {
						return fmt.Errorf("the call for %s reached %q: %w", backend, server, err)
					}
					return nil
				})
				if err != nil {
					t.Errorf("%s, to a fleet with %s: %v", kind, name, err)
				}
			}
		}
	})
}

func TestFanOutHasTheCommonestCodeWhicheverBackendGaveIt(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(`{"owners":3}`, s.list())
		for _, tc := range []struct {
			answers []codes.Code
			want    codes.Code
		}{
			{[]codes.Code{codes.AlreadyExists, codes.AlreadyExists, codes.Unavailable}, codes.AlreadyExists},
			{[]codes.Code{codes.AlreadyExists, codes.Unavailable, codes.Unavailable}, codes.Unavailable},
			{[]codes.Code{codes.OK, codes.Unauthenticated, codes.Unavailable}, codes.Unauthenticated},
			{[]codes.Code{codes.DeadlineExceeded, codes.Aborted, codes.DataLoss}, codes.DataLoss},
		} {
			for turn := range s.ids {
				s.answerWith(func(_ context.Context, server string) error {
					return status.Error(tc.answers[(slices.Index(s.ids, server)+turn)%3], "no")
				})
				wantError(t, fanout.ToOwners(t.Context(), c.ClientConn, unaryMethod, "key", c.callAimed), tc.want)
			}
		}

		s.answerWith(func(context.Context, string) error { return status.Error(codes.AlreadyExists, "no") })
		for _, id := range s.ids {
			s.kill(id)
			wantError(t, fanout.ToOwners(t.Context(), c.ClientConn, unaryMethod, "key", c.callAimed), codes.AlreadyExists, "is down")
			s.start(id)
			pass(5 * time.Second)
		}
	})
}

func TestFanOutRefusesAMethodNameOfTheWrongForm(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.newChannel(`{"methods":[{"name":"/kv.KV/Put","owners":3}]}`, "", s.list())
		for _, spread := range []spreader{byKey, toOwnersOf("key")} {
			for _, method := range []string{"Put", "kv.KV/Put", "", "/kv.KV", "/kv.KV.Put"} {
				err := spread(t.Context(), c.ClientConn, method, mustNotCall(t))
				wantError(t, err, codes.InvalidArgument, fmt.Sprintf("%q", method), "Service/Method")
			}
		}
		var copies atomic.Int32
		err := fanout.ToOwners(t.Context(), c.ClientConn, "/kv.KV/Put", "key", func(context.Context, string) error {
			copies.Add(1)
			return nil
		})
		if err != nil || copies.Load() != 3 {
			t.Errorf("the right form gave %d copies: %v", copies.Load(), err)
		}
	})
}

func TestErrorTextStaysShort(t *testing.T) {
	cause := errors.New("no")
	err := &fanout.Error{Failures: []fanout.Failure{
		{Items: []int{4}, Err: cause}, {Backend: "a\n", Items: []int{1, 2}, Err: cause}, {Backend: "b", Err: cause},
		{Backend: "c", Err: cause}, {Backend: "d", Err: cause},
	}}
	if want := `fanout: nothing sent, for item 4: no; backend "a\n", for 2 items: no; backend "b": no; and 2 more`; err.Error() != want {
		t.Errorf("got  %s\nwant %s", err, want)
	}
}
