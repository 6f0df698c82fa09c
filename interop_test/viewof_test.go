package interop

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/tap"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

const roundRobinConfig = `{"loadBalancingConfig":[{"round_robin":{}}]}`

func (c *client) wantViewOf(ids ...string) {
	c.t.Helper()
	wantSet(c.t, "the view's backends", slices.Collect(c.view().Order("key")), ids...)
}

func (c *client) viewError(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(c.t.Context(), timeout)
	defer cancel()
	_, err := consistenthash.ViewOf(ctx, c.ClientConn)
	return err
}

// openUnresolved returns a channel whose resolver says nothing until it is told to.
func (s *simulation) openUnresolved(policyConfig string) *client {
	r := manual.NewBuilderWithScheme("test")
	options := append(consistenthash.DialOptions(), s.DialOption(), grpc.WithResolvers(r))
	return &client{ClientConn: testkit.Dial(s.t, "test:///shared", serviceConfig(policyConfig, 1), options...), t: s.t, resolver: r}
}

func TestChannelsWithOneTargetHaveTheirOwnViews(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		a, b := s.openUnresolved(`{}`), s.openUnresolved(`{}`)
		a.resolver.InitialState(resolver.State{Endpoints: s.list(s.ids[:2]...)})
		b.resolver.InitialState(resolver.State{Endpoints: s.list(s.ids[2:]...)})
		a.wantViewOf(s.ids[:2]...)
		b.wantViewOf(s.ids[2:]...)
		s.settle()
		ofB := b.view()
		a.wantViewOf(s.ids[:2]...)
		_ = a.Close()
		b.wantViewOf(s.ids[2:]...)
		if isOutdated(ofB) {
			t.Error("closing one channel outdated the other's view")
		}
	})
}

func TestViewOfWakesAnIdleChannel(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(`{}`, s.list(), grpc.WithIdleTimeout(time.Minute))
		for n := 2; n > 0; n-- {
			view := c.view()
			pass(3 * time.Minute)
			if c.GetState() != connectivity.Idle || !isOutdated(view) {
				t.Fatalf("the channel is %v, and outdated = %v", c.GetState(), isOutdated(view))
			}
			c.resolver.InitialState(resolver.State{Endpoints: s.list(s.ids[:n]...)})
			c.wantViewOf(s.ids[:n]...)
			s.settle()
		}
	})
}

func TestViewOfFollowsAChangeOfPolicy(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(`{}`, s.list())
		use := func(policy string, ids ...string) {
			config := c.resolver.CC().ParseServiceConfig(`{"loadBalancingConfig":[{"` + policy + `":{}}]}`)
			c.resolver.UpdateState(resolver.State{Endpoints: s.list(ids...), ServiceConfig: config})
			s.settle()
		}
		first := c.view()
		use("round_robin")
		wantError(t, c.viewError(time.Second), codes.FailedPrecondition, "another policy")
		use(consistenthash.Name, s.ids[:2]...)
		c.wantViewOf(s.ids[:2]...)

		// gRPC keeps calls on the old instance until the new one has connected.
		second := c.view()
		s.Delay(s.ids[2], time.Second)
		use("other_name", s.ids[2])
		c.wantViewOf(s.ids[:2]...)
		pass(time.Second)
		c.wantViewOf(s.ids[2])
		if !isOutdated(first) || !isOutdated(second) {
			t.Error("the view of a policy that was replaced is not outdated")
		}
	})
}

func TestViewOfWaitsForTheFirstListButNotForConnections(t *testing.T) {
	simulate(t, 1, func(t *testing.T, s *simulation) {
		s.Delay(s.ids[0], memnet.Never)
		c := s.openUnresolved(`{}`)
		wantError(t, c.viewError(time.Minute), codes.DeadlineExceeded, "no list")
		c.resolver.CC().ReportError(errors.New("no such host"))
		wantError(t, c.viewError(time.Minute), codes.DeadlineExceeded, "no such host")

		began := time.Now()
		time.AfterFunc(time.Second, func() { c.mustUpdate(s.list()...) })
		var waiters sync.WaitGroup
		for range 5 {
			waiters.Go(func() { c.wantViewOf(s.ids...) })
		}
		if waiters.Wait(); time.Since(began) != time.Second {
			t.Errorf("waited %v for a list that came after a second", time.Since(began))
		}
	})
}

