package ringz

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
	_ "github.com/grpchash/grpchash/resolver/file"
)

func TestShowsAResolverThatFailsBeforeItsFirstList(t *testing.T) {
	for name, test := range map[string]struct{ content, says string }{
		"missing":   {"", "backends.txt"},
		"malformed": {"127.0.0.1:1 weight=heavy\n", "heavy"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "backends.txt")
			if test.content != "" {
				testkit.Must(t, os.WriteFile(path, []byte(test.content), 0o600))
			}
			conn := testkit.Dial(t, "file://"+filepath.ToSlash(path), testkit.ServiceConfig(`{}`))
			if _, err := testkit.Call(t.Context(), conn); err == nil || !strings.Contains(err.Error(), test.says) {
				t.Fatalf("the call gave %v, want an error with %q", err, test.says)
			}
			wantCause(t, causeUnavailable, "no backends", test.says)
			if c := getChannel(t, "key=k"); !strings.Contains(c.ResolverError, test.says) || c.Lookup.Outcome != outcomeFail {
				t.Errorf("the channel is %+v, want the resolver's error and a lookup that fails", c)
			}
		})
	}
}

func TestNamesAChannelWithNothingUp(t *testing.T) {
	t.Run("all failed", func(t *testing.T) {
		startFleet(t, `{}`, caches(2)).kill(t, "cache-0", "cache-1")
		wantCause(t, causeUnavailable, "Every backend is down")
	})
	t.Run("no backends", func(t *testing.T) {
		startFleet(t, `{}`, nil)
		wantCause(t, causeUnavailable, "no backends")
		wantText(t, getPage(t, Handler(), "?key=k"), "there are no backends")
	})
	for says, statuses := range map[string][2]attr.Status{
		"Every backend is draining":            {attr.Draining, attr.Draining},
		"Every backend is joining":             {attr.Joining, attr.Joining},
		"Every backend is draining or joining": {attr.Joining, attr.Draining},
		"Every backend is down":                {attr.Down, attr.Down},
		"Every backend is down or draining":    {attr.Down, attr.Draining},
	} {
		t.Run(says, func(t *testing.T) {
			startOnOneServer(t, `{}`, withStatus(withStatus(endpointsOf(caches(2)), statuses[0], 0), statuses[1], 1))
			wantCause(t, causeUnavailable, says, "resolver")
			outcome := "A call would fail now"
			if statuses[1] == attr.Draining {
				wantCause(t, causeUnavailable, "last resort")
				outcome = "A call would now go to"
			}
			wantText(t, getPage(t, Handler(), "?key=k&tenant=acme&size=2"), outcome)
		})
	}
}

func TestABackendThatIsDownDoesNotHideAHotKey(t *testing.T) {
	f := startFleet(t, `{"hotKeys":true}`, caches(5))
	f.pick(t, 3000, everyOther("celebrity"))
	wantFindings(t, "hotKey warn")
	f.kill(t, string(getLookup(t, "celebrity", "").Successors[0]))
	wantFindings(t, "hotKey warn", "failover warn")
}

func TestNamesABackendThatFailedAfterTheLastCall(t *testing.T) {
	f := startFleet(t, `{}`, caches(4))
	f.call(t, 500, distinctKeys)
	f.kill(t, "cache-1", "cache-2")
	wantCause(t, causeFailover, "cache-1 and 1 other are down")
}

func TestAnOutageIsNotBlamedOnKeysOrTheRing(t *testing.T) {
	for name, test := range map[string]struct {
		config string
		want   cause
	}{
		"failover":                 {`{}`, causeFailover},
		"several owners":           {`{"owners":2}`, causeFailover},
		"no failover":              {`{"failover":"none"}`, causeUnavailable},
		"no failover for a method": {`{"methods":[{"name":"/grpc.testing.TestService/","failover":"none"}]}`, causeUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			f := startFleet(t, test.config, caches(3))
			f.kill(t, "cache-2")
			if failed := f.try(t, 600, distinctKeys); (failed > 0) != (test.want == causeUnavailable) {
				t.Fatalf("%d calls failed", failed)
			}
			wantCause(t, test.want, "cache-2 is down")
			wantNoText(t, "", "fair share")

			f.servers["cache-2"].Restart(t)
			waitForReady(t, 3)
			wantCause(t, test.want, "cache-2 has recovered")
			wantFindings(t, string(test.want)+" quiet")
		})
	}
}

