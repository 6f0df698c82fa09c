package node_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	_ "google.golang.org/grpc/balancer/weightedtarget"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/balancer/node"
	"github.com/grpchash/grpchash/internal/testkit"
)

func wantLoggedOnce(t *testing.T, s *server, parts ...string) {
	t.Helper()
	if logged := errorLog.Of(s.conn.Target()); len(logged) != 1 {
		t.Errorf("the log has %q, want one error", logged)
	} else if err := testkit.ContainsAll(logged[0], parts...); err != nil {
		t.Error(err)
	}
}

func TestNodeThatIsNotListedServesWhatItCannotForwardAndSaysSoOnce(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.plan(8)
		s := f.servers[0]
		s.id, f.list = "localhost:1", f.list[1:]
		f.start(8)
		ctx, conn := withUser(t.Context(), f.keyOrdered(2)), s.direct()
		wantServed(ctx, t, conn, f.servers[2])
		for _, other := range f.servers[1:] {
			other.stop()
		}
		wantServed(ctx, t, conn, s)
		wantCause(t, "not listed", s.hold("alice"), node.ErrNotServed)
		wantLoggedOnce(t, s, `"localhost:1"`, `"node-1", "node-2"`, "and 2 more")

		s.setList(append(f.list, testkit.NamedAt("node-0", s.address, "localhost:1")))
		synctest.Wait()
		wantCause(t, "once it is listed", s.hold("alice"), nil)
	})
}

// startAlone starts the first of two servers with a channel of its own, whose resolver has said nothing.
func startAlone(f *fleet, serviceConfig string, options ...grpc.DialOption) *server {
	f.plan(2)
	f.servers[1].restart()
	s := f.servers[0]
	listener := s.listen()
	s.channel = f.newChannel(serviceConfig, nil, options...)
	s.node = node.New(s.conn, s.id)
	f.t.Cleanup(s.node.Close)
	s.serve(listener)
	f.settle()
	return s
}

func TestHoldsAndCallsWaitBrieflyForTheFirstList(t *testing.T) {
	for name, test := range map[string]struct {
		answer func(*server)
		wait   time.Duration
		cause  error
	}{
		"it comes":           {func(s *server) { s.setList(s.fleet.list) }, 2 * time.Second, nil},
		"the resolver fails": {func(s *server) { s.resolver.CC().ReportError(errors.New("down")) }, 2 * time.Second, node.ErrNotServed},
		"it is silent":       {func(*server) {}, 5 * time.Second, node.ErrNotServed},
	} {
		simulate(t, func(t *testing.T, f *fleet) {
			s, began := startAlone(f, testkit.ServiceConfig(`{}`)), time.Now()
			time.AfterFunc(2*time.Second, func() { test.answer(s) })
			if o := kinds[0].on(withUser(testkit.Within(t, time.Second), f.keyOrdered(1)), s.direct()); o.server() != s.name {
				t.Errorf("a call with a short deadline was served by %q with error %v", o.server(), o.err)
			}
			wantCause(t, name, s.hold(f.keyOrdered(0)), test.cause)
			if waited := time.Since(began); waited != test.wait {
				t.Errorf("%s: Hold waited for %v, want %v", name, waited, test.wait)
			}
			s.setList(f.list)
			synctest.Wait()
			wantCause(t, name+", and then a list", s.hold(f.keyOrdered(0)), nil)
		})
	}
}

func (s *server) setConfig(serviceConfig string) {
	s.resolver.UpdateState(resolver.State{Endpoints: s.fleet.list, ServiceConfig: s.resolver.CC().ParseServiceConfig(serviceConfig)})
	synctest.Wait()
}

