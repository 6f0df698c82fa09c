package peers

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
)

const splitWarning = "wrr_locality parent gives each call to any of its children"

// eachParent runs a test with the policy as the cluster's own, and under a
// wrr_locality. With one locality at each priority, that splits nothing.
func eachParent(t *testing.T, test func(t *testing.T, m *mesh, policy string)) {
	own := customPolicy(`{}`)
	for name, policy := range map[string]string{"alone": own, "under wrr_locality": underWRRLocality(own)} {
		t.Run(name, func(t *testing.T) {
			m := startMesh(t)
			test(t, m, policy)
			if m.timesLogged(splitWarning) > 0 {
				t.Error("the policy warned of a split")
			}
		})
	}
}

func TestXDSPriorities(t *testing.T) {
	eachParent(t, func(t *testing.T, m *mesh, policy string) {
		near, far := testkit.StartServers(t, 2), testkit.StartServers(t, 3)
		m.serve(clusterUnder("cache", policy, localityOf(near...), localityOf(far...).atPriority(1)))
		wantServing := func(servers ...*testkit.Server) {
			t.Helper()
			m.awaitRoutes("keys to move", defaultOwner(t, servers...))
			m.wantBatch(firstMethod, defaultOwner(t, servers...))
		}
		wantServing(near...)
		near[0].Kill()
		wantServing(near[1])
		near[1].Kill()
		wantServing(far...)
		near[0].Restart(t)
		wantServing(near[0])
	})
}

func TestXDSLocalitiesOfTwoClustersAreNoSplit(t *testing.T) {
	m, first, second := startMesh(t), testkit.StartServer(t), testkit.StartServer(t)
	policy := underWRRLocality(customPolicy(`{}`))
	m.serveRoutes([]string{routeTo(firstMethod, "first"), routeTo("/", "second")},
		clusterUnder("first", policy, localityOf(first)), clusterUnder("second", policy, localityOf(second)))
	m.wantViewOf(firstMethod, first)
	m.wantViewOf(secondMethod, second)
	if m.timesLogged(splitWarning) > 0 {
		t.Error("the policy warned of a split")
	}
}

func TestXDSFrozenBackendsUnderPriority(t *testing.T) {
	near, far := testkit.StartServers(t, 2), testkit.StartServer(t)
	m := startMesh(t) // It closes first, since a server that stops waits for handshakes.
	valves := []*valve{startValve(t, near[0]), startValve(t, near[1])}
	first := locality{endpoints: []endpoint{{valves[0].addr, "cache-0", 1}, {valves[1].addr, "cache-1", 1}}}
	m.serve(clusterUnder("cache", customPolicy(`{}`), first, localityOf(far).atPriority(1)))
	m.awaitReady(2)
	owner := ownerWithoutXDS(t, consistenthash.Config{}, "cache-0", "cache-1")
	key := meshKeys[slices.IndexFunc(meshKeys, func(key string) bool { return owner(key) == "cache-0" })]
	awaitServer := func(what string, want *testkit.Server) {
		t.Helper()
		started := time.Now()
		testkit.Eventually(t, what, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			if got, err := testkit.Call(testkit.WithArgs(ctx, key), m.conn); got != want.Addr {
				return fmt.Errorf("the key reached %q, want %s; the error is %w", got, want.Addr, err)
			}
			return nil
		})
		t.Logf("%s took %v", what, time.Since(started))
	}
	awaitServer("reaching the owner", near[0])
	valves[0].silent.Store(true)
	awaitServer("passing a frozen owner", near[1])
	valves[1].silent.Store(true)
	awaitServer("leaving a frozen priority", far)
}

func wantNotInUse(t *testing.T, err error) {
	t.Helper()
	if status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), `"consistent_hash" is not the policy in use`) {
		t.Errorf("the view's error is %v", err)
	}
}

func TestXDSViewWhenCallsHaveMovedToRoundRobin(t *testing.T) {
	m, own, other := startMesh(t), testkit.StartServer(t), testkit.StartServer(t)
	clusters := []cluster{
		clusterUnder("cache", customPolicy(`{}`), localityOf(own)),
		edsCluster("spare", `"lb_policy":"ROUND_ROBIN"`, localityOf(other)),
	}
	m.serve(clusters...)
	m.wantViewOf(firstMethod, own)

	m.serveRoutes([]string{routeTo(firstMethod, "spare"), routeTo("/", "cache")}, clusters...)
	m.awaitRoutes("round_robin to take over", defaultOwner(t, other))
	other.OnCall(func(context.Context) error { t.Error("a probe reached a server"); return nil })
	_, err := m.viewOf(firstMethod)
	wantNotInUse(t, err)
	m.wantViewOf(secondMethod, own)
}

