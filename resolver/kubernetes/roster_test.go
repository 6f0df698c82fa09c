package kubernetes

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

// A step is the Service's slices at some time, and what the roster must make of them.
type step struct {
	at     time.Duration
	slices []*discoveryv1.EndpointSlice
	want   string
	cause  string // a part of the error, or "" for no error
}

func play(t *testing.T, r *roster, steps []step) {
	t.Helper()
	start := time.Now()
	for i, s := range steps {
		endpoints, err := r.update(s.slices, start.Add(s.at))
		if got := describe(endpoints); got != s.want || (err == nil) != (s.cause == "") || !strings.Contains(fmt.Sprint(err), s.cause) {
			t.Fatalf("step %d gave %q, %v; want %q and the cause %q", i, got, err, s.want, s.cause)
		}
	}
}

func oneSlice(endpoints ...discoveryv1.Endpoint) []*discoveryv1.EndpointSlice {
	return oldestFirst(slice("cart-x", endpoints...))
}

func TestHold(t *testing.T) {
	a, b, a2 := inZone("east", pod("a", "192.0.2.1")), pod("b", "192.0.2.2"), inZone("west", replacement("a", "192.0.2.9"))
	const (
		aUp   = "a 192.0.2.1:50051 zone=east"
		aDown = "a zone=east down"
		andB  = "; b 192.0.2.2:50051"
		onlyB = "b 192.0.2.2:50051"
	)
	for name, steps := range map[string][]step{
		"a pod keeps its place through a restart": {
			{slices: oneSlice(a, b), want: aUp + andB},
			{slices: oneSlice(stopping(a, true), b), want: aUp + " draining" + andB},
			{slices: oneSlice(stopping(a, false), b), want: aDown + andB},
			{slices: oneSlice(b), want: aDown + andB},
			{slices: oneSlice(unready(a2), b), want: "a zone=west down" + andB},
			{slices: oneSlice(a2, b), want: "a 192.0.2.9:50051 zone=west" + andB},
		},
		"the hold runs from when the pod goes missing, whatever else changes": {
			{0, oneSlice(a, b), aUp + andB, ""},
			{time.Hour, oneSlice(b), aDown + andB, ""},
			{time.Hour + 59*time.Second, oneSlice(b), aDown + andB, ""},
			{time.Hour + time.Minute, oneSlice(b), onlyB, ""},
			{2 * time.Hour, oneSlice(b), onlyB, ""},
		},
		"each absence has a whole hold": {
			{0, oneSlice(a, b), aUp + andB, ""},
			{0, oneSlice(b), aDown + andB, ""},
			{50 * time.Second, oneSlice(unready(a), b), aDown + andB, ""},
			{55 * time.Second, oneSlice(b), aDown + andB, ""},
			{114 * time.Second, oneSlice(b), aDown + andB, ""},
			{115 * time.Second, oneSlice(b), onlyB, ""},
		},
		"a listed pod keeps its place for good, even in a new client": {
			{0, oneSlice(unready(a), b), aDown + andB, ""},
			{time.Hour, oneSlice(unready(a), b), aDown + andB, ""},
		},
		"a terminating pod that is published as ready drains": {
			{slices: oneSlice(terminating(a), b), want: aUp + " draining" + andB},
		},
		"a slice that does not say whether a pod is serving means that it is": {
			{slices: oneSlice(servingUnset(stopping(a, false)), b), want: aUp + " draining" + andB},
			{slices: oneSlice(servingUnset(unready(a)), b), want: aUp + " draining" + andB},
		},
		"a replacement takes over from a pod that still drains": {
			{slices: oldestFirst(slice("cart-x", a2), slice("cart-y", stopping(a, true))), want: "a 192.0.2.9:50051 zone=west"},
		},
		"a draining pod gives up an address that another has": {
			{slices: oneSlice(stopping(a, true), pod("b", "192.0.2.1")), want: aDown + "; b 192.0.2.1:50051"},
		},
		"with no pod to call, the cause is still given": {
			{0, oneSlice(stopping(a, true)), aUp + " draining", "no ready endpoints"},
			{0, nil, aDown, "no EndpointSlices"},
			{time.Minute, nil, "", "no EndpointSlices"},
		},
	} {
		t.Run(name, func(t *testing.T) { play(t, &roster{port: port{name: "grpc"}, hold: time.Minute}, steps) })
	}
}

func TestTerminatingPodsAreListedWhileNoneIsReady(t *testing.T) {
	a, b, c := pod("a", "192.0.2.1"), pod("b", "192.0.2.2"), pod("c", "192.0.2.3")
	const aDrains, bDrains = "a 192.0.2.1:50051 draining", "b 192.0.2.2:50051 draining"
	noneReady := oneSlice(stopping(a, true), stopping(b, false), servingUnset(unready(c)))
	play(t, &roster{port: port{name: "grpc"}}, []step{
		{slices: oneSlice(stopping(a, true), b), want: "b 192.0.2.2:50051"},
		{slices: oneSlice(stopping(a, true), stopping(b, true)), want: aDrains + "; " + bDrains, cause: "no ready endpoints"},
		{slices: noneReady, want: aDrains, cause: "no ready endpoints"},
		{slices: oneSlice(stopping(a, true), c), want: "c 192.0.2.3:50051"},
	})
	play(t, &roster{port: port{name: "grpc"}, hold: time.Minute}, []step{
		{slices: noneReady, want: aDrains + "; b down; c down", cause: "no ready endpoints"},
	})
}

func TestMissingPodsNeverCrowdOutListedOnes(t *testing.T) {
	r := roster{port: port{name: "grpc"}, hold: time.Hour}
	for _, generation := range []string{"old", "young"} {
		pods := make([]discoveryv1.Endpoint, ring.MaxMembers-1)
		for i := range pods {
			pods[i] = pod(fmt.Sprint(generation, i), fmt.Sprintf("2001:db8::%x", i))
		}
		endpoints, err := r.update(oneSlice(pods...), time.Now())
		if listed := strings.Count(describe(endpoints), generation); err != nil || listed != len(pods) || len(endpoints) > ring.MaxMembers {
			t.Errorf("got %d endpoints, %d of them %s, and %v", len(endpoints), listed, generation, err)
		}
	}
}

func TestHoldOutlivesTheWatch(t *testing.T) {
	t.Parallel()
	api := startFakeAPI(t, func(api *fakeAPI, w http.ResponseWriter, r *http.Request) {
		if api.watches.Load() > 1 {
			hang(api, w, r)
		}
	})
	cc, _ := watchtest.Build(t, NewBuilder(WithConfig(api.config)), "kubernetes:///cart.shop:grpc?hold=1h")
	awaitList(t, cc, "cart-1 down; cart-2 192.0.2.2:50051")
}

func TestAddedPortDoesNotCutOffARunningClient(t *testing.T) {
	with := func(ports ...discoveryv1.EndpointPort) []*discoveryv1.EndpointSlice {
		return oldestFirst(withPorts(slice("cart-x", pod("a", "192.0.2.1")), ports...))
	}
	play(t, new(roster), []step{
		{slices: with(tcp("", 7000)), want: "a 192.0.2.1:7000"},
		{slices: with(tcp("admin", 9090), tcp("grpc", 7000)), want: "a 192.0.2.1:7000", cause: "several TCP ports"},
		{slices: with(tcp("admin", 9090), tcp("grpc", 8000)), cause: "several TCP ports"},
		{slices: with(tcp("grpc", 8000)), want: "a 192.0.2.1:8000"},
	})
}
