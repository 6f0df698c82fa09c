package kubernetes

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"google.golang.org/grpc/resolver"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/rest"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

// podsPerSlice is what Kubernetes puts in a slice by default.
const podsPerSlice = 100

// fleetSlice returns the i-th slice of Service fleet, with the given number of pods.
func fleetSlice(i, pods int) *discoveryv1.EndpointSlice {
	s := slice(fmt.Sprint("fleet-", i))
	s.AddressType = discoveryv1.AddressTypeIPv6
	for j := range pods {
		s.Endpoints = append(s.Endpoints, inZone("east", pod(fmt.Sprintf("fleet-%d-%d", i, j), fmt.Sprintf("2001:db8::%x:%x", i+1, j+1))))
	}
	return s
}

func awaitLength(t testing.TB, cc *watchtest.Recorder, want int) {
	t.Helper()
	cc.AwaitLast(t, fmt.Sprint("a list of ", want), func(last resolver.State) bool { return len(last.Endpoints) == want })
}

// startRollout serves full slices. Once begin is closed, each loses a pod, in one burst.
func startRollout(t testing.TB, slices int, begin <-chan struct{}) *rest.Config {
	var list discoveryv1.EndpointSliceList
	var events []byte
	for i := range slices {
		list.Items = append(list.Items, *fleetSlice(i, podsPerSlice))
		changed := fleetSlice(i, podsPerSlice-1)
		changed.ResourceVersion = strconv.Itoa(i + 1)
		object, err := json.Marshal(changed)
		testkit.Must(t, err)
		events = fmt.Appendf(events, `{"type":"MODIFIED","object":%s}`, object)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if !r.URL.Query().Has("watch") {
			_ = json.NewEncoder(w).Encode(list)
			return
		}
		select {
		case <-begin:
			_, _ = w.Write(events)
			hang(nil, w, r)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL}
}

// wantMerged checks that cc's lists, since start, were a rest apart. A slow machine only allows more.
func wantMerged(t *testing.T, cc *watchtest.Recorder, start time.Time, rest time.Duration) {
	t.Helper()
	lists, took := len(cc.States()), time.Since(start)
	t.Logf("%d lists in %v", lists, took)
	if most := 1 + int(took/rest); lists > most {
		t.Errorf("want at most %d", most)
	}
}

func TestBurstInALargeServiceIsMerged(t *testing.T) {
	t.Parallel()
	const slices = 30
	begin := make(chan struct{})
	close(begin)
	config := startRollout(t, slices, begin)
	start := time.Now()
	cc, _ := watchtest.Build(t, NewBuilder(WithConfig(config)), "kubernetes:///fleet.shop:grpc")
	awaitLength(t, cc, slices*(podsPerSlice-1))
	wantMerged(t, cc, start, slices*(podsPerSlice-1)*restPerPod)
}

func TestChangeIsNotLostWhenTheWatchEndsDuringARest(t *testing.T) {
	t.Parallel()
	object, err := json.Marshal(slice("cart-x", pod("late", "192.0.2.99")))
	testkit.Must(t, err)
	api := startFakeAPI(t, func(api *fakeAPI, w http.ResponseWriter, r *http.Request) {
		if api.watches.Load() > 1 {
			hang(api, w, r)
			return
		}
		fmt.Fprintf(w, `{"type":"MODIFIED","object":%s}`, object)
	})
	cc, _ := watchtest.Build(t, NewBuilder(WithConfig(api.config)), "kubernetes:///cart.shop:grpc")
	awaitList(t, cc, "cart-2 192.0.2.2:50051")
	if lists := cc.Lists(); len(lists) != 3 || lists[1] != "192.0.2.99:50051 name=late" {
		t.Errorf("the lists are %q", lists)
	}
}

func (c *cluster) testBurst(t *testing.T) {
	c.put(t, fleetSlice(0, 1))
	start := time.Now()
	cc, _ := watchtest.Build(t, NewBuilder(WithConfig(c.admin)), "kubernetes:///fleet.shop:grpc")
	awaitLength(t, cc, 1)
	for pods := 2; pods <= 50; pods++ {
		c.put(t, fleetSlice(0, pods))
	}
	awaitLength(t, cc, 50)
	wantMerged(t, cc, start, minRest)
}

// BenchmarkBurst is the cost of 100 events at 10,000 pods, with decoding them.
func BenchmarkBurst(b *testing.B) {
	const slices = 100
	b.ReportAllocs()
	updates := 0
	for range b.N {
		b.StopTimer()
		begin := make(chan struct{})
		cc, r := watchtest.Build(b, NewBuilder(WithConfig(startRollout(b, slices, begin))), "kubernetes:///fleet.shop:grpc")
		awaitLength(b, cc, slices*podsPerSlice)
		b.StartTimer()
		close(begin)
		awaitLength(b, cc, slices*(podsPerSlice-1))
		r.Close()
		updates += len(cc.States()) - 1
	}
	b.ReportMetric(float64(updates)/float64(b.N), "updates/op")
}

// BenchmarkUpdate is the cost of making one list of 10,000 pods.
func BenchmarkUpdate(b *testing.B) {
	var all []*discoveryv1.EndpointSlice
	for i := range 100 {
		all = append(all, fleetSlice(i, podsPerSlice))
	}
	r := roster{port: port{name: "grpc"}}
	b.ReportAllocs()
	for b.Loop() {
		if endpoints, err := r.update(all, time.Now()); len(endpoints) != len(all)*podsPerSlice {
			b.Fatalf("%d endpoints: %v", len(endpoints), err)
		}
	}
}