func TestAnOutageHidesNeitherALopsidedRingNorUnevenKeys(t *testing.T) {
	f := startFleet(t, `{"replicas":4}`, caches(5))
	f.pick(t, 1500, distinctKeys)
	f.kill(t, getChannel(t, "").Backends[0].ID)
	wantText(t, getPage(t, Handler(), ""), "cache-0 is down", "The ring is lopsided")
	testkit.Must(t, f.conn.Close())

	f = startFleet(t, `{}`, caches(5))
	f.kill(t, string(getLookup(t, "celebrity", "").Successors[0]))
	f.pick(t, 1000, everyOther("celebrity"))
	wantFindings(t, "unevenKeys warn", "failover warn")
}

func TestAnOutageThatCostNothingHidesNothing(t *testing.T) {
	f := startFleet(t, `{}`, caches(5))
	f.kill(t, "cache-2")
	f.servers["cache-2"].Restart(t)
	waitForReady(t, 5)
	f.call(t, 500, everyFifth("celebrity"))
	wantCause(t, causeUnevenKeys)
}

func TestNamesCallsRefusedAtTheFailoverLimit(t *testing.T) {
	f := startFleet(t, `{"failoverLimit":1}`, caches(4))
	f.kill(t, "cache-1", "cache-2")
	f.try(t, 300, distinctKeys)
	wantCause(t, causeUnavailable, "cache-1 and 1 other are down", "allows no more failover")
	wantText(t, getPage(t, Handler(), ""), "failover limit, since the channel started")
}

func TestDrainingIsAFaultOnlyIfItFailsCalls(t *testing.T) {
	for _, config := range []string{`{"failover":"none"}`, `{"methods":[{"name":"` + unaryCall + `","failover":"none"}]}`} {
		t.Run(config, func(t *testing.T) {
			startOnOneServer(t, config, withStatus(endpointsOf(caches(3)), attr.Draining, 1)).try(t, 100, distinctKeys)
			wantCause(t, causeUnavailable, "cache-1 is draining")
		})
	}
	t.Run("stopped while draining", func(t *testing.T) {
		members, servers := caches(2), testkit.StartServers(t, 2)
		servers[1].Kill()
		conn, _ := dial(t, "cache", testkit.ServiceConfig(`{}`),
			withStatus([]resolver.Endpoint{endpoint(members[0], servers[0].Addr), endpoint(members[1], servers[1].Addr)}, attr.Draining, 1))
		waitForReady(t, 1)
		waitFor(t, 1, "failed", func(b consistenthash.BackendSnapshot) bool { return b.State == connectivity.TransientFailure })
		fleet{conn: conn}.call(t, 200, distinctKeys)
		wantCause(t, causeNone)
		wantText(t, getPage(t, Handler(), ""), "draining stopped")
	})
}

func TestALastErrorHasItsAge(t *testing.T) {
	f := startFleet(t, `{}`, caches(2))
	f.kill(t, "cache-1")
	f.servers["cache-1"].Restart(t)
	waitForReady(t, 2)
	s := policy.Reports()[0]
	b := &s.Backends[1]
	b.FailedAt, b.Recovered = b.FailedAt.Add(-3*time.Hour), b.Recovered.Add(-2*time.Hour)
	wantText(t, getPage(t, serving(s), ""), "Recovered 2h0m", "Last error, 3h0m")
	if body := get(t, serving(s), "?format=json"); strings.Count(body, `"lastErrorTime"`) != 1 || strings.Count(body, `"recovered"`) != 1 {
		t.Errorf("want the times of one backend in %s", body)
	}
}
