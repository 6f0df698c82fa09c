package interop

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/fakechannel"
)

// fewReplicas keeps a large fleet's ring quick to build.
var fewReplicas = testkit.ServiceConfig(`{"replicas":4}`)

// deadEndpoints returns endpoints at which nothing listens.
func deadEndpoints(n int) (list []resolver.Endpoint) {
	for _, address := range fakechannel.Addresses(n) {
		list = append(list, testkit.EndpointAt(address))
	}
	return list
}

func TestEveryClientHasABackendBackSoonAfterALongOutage(t *testing.T) {
	for _, config := range []string{`{}`, lazyConfig} {
		withFaults(t, 3, func(t *testing.T, f *faultyFleet) {
			var clients []*client
			for range 12 {
				clients = append(clients, f.open(testkit.ServiceConfig(config)))
			}
			f.servers[0].Kill()
			pass(time.Second)
			for _, c := range clients {
				c.wantServer(f.servers[1].Addr)
			}
			pass(14 * time.Minute)
			f.Serve(t, f.victim)
			var took time.Duration
			for _, c := range clients {
				took += timeUntilReady(c, f.victim)
				c.wantServer(f.victim)
			}
			t.Logf("%s: all 12 had it back after %v", config, took)
			if took > returnTime {
				t.Fail()
			}
		})
	}
}

func TestDeadBackendIsTriedEveryIntervalWithJitter(t *testing.T) {
	for config, interval := range map[string]time.Duration{`{}`: 5 * time.Second, `{"redialInterval":"20s"}`: 20 * time.Second} {
		withFaults(t, 4, func(t *testing.T, f *faultyFleet) {
			for _, server := range f.servers[:3] {
				server.Kill()
			}
			f.open(testkit.ServiceConfig(config))
			pass(10 * time.Minute)
			var gaps []time.Duration
			for dials := f.dialsTo(f.victim); len(dials) > 1; dials = dials[1:] {
				gaps = append(gaps, dials[1].Sub(dials[0]))
			}
			settled := gaps[10:]
			shortest, longest := slices.Min(settled), slices.Max(gaps)
			t.Logf("%s: dials were %v to %v apart", config, shortest, longest)
			if shortest < interval*3/4 || longest > interval+100*time.Millisecond || slices.Max(settled)-shortest < interval/20 {
				t.Fail()
			}
		})
	}
}

func TestRedialIntervalOfZeroLeavesBackoffToGRPC(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		f.servers[0].Kill()
		f.open(testkit.ServiceConfig(`{"redialInterval":"0s"}`))
		pass(14 * time.Minute)
		dials := f.dialsTo(f.victim)
		if gap := dials[len(dials)-1].Sub(dials[len(dials)-2]); gap < 90*time.Second {
			t.Errorf("the last dials were %v apart", gap)
		}
	})
}

func TestChannelRedialsAtMost100TimesASecond(t *testing.T) {
	withFaults(t, 0, func(t *testing.T, f *faultyFleet) {
		const dead = 1500
		f.connect(fewReplicas, deadEndpoints(dead))
		pass(45 * time.Second)
		redials, tried := f.Dials()[dead:], map[string]bool{}
		most, first := 0, 0
		for last, dial := range redials {
			tried[dial.Address] = true
			for dial.At.Sub(redials[first].At) >= time.Second {
				first++
			}
			most = max(most, last-first+1)
		}
		t.Logf("at most %d redials in any second, to %d backends", most, len(tried))
		if most > 100 || len(tried) != dead {
			t.Fail()
		}
	})
}

func TestLargeFleetIsBackSoonAfterAnOutageOfAll(t *testing.T) {
	withFaults(t, 0, func(t *testing.T, f *faultyFleet) {
		const backends = 600 // The budget alone would take 8 s over them.
		addresses := fakechannel.Addresses(backends)
		for _, address := range addresses {
			f.Delay(address, 5*time.Millisecond)
		}
		c := f.connect(fewReplicas, deadEndpoints(backends))
		pass(2 * time.Second)
		for _, address := range addresses {
			f.Serve(t, address)
		}
		pass(3 * time.Second)
		if got := c.backendsIn(connectivity.Ready); got != backends {
			t.Errorf("%d of %d are ready", got, backends)
		}
	})
}

func TestRedialDoesNotCutShortASlowHandshake(t *testing.T) {
	// Among many dead backends, the policy paces every attempt itself.
	for _, othersDead := range []int{0, 40} {
		for _, outage := range []time.Duration{time.Second, time.Minute} {
			withFaults(t, 1, func(t *testing.T, f *faultyFleet) {
				c := f.connect(defaults, append(testkit.EndpointsOf(f.servers...), deadEndpoints(othersDead)...))
				pass(time.Second)
				f.servers[0].Kill()
				pass(outage)
				f.SetLatency(f.victim, 8*time.Second)
				server := f.Serve(t, f.victim)
				if took := timeUntilReady(c, f.victim); took > 8*time.Second+returnTime || server.Connections() != 1 {
					t.Errorf("after %v with %d others dead, it took %v and %d connections", outage, othersDead, took, server.Connections())
				}
			})
		}
	}
}

func TestServerThatGreetsAndHangsUpIsRedialledWithBackoff(t *testing.T) {
	for _, config := range []string{`{}`, lazyConfig, `{"redialInterval":"0s"}`} {
		withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
			f.Delay(f.victim, 5*time.Millisecond)
			go greetAndHangUp(f.Listen(t, f.victim))
			c := f.connect(testkit.ServiceConfig(config), testkit.EndpointsOf(f.servers[0]))
			pass(20 * time.Second)
			dials := len(f.dialsTo(f.victim))
			t.Logf("%s: %d connections in 20 s", config, dials)
			if dials > 15 {
				t.Fail()
			}
			for c.GetState() != connectivity.TransientFailure {
				pass(10 * time.Millisecond)
			}
			wantError(t, c.view().Err("key"), codes.Unavailable, "keeps closing new connections")
			f.Serve(t, f.victim)
			pass(30 * time.Second)
			c.wantServer(f.victim)
		})
	}
}
