package dnspoll

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

func TestFamilyKeepsItsOwnAddresses(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	dns.setHost(service, "127.0.0.2", "::1", "127.0.0.1")
	for family, want := range map[string]string{"ipv4": "127.0.0.1:7, 127.0.0.2:7", "IPv6": "[::1]:7"} {
		cc, _ := watchtest.Build(t, NewBuilder(), dns.target(service+":7?family="+family))
		awaitList(t, cc, want)
	}
}

func TestNameThatLosesItsFamilyKeepsTheLastList(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	dns.setHost(service, "127.0.0.1", "::1")
	cc, _ := watchtest.Build(t, NewBuilder(), dns.target(service+":7?family=ipv6&interval=100ms"))
	awaitList(t, cc, "[::1]:7")
	dns.setHost(service, "127.0.0.1")
	cc.AwaitError(t, "family=ipv6", service, "only IPv4 addresses")
	if got := cc.Lists(); !slices.Equal(got, []string{"[::1]:7"}) {
		t.Errorf("the lists are %q; want only the first", got)
	}
}

func TestOneFamilyPutsThreeOwnersOnThreeMachines(t *testing.T) {
	t.Parallel()
	f, dns := startFleet(t, 3), startDNS(t)
	v6 := []string{"2001:db8::1", "2001:db8::2", "2001:db8::3"}
	for i, ip := range v6 {
		f.servers["["+ip+"]:7"] = f.server(i)
	}
	dns.setHost(service, slices.Concat(f.ips, v6)...)

	for query, wantDoubled := range map[string]bool{"": true, "?family=ipv4": false, "?family=ipv6": false} {
		target := dns.target(service + ":7" + query)
		conn := f.dialWith(t, target, `{"owners":3}`)
		view, err := consistenthash.ViewOf(testkit.Within(t, testkit.Patience), conn)
		testkit.Must(t, err)
		doubled := 0
		for _, key := range keys {
			machines := map[*testkit.Server]bool{}
			for _, owner := range view.Owners(key) {
				machines[f.servers[owner]] = true
			}
			if len(machines) < 3 {
				doubled++
			}
		}
		if warned := warnsOfFamilies(conn); (doubled > 0) != wantDoubled || warned != wantDoubled {
			t.Errorf("%s: %d keys have two owners on one machine, and the snapshot's warning is %v", target, doubled, warned)
		}
	}
}

func warnsOfFamilies(conn *grpc.ClientConn) bool {
	return slices.ContainsFunc(consistenthash.Snapshots(), func(s consistenthash.Snapshot) bool {
		return s.Target == conn.Target() && strings.Contains(strings.Join(s.Warnings, " "), "?family=ipv4")
	})
}
