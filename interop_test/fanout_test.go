package interop

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
)

// callAimed is a fan-out's call.
func (c *client) callAimed(ctx context.Context, _ string) error {
	_, err := testkit.Call(ctx, c.ClientConn)
	return err
}

// fanOuts are the ways to spread work by key. Each gives call the context of every call that it makes.
var fanOuts = map[string]func(ctx context.Context, c *client, method string, call func(context.Context, string) error) error{
	"ByKey": func(ctx context.Context, c *client, method string, call func(context.Context, string) error) error {
		itself := func(key string) string { return key }
		return fanout.ByKey(ctx, c.ClientConn, method, sampleKeys, itself, func(ctx context.Context, _ []string) error {
			backend, _ := consistenthash.BackendFromContext(ctx)
			return call(ctx, backend)
		})
	},
	"ToOwners": func(ctx context.Context, c *client, method string, call func(context.Context, string) error) error {
		return fanout.ToOwners(ctx, c.ClientConn, method, "key", call)
	},
}

func mustNotCall(t *testing.T) func(context.Context, string) error {
	return func(_ context.Context, backend string) error {
		t.Errorf("%q was called", backend)
		return nil
	}
}

func TestBlackHolesKeepABroadcastFromNoHealthyBackend(t *testing.T) {
	simulate(t, 600, func(t *testing.T, s *simulation) {
		// They come first in the view, so they would take every place.
		ids := slices.Sorted(slices.Values(s.ids))
		holes, healthy := ids[:130], ids[130:]
		for _, id := range holes {
			s.Delay(id, memnet.Never)
		}
		c := s.warm(s.newChannel(`{}`, "", s.list()))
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
		outer := s.warm(s.newChannel(`{}`, "", s.list(s.ids[:4]...)))
		for name, ids := range map[string][]string{"other names": s.ids[4:], "the same names": s.ids[:4], "some of each": s.ids[2:]} {
			inner := s.warm(s.newChannel(`{}`, "", s.list(ids...)))
			for kind, spread := range fanOuts {
				err := spread(t.Context(), outer, unaryMethod, func(ctx context.Context, backend string) error {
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
		c := s.warm(s.newChannel(`{"owners":3}`, "", s.list()))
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
		for _, spread := range fanOuts {
			for _, method := range []string{"Put", "kv.KV/Put", "", "/kv.KV", "/kv.KV.Put"} {
				err := spread(t.Context(), c, method, mustNotCall(t))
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

func TestAimOfAViewBindsOnlyItsOwnChannel(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		a := s.warm(s.newChannel(`{}`, "", s.list(), grpc.WithIdleTimeout(time.Minute)))
		b := s.warm(s.newChannel(`{}`, "", s.list()))
		keyed := consistenthash.WithKey(t.Context(), "key")
		onA := a.view().Aim(keyed, s.ids[1])
		ofNone, err := consistenthash.NewView(consistenthash.Config{}, s.list())
		testkit.Must(t, err)
		// An aim outlasts the instance of the policy that its view came from.
		pass(3 * time.Minute)
		for name, tc := range map[string]struct {
			ctx            context.Context
			a, b, reported int
		}{
			"one aim":                {onA, 1, 0, 1},
			"an aim on each":         {b.view().Aim(onA, s.ids[2]), 1, 2, 2},
			"WithBackend, then Aim":  {a.view().Aim(consistenthash.WithBackend(keyed, s.ids[2]), s.ids[1]), 1, 2, 1},
			"Aim, then WithBackend":  {consistenthash.WithBackend(onA, s.ids[2]), 2, 2, 2},
			"a view with no channel": {ofNone.Aim(keyed, s.ids[1]), 1, 1, 1},
		} {
			reported, _ := consistenthash.BackendFromContext(tc.ctx)
			got := []string{a.mustCall(tc.ctx), b.mustCall(tc.ctx), reported}
			if want := []string{s.ids[tc.a], s.ids[tc.b], s.ids[tc.reported]}; !slices.Equal(got, want) {
				t.Errorf("%s: the two calls and BackendFromContext gave %v, want %v", name, got, want)
			}
		}
		if id, ok := consistenthash.BackendFromContext(consistenthash.WithoutKey(onA)); ok {
			t.Errorf("WithoutKey left an aim at %s", id)
		}
	})
}
