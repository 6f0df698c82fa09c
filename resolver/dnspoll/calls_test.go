package dnspoll

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

func TestOneLookupAfterAScaleUpOldAndFreshClientsAgree(t *testing.T) {
	t.Parallel()
	f, dns := startFleet(t, 6), startDNS(t)
	dns.setHost(service, f.ips[:5]...)
	old := f.dial(t, dns.target(service+":7?interval=200ms"))
	awaitRoutes(t, old, f.routesOver(t, f.ips[:5]))

	// The old client is shown the sixth record once, so one interval has to do.
	shown := 0
	dns.change(func() {
		dns.hosts[service] = f.ips
		dns.fault = only(service, dnsmessage.TypeA, func(*dnsmessage.Message) bool { shown++; return shown == 1 })
	})
	freshDNS := startDNS(t)
	freshDNS.setHost(service, f.ips...)
	fresh, err := testkit.Routes(t.Context(), f.dial(t, freshDNS.target(service+":7")), keys)
	if err != nil || !slices.Contains(slices.Collect(maps.Values(fresh)), f.server(5).Addr) {
		t.Fatalf("the fresh client did not use the sixth server (error: %v)", err)
	}
	awaitRoutes(t, old, fresh)
	if n := f.closed.Load(); n != 0 {
		t.Errorf("%d connections were closed", n)
	}
}

func TestCallsRecoverWhenEveryBackendMoves(t *testing.T) {
	t.Parallel()
	f, dns := startFleet(t, 4), startDNS(t)
	dns.setHost(service, f.ips[:2]...)
	// With this interval, only the broken connections can bring a lookup.
	conn := f.dial(t, dns.target(service+":7?interval=1h"))
	awaitRoutes(t, conn, f.routesOver(t, f.ips[:2]))

	start := time.Now()
	f.server(0).Kill()
	f.server(1).Kill()
	// As in real life, DNS is late with the news.
	awaitQueries(t, dns, dnsmessage.TypeA, 2)
	dns.setHost(service, f.ips[2:]...)
	awaitRoutes(t, conn, f.routesOver(t, f.ips[2:]))
	t.Logf("recovered in %v", time.Since(start))
}

func TestDNSFailureChangesNoRoute(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]fault{"SERVFAIL": failWith(dnsmessage.RCodeServerFailure), "time-out": silence} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, dns := startFleet(t, 4), startDNS(t)
			dns.setHost(service, f.ips[:3]...)
			tap, cc := watchtest.Tap(impatient)
			conn := f.dial(t, dns.target(service+":7?interval=100ms"), tap)
			want := f.routesOver(t, f.ips[:3])
			awaitRoutes(t, conn, want)

			dns.setFault(fault)
			enough := len(cc.Errors()) + 2
			testkit.Eventually(t, "calls after two failed lookups", func() error {
				seen := len(cc.Errors())
				testkit.Must(t, checkRoutes(t, conn, want))
				if seen < enough {
					return fmt.Errorf("%d failures", seen)
				}
				return nil
			})
			if n := f.closed.Load(); n != 0 {
				t.Errorf("%d connections were closed", n)
			}

			dns.setHost(service, f.ips...)
			dns.setFault(nil)
			awaitRoutes(t, conn, f.routesOver(t, f.ips))
		})
	}
}

func TestSRVHostKeepsItsKeysAtANewAddress(t *testing.T) {
	t.Parallel()
	f, dns := startFleet(t, 4), startDNS(t)
	pods := map[string]*testkit.Server{}
	var records []net.SRV
	for i := range 3 {
		host := fmt.Sprintf("pod-%d.%s", i, service)
		pods[host], records = f.server(i), append(records, net.SRV{Target: host, Port: 7})
		dns.setHost(host, f.ips[i])
	}
	dns.setSRV(records...)
	conn := f.dial(t, dns.target(srvService+"?interval=100ms"))
	awaitRoutes(t, conn, routesOver(t, pods))

	f.server(0).Kill()
	pods["pod-0."+service] = f.server(3)
	dns.setHost("pod-0."+service, f.ips[3])
	awaitRoutes(t, conn, routesOver(t, pods))
}

func TestAuthorityComesFromTheTargetUnderAnyPolicy(t *testing.T) {
	t.Parallel()
	dns, server := startDNS(t), testkit.StartServer(t)
	port := netip.MustParseAddrPort(server.Addr).Port()
	dns.setHost(service, "127.0.0.1")
	dns.setHost("pod.test", "127.0.0.1")
	dns.setSRV(net.SRV{Target: "pod.test", Port: port})
	authorities := make(chan string, 1)
	server.OnCall(func(ctx context.Context) error {
		authorities <- strings.Join(metadata.ValueFromIncomingContext(ctx, ":authority"), ",")
		return nil
	})
	hostPort := fmt.Sprint(service, ":", port)
	for endpoint, want := range map[string]string{hostPort: hostPort, srvService: service, service: service} {
		for _, policy := range []string{"pick_first", "round_robin"} {
			conn := testkit.Dial(t, dns.target(endpoint), fmt.Sprintf(`{"loadBalancingConfig":[{%q:{}}]}`, policy))
			if _, err := testkit.Call(t.Context(), conn); err != nil {
				t.Fatalf("%s, %s: %v", endpoint, policy, err)
			}
			if got := <-authorities; got != want {
				t.Errorf("%s, %s: authority = %q; want %q", endpoint, policy, got, want)
			}
		}
	}
}

func TestCallsFailWithTheCauseBeforeAnyList(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	for endpoint, want := range map[string]string{
		"gone.test:7": "dnspoll: lookup gone.test. on " + dns.addr + ": no such host",
		"gone.test":   "add a port",
		"127.0.0.1":   "is not host:port",
	} {
		conn := testkit.Dial(t, dns.target(endpoint), testkit.ServiceConfig("{}"))
		if _, err := testkit.Call(t.Context(), conn); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want an error with %q", endpoint, err, want)
		}
	}
}

func TestLabelIdentityRoutesAsPodNamesDo(t *testing.T) {
	t.Parallel()
	f, dns := startFleet(t, 3), startDNS(t)
	pods := map[string]*testkit.Server{}
	var records []net.SRV
	for i := range 3 {
		pod := fmt.Sprint("cache-", i)
		pods[pod], records = f.server(i), append(records, net.SRV{Target: pod + "." + service, Port: 7})
		dns.setHost(pod+"."+service, f.ips[i])
	}
	dns.setSRV(records...)
	awaitRoutes(t, f.dial(t, dns.target(srvService+"?identity=label")), routesOver(t, pods))
}

func TestWarningsReachTheSnapshot(t *testing.T) {
	t.Parallel()
	f, dns := startFleet(t, 1), startDNS(t)
	dns.setHost("a.test", f.ips[0])
	dns.setSRV(net.SRV{Target: "a.test", Port: 7}, net.SRV{Target: "127.0.0.9", Port: 7})
	conn := f.dial(t, dns.target(srvService))
	conn.Connect()
	testkit.Eventually(t, "the warning", func() error {
		for _, snapshot := range consistenthash.Snapshots() {
			if snapshot.Target == conn.Target() && strings.Contains(fmt.Sprint(snapshot.Warnings), `"127.0.0.9"`) {
				return nil
			}
		}
		return errors.New("no snapshot has it")
	})
}
