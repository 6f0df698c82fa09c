package interop

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental/balancer/weight"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/ringmodel"
)

func weighted(endpoint resolver.Endpoint, w uint32) resolver.Endpoint {
	return weight.Set(endpoint, weight.EndpointInfo{Weight: w})
}

func (c *client) wantRebuilds(want uint64, after string) {
	c.t.Helper()
	if got := c.snapshot().Rebuilds; got != want {
		c.t.Fatalf("%d rebuilds after %s, want %d", got, after, want)
	}
}

func TestNamedBackendKeepsItsKeysAtANewAddress(t *testing.T) {
	servers, replacement := testkit.StartServers(t, 4), testkit.StartServer(t)
	c := dial(t, `{"connectGrace":"1m"}`, testkit.NamedEndpoints(servers...))
	want := c.routes()
	for key, server := range want {
		if server == servers[2].Addr {
			want[key] = replacement.Addr
		}
	}
	servers[2] = replacement
	c.mustUpdate(testkit.NamedEndpoints(servers...)...)
	if got := c.routes(); !maps.Equal(got, want) || !slices.Contains(slices.Collect(maps.Values(got)), replacement.Addr) {
		t.Errorf("routes = %v\nwant %v", got, want)
	}
	c.wantRebuilds(1, "a change of address")
	if got := c.picks().Owner; got != 200 {
		t.Errorf("%d picks are counted, want 200", got)
	}
}

func TestNewNameOrWeightKeepsTheConnection(t *testing.T) {
	s := testkit.StartServers(t, 2)
	c := dial(t, `{}`, testkit.NamedEndpoints(s...))
	c.mustUpdate(testkit.EndpointAt(s[0].Addr), weighted(testkit.EndpointAt(s[1].Addr), 3))
	c.wantOwners(ringmodel.New(map[string]int{s[0].Addr: 1, s[1].Addr: 3}, 160))
	if a, b := s[0].Connections(), s[1].Connections(); a != 1 || b != 1 {
		t.Errorf("the servers had %d and %d connections, want one each", a, b)
	}
}

func TestRingIsRebuiltOnlyWhenMembersChange(t *testing.T) {
	servers := testkit.StartServers(t, 5)
	c := dialRetrying(t, `{}`, 5, testkit.EndpointsOf(servers[:4]...))
	callers := c.startLoad(200)
	callers.awaitCalls(200)

	list := testkit.EndpointsOf(servers...)
	c.mustUpdate(list...)
	callers.awaitCalls(400)
	callers.wantNoFailures()
	c.wantRebuilds(2, "one join")

	c.mustUpdate(list...)
	c.wantRebuilds(2, "the same list")
	slices.Reverse(list)
	c.mustUpdate(list...)
	c.wantRebuilds(2, "a reordered list")
	for what, stop := range map[string]func(){"GOAWAY": servers[0].Drain, "a reconnect": servers[0].Kill} {
		stop()
		c.awaitReady(4)
		servers[0].Restart(t)
		c.awaitReady(5).wantRebuilds(2, what)
	}
	c.wantOwners(modelOf(servers...))
}

func TestLastOfManyRapidUpdatesWins(t *testing.T) {
	random, servers := rand.New(rand.NewPCG(7, 7)), testkit.StartServers(t, 8)
	c := dial(t, `{}`, testkit.EndpointsOf(servers...))
	var last []*testkit.Server
	for range 50 {
		random.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
		last = servers[:1+random.IntN(len(servers))]
		c.mustUpdate(testkit.EndpointsOf(last...)...)
	}
	c.awaitReady(len(last)).wantOwners(modelOf(last...))
}

func TestReplicasChangeOnALiveChannel(t *testing.T) {
	s := testkit.StartServers(t, 2)
	c := dial(t, `{}`, testkit.EndpointsOf(s...))
	testkit.Must(t, c.reconfigure(`{"replicas":8}`, testkit.EndpointsOf(s...)))
	c.wantOwners(ringmodel.New(map[string]int{s[0].Addr: 1, s[1].Addr: 1}, 8))
	c.wantRebuilds(2, "a change of replicas")
}

func TestDuplicatesGiveOneResultInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 8))
	a := slices.Sorted(slices.Values(testkit.Addrs(testkit.StartServers(t, 4))))
	list := []resolver.Endpoint{
		testkit.EndpointAt(a[0]), testkit.EndpointAt(a[0]), weighted(testkit.EndpointAt(a[0]), 2),
		testkit.NamedAt("x", a[1]), testkit.NamedAt("x", a[2]),
		testkit.NamedAt("y", a[3]), testkit.NamedAt("z", a[3]),
		{}, testkit.NamedAt("nowhere"), testkit.EndpointAt(""),
	}
	want := dial(t, `{}`, []resolver.Endpoint{list[2], list[3], list[5]}).routes()
	for range 5 {
		random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
		c := dialWith(t, serviceConfig(`{}`, 1), slices.Clone(list)).awaitReady(3)
		if got := c.routes(); !maps.Equal(got, want) {
			t.Fatalf("the list %v routes differently", list)
		}
		warnings := c.snapshot().Warnings
		wantWarning := fmt.Sprintf(`backend "x" (at %q, weight 1) is ignored as a duplicate of "x" (at %q, weight 1)`, a[2], a[1])
		if !slices.Contains(warnings, wantWarning) || warnings[0] != "endpoints with no address are ignored (3)" {
			t.Fatalf("warnings = %q", warnings)
		}
	}
}

func TestUpdatePastALimitIsRefused(t *testing.T) {
	servers := testkit.StartServers(t, 2)
	good := testkit.EndpointsOf(servers...)
	for cause, tc := range map[string]struct {
		config string
		list   []resolver.Endpoint
	}{
		"20001 backends; the limit is 20000":               {`{}`, slices.Repeat(good[:1], 20_001)},
		"weight 1001; the limit is 1000":                   {`{}`, []resolver.Endpoint{weighted(good[0], 1001)}},
		"weight 4294967295; the limit is 1000":             {`{}`, []resolver.Endpoint{weighted(good[0], 1<<32-1)}},
		"need 16004000 ring points; the limit is 16000000": {`{"replicas":8000,"methods":[{"name":"/a/","replicas":8004}]}`, []resolver.Endpoint{weighted(good[0], 1000)}},
	} {
		c := dial(t, `{}`, good)
		wantError(t, c.reconfigure(tc.config, tc.list), codes.Unknown, cause)
		c.wantOwners(modelOf(servers...))
		if s := c.snapshot(); s.RefusedUpdates != 1 || s.Refusal == "" || s.Rebuilds != 1 {
			t.Errorf("%s: the channel is %+v", cause, s)
		}

		_, err := dialWith(t, serviceConfig(tc.config, 1), tc.list).call("key")
		wantError(t, err, codes.Unavailable, "refused", cause)
	}
}
