package interop

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/fakechannel"
)

func TestConnectReachesReadyWithNoCall(t *testing.T) {
	c := dialWith(t, serviceConfig(`{}`, 1), testkit.EndpointsOf(testkit.StartServers(t, 3)...))
	c.Connect()
	c.awaitState(connectivity.Ready)
}

func TestAllBackendsDown(t *testing.T) {
	servers := testkit.StartServers(t, 3)
	c := dial(t, `{}`, testkit.EndpointsOf(servers...))
	killAll := func() {
		for _, s := range servers {
			s.Kill()
		}
		c.awaitState(connectivity.TransientFailure)
	}
	for _, s := range servers {
		killAll()
		s.Restart(t)
		c.awaitState(connectivity.Ready)
	}

	killAll()
	testkit.Eventually(t, "a refused connection", func() error {
		if _, err := c.call("key"); !strings.Contains(err.Error(), "refused") {
			return err
		}
		return nil
	})
	_, err := c.call("key")
	wantError(t, err, codes.Unavailable, "all 3 backends are down", modelOf(servers...).Owner("key"))
	_, err = c.call("")
	wantError(t, err, codes.Unavailable, "all 3 backends are down")

	before, answer := c.snapshot().FailedPicks.AllDown, make(chan string)
	go func() { server, _ := c.call("key", grpc.WaitForReady(true)); answer <- server }()
	c.await("the call to be turned away", func(s consistenthash.Snapshot) bool { return s.FailedPicks.AllDown > before })
	servers[1].Restart(t)
	if got := <-answer; got != servers[1].Addr {
		t.Errorf("the waiting call reached %q", got)
	}
}

func TestKeysLeaveAnUnhealthyOrDeadBackendAndReturn(t *testing.T) {
	servers := testkit.StartServers(t, 4)
	c := dial(t, `{}`, testkit.EndpointsOf(servers...))

	servers[0].Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
	c.awaitReady(3).wantOwners(modelOf(servers[1:]...))
	servers[1].Kill()
	c.awaitReady(2).wantOwners(modelOf(servers[2:]...))
	if got := c.picks(); got.Failover == 0 || got.Owner+got.Failover != 200 {
		t.Errorf("picks = %+v", got)
	}

	servers[0].Health.Resume()
	servers[1].Restart(t)
	c.awaitReady(4).wantOwners(modelOf(servers...))
}

func TestEndpointFallsBackToItsSecondAddress(t *testing.T) {
	s := testkit.StartServers(t, 2)
	s[0].Kill()
	c := dial(t, `{}`, []resolver.Endpoint{testkit.EndpointAt(s[0].Addr, s[1].Addr)})
	if got, id := c.mustCall(t.Context()), c.snapshot().Backends[0].ID; got != s[1].Addr || id != s[0].Addr {
		t.Errorf("reached %s as %s", got, id)
	}
}

func TestResolverErrorAndEmptyList(t *testing.T) {
	servers := testkit.StartServers(t, 3)
	c := dial(t, `{}`, testkit.EndpointsOf(servers...))
	reportError := func(text string) {
		c.resolver.CC().ReportError(errors.New(text))
		c.await("the resolver's error", func(s consistenthash.Snapshot) bool { return s.ResolverError == text })
	}
	reportError("registry unreachable")
	c.wantOwners(modelOf(servers...))

	wantError(t, c.update(), codes.Unknown, "no backends")
	_, err := c.call("key")
	wantError(t, err, codes.Unavailable, "the resolver gave no backends")
	reportError("service deleted")
	_, err = c.call("key")
	wantError(t, err, codes.Unavailable, "no backends", "service deleted")

	c.mustUpdate(testkit.EndpointsOf(servers...)...)
	c.awaitReady(3).wantOwners(modelOf(servers...))
	if s := c.snapshot(); s.ResolverError != "" || s.FailedPicks.NoBackends != 2 {
		t.Errorf("the channel is %+v", s)
	}
}

func TestChannelSurvivesGoingIdle(t *testing.T) {
	servers := testkit.StartServers(t, 3)
	c := dialWith(t, serviceConfig(`{"connectGrace":"1m"}`, 1), testkit.EndpointsOf(servers...), grpc.WithIdleTimeout(50*time.Millisecond))
	want := c.routes()
	for range 2 {
		c.await("idleness", func(s consistenthash.Snapshot) bool { return s.ID == 0 })
		if got := c.routes(); !maps.Equal(got, want) {
			t.Fatalf("routes = %v\nwant %v", got, want)
		}
	}
}

func TestCloseEndsWaitingCallsAndTheSnapshot(t *testing.T) {
	silent := testkit.Listen(t, "127.0.0.1:0").Addr().String()
	c := dialWith(t, serviceConfig(`{}`, 1), []resolver.Endpoint{testkit.EndpointAt(silent)})
	failed := make(chan error)
	go func() { _, err := c.call("key"); failed <- err }()
	c.awaitState(connectivity.Connecting)
	c.await("a backend", func(s consistenthash.Snapshot) bool { return len(s.Backends) == 1 })
	c.Close()
	wantError(t, <-failed, codes.Canceled)
	if s := c.snapshot(); s.ID != 0 {
		t.Errorf("a closed channel has the snapshot %+v", s)
	}
}

func TestSnapshotShowsWarningsAndHidesPasswords(t *testing.T) {
	r := manual.NewBuilderWithScheme("registry")
	r.InitialState(fakechannel.List(testkit.StartServer(t).Addr))
	conn := testkit.Dial(t, "registry://user:secret@host/service", testkit.ServiceConfig(`{"replica":8}`), grpc.WithResolvers(r))
	if _, err := testkit.Call(t.Context(), conn); err != nil {
		t.Fatal(err)
	}
	got := snapshotOf("registry://user:xxxxx@host/service").Warnings
	if !slices.Equal(got, []string{`unknown config field "replica" is ignored`}) {
		t.Errorf("snapshots = %+v", consistenthash.Snapshots())
	}
}