func TestViewOfAClosedChannelSaysSo(t *testing.T) {
	simulate(t, 1, func(t *testing.T, s *simulation) {
		viewed, waiting := s.open(`{}`, s.list()), s.openUnresolved(`{}`)
		_ = viewed.Close()
		wantError(t, viewed.viewError(time.Minute), codes.Canceled, "closed")
		time.AfterFunc(time.Second, func() { _ = waiting.Close() })
		wantError(t, waiting.viewError(time.Minute), codes.Canceled, "closed")
		_, err := consistenthash.ViewOf(t.Context(), nil)
		wantError(t, err, codes.InvalidArgument, "nil")
	})
}

func TestViewOfUnderAParentIsThatOfTheActiveChild(t *testing.T) {
	simulate(t, 4, func(t *testing.T, s *simulation) {
		s.setZones("aabb")
		c := s.openUnderParent(`{}`)
		err := fanout.ToAll(t.Context(), c.ClientConn, func(context.Context, string) error { return nil })
		wantError(t, err, codes.FailedPrecondition, "only one's backends were called")
		c.wantViewOf(s.ids[:2]...)
		s.kill(s.ids[:2]...)
		c.wantViewOf(s.ids[2:]...)
		s.start(s.ids[0])
		c.wantViewOf(s.ids[:2]...)
	})
}

type bearerToken struct{}

func (bearerToken) RequireTransportSecurity() bool { return false }
func (bearerToken) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer test"}, nil
}

// intercepting changes the context and adds options, as an application's interceptor may.
func intercepting(change func(context.Context) context.Context, added ...grpc.CallOption) []grpc.DialOption {
	return []grpc.DialOption{grpc.WithChainStreamInterceptor(
		func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			return next(change(ctx), desc, cc, method, append(opts, added...)...)
		})}
}

func TestViewOfNeverReachesAServer(t *testing.T) {
	unchanged := func(ctx context.Context) context.Context { return ctx }
	signing, ours := intercepting(unchanged, grpc.PerRPCCredentials(bearerToken{})), consistenthash.DialOptions()
	codec := []grpc.DialOption{grpc.WithDefaultCallOptions(grpc.ForceCodecV2(encoding.GetCodecV2("proto")))}
	aiming := intercepting(func(ctx context.Context) context.Context {
		return consistenthash.WithBackend(consistenthash.WithoutKey(ctx), "server:1")
	})
	for name, options := range map[string][]grpc.DialOption{
		"DialOptions":                  ours,
		"DialOptions twice":            slices.Concat(ours, ours),
		"credentials before ours":      slices.Concat(signing, ours),
		"credentials after ours":       slices.Concat(ours, signing),
		"credentials for the channel":  append(slices.Clone(ours), grpc.WithPerRPCCredentials(bearerToken{})),
		"credentials and a codec":      slices.Concat(codec, signing, ours, signing),
		"an interceptor that aims":     slices.Concat(aiming, ours, aiming),
		"nothing":                      nil,
		"only credentials":             signing,
		"only a codec":                 codec,
		"only credentials and a codec": slices.Concat(codec, signing),
	} {
		for policy, config := range map[string]string{"ours": serviceConfig(`{"onMissingKey":"hash"}`, 5), "round_robin": roundRobinConfig} {
			runSimulated(t, name+" with "+policy, 0, func(t *testing.T, s *simulation) {
				var arrived atomic.Int64
				s.Serve(t, "server:1", grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
					if info.FullMethodName != "/grpc.health.v1.Health/Watch" {
						arrived.Add(1)
					}
					return ctx, nil
				}))
				c := dialWith(t, config, s.list("server:1"), append(slices.Clone(options), s.DialOption())...)
				c.mustCall(t.Context())
				err := c.viewError(time.Minute)
				if s.settle(); arrived.Load() != 1 {
					t.Errorf("the server saw %d calls, want only the test's own", arrived.Load())
				}
				switch {
				case policy != "ours":
					wantError(t, err, codes.FailedPrecondition, "another policy")
				case err != nil:
					t.Error(err)
				}
			})
		}
	}
}

