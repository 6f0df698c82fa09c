package ringz

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

// withRetries is a service config under which a call has three attempts.
func withRetries(config string) string {
	return `{"loadBalancingConfig":[{"consistent_hash":` + config + `}],
		"methodConfig":[{"name":[{}],"retryPolicy":{"maxAttempts":3,"initialBackoff":"0.001s",
			"maxBackoff":"0.001s","backoffMultiplier":1,"retryableStatusCodes":["UNAVAILABLE"]}}]}`
}

func TestRetriesAreNotCountedAsCalls(t *testing.T) {
	f := startFleetWith(t, withRetries(`{"methods":[{"name":"`+unaryCall+`","failover":"none"}]}`), caches(2))
	f.kill(t, "cache-1")
	key := keyOwnedBy(t, "cache-1")
	if failed := f.try(t, 50, func(int) string { return key }); failed != 50 {
		t.Fatalf("%d calls failed, want 50", failed)
	}
	wantCause(t, causeUnavailable, "of attempts", "(150 of 150) failed")
	wantNoText(t, "", "150 calls")
}

func TestLaterCallsDoNotShrinkAnOutage(t *testing.T) {
	f := startFleet(t, `{}`, caches(4))
	f.kill(t, "cache-2")
	f.pick(t, 400, distinctKeys)
	f.servers["cache-2"].Restart(t)
	waitForReady(t, 4)
	says := "During the outage " + plural(getChannel(t, "").RecentPicks["failover"], "recent attempt") + " went past their owner"
	wantCause(t, causeFailover, says)
	f.pick(t, 800, distinctKeys)
	wantCause(t, causeFailover, says)
}

func TestADrainingBackendIsNotCountedWithOneThatIsDown(t *testing.T) {
	servers, members := testkit.StartServers(t, 5), caches(5)
	var endpoints []resolver.Endpoint
	for i, server := range servers {
		endpoints = append(endpoints, endpoint(members[i], server.Addr))
	}
	conn, _ := dial(t, "cache", testkit.ServiceConfig(`{}`), withStatus(endpoints, attr.Draining, 0))
	waitForReady(t, 5)
	f := fleet{conn: conn}
	f.pick(t, 500, distinctKeys)
	for _, server := range servers[:3] {
		server.Kill()
	}
	waitFor(t, 3, "down", func(b consistenthash.BackendSnapshot) bool { return b.Down })

	wantCause(t, causeFailover, "cache-1 and 1 other are down")
	wantNoText(t, "", "went past their owner")
	page := getPage(t, Handler(), "")
	if down := listed(getPage(t, Handler(), linkNamed(t, page, "2 of 5 backends"))); len(down) != 2 {
		t.Errorf("the backends that are down are %v, want the two that are not draining", down)
	}
}

func TestABackendFileThatBreaksIsNotGreen(t *testing.T) {
	path := filepath.Join(t.TempDir(), "backends.txt")
	write := func(content string) {
		testkit.Must(t, os.WriteFile(path, []byte(content), 0o600))
	}
	address := testkit.StartServer(t).Addr
	write(address + "\n")
	fleet{conn: testkit.Dial(t, "file://"+filepath.ToSlash(path), testkit.ServiceConfig(`{}`))}.call(t, 200, distinctKeys)
	wantCause(t, causeNone)

	write(address + " weight=heavy\n")
	awaitCause(t, causeStaleList)
	wantText(t, getPage(t, Handler(), ""), "may be out of date", "heavy")
}

func TestARefusedListIsNotGreen(t *testing.T) {
	members := caches(2)
	conn, r := dial(t, "cache", testkit.ServiceConfig(`{}`), endpointsOf(members), dialOnly(testkit.StartServer(t)))
	fleet{conn: conn}.call(t, 1, distinctKeys)
	members[0].Weight = 1 << 20
	r.UpdateState(resolver.State{Endpoints: endpointsOf(members)})
	awaitCause(t, causeStaleList)
}

func TestAHotKeyAndOverflowAreToldTogether(t *testing.T) {
	for name, test := range map[string]struct {
		overflowed int
		want       cause
		says       string
	}{
		"most of the key stays":     {600, causeHotKey, "(600 of 10,000) were diverted by boundedLoad"},
		"most of the key overflows": {4200, causeOverflow, `their owner was at its bound. The busiest key, "hot", made about 42%`},
	} {
		t.Run(name, func(t *testing.T) {
			m := newModelWith(t, `"hotKeys":true,"boundedLoad":{}`, endpointsOf(caches(5)))
			m.sendKeys(rand.New(rand.NewPCG(1, 2)), 5800, 1)
			m.sendHotKey("hot", 4200-test.overflowed, 10_000)
			m.HotKeys[0].Share = 0.42
			for i := range m.Backends {
				if b := &m.Backends[i]; b.ID != m.HotKeys[0].Owner {
					b.Recent.Picks.Overflow = uint64(test.overflowed / 4)
				}
			}
			if d := m.diagnose(); d.Cause != test.want || !strings.Contains(d.Summary+d.Also, test.says) || !strings.Contains(d.Summary, `"hot"`) {
				t.Errorf("diagnosis is %+v, want the cause %s, the key and %q", d, test.want, test.says)
			}
		})
	}
}

func TestKeysAreNotBlamedWhenEveryBackendOwnsThemAll(t *testing.T) {
	m := newModelWith(t, `"owners":16,"hotKeys":true`, endpointsOf(caches(9)))
	m.sendKeys(rand.New(rand.NewPCG(1, 2)), 2000, 1)
	m.sendHotKey("hot", 0, 1)
	m.HotKeys[0].Share = 0.3
	// The first backend to connect takes every call until the others have.
	m.Backends[4].Recent.Picks.Owner += 300
	if d := m.diagnose(); d.Cause != causeUnevenOwners || !strings.Contains(d.Summary, "keys are not why cache-4") {
		t.Errorf("diagnosis is %+v, want keys ruled out", d)
	}
}

func TestAdviceForNoKeyUnderXDS(t *testing.T) {
	for target, wantHeader := range map[string]bool{"xds:///cache": true, "xds://authority/cache": true, "dns:///xds": false} {
		spread, refused := newModel(t, caches(2), 160), newModel(t, caches(2), 160)
		spread.Backends[0].Recent.Picks.NoKey, spread.Backends[1].Recent.Picks.NoKey = 100, 100
		refused.Recent.Failures.MissingKey = 100
		for _, m := range []*model{spread, refused} {
			m.Fleet.Default.XDS = routing.IsXDS(target)
			d := m.diagnose()
			if d.Cause != causeNoKey || strings.Contains(d.Remedy, `hash_policy cannot reach this policy, so name its header in "requestHashHeader"`) != wantHeader {
				t.Errorf("%s: diagnosis is %+v", target, d)
			}
		}
	}
}
