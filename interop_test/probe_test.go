package interop

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

// beforeStreams runs a function on the context of each stream, which fails with its error.
func beforeStreams(before func(context.Context) (context.Context, error)) grpc.DialOption {
	return grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string,
		next grpc.Streamer, opts ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		ctx, err := before(ctx)
		if err != nil {
			return nil, err
		}
		return next(ctx, desc, cc, method, opts...)
	})
}

func TestProbePassesInterceptorsThatActOnDeadlines(t *testing.T) {
	for name, change := range map[string]func(*testing.T, context.Context) (context.Context, error){
		"one reserves 10 ms": func(t *testing.T, ctx context.Context) (context.Context, error) {
			if deadline, limited := ctx.Deadline(); limited {
				shorter, cancel := context.WithDeadline(ctx, deadline.Add(-10*time.Millisecond))
				t.Cleanup(cancel)
				return shorter, nil
			}
			return ctx, nil
		},
		"one sheds late calls": func(_ *testing.T, ctx context.Context) (context.Context, error) {
			if deadline, limited := ctx.Deadline(); limited && time.Until(deadline) < 10*time.Millisecond {
				return nil, status.Error(codes.DeadlineExceeded, "too late")
			}
			return ctx, nil
		},
	} {
		runSimulated(t, name, 3, func(t *testing.T, s *simulation) {
			option := beforeStreams(func(ctx context.Context) (context.Context, error) { return change(t, ctx) })
			for _, ctx := range []context.Context{t.Context(), testkit.Within(t, time.Minute)} {
				ours := dialWith(t, serviceConfig(threeOwners, 1), s.list(), option, s.DialOption())
				testkit.Must(t, ours.write(ctx, 3, "key"))
				wantSet(t, "the write reached", s.takeReached(), s.ids...)
				_, err := consistenthash.ViewOf(ctx, dialWith(t, roundRobinConfig, s.list(), option, s.DialOption()).ClientConn)
				wantError(t, err, codes.FailedPrecondition, "is not the policy in use")
			}
		})
	}
}

func TestProbeThatMeetsNoPickerBlamesNoOtherPolicy(t *testing.T) {
	refuse := func(code codes.Code) func(context.Context) (context.Context, error) {
		return func(context.Context) (context.Context, error) { return nil, status.Error(code, "not today") }
	}
	for _, tc := range []struct {
		before func(context.Context) (context.Context, error)
		code   codes.Code
		cause  string
	}{
		{refuse(codes.DeadlineExceeded), codes.DeadlineExceeded, "not today"},
		{refuse(codes.Unauthenticated), codes.Unauthenticated, "not today"},
		{func(context.Context) (context.Context, error) { return context.Background(), nil }, codes.Internal, "dropped its context"},
	} {
		runSimulated(t, tc.code.String(), 1, func(t *testing.T, s *simulation) {
			err := dialWith(t, testkit.ServiceConfig(`{}`), s.list(), beforeStreams(tc.before), s.DialOption()).viewError(time.Minute)
			wantError(t, err, tc.code, "ended before it met the policy", tc.cause)
			if strings.Contains(err.Error(), "another policy") {
				t.Errorf("%v claims too much", err)
			}
		})
	}
}

func TestInterceptedProbeIsRepeatedAndLeavesTheLastFindingForAMinute(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		var toRefuse atomic.Int32
		c := dialWith(t, testkit.ServiceConfig(`{}`), s.list(), s.DialOption(),
			beforeStreams(func(ctx context.Context) (context.Context, error) {
				if toRefuse.Add(-1) >= 0 {
					return nil, status.Error(codes.ResourceExhausted, "the breaker is open")
				}
				return ctx, nil
			}))
		toRefuse.Store(9)
		wantError(t, c.viewError(time.Second), codes.ResourceExhausted, "the breaker is open")
		c.wantViewOf(s.ids...)

		toRefuse.Store(1000)
		pass(45 * time.Second)
		c.wantViewOf(s.ids...)
		pass(30 * time.Second)
		wantError(t, fanout.ToAll(t.Context(), c.ClientConn, mustNotCall(t)), codes.ResourceExhausted)
	})
}

