package node_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/node"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

// isDone looks at the channel alone, since Err would itself catch up with a change.
func isDone(held context.Context) bool {
	select {
	case <-held.Done():
		return true
	default:
		return false
	}
}

func (s *server) holdAll(keys []string) map[string]context.Context {
	holds := make(map[string]context.Context)
	for _, key := range keys {
		if held := s.hold(key); held.Err() == nil {
			holds[key] = held
		}
	}
	return holds
}

func TestNodeHoldsTheKeysWhoseCallsCanGoToIt(t *testing.T) {
	for _, config := range []string{`{}`, `{"owners":2}`, `{"failoverLimit":1}`, `{"owners":2,"failover":"none"}`, `{"connect":"lazy"}`} {
		simulate(t, func(t *testing.T, f *fleet) {
			f.config = config
			f.plan(6)
			f.list[3], f.list[4] = attr.SetStatus(f.list[3], attr.Draining), attr.SetStatus(f.list[4], attr.Joining)
			f.start(6)
			f.servers[5].stop()
			live, keys := f.servers[:5], testkit.Keys(40)
			for _, s := range live {
				s.holdAll(keys) // A lazy channel now finds out who is up.
			}
			conn := f.client(config)
			for _, key := range keys {
				reached := make(map[string]bool)
				for range 3 {
					reached[kinds[0].on(consistenthash.WithKey(t.Context(), key), conn).server()] = true
				}
				owners := f.view(f.list).Owners(key)
				for _, s := range live {
					s.hold(key)
					synctest.Wait()
					// A client need not use every owner that is up.
					want := reached[s.name] || slices.Contains(owners, s.name) && s.name != "node-3"
					if cause := context.Cause(s.hold(key)); (cause == nil) != want {
						t.Fatalf("%s: calls with %s reached %v, and the hold on %s has the cause %v", config, key, reached, s.name, cause)
					}
				}
			}
		})
	}
}

func TestHoldFollowsTheMethodAndTheShard(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.config = `{"methods":[{"name":"/shop.Cache/","owners":3}]}`
		f.start(3)
		s, key := f.servers[0], f.keyOrdered(1)
		for _, test := range []struct {
			ctx               context.Context
			method, key, want string
		}{
			{t.Context(), "/shop.Cache/Get", key, ""},
			{t.Context(), "", f.keyOrdered(0), ""},
			{t.Context(), "/shop.Cart/Get", key, `its calls go to "node-1"`},
			{t.Context(), "shop.Cache.Get", key, `want "/pkg.Service/Method"`},
			{t.Context(), "", "", "it is empty"},
			{consistenthash.WithShard(t.Context(), f.keyOrdered(0), 1), "", key, ""},
			{consistenthash.WithShard(t.Context(), f.keyOrdered(2), 1), "", f.keyOrdered(0), `its calls go to "node-2"`},
			{consistenthash.WithShard(t.Context(), "acme", 0), "", key, "the shard's size is 0"},
		} {
			held, release := s.node.Hold(test.ctx, test.method, test.key)
			cause := context.Cause(held)
			if errors.Is(cause, node.ErrNotServed) != (test.want != "") || testkit.ContainsAll(fmt.Sprint(cause), test.want) != nil {
				t.Errorf("Hold(%q, %q) has the cause %v, want %q", test.method, test.key, cause, test.want)
			}
			release()
		}
	})
}

func TestListThatTakesAKeyOnlyBrieflyEndsItsHoldAndNoOther(t *testing.T) {
	for name, hasEnded := range map[string]func(context.Context) bool{
		"Err says so at once": func(held context.Context) bool { return held.Err() != nil },
		"Done follows":        func(held context.Context) bool { synctest.Wait(); return isDone(held) },
	} {
		simulate(t, func(t *testing.T, f *fleet) {
			f.start(3)
			s := f.servers[0]
			holds := s.holdAll(testkit.Keys(1000))
			longer := append(slices.Clone(f.list), testkit.NamedAt("newcomer", "newcomer:1"))
			f.network.Delay("newcomer:1", time.Minute)
			view, moved := f.view(longer), 0
			s.setList(longer)
			s.setList(f.list)
			again := s.holdAll(testkit.Keys(1000))
			for key, held := range holds {
				want := view.Route(key).Backend != s.name
				if hasEnded(held) != want || hasEnded(again[key]) {
					t.Fatalf("%s: %s moved: %v; its old hold has the cause %v, and its new one %v",
						name, key, want, context.Cause(held), context.Cause(again[key]))
				}
				if want {
					moved++
					wantCause(t, key, held, node.ErrNotServed)
				}
			}
			if got := s.events("holds_ended"); got != moved || moved == 0 {
				t.Errorf("the metrics count %d ended holds, want %d", got, moved)
			}
		})
	}
}