func TestNodeFollowsItsChannelFromPolicyToPolicy(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		arrivals := f.countArrivals()
		s := startAlone(f, `{}`)
		s.setConfig(testkit.ServiceConfig(`{"owners":2}`))
		own, shared := s.hold(f.keyOrdered(0)), s.hold(f.keyOrdered(1))
		wantCause(t, "with two owners", shared, nil)
		s.setConfig(testkit.ServiceConfig(`{}`))
		wantCause(t, "with one owner", shared, node.ErrNotServed)
		wantCause(t, "its own key", own, nil)

		s.setConfig(roundRobin)
		time.Sleep(5 * time.Minute)
		wantCause(t, "under round_robin", own, node.ErrNotServed)
		wantLoggedOnce(t, s, `does not use the policy "consistent_hash"`)
		if arrivals.Load() != 0 {
			t.Error("a probe reached a server")
		}
		wantServed(withUser(t.Context(), f.keyOrdered(1)), t, s.direct(), s)

		s.setConfig(testkit.ServiceConfig(`{}`))
		time.Sleep(30 * time.Second)
		synctest.Wait()
		wantCause(t, "under the policy again", s.hold(f.keyOrdered(0)), nil)
	})
}

func TestNodeHoldsNothingUnderAParentThatSplitsItsCalls(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		const child = `{"weight":1,"childPolicy":[{"consistent_hash":{}}]}`
		s := startAlone(f, `{"loadBalancingConfig":[{"weighted_target_experimental":{"targets":{"a":`+child+`,"b":`+child+`}}}]}`)
		s.setList(f.list)
		synctest.Wait()
		testkit.Must(t, testkit.ContainsAll(fmt.Sprint(context.Cause(s.hold("alice"))), "weighted_target"))
		wantServed(withUser(t.Context(), "alice"), t, s.direct(), s)
	})
}

func TestHoldsOutlastAnInterceptorThatEndsTheProbe(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		probes := 0
		s := startAlone(f, testkit.ServiceConfig(`{}`), grpc.WithStreamInterceptor(
			func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption,
			) (grpc.ClientStream, error) {
				probes++
				ctx, cancel := context.WithCancel(ctx)
				defer time.AfterFunc(100*time.Millisecond, cancel).Stop()
				defer cancel()
				return open(ctx, desc, conn, method, opts...)
			}))
		s.setList(f.list)
		synctest.Wait()
		held := s.hold(f.keyOrdered(0))
		time.Sleep(time.Minute)
		wantCause(t, "after a minute", held, nil)
		if s.node.Close(); probes > 61 {
			t.Errorf("there were %d probes in a minute", probes)
		}
	})
}

// Only the scheme is xDS's here. Under it, a call keeps the route that it began with.
func TestProbeOnAnXDSTargetIsRenewedWithoutEndingHolds(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.start(1)
		var probes atomic.Int64
		r := manual.NewBuilderWithScheme("xds")
		r.InitialState(resolver.State{Endpoints: f.list})
		conn := testkit.Dial(t, "xds:///fleet", testkit.ServiceConfig(`{}`), grpc.WithResolvers(r), f.network.DialOption(),
			grpc.WithIdleTimeout(time.Second), grpc.WithStreamInterceptor(
				func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption,
				) (grpc.ClientStream, error) {
					probes.Add(1)
					return open(ctx, desc, conn, method, opts...)
				}))
		n := node.New(conn, "node-0")
		defer n.Close()
		held, release := n.Hold(t.Context(), "", "alice")
		defer release()
		time.Sleep(100 * time.Second)
		if held.Err() != nil || probes.Load() != 4 {
			t.Errorf("after %d probes, the hold has the cause %v", probes.Load(), context.Cause(held))
		}
	})
}

func TestNilArgumentsLeaveAServerThatServesItsOwnCalls(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.plan(2)
		first, second := f.servers[0], f.servers[1]
		first.node = node.New(nil, first.id)
		first.serve(first.listen())
		wantCause(t, "with no channel", first.hold("alice"), node.ErrClosed)
		wantServed(withUser(t.Context(), f.keyOrdered(1)), t, first.direct(), first)
		f.key = nil
		second.restart()
		wantServed(withUser(t.Context(), f.keyOrdered(0)), t, second.direct(), second)
	})
}

func TestLogHidesTheTargetsPassword(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		host := fmt.Sprint("registry-", channels.Add(1))
		f.start(1)
		n := node.New(testkit.Dial(t, "passthrough://user:secret@"+host+"/host-0:1", roundRobin, f.network.DialOption()), "node-0")
		defer n.Close()
		time.Sleep(time.Second)
		if logged := errorLog.Of("passthrough://user:xxxxx@" + host + "/host-0:1"); len(logged) != 1 {
			t.Errorf("the log has %q", logged)
		}
	})
}