func init() { balancer.Register(listedRoundRobin{}) }

type listedRoundRobin struct{ listedBuilder }

func (listedRoundRobin) Name() string { return "test_listed_round_robin" }

func (listedRoundRobin) Build(cc balancer.ClientConn, opts balancer.BuildOptions) balancer.Balancer {
	return listedPolicy{balancer.Get(roundRobin.name).Build(cc, opts)}
}

// xDS gives one policy to all priorities, even those of an aggregate cluster, so
// this takes a service config.
func TestViewWhenPriorityHasMovedToRoundRobin(t *testing.T) {
	const second = `[{"test_listed_round_robin":{"backends":["b:1"],"policy":{}}}]`
	underParent(t, underPriority(listed(`{}`, "a:1"), second), func(t *testing.T, p parentTest) {
		viewOnceCallsReach := func(server string) error {
			time.Sleep(10 * time.Second)
			if got, err := testkit.Call(t.Context(), p.conn); got != server {
				t.Fatalf("a call reached %q, want %s; the error is %v", got, server, err)
			}
			_, err := consistenthash.ViewOf(t.Context(), p.conn)
			return err
		}
		testkit.Must(t, viewOnceCallsReach("a:1"))
		p.servers[0].Kill()
		wantNotInUse(t, viewOnceCallsReach("b:1"))
		p.Serve(t, "a:1")
		testkit.Must(t, viewOnceCallsReach("a:1"))
	})
}

func TestXDSSplitByLocalityRefusesFanOutAndWarnsOnce(t *testing.T) {
	m, servers := startMesh(t), testkit.StartServers(t, 4)
	policy := underWRRLocality(customPolicy(`{}`))
	for n := 3; n <= 4; n++ {
		m.serve(clusterUnder("cache", policy, localityOf(servers[:2]...), localityOf(servers[2:n]...)))
		m.awaitReady(n)
	}
	never := func() error { t.Error("a fan-out made a call"); return nil }
	neverPart := func(context.Context, []string) error { return never() }
	for name, err := range map[string]error{
		"ByKey":    fanout.ByKey(t.Context(), m.conn, firstMethod, meshKeys, itself, neverPart),
		"ToOwners": fanout.ToOwners(t.Context(), m.conn, firstMethod, "key", func(context.Context, string) error { return never() }),
		"ToAll":    fanout.ToAll(t.Context(), m.conn, func(context.Context, string) error { return never() }),
	} {
		if status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), splitWarning) {
			t.Errorf("%s: error = %v", name, err)
		}
	}
	if n := m.timesLogged(splitWarning); n != 1 {
		t.Errorf("the warning was logged %d times", n)
	}
	for _, s := range m.instances() {
		testkit.Must(t, testkit.ContainsAll(strings.Join(s.Warnings, "\n"), splitWarning))
	}

	m.serve(clusterUnder("cache", policy, localityOf(servers[:2]...)))
	m.awaitRoutes("one locality", defaultOwner(t, servers[:2]...))
	m.wantBatch(firstMethod, defaultOwner(t, servers[:2]...))
	if got := m.instances()[0].Warnings; len(got) > 0 {
		t.Errorf("with one locality left, the warnings are %q", got)
	}
}

func TestXDSLazyLocalityGetsCallsAfterItsConnectionsClose(t *testing.T) {
	m, servers := startMesh(t), testkit.StartServers(t, 4)
	policy := underWRRLocality(customPolicy(`{"connect":"lazy"}`))
	m.serve(clusterUnder("cache", policy, localityOf(servers[:2]...), localityOf(servers[2:]...)))
	allAreReached := func() error {
		routes, err := testkit.Routes(t.Context(), m.conn, meshKeys)
		if reached := slices.Compact(slices.Sorted(maps.Values(routes))); len(reached) != len(servers) {
			return fmt.Errorf("calls reach %v; the error is %w", reached, err)
		}
		return nil
	}
	testkit.Eventually(t, "calls to both localities", allAreReached)
	for _, closing := range [][]*testkit.Server{servers[:2], servers} {
		for _, s := range closing {
			s.Drain()
			s.Restart(t)
		}
		testkit.Eventually(t, "calls to both localities again", allAreReached)
	}
}