func TestStandInsHoldEndsWithinTheRedialIntervalOfTheOwnersReturn(t *testing.T) {
	for _, outage := range []time.Duration{time.Second, 17 * time.Second, 3 * time.Minute} {
		simulate(t, func(t *testing.T, f *fleet) {
			grpcsOwn := grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 20 * time.Second}
			f.dialOptions = []grpc.DialOption{grpc.WithConnectParams(grpcsOwn)}
			f.start(3)
			f.servers[1].stop()
			synctest.Wait()
			s := f.servers[0]
			borrowed, own := s.hold(f.keyOrdered(1, 0)), s.hold(f.keyOrdered(0))
			time.Sleep(outage)
			wantCause(t, "while the owner is down", borrowed, nil)
			f.servers[1].restart()
			returned := time.Now()
			select {
			case <-borrowed.Done():
				t.Logf("after an outage of %v, the hold ended in %v", outage, time.Since(returned))
			case <-time.After(5*time.Second + time.Millisecond):
				t.Errorf("after an outage of %v, the hold outlasts the redial interval", outage)
			}
			wantCause(t, "the owner's key", borrowed, node.ErrNotServed)
			wantCause(t, "its own key", own, nil)
		})
	}
}

func TestNodeThatMakesNoCallsStandsInForAFrozenOwner(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.start(2)
		s, key := f.servers[0], f.keyOrdered(1)
		for range 60 {
			wantCause(t, "while the owner is only quiet", s.hold(key), node.ErrNotServed)
			time.Sleep(time.Second)
		}
		resume := f.network.Freeze(f.servers[1].address)
		s.hold(key)
		time.Sleep(10 * time.Second)
		held := s.hold(key)
		wantCause(t, "while the owner is frozen", held, nil)
		resume()
		time.Sleep(time.Second)
		wantCause(t, "once it has resumed", held, node.ErrNotServed)
	})
}

func TestOwnerThatBecomesAStandInLosesTheKeyWhenTheNewOwnerIsUp(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.config = `{"connectGrace":"0s"}`
		f.start(3)
		s := f.servers[0]
		f.servers[1].stop()
		s.setList([]resolver.Endpoint{f.list[0], f.list[2]})
		held := s.hold(f.keyOrdered(1, 0))
		s.setList(f.list)
		synctest.Wait()
		wantCause(t, "while the new owner is down", held, nil)
		f.servers[1].restart()
		time.Sleep(6 * time.Second)
		if !isDone(held) {
			t.Error("the hold has not ended")
		}
	})
}

func TestNodeHoldsItsKeysBeforeItListensAndThroughAQuietHour(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.dialOptions = []grpc.DialOption{grpc.WithIdleTimeout(time.Second)}
		f.plan(2)
		f.servers[1].restart()
		s := f.servers[0]
		s.startNode()
		held := s.hold(f.keyOrdered(0))
		wantCause(t, "at the start", held, nil)
		time.Sleep(10 * time.Second)
		wantCause(t, "before it listens", held, nil)
		s.serve(s.listen())
		time.Sleep(time.Hour)
		wantCause(t, "after an hour", held, nil)
		wantCause(t, "another's key", s.hold(f.keyOrdered(1)), node.ErrNotServed)
		if state := s.conn.GetState(); state != connectivity.Ready || s.events("holds_ended") != 0 {
			t.Errorf("the channel is %v, and %d holds have ended", state, s.events("holds_ended"))
		}
	})
}

func TestHoldEndsWhenTheResolverMarksOrDropsTheNode(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.start(2)
		s, key := f.servers[0], f.keyOrdered(0)
		for name, list := range map[string][]resolver.Endpoint{
			"draining": {attr.SetStatus(f.list[0], attr.Draining), f.list[1]},
			"joining":  {attr.SetStatus(f.list[0], attr.Joining), f.list[1]},
			"down":     {attr.SetStatus(f.list[0], attr.Down), f.list[1]},
			"dropped":  f.list[1:],
			"empty":    {},
		} {
			s.setList(f.list)
			held := s.hold(key)
			wantCause(t, "before it is "+name, held, nil)
			s.setList(list)
			wantCause(t, name, held, node.ErrNotServed)
		}
		// Clients call draining backends when there are no others.
		s.setList([]resolver.Endpoint{attr.SetStatus(f.list[0], attr.Draining), attr.SetStatus(f.list[1], attr.Draining)})
		wantCause(t, "all are draining", s.hold(key), nil)
		if logged := fmt.Sprint(errorLog.Of(s.conn.Target())); strings.Contains(logged, "no backend has that identity") {
			t.Errorf("a node that was once listed logged %q", logged)
		}
	})
}

func TestHoldSaysWhyItEnded(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.start(2)
		s, key := f.servers[0], f.keyOrdered(0)
		released, release := s.node.Hold(t.Context(), "", key)
		release()
		release()
		wantCause(t, "released", released, context.Canceled)

		timed, release := s.node.Hold(testkit.Within(t, time.Second), "", key)
		defer release()
		nested, release := s.node.Hold(timed, "", key)
		defer release()
		<-nested.Done()
		wantCause(t, "its parent ended", nested, context.DeadlineExceeded)
		synctest.Wait()

		held := s.hold(key)
		child, cancel := context.WithCancel(held)
		defer cancel()
		s.node.Close()
		wantCause(t, "Close", child, node.ErrClosed)
		wantCause(t, "after Close", s.hold(key), node.ErrClosed)
		if got := s.events("holds_ended"); got != 1 {
			t.Errorf("the metrics count %d ended holds, want only the last", got)
		}

		other := f.servers[1]
		held = other.hold(f.keyOrdered(1))
		testkit.Must(t, other.conn.Close())
		synctest.Wait()
		if !isDone(held) {
			t.Error("a hold outlasts its channel")
		}
		wantCause(t, "after its channel closed", other.hold(f.keyOrdered(1)), node.ErrClosed)
	})
}
