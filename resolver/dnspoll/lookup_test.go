package dnspoll

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/dns/dnsmessage"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

func TestUnchangedRecordsAreSentOnce(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	dns.setHost(service, "127.0.0.10", "::1", "127.0.0.9", "127.0.0.9")
	cc, _ := watchtest.Build(t, NewBuilder(), dns.target(service+":7?interval=100ms"))
	awaitQueries(t, dns, dnsmessage.TypeA, 4)
	if got, want := cc.Lists(), []string{"127.0.0.9:7, 127.0.0.10:7, [::1]:7"}; !slices.Equal(got, want) {
		t.Errorf("lists = %q; want %q", got, want)
	}
}

func TestIPAddressNeedsNoQuery(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	for host, want := range map[string]string{"127.0.0.1:7": "127.0.0.1:7", "[0:0::1]:7": "[::1]:7"} {
		cc, _ := watchtest.Build(t, NewBuilder(), dns.target(host))
		awaitList(t, cc, want)
	}
	if n := dns.asked(dnsmessage.TypeA); n != 0 {
		t.Errorf("%d queries; want none", n)
	}
}

func TestWithNoServerTheSystemsIsDialled(t *testing.T) {
	t.Parallel()
	system := startDNS(t)
	system.setHost(service, "127.0.0.1")
	r := client{transport: &transport{rule: tcpOnly}}.resolver(func(answer) {})
	dial := r.Dial
	r.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) { return dial(ctx, network, system.addr) }
	if got, err := r.LookupHost(t.Context(), service+"."); !slices.Equal(got, []string{"127.0.0.1"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSRVRecords(t *testing.T) {
	t.Parallel()
	const a, b = "127.0.0.1:7 name=a.test", "127.0.0.2:8 [::1]:8 name=b.test"
	for name, tt := range map[string]struct {
		records       []net.SRV
		want, warning string
	}{
		"letter case and repeats": {records: []net.SRV{{Target: "B.Test", Port: 8}, {Target: "a.test", Port: 7}, {Target: "A.TEST", Port: 7}}, want: a + ", " + b},
		"weights are ignored":     {records: []net.SRV{{Target: "a.test", Port: 7, Weight: 1}, {Target: "b.test", Port: 8, Weight: 99}}, want: a + ", " + b},
		"backups are left out":    {records: []net.SRV{{Target: "a.test", Port: 7, Priority: 20}, {Target: "b.test", Port: 8, Priority: 10}}, want: b},
		"no host or no port":      {records: []net.SRV{{Port: 7}, {Target: "b.test"}, {Target: "a.test", Port: 7, Priority: 1}}, want: a},
		"two ports on one host": {
			records: []net.SRV{{Target: "a.test", Port: 9}, {Target: "a.test", Port: 7}, {Target: "b.test", Port: 8}},
			want:    "127.0.0.1:7 name=a.test:7, 127.0.0.1:9 name=a.test:9, " + b,
		},
		"a stale record": {records: []net.SRV{{Target: "a.test", Port: 7}, {Target: "gone.test", Port: 7}}, want: a, warning: `"gone.test"`},
		"an IPv4 address for a host": {
			records: []net.SRV{{Target: "a.test", Port: 7}, {Target: "127.0.0.9", Port: 7}},
			want:    a, warning: `an IP address, or no valid host name, are left out (1, such as "127.0.0.9")`,
		},
		"an IPv6 address hides no backup": {records: []net.SRV{{Target: "a.test", Port: 7, Priority: 1}, {Target: "::1", Port: 7}}, want: a, warning: `"::1"`},
		"a host that is no name":          {records: []net.SRV{{Target: "a.test", Port: 7}, {Target: "b\x1b .test", Port: 7}}, want: a, warning: `"b\x1b .test"`},
	} {
		t.Run(name, func(t *testing.T) {
			dns := startDNS(t)
			dns.setHost("a.test", "127.0.0.1")
			dns.setHost("b.test", "::1", "127.0.0.2")
			dns.setSRV(tt.records...)
			cc, _ := watchtest.Build(t, NewBuilder(), dns.target(srvService))
			awaitList(t, cc, tt.want)
			warnings := warningsOf(cc.States()[0])
			if (warnings == "") != (tt.warning == "") || !strings.Contains(warnings, tt.warning) {
				t.Errorf("warnings = %q; want %q", warnings, tt.warning)
			}
		})
	}
}

func TestAnswerTooLargeForUDP(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	var records []net.SRV
	var want []string
	for i := 100; i < 250; i++ {
		host, ip := fmt.Sprintf("pod-%d.test", i), fmt.Sprintf("127.0.0.%d", i)
		dns.setHost(host, ip)
		records = append(records, net.SRV{Target: host, Port: 7})
		want = append(want, ip+":7 name="+host)
	}
	dns.setSRV(records...)
	for _, query := range []string{"", "?transport=udp"} {
		cc, _ := watchtest.Build(t, NewBuilder(), dns.target(srvService+query))
		awaitList(t, cc, strings.Join(want, ", "))
	}
}

func TestFailedOrPartialAnswerLeavesTheList(t *testing.T) {
	t.Parallel()
	const byAddress, bySRV = service + ":7", srvService
	lists := map[string]string{
		byAddress: "127.0.0.1:7, 127.0.0.2:7, [::1]:7",
		bySRV:     "127.0.0.3:7 name=a.test, 127.0.0.1:7 127.0.0.2:7 [::1]:7 name=cache.test",
	}
	servFail, refuse := failWith(dnsmessage.RCodeServerFailure), failWith(dnsmessage.RCodeRefused)
	cutShort := func(answer *dnsmessage.Message) bool {
		answer.Truncated, answer.Answers = true, answer.Answers[:1]
		return true
	}
	refer := func(answer *dnsmessage.Message) bool {
		answer.Authoritative, answer.Answers = false, nil
		return true
	}
	malformed := func(answer *dnsmessage.Message) bool {
		answer.Answers[1].Body = &dnsmessage.UnknownResource{Type: dnsmessage.TypeA, Data: []byte{127}}
		return true
	}
	for name, tt := range map[string]struct {
		endpoint string
		fault    fault
		cause    string
	}{
		"name is gone":        {bySRV, only(srvService, dnsmessage.TypeSRV, failWith(dnsmessage.RCodeNameError)), "no such host"},
		"A fails":             {byAddress, only(service, dnsmessage.TypeA, servFail), "ServerFailure"},
		"AAAA fails":          {byAddress, only(service, dnsmessage.TypeAAAA, servFail), "ServerFailure"},
		"AAAA is refused":     {byAddress, only(service, dnsmessage.TypeAAAA, refuse), "Refused"},
		"AAAA times out":      {byAddress, only(service, dnsmessage.TypeAAAA, silence), "timeout"},
		"A is cut short":      {byAddress, only(service, dnsmessage.TypeA, cutShort), "do not fit"},
		"A is referred":       {byAddress, only(service, dnsmessage.TypeA, refer), "nor recurses"},
		"A is malformed":      {byAddress, only(service, dnsmessage.TypeA, malformed), "malformed"},
		"SRV fails":           {bySRV, servFail, "ServerFailure"},
		"SRV is cut short":    {bySRV, only(srvService, dnsmessage.TypeSRV, cutShort), "do not fit"},
		"one host fails":      {bySRV, only("a.test", dnsmessage.TypeA, servFail), "lookup a.test."},
		"one host is refused": {bySRV, only("a.test", dnsmessage.TypeA, refuse), "Refused"},
		"one host times out":  {bySRV, only("a.test", dnsmessage.TypeA, silence), "timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dns := startDNS(t)
			dns.setHost(service, "127.0.0.1", "127.0.0.2", "::1")
			dns.setHost("a.test", "127.0.0.3")
			dns.setSRV(net.SRV{Target: service, Port: 7}, net.SRV{Target: "a.test", Port: 7})
			cc, _ := watchtest.Build(t, impatient, dns.target(tt.endpoint+"?interval=100ms"))
			awaitList(t, cc, lists[tt.endpoint])

			dns.setFault(tt.fault)
			cc.AwaitError(t, tt.cause)
			cc.AwaitError(t, " on "+dns.addr+": ")
			if got := slices.Compact(cc.Lists()); len(got) != 1 {
				t.Errorf("lists = %q; want no change", got)
			}
		})
	}
}

func TestNoBackendIsAnErrorAndNotAnEmptyList(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	dns.setSRV(net.SRV{Target: "gone.test", Port: 7})
	for endpoint, cause := range map[string]string{"gone.test:7": "no such host", srvService: "no SRV record of"} {
		cc, _ := watchtest.Build(t, NewBuilder(), dns.target(endpoint))
		cc.AwaitError(t, cause)
		if lists := cc.Lists(); len(lists) > 0 {
			t.Errorf("%s: lists = %q; want none", endpoint, lists)
		}
	}
}

func TestOnlyIPAddressesForHostsIsAnErrorThatSaysSo(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	dns.setSRV(net.SRV{Target: "127.0.0.9", Port: 7})
	cc, _ := watchtest.Build(t, NewBuilder(), dns.target(srvService))
	cc.AwaitError(t, "whose target is an IP address")
}

func TestNameWithNoPortIsLookedUpAsSRV(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	want := dns.setPods(3, noPod)
	cc, _ := watchtest.Build(t, NewBuilder(), dns.target(service))
	awaitList(t, cc, want)

	for _, name := range []string{podName(0), "gone.test"} {
		cc, _ = watchtest.Build(t, NewBuilder(), dns.target(name))
		cc.AwaitError(t, "add a port, as in "+name+":50051")
	}
}

func TestPortIsNotAdvisedWhereItCannotHelp(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	dns.setFault(only(service, dnsmessage.TypeSRV, failWith(dnsmessage.RCodeServerFailure)))
	for name, cause := range map[string]string{srvService: "no such host", service: "ServerFailure"} {
		cc, _ := watchtest.Build(t, NewBuilder(), dns.target(name))
		cc.AwaitError(t, cause)
		if err := cc.Errors()[0]; strings.Contains(err.Error(), "add a port") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestResolveNowIsHeededAndRateLimited(t *testing.T) {
	t.Parallel()
	dns := startDNS(t)
	dns.setHost(service, "127.0.0.1")
	start := time.Now()
	_, r := watchtest.Build(t, NewBuilder(), dns.target(service+":7?interval=1h"))
	testkit.Eventually(t, "a third lookup", func() error {
		r.ResolveNow(resolver.ResolveNowOptions{})
		if dns.asked(dnsmessage.TypeA) < 3 {
			return errors.New("too few")
		}
		return nil
	})
	if took := time.Since(start); took < 2*minLookupGap {
		t.Errorf("three lookups in %v; want %v between them", took, minLookupGap)
	}
}

func TestCloseAbandonsALookup(t *testing.T) {
	for name, tt := range map[string]struct {
		endpoint string
		stuck    string
		qtype    dnsmessage.Type
	}{
		"A":        {service + ":7", service, dnsmessage.TypeA},
		"SRV":      {srvService, srvService, dnsmessage.TypeSRV},
		"SRV host": {srvService, service, dnsmessage.TypeA},
	} {
		t.Run(name, func(t *testing.T) {
			dns := startDNS(t)
			dns.setSRV(net.SRV{Target: service, Port: 7})
			dns.setFault(only(tt.stuck, tt.qtype, silence))
			before := goleak.IgnoreCurrent()
			cc, r := watchtest.Build(t, NewBuilder(), dns.target(tt.endpoint))
			awaitQueries(t, dns, tt.qtype, 1)

			start := time.Now()
			r.Close()
			// Left alone, a query waits five seconds for its answer.
			if waited := time.Since(start); waited > 4*time.Second {
				t.Errorf("Close waited %v, as if for the query to time out", waited)
			}
			goleak.VerifyNone(t, before)
			if errs := cc.Errors(); len(errs) > 0 {
				t.Errorf("errors = %v; want none", errs)
			}
		})
	}
}