// The call and the view are made in the middle of a change, once gRPC has the new picker.
func TestViewIsNeverOlderThanACallThatWasMade(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s *simulation) {
		c := s.openUnder(pausingParent, s.list())
		c.mustCall(t.Context())
		s.settle()
		for turn := range 4 {
			s.statuses[s.ids[0]] = []attr.Status{attr.Draining, attr.Serving}[turn%2]
			c.view()
			checked := make(chan error, 1)
			whilePublishing.Store(new(func() {
				server, err := testkit.Call(consistenthash.WithKey(t.Context(), "key"), c.ClientConn)
				go func() {
					if named := c.view().Route("key").Backend; err != nil || named != server {
						checked <- fmt.Errorf("a call reached %q (%v), and then the view named %s", server, status.Code(err), named)
					}
					close(checked)
				}()
				// The view waits for a mutex, so the clock cannot be used to wait for it.
				for range 1000 {
					runtime.Gosched()
				}
			}))
			c.mustUpdate(s.list()...)
			testkit.Must(t, <-checked)
		}
	})
}

// pausingParent is a policy that runs whilePublishing, once, when gRPC has its child's next picker.
const pausingParent = "test_pausing_parent"

var whilePublishing atomic.Pointer[func()]

func init() { balancer.Register(pausingBuilder{}) }

type pausingBuilder struct{}

func (pausingBuilder) Name() string { return pausingParent }

func (pausingBuilder) Build(cc balancer.ClientConn, opts balancer.BuildOptions) balancer.Balancer {
	return balancer.Get(consistenthash.Name).Build(pausingConn{cc}, opts)
}

type pausingConn struct{ balancer.ClientConn }

func (c pausingConn) UpdateState(state balancer.State) {
	c.ClientConn.UpdateState(state)
	if pause := whilePublishing.Swap(nil); pause != nil {
		(*pause)()
	}
}

func TestInterceptedProbeLeavesNoFindingThatIsInDoubt(t *testing.T) {
	for parent, leave := range map[string]func(*simulation, *client){
		// The instance is not ready, so its parent may have left it.
		"test_round_robin_second": func(s *simulation, _ *client) { s.kill(s.ids[:2]...) },
		// The instance is ready, but a probe has met another policy since.
		"test_round_robin_first": func(s *simulation, c *client) {
			s.start(s.ids[0])
			pass(40 * time.Second)
			wantError(s.t, c.viewError(time.Second), codes.FailedPrecondition, "is not the policy in use")
		},
	} {
		runSimulated(t, parent, 4, func(t *testing.T, s *simulation) {
			s.setZones("aabb")
			if parent == "test_round_robin_first" {
				s.kill(s.ids[:2]...)
			}
			var refuses atomic.Bool
			breaker := beforeStreams(func(ctx context.Context) (context.Context, error) {
				if refuses.Load() {
					return nil, status.Error(codes.ResourceExhausted, "the breaker is open")
				}
				return ctx, nil
			})
			c := dialWith(t, `{"loadBalancingConfig":[{"`+parent+`":{}}]}`, s.list(), s.DialOption(), breaker)
			c.mustCall(t.Context())
			s.warm(c)
			leave(s, c)
			refuses.Store(true)
			wantError(t, c.viewError(time.Second), codes.ResourceExhausted)
		})
	}
}

// An interceptor that retries reads the deadline again.
func TestProbeHasItsTrueDeadlineAgainWhenItEnds(t *testing.T) {
	simulate(t, 1, func(t *testing.T, s *simulation) {
		var left time.Duration
		reading := grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string,
			next grpc.Streamer, opts ...grpc.CallOption,
		) (grpc.ClientStream, error) {
			stream, err := next(ctx, desc, cc, method, opts...)
			deadline, _ := ctx.Deadline()
			left = time.Until(deadline)
			return stream, err
		})
		testkit.Must(t, dialWith(t, testkit.ServiceConfig(`{}`), s.list(), s.DialOption(), reading).viewError(time.Minute))
		if left != time.Minute {
			t.Errorf("the probe had %v left, want a minute", left)
		}
	})
}

// Neither the probe's credentials nor its deadline can stop it then.
func TestProbeThatAnotherPolicySendsSaysSo(t *testing.T) {
	simulate(t, 1, func(t *testing.T, s *simulation) {
		signing := intercepting(func(ctx context.Context) context.Context { return ctx }, grpc.PerRPCCredentials(bearerToken{}))
		const config = `{"loadBalancingConfig":[{"round_robin":{}}],"methodConfig":[{"name":[{}],"timeout":"1s"}]}`
		c := dialWith(t, config, s.list(), append(signing, s.DialOption())...)
		wantError(t, c.viewError(time.Minute), codes.FailedPrecondition, "is not the policy in use")
	})
}