func TestInterceptorsSeeOneCallForEachInstanceOfThePolicy(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		seen := 0
		c := s.open(`{}`, s.list(), intercepting(func(ctx context.Context) context.Context { seen++; return ctx })...)
		for n := range 3 {
			c.mustUpdate(s.list(s.ids[n:]...)...)
			c.wantViewOf(s.ids[n:]...)
		}
		if seen != 1 {
			t.Errorf("the interceptor saw %d calls", seen)
		}
	})
}

func TestAskingForAViewKeepsAChannelAwakeWithFewProbes(t *testing.T) {
	for _, tc := range []struct {
		asksEvery, callsEvery, idleTimeout time.Duration
		mostProbes                         int // in two hours
	}{
		{time.Second, memnet.Never, 30 * time.Minute, 240},
		{7 * time.Second, 3 * time.Minute, 2 * time.Minute, 240},
		{20 * time.Minute, time.Hour, 30 * time.Minute, 6},
		{time.Second, 10 * time.Second, 30 * time.Minute, 0},
	} {
		runSimulated(t, fmt.Sprint("asks every ", tc.asksEvery, ", calls every ", tc.callsEvery), 3, func(t *testing.T, s *simulation) {
			probes := 0
			counting := intercepting(func(ctx context.Context) context.Context { probes++; return ctx })
			c := s.open(`{}`, s.list(), append(counting, grpc.WithIdleTimeout(tc.idleTimeout))...)
			first, nextCall := c.view(), time.Duration(0)
			probes = 0
			for now := time.Duration(0); now < 2*time.Hour; now += tc.asksEvery {
				if now >= nextCall {
					c.mustCall(consistenthash.WithKey(t.Context(), "key"))
					nextCall = now + tc.callsEvery
				}
				time.Sleep(tc.asksEvery)
				if _, err := consistenthash.ViewOf(t.Context(), c.ClientConn); err != nil || isOutdated(first) {
					t.Fatalf("the channel had gone idle after %v: %v", now, err)
				}
			}
			t.Logf("%d probes", probes)
			if probes > tc.mostProbes {
				t.Errorf("%d probes, want at most %d", probes, tc.mostProbes)
			}

			c.view()
			ctx := t.Context()
			if got := testing.AllocsPerRun(100, func() { _, _ = consistenthash.ViewOf(ctx, c.ClientConn) }); got != 0 {
				t.Errorf("%v allocations", got)
			}
			s.kill(s.ids[0])
			if got := c.view().Route("key").Backend; got != s.ids[1] {
				t.Errorf("with its owner dead, the key goes to %s", got)
			}
		})
	}
}

func TestViewOfKeepsNothingOfAClosedChannel(t *testing.T) {
	var channels []weak.Pointer[grpc.ClientConn]
	for range 100 {
		conn, err := grpc.NewClient("passthrough:///nowhere:1", new(memnet.Net).DialOption(),
			grpc.WithDefaultServiceConfig(testkit.ServiceConfig(`{}`)), grpc.WithTransportCredentials(insecure.NewCredentials()))
		testkit.Must(t, err)
		var askers sync.WaitGroup
		for range 8 {
			askers.Go(func() {
				if _, err := consistenthash.ViewOf(t.Context(), conn); err != nil {
					t.Error(err)
				}
			})
		}
		askers.Wait()
		testkit.Must(t, conn.Close())
		channels = append(channels, weak.Make(conn))
	}
	testkit.Eventually(t, "the channels being collected", func() error {
		runtime.GC()
		channels = slices.DeleteFunc(channels, func(c weak.Pointer[grpc.ClientConn]) bool { return c.Value() == nil })
		if len(channels) > 0 {
			return fmt.Errorf("%d are left", len(channels))
		}
		return nil
	})
}

func TestAimOfAViewBindsOnlyItsOwnChannel(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		a := s.open(`{}`, s.list(), grpc.WithIdleTimeout(time.Minute))
		b := s.open(`{}`, s.list())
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
