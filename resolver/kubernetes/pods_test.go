package kubernetes

import (
	"maps"
	"testing"
	"time"

	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

func (c *cluster) testReturningPod(t *testing.T) {
	var n podNetwork
	s0, s1, s2, moved := n.start(t, "192.0.2.1"), n.start(t, "192.0.2.2"), n.start(t, "192.0.2.3"), n.start(t, "192.0.2.9")
	c.put(t, slice("cache-x", pod("cache-0", "192.0.2.1"), pod("cache-1", "192.0.2.2")))
	c.put(t, slice("cache-y", pod("cache-2", "192.0.2.3")))
	c.put(t, slice("unrelated-x", pod("unrelated-0", "192.0.2.9")))
	conn := n.dial(t, "kubernetes:///cache.shop:grpc", using(c.admin))
	want := awaitServers(t, conn, s0, s1, s2)

	c.remove(t, "cache-y")
	awaitServers(t, conn, s0, s1)
	c.put(t, slice("cache-z", replacement("cache-2", "192.0.2.9")))
	for key, server := range want {
		if server == s2.Addr {
			want[key] = moved.Addr
		}
	}
	if got := awaitServers(t, conn, s0, s1, moved); !maps.Equal(got, want) {
		t.Errorf("after the pod returned, routes are %v, want %v", got, want)
	}
	if s0.Connections() != 1 || s1.Connections() != 1 {
		t.Errorf("the other pods got %d and %d connections, want one each", s0.Connections(), s1.Connections())
	}
	byNumber := n.dial(t, "kubernetes:///cache.shop:50051", using(c.admin))
	if got := awaitServers(t, byNumber, s0, s1, moved); !maps.Equal(got, want) {
		t.Errorf("a new client's routes are %v, want %v", got, want)
	}
}

func (c *cluster) testTerminatingPod(t *testing.T) {
	var n podNetwork
	s0, s1, s2 := n.start(t, "192.0.2.1"), n.start(t, "192.0.2.2"), n.start(t, "192.0.2.3")
	p0, p1, p2 := pod("web-0", "192.0.2.1"), pod("web-1", "192.0.2.2"), pod("web-2", "192.0.2.3")
	c.put(t, slice("web-x", p0))
	builder, cc := watchtest.Tap(NewBuilder(WithConfig(c.admin)))
	conn := n.dial(t, "kubernetes:///web.shop:grpc", builder)
	awaitServers(t, conn, s0)
	stream, err := testpb.NewTestServiceClient(conn).FullDuplexCall(t.Context())
	testkit.Must(t, err)
	c.put(t, slice("web-x", p0, p1, p2))
	awaitServers(t, conn, s0, s1, s2)

	// Both servers go on serving. The second pod also stays ready, as with publishNotReadyAddresses.
	c.put(t, slice("web-x", terminating(unready(p0)), terminating(p1), p2))
	// No call is made until then. Under any policy, grpc-go makes one that was picked
	// just before its connection was let go wait for that connection's open streams.
	awaitList(t, cc, "web-2 192.0.2.3:50051")
	awaitServers(t, conn, s2)

	testkit.Must(t, stream.Send(&testpb.StreamingOutputCallRequest{}))
	if answer, err := stream.Recv(); err != nil || string(answer.GetPayload().GetBody()) != s0.Addr {
		t.Errorf("a stream begun earlier got %v, %v; want an answer from the terminating pod", answer, err)
	}
}

func (c *cluster) testDualStack(t *testing.T) {
	var n podNetwork
	// The second pod answers only over IPv6, and the first must not get a second share.
	s0, s1 := n.start(t, "192.0.2.1"), n.start(t, "2001:db8::2")
	c.put(t, slice("dual-4", pod("dual-0", "192.0.2.1"), pod("dual-1", "192.0.2.2")))
	c.put(t, slice("dual-6", pod("dual-0", "2001:db8::1"), pod("dual-1", "2001:db8::2")))
	awaitServers(t, n.dial(t, "kubernetes:///dual.shop:grpc", using(c.admin)), s0, s1)
}

func (c *cluster) testNoBackends(t *testing.T) {
	var n podNetwork
	server, p := n.start(t, "192.0.2.1"), pod("late-0", "192.0.2.1")
	conn := n.dial(t, "kubernetes:///late.shop:grpc", using(c.admin))
	awaitError(t, conn, `Service "late" in namespace "shop" has no EndpointSlices`)

	c.put(t, slice("late-x", p))
	awaitServers(t, conn, server)
	awaitError(t, n.dial(t, "kubernetes:///late.shop:http", using(c.admin)), `no TCP port "http"`, "grpc=50051")
	awaitError(t, n.dial(t, "kubernetes:///late.shop:80", using(c.admin)), "no TCP port 80", "targetPort")

	c.put(t, slice("late-x", stopping(p, true)))
	awaitServers(t, n.dial(t, "kubernetes:///late.shop:grpc", using(c.admin)), server)
	c.put(t, slice("late-x", unready(p)))
	awaitError(t, conn, "has no ready endpoints")
	c.put(t, slice("late-x", p))
	awaitServers(t, conn, server)
}

func (c *cluster) testTargetForms(t *testing.T) {
	var n podNetwork
	server := n.start(t, "192.0.2.1")
	c.put(t, slice("forms-x", pod("forms-0", "192.0.2.1")))
	for _, target := range []string{
		"kubernetes:///forms.shop",
		"kubernetes://shop/forms:50051",
		"kubernetes://shop/forms:grpc",
		"kubernetes://forms.shop:50051/",
		"kubernetes://forms.shop.svc.cluster.local",
		"kubernetes://forms.shop.svc.cluster.local:50051",
	} {
		awaitServers(t, n.dial(t, target, using(c.admin)), server)
	}
	c.put(t, withPorts(slice("forms-x", pod("forms-0", "192.0.2.1")), tcp("grpc", 50051), tcp("metrics", 9090)))
	awaitError(t, n.dial(t, "kubernetes:///forms.shop", using(c.admin)), "several TCP ports, [grpc=50051 metrics=9090]")
}

func (c *cluster) testPodWithoutThePort(t *testing.T) {
	c.put(t, slice("mixed-x", pod("mixed-0", "192.0.2.1")))
	c.put(t, withPorts(slice("mixed-y", pod("mixed-1", "192.0.2.2"))))
	cc, _ := watchtest.Build(t, NewBuilder(WithConfig(c.admin)), "kubernetes:///mixed.shop:50051")
	awaitList(t, cc, "mixed-0 192.0.2.1:50051")
	c.remove(t, "mixed-x")
	awaitList(t, cc, "mixed-1 192.0.2.2:50051")
}

func (c *cluster) testHoldRunsOut(t *testing.T) {
	p0, p1 := inZone("east", pod("held-0", "192.0.2.1")), inZone("west", pod("held-1", "192.0.2.2"))
	const first = "held-0 192.0.2.1:50051 zone=east"
	c.put(t, slice("held-x", p0, p1))
	// The watch outlasts the test, so only the hold's own timer can end the hold.
	b := builder{config: c.admin, watchTime: time.Hour, answerTime: testkit.Patience}
	cc, _ := watchtest.Build(t, b, "kubernetes:///held.shop:grpc?hold=200ms")
	awaitList(t, cc, first+"; held-1 192.0.2.2:50051 zone=west")
	c.put(t, slice("held-x", p0))
	awaitList(t, cc, first)
	if states := cc.States(); len(states) != 3 || describe(states[1].Endpoints) != first+"; held-1 zone=west down" {
		t.Errorf("the lists are %q; want three, and held-1 down in the second", cc.Lists())
	}
}

func (c *cluster) testServingUnset(t *testing.T) {
	c.put(t, slice("terse-x", pod("a", "192.0.2.1"), servingUnset(stopping(pod("b", "192.0.2.2"), false))))
	cc, _ := watchtest.Build(t, NewBuilder(WithConfig(c.admin)), "kubernetes:///terse.shop:grpc?hold=1h")
	awaitList(t, cc, "a 192.0.2.1:50051; b 192.0.2.2:50051 draining")
}
