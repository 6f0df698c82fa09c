package interop

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/dnstest"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

// refresh is the default of resolveInterval.
const refresh = 30 * time.Second

// A dnsFleet is servers in memory, and a name server that lists them.
type dnsFleet struct {
	memnet.Net
	t       *testing.T
	names   *dnstest.Server
	servers []*testkit.Server
}

func withDNS(t *testing.T, servers int, test func(*testing.T, *dnsFleet), options ...grpc.ServerOption) {
	dnstest.Prepare(t)
	synctest.Test(t, func(t *testing.T) {
		f := &dnsFleet{t: t, names: dnstest.Start(t, dnstest.Backends(servers)...)}
		for _, address := range dnstest.Backends(servers) {
			f.servers = append(f.servers, f.Serve(t, address, options...))
		}
		test(t, f)
	})
}

// open returns a second after the first lookup, so that each wait for a refresh spans one.
func (f *dnsFleet) open(target, policyConfig string) *client {
	conn := testkit.Dial(f.t, target, testkit.ServiceConfig(policyConfig), f.DialOption(), grpc.WithIdleTimeout(0))
	c := &client{t: f.t, ClientConn: conn}
	c.Connect()
	pass(time.Second)
	return c
}

func (c *client) lists(id string) bool {
	return slices.ContainsFunc(c.snapshot().Backends, func(b consistenthash.BackendSnapshot) bool { return b.ID == id })
}

func TestScaleUpAndDownBehindGRPCsDNSResolverAreSeen(t *testing.T) {
	for _, target := range []string{"cache.test.:1", dnstest.Target} {
		withDNS(t, 3, func(_ *testing.T, f *dnsFleet) {
			c := f.open(target, `{}`)
			for _, size := range []int{2, 1, 2, 3} {
				f.names.List(dnstest.Backends(size)...)
				pass(refresh)
				c.wantOwners(modelOf(f.servers[:size]...))
			}
		})
	}
}

func TestResolveIntervalSetsHowOftenDNSIsAsked(t *testing.T) {
	for config, want := range map[string]int32{`{}`: 20, `{"resolveInterval":"2m"}`: 5, `{"resolveInterval":"0s"}`: 0} {
		withDNS(t, 1, func(t *testing.T, f *dnsFleet) {
			c := f.open(dnstest.Target, config)
			f.names.Lookups.Store(0)
			pass(10 * time.Minute)
			c.Close()
			pass(10 * time.Minute)
			if got := f.names.Lookups.Load(); got != want {
				t.Errorf("%s: %d lookups in ten minutes, want %d", config, got, want)
			}
		})
	}
}

func TestEmptyDNSAnswerKeepsTheLastList(t *testing.T) {
	for _, code := range []dnsmessage.RCode{dnsmessage.RCodeNameError, dnsmessage.RCodeRefused, dnsmessage.RCodeSuccess} {
		withDNS(t, 10, func(t *testing.T, f *dnsFleet) {
			c := f.open(dnstest.Target, `{}`)
			f.names.List()
			f.names.AnswerWith(code)
			for range 60 {
				pass(time.Second)
				c.mustCall(t.Context())
			}
			c.wantOwners(modelOf(f.servers...))
			if got := c.snapshot().ResolverError; !strings.Contains(got, "no addresses") {
				t.Errorf("%v: the resolver's error is %q", code, got)
			}

			f.names.List(dnstest.Backends(9)...)
			f.names.AnswerWith(dnsmessage.RCodeSuccess)
			pass(time.Minute)
			c.wantOwners(modelOf(f.servers[:9]...))
			if got := c.snapshot().ResolverError; got != "" || f.servers[0].Connections() != 1 {
				t.Errorf("%v: afterwards the error is %q, and a server has had %d connections", code, got, f.servers[0].Connections())
			}
		})
	}
}

func TestNameThatNeverExistedFailsCallsAtOnce(t *testing.T) {
	withDNS(t, 0, func(t *testing.T, f *dnsFleet) {
		f.names.AnswerWith(dnsmessage.RCodeNameError)
		_, err := f.open(dnstest.Target, `{}`).call("key")
		wantError(t, err, codes.Unavailable, "no backends")
	})
}

// movesDuring counts how often the sample keys change owner, over so many refreshes.
func (c *client) movesDuring(refreshes int) (moves int) {
	owners := func() map[string]string {
		view, byKey := c.view(), map[string]string{}
		for _, key := range sampleKeys {
			byKey[key] = view.Route(key).Backend
		}
		return byKey
	}
	last := owners()
	for range refreshes {
		pass(refresh)
		now := owners()
		for key := range now {
			if now[key] != last[key] {
				moves++
			}
		}
		maps.Copy(last, now)
	}
	return moves
}

