package conns

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/attributes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

func TestSlowServerOutlastsItsGraceAndRecovers(t *testing.T) {
	withFixture(t, 1, func(t *testing.T, f *fixture) {
		f.Delay(f.servers[0].Addr, time.Second)
		f.list(f.servers...)
		pass(498 * time.Millisecond)
		f.wantHistory(inGrace)
		pass(time.Second)
		f.wantHistory(inGrace, pastGrace, ready)
		if f.first().History().Recovered.IsZero() {
			t.Error("its recovery was not noted")
		}
	})
}

func TestGraceThatRanOutIsGivenBackWhenTheFirstServerArrives(t *testing.T) {
	withFixture(t, 3, func(_ *testing.T, f *fixture) {
		f.draining = f.servers[2].Addr // It is ready, but no call can have gone to it.
		f.list(f.servers[2])
		pass(time.Second)
		f.history = nil
		f.Delay(f.servers[0].Addr, 1200*time.Millisecond)
		f.Delay(f.servers[1].Addr, time.Second)
		f.list(f.servers...)
		pass(2 * time.Second)
		f.wantHistory(inGrace, pastGrace, inGrace, ready)
	})
}

func TestFailedServerGetsNoNewGraceWhileItIsRedialled(t *testing.T) {
	withFixture(t, 1, func(t *testing.T, f *fixture) {
		f.list(f.servers...)
		pass(time.Second)
		f.servers[0].Kill()
		pass(time.Minute)
		if got := f.first().History().LastError; !strings.Contains(got, "refused") {
			t.Errorf("the last error is %q", got)
		}
		f.Serve(t, f.servers[0].Addr)
		pass(5 * time.Second)
		f.wantHistory(inGrace, ready, inGrace, failed, ready)
	})
}

func TestUnhealthyServerKeepsItsConnection(t *testing.T) {
	withFixture(t, 1, func(t *testing.T, f *fixture) {
		f.list(f.servers...)
		number := f.first().Connection()
		f.servers[0].Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
		pass(time.Minute)
		f.servers[0].Health.Resume()
		pass(time.Second)
		f.wantHistory(inGrace, ready, failed, ready)
		f.wantOpen(true)
		if !f.first().HasConnection(number) {
			t.Error("the connection counts as lost")
		}
	})
}

func TestLazyServerIsDialledOnlyOnRequest(t *testing.T) {
	withFixture(t, 1, func(t *testing.T, f *fixture) {
		f.rule.Connect = routing.ConnectLazy
		f.list(f.servers...)
		for range 2 {
			pass(time.Minute)
			f.first().RequestDial()
			pass(time.Second)
			number := f.first().Connection()
			_ = f.connection(f.dials() - 1).Conn.Close()
			pass(time.Second)
			if f.first().HasConnection(number) {
				t.Error("a connection that has ended counts as open")
			}
		}
		f.wantHistory(idle, inGrace, ready, idle, inGrace, ready, idle)
	})
}

func TestLazyPoolKeepsAConnectionThatHasHadCallsWhenItsHealthReturns(t *testing.T) {
	withFixture(t, enoughLazyServers+1, func(_ *testing.T, f *fixture) {
		f.list(f.servers...)
		f.rule.Connect = routing.ConnectLazy
		f.list(f.servers...)
		f.servers[0].Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
		pass(time.Second)
		f.servers[0].Health.Resume()
		pass(time.Second)
		f.wantHistory(inGrace, ready, failed, ready)
	})
}

func TestServerThatLeavesIsClosedAfterItsLastPick(t *testing.T) {
	withFixture(t, 2, func(_ *testing.T, f *fixture) {
		f.list(f.servers[0])
		f.list(f.servers[1])
		f.wantOpen(true, true)
		pass(lastPickTime)
		f.wantOpen(false, true)
	})
}

func TestServerTakesTheFirstOfItsAddressesThatConnects(t *testing.T) {
	withFixture(t, 3, func(t *testing.T, f *fixture) {
		f.Delay(f.servers[0].Addr, memnet.Never)
		// These two are greeted at the same moment.
		f.Delay(f.servers[1].Addr, 350*time.Millisecond)
		f.Delay(f.servers[2].Addr, 100*time.Millisecond)
		var endpoint resolver.Endpoint
		for _, s := range f.servers {
			endpoint.Addresses = append(endpoint.Addresses, resolver.Address{Addr: s.Addr})
		}
		f.listEndpoints(endpoint)
		pass(time.Second)
		testkit.Must(t, f.call())
	})
}

func TestNewAttributesOfAnAddressGiveANewConnection(t *testing.T) {
	withFixture(t, 1, func(t *testing.T, f *fixture) {
		f.list(f.servers...)
		old := f.first().Connection()
		f.listEndpoints(resolver.Endpoint{Addresses: []resolver.Address{{Addr: f.servers[0].Addr, Attributes: attributes.New("k", 1)}}})
		testkit.Must(t, f.call())
		f.wantOpen(false, true)
		if f.first().HasConnection(old) {
			t.Error("the old connection counts as open")
		}
	})
}

func TestNewAttributesReachTheSpareOfAnIdleServer(t *testing.T) {
	withReadyServer(t, func(t *testing.T, f *fixture, address string) {
		resume := f.Stall(address)
		f.callInVain(2 * time.Second)
		resume()
		f.rule.Connect = routing.ConnectLazy
		f.list(f.servers...)
		_ = f.connection(0).Conn.Close()
		pass(time.Second)
		f.wantOpen(false, true)
		f.listEndpoints(resolver.Endpoint{Addresses: []resolver.Address{{Addr: address, Attributes: attributes.New("k", 1)}}})
		if f.connection(1).closed.Err() == nil {
			t.Error("the spare that has the old attributes is still open")
		}
		f.wantHistory(ready, idle)
	})
}

// A goroutine that waited for pick_first's mutex would stop the clock, and hang this test.
func TestClosingAStuckConnectionDoesNotStallTheChannel(t *testing.T) {
	withFixture(t, 2, func(t *testing.T, f *fixture) {
		f.withoutHealthChecks = true // Their stream would keep the connection open.
		f.list(f.servers[0])
		f.connection(0).blocked.Store(true)
		stuck := f.first().current
		f.list(f.servers[1])
		pass(time.Second)
		stuck.policy.ExitIdle() // This takes the mutex, as news of health would.
		f.list(f.servers...)
		testkit.Must(t, f.call())
		pass(time.Minute)
		f.wantOpen(false, true, true)
	})
}
