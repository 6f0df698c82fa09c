package dnspoll

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

// awaitServer waits until a program gives host's address, over UDP and TCP.
func awaitServer(t *testing.T, program *testkit.Process, address, host string) {
	t.Helper()
	for _, rule := range []transportRule{udpFirst, tcpOnly} {
		program.Await(t, func() error {
			_, err := client{server: address, transport: &transport{rule: rule}, timeout: lookupTimeout}.addresses(t.Context(), host)
			return err
		})
	}
}

// startCoreDNS serves records as the zone "test", and returns the start of a
// target. With no forward plugin, CoreDNS asks no other server.
func startCoreDNS(t *testing.T, records string) string {
	t.Helper()
	testkit.Require(t, "coredns", "micromamba install -c conda-forge coredns")
	zone := testkit.WriteFile(t, "zone", "$ORIGIN test.\n$TTL 5\n@ SOA ns admin 1 60 60 60 5\nns A 127.0.0.1\n"+records)
	address := testkit.FreeAddress(t)
	ip, port, _ := net.SplitHostPort(address)
	corefile := testkit.WriteFile(t, "Corefile", fmt.Sprintf("test:%s {\n bind %s\n loadbalance\n file %q\n}\n", port, ip, zone))
	awaitServer(t, testkit.Run(t, "coredns", "-conf", corefile), address, "ns.test.")
	return "dnspoll://" + address + "/"
}

// podZone returns the zone file and the list of the hosts that setPods gives.
func podZone(n int, dualStack func(int) bool) (records, list string) {
	var pods dnsServer
	pods.hosts = map[string][]string{}
	list = pods.setPods(n, dualStack)
	var zone strings.Builder
	for i := range n {
		fmt.Fprintf(&zone, "%s. SRV 0 1 7 %s.\n%[2]s. A %s\n", srvService, podName(i), podIP(i))
		if dualStack(i) {
			fmt.Fprintf(&zone, "%s. AAAA ::1\n", podName(i))
		}
	}
	return zone.String(), list
}

func TestCoreDNSRecords(t *testing.T) {
	t.Parallel()
	server := startCoreDNS(t, `
cache   SRV 0 1 7 a.cache
cache   SRV 0 1 7 b.cache
cache   A   127.0.0.1
cache   A   127.0.0.2
a.cache A   127.0.0.1
b.cache A   127.0.0.2
b.cache AAAA ::1
alias   CNAME cache
slip    SRV 0 1 7 a.cache
slip    SRV 0 1 7 127.0.0.9.
`)
	for endpoint, want := range map[string]string{
		"cache.test:7":                 "127.0.0.1:7, 127.0.0.2:7",
		"alias.test:7?transport=tcp":   "127.0.0.1:7, 127.0.0.2:7",
		"alias.test:7?transport=udp":   "127.0.0.1:7, 127.0.0.2:7",
		"cache.test":                   "127.0.0.1:7 name=a.cache.test, 127.0.0.2:7 [::1]:7 name=b.cache.test",
		"alias.test?identity=label":    "127.0.0.1:7 name=a, 127.0.0.2:7 [::1]:7 name=b",
		"cache.test?identity=hostport": "127.0.0.1:7 name=a.cache.test:7, 127.0.0.2:7 [::1]:7 name=b.cache.test:7",
	} {
		newPoller(t, server+endpoint).want(want)
	}
	newPoller(t, server+"a.cache.test").wantError("add a port")
	if list, warnings := newPoller(t, server+"slip.test").poll(); list != "127.0.0.1:7 name=a.cache.test" || !strings.Contains(warnings, `"127.0.0.9"`) {
		t.Errorf("with an IP address for a target, got %q and warnings %q", list, warnings)
	}
}

func TestCoreDNSLargeFleets(t *testing.T) {
	t.Parallel()
	t.Run("200 hosts come with their addresses", func(t *testing.T) {
		records, want := podZone(200, everyPod)
		p := newPoller(t, startCoreDNS(t, records)+srvService)
		p.want(want)
		_, a, err := p.finder.dns.srvRecords(t.Context(), p.finder.target.name)
		if err != nil || len(a.additional) != 200 || p.finder.addresses.distrust {
			t.Errorf("%d hosts in the additional section, distrusted: %v, error: %v", len(a.additional), p.finder.addresses.distrust, err)
		}
	})
	t.Run("900 fit but their addresses do not", func(t *testing.T) {
		records, want := podZone(900, noPod)
		p := newPoller(t, startCoreDNS(t, records)+srvService)
		p.want(want)
		wantTruncated(t, p)
	})
	t.Run("1300 do not fit", func(t *testing.T) {
		records, _ := podZone(1300, noPod)
		newPoller(t, startCoreDNS(t, records)+srvService).wantError("do not fit")
	})
}