func TestPartialDNSAnswersStopMovingKeys(t *testing.T) {
	for _, config := range []string{`{}`, `{"connect":"lazy"}`} {
		withDNS(t, 10, func(t *testing.T, f *dnsFleet) {
			f.names.GiveAtMost(8)
			c := f.open(dnstest.Target, config)
			first, later := c.movesDuring(10), c.movesDuring(110)
			t.Logf("%s: 100 keys moved %d times in the first five minutes, and %d in the rest of an hour", config, first, later)
			if later > 0 {
				t.Error("keys still move")
			}
			c.wantOwners(modelOf(f.servers...))
			c.wantWarning("a different part of its records")
		})
	}
}

func TestRemovedRecordLeavesDespitePartialDNSAnswers(t *testing.T) {
	withDNS(t, 10, func(t *testing.T, f *dnsFleet) {
		f.names.GiveAtMost(6)
		c := f.open(dnstest.Target, `{}`)
		pass(20 * refresh)
		// One whole answer, so that no backend has missed any.
		f.names.GiveAtMost(0)
		pass(refresh)
		f.names.GiveAtMost(6)

		stillUp, stopped := f.servers[8], f.servers[9]
		f.names.List(dnstest.Backends(8)...)
		stopped.Kill()
		for answers := 1; answers <= 10; answers++ {
			pass(refresh)
			if c.lists(stopped.Addr) || c.lists(stillUp.Addr) != (answers < 10) {
				t.Fatalf("after %d answers, the stopped backend is listed: %v; the other: %v",
					answers, c.lists(stopped.Addr), c.lists(stillUp.Addr))
			}
		}
	})
}

// In grpc-go, closing a connection strands its queued calls for as long as any stream there stays open.
func TestCallsQueuedOnAServerThatLeavesDNSFinish(t *testing.T) {
	withDNS(t, 2, func(t *testing.T, f *dnsFleet) {
		c, leaver := f.open(dnstest.Target, `{}`), f.servers[1]
		aimed := consistenthash.WithBackend(t.Context(), leaver.Addr)
		c.openStream(aimed, nil)
		leaver.OnCall(func(context.Context) error { time.Sleep(time.Minute); return nil })
		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() {
				if _, err := callWithin(aimed, c.ClientConn, time.Hour); err != nil {
					t.Error(err)
				}
			})
		}
		f.names.List(f.servers[0].Addr)
		pass(refresh)
		c.wantOwners(modelOf(f.servers[0]))
		calls.Wait()
	}, grpc.MaxConcurrentStreams(2))
}

func TestServerThatLeavesDNSKeepsItsConnectionOnlyForAWhile(t *testing.T) {
	withDNS(t, 2, func(t *testing.T, f *dnsFleet) {
		c, leaver := f.open(dnstest.Target, `{}`), f.servers[1]
		for _, step := range []struct {
			away        time.Duration
			connections int
		}{{4 * time.Minute, 1}, {7 * time.Minute, 2}} {
			f.names.List(f.servers[0].Addr)
			pass(step.away)
			f.names.List(dnstest.Backends(2)...)
			pass(refresh)
			c.wantOwners(modelOf(f.servers...))
			if got := leaver.Connections(); got != step.connections {
				t.Errorf("after %v away, the server has had %d connections, want %d", step.away, got, step.connections)
			}
		}
	})
}

func TestServerThatLeavesDNSAndStopsIsNotDialledAgain(t *testing.T) {
	withDNS(t, 2, func(t *testing.T, f *dnsFleet) {
		c, leaver := f.open(dnstest.Target, `{}`), f.servers[1]
		f.names.List(f.servers[0].Addr)
		pass(refresh)
		leaver.Drain()
		successor := f.Serve(t, leaver.Addr)
		pass(10 * time.Minute)
		if successor.Connections() > 0 || c.GetState() != connectivity.Ready {
			t.Errorf("the channel is %v, and has made %d connections to the old address", c.GetState(), successor.Connections())
		}
	})
}

func TestOtherResolversAreNotAskedAgain(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		r := manual.NewBuilderWithScheme("test")
		r.InitialState(resolver.State{Endpoints: testkit.EndpointsOf(f.servers...)})
		var asked atomic.Int32
		r.ResolveNowCallback = func(resolver.ResolveNowOptions) { asked.Add(1) }
		testkit.Dial(t, "test:///pushes", defaults, grpc.WithResolvers(r), f.DialOption()).Connect()
		pass(10 * time.Minute)
		if got := asked.Load(); got > 0 {
			t.Errorf("the resolver was asked %d times", got)
		}
	})
}
