package peers

import (
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit"
)

// ownerWithoutXDS gives a key's owner among members of weight 1, on any other target.
func ownerWithoutXDS(t *testing.T, config consistenthash.Config, ids ...string) func(key string) string {
	t.Helper()
	var endpoints []resolver.Endpoint
	for _, id := range ids {
		endpoints = append(endpoints, resolver.Endpoint{Addresses: []resolver.Address{{Addr: id}}})
	}
	view, err := consistenthash.NewView(config, endpoints)
	testkit.Must(t, err)
	return func(key string) string { return view.Owners(key)[0] }
}

func defaultOwner(t *testing.T, servers ...*testkit.Server) func(key string) string {
	t.Helper()
	return ownerWithoutXDS(t, consistenthash.Config{}, testkit.Addrs(servers)...)
}

func TestXDSClusterInTheManual(t *testing.T) {
	page, err := os.ReadFile("../../docs/xds.md")
	testkit.Must(t, err)
	block := regexp.MustCompile("(?s)```json(.*?)```").FindSubmatch(page)
	if block == nil {
		t.Fatal("docs/xds.md has no cluster")
	}
	m, servers := startMesh(t), testkit.StartServers(t, 3)
	m.serve(cluster{name: "cache", resource: string(block[1]), localities: []locality{localityOf(servers...)}})
	m.awaitReady(3)
	owner := ownerWithoutXDS(t, consistenthash.Config{Placement: "even"}, testkit.Addrs(servers)...)
	for _, key := range meshKeys {
		if got, err := testkit.Call(metadata.AppendToOutgoingContext(t.Context(), "x-user", key), m.conn); got != owner(key) {
			t.Fatalf("key %q reached %q, want %s; the error is %v", key, got, owner(key), err)
		}
	}
}

func TestXDSClientWithoutThePolicyTakesTheNextInTheList(t *testing.T) {
	const policies = `{"policies":[
		{"typed_extension_config":{"name":"custom","typed_config":{
			"@type":"type.googleapis.com/xds.type.v3.TypedStruct","type_url":"type.googleapis.com/not_linked"}}},
		{"typed_extension_config":{"name":"ring_hash","typed_config":{
			"@type":"type.googleapis.com/envoy.extensions.load_balancing_policies.ring_hash.v3.RingHash","hash_function":"XX_HASH"}}}]}`
	m, servers := startMesh(t), testkit.StartServers(t, 4)
	m.serve(clusterUnder("cache", policies, localityOf(servers...)))
	m.awaitRoutes("ring_hash's owners", ownerWithoutXDS(t, consistenthash.Config{Placement: "ring_hash"}, testkit.Addrs(servers)...))
}

func TestXDSEqualWeightsGiveTheRingOfWeightOne(t *testing.T) {
	for _, placement := range []ring.Placement{ring.Dubbo, ring.Even} {
		t.Run(placement.String(), func(t *testing.T) {
			m, servers := startMesh(t), testkit.StartServers(t, 7)
			var before map[string]string
			for n := 5; n <= len(servers); n++ {
				// Weights in two localities are rounded in two ways.
				config := fmt.Sprintf(`{"placement":%q}`, placement)
				m.serve(clusterUnder("cache", customPolicy(config), localityOf(servers[:2]...), localityOf(servers[2:n]...)))
				m.awaitReady(n)
				addresses := testkit.Addrs(servers[:n])
				m.awaitRoutes("the owners", ownerWithoutXDS(t, consistenthash.Config{Placement: placement.String()}, addresses...))

				var members []ring.Member
				for _, address := range addresses {
					members = append(members, ring.Member{ID: address})
				}
				want, err := ring.New(members, ring.DefaultReplicas)
				testkit.Must(t, err)
				if got, want := m.instances()[0].Fingerprint, want.WithPlacement(placement).Fingerprint(); got != want {
					t.Errorf("%d backends have the ring %s, want %s", n, got, want)
				}
				after := m.routes()
				for key, was := range before {
					if after[key] != was && after[key] != addresses[n-1] {
						t.Errorf("a join moved key %q from %s to %s", key, was, after[key])
					}
				}
				before = after
			}
		})
	}
}

// namedLocality gives the servers the same ring whatever their ports.
func namedLocality(servers []*testkit.Server, weights ...int) (l locality) {
	for i, weight := range weights {
		l.endpoints = append(l.endpoints, endpoint{servers[i].Addr, fmt.Sprint("cache-", i), weight})
	}
	return l
}

func TestXDSWeightsAreRelative(t *testing.T) {
	for _, c := range []struct {
		placement string
		weights   []int
		points    int
		tolerance float64
	}{
		{"dubbo", []int{2, 3, 4}, 108 + 160 + 212, 0.06},
		{"even", []int{2, 3, 4}, 108 + 160 + 212, 0.01},
		{"ring_hash", []int{2, 3, 4}, 1026, 0.04},
		{"even", []int{1, 5000, 5000}, 4 + 192 + 192, 0.02},
		{"even", []int{1, 1, 1_000_000}, 4 + 4 + 960, 0.01},
	} {
		t.Run(fmt.Sprint(c.placement, c.weights), func(t *testing.T) {
			m, servers := startMesh(t), testkit.StartServers(t, 3)
			policy := customPolicy(fmt.Sprintf(`{"placement":%q}`, c.placement))
			m.serve(clusterUnder("cache", policy, namedLocality(servers, c.weights...)))
			m.awaitReady(3)
			s := m.instances()[0]
			if got := s.Rings[s.Config.Replicas].Size(); got != c.points {
				t.Errorf("the ring has %d points, want %d", got, c.points)
			}
			for i, b := range s.Backends {
				want := float64(c.weights[i]) / float64(c.weights[0]+c.weights[1]+c.weights[2])
				t.Logf("%s has the share %.3f, for %.3f", b.ID, b.Share, want)
				if math.Abs(b.Share-want) > c.tolerance {
					t.Errorf("that is off by more than %v", c.tolerance)
				}
			}
		})
	}
}

func TestXDSHashKeyKeepsKeysWhenAnAddressChanges(t *testing.T) {
	m, servers := startMesh(t), testkit.StartServers(t, 4)
	owner := ownerWithoutXDS(t, consistenthash.Config{}, "cache-0", "cache-1", "cache-2")
	for _, listed := range [][]*testkit.Server{servers[:3], servers[1:]} {
		m.serve(clusterUnder("cache", customPolicy(`{}`), namedLocality(listed, 1, 1, 1)))
		addresses := map[string]string{"cache-0": listed[0].Addr, "cache-1": listed[1].Addr, "cache-2": listed[2].Addr}
		m.awaitRoutes("the owners by name", func(key string) string { return addresses[owner(key)] })
	}
}

func TestXDSSwitchFromRingHashAndBackMovesNoKey(t *testing.T) {
	m, servers := startMesh(t), testkit.StartServers(t, 5)
	localities := []locality{namedLocality(servers, 2, 3, 4), localityOf(servers[3:]...)}
	theirs := edsCluster("cache", `"lb_policy":"RING_HASH"`, localities...)
	// The long grace is for a busy machine.
	const config = `{"placement":"ring_hash","requestHashHeader":"x-hash-arg","maxRingSize":8388608,"connectGrace":"30s"}`
	ours := clusterUnder("cache", customPolicy(config), localities...)

	m.serve(theirs)
	want := m.routes()
	if n := len(slices.Compact(slices.Sorted(maps.Values(want)))); n < 3 {
		t.Fatalf("ring_hash reaches only %d servers", n)
	}
	for _, c := range []cluster{ours, theirs} {
		m.serve(c)
		testkit.Eventually(t, "the other policy to take a whole pass", func() error {
			s := m.instances()
			oursHasPicked := len(s) == 1 && slices.ContainsFunc(s[0].Backends, func(b consistenthash.BackendSnapshot) bool {
				return b.Picks.Owner > 0
			})
			if got := m.routes(); !maps.Equal(got, want) {
				t.Fatalf("the routes are %v, want %v", got, want)
			}
			if oursHasPicked != (c.resource == ours.resource) {
				return fmt.Errorf("the channel runs %+v", s)
			}
			return nil
		})
	}
}

func TestXDSConfigChange(t *testing.T) {
	m, servers := startMesh(t), testkit.StartServers(t, 4)
	serve := func(config string) { m.serve(clusterUnder("cache", customPolicy(config), localityOf(servers...))) }
	for _, c := range []struct {
		text   string
		config consistenthash.Config
	}{
		{`{}`, consistenthash.Config{}},
		{`{"placement":"ring_hash","minRingSize":8}`, consistenthash.Config{Placement: "ring_hash", MinRingSize: 8}},
		{`{"placement":"ring_hash"}`, consistenthash.Config{Placement: "ring_hash"}},
		{`{"methods":[{"name":"/grpc.testing.TestService/","replicas":8,"arguments":[0]}]}`, consistenthash.Config{Replicas: 8}},
		{`{"placement":"even","keyHash":"xxhash","owner":3}`, consistenthash.Config{Placement: "even", KeyHash: "xxhash"}},
	} {
		serve(c.text)
		m.awaitRoutes(c.text, ownerWithoutXDS(t, c.config, testkit.Addrs(servers)...))
	}
	if n := m.timesLogged(`unknown config field "owner"`); n != 1 {
		t.Errorf("a misspelt field was logged %d times", n)
	}

	before := m.routes()
	serve(`{"placement":"ring_hash","owners":2}`)
	testkit.Eventually(t, "a NACK", func() error { return testkit.ContainsAll(m.lastRejection(), "consistent_hash: owners is 2") })
	if !maps.Equal(m.routes(), before) {
		t.Error("a refused config moved keys")
	}
	for _, s := range servers {
		if s.Connections() != 1 {
			t.Errorf("%s has had %d connections, want 1", s.Addr, s.Connections())
		}
	}
}

func TestXDSRouteRetriesAndOutlierDetectionPassABackendThatAnswersErrors(t *testing.T) {
	m, servers := startMesh(t, consistenthash.DialOptions()...), testkit.StartServers(t, 3)
	servers[0].OnCall(func(context.Context) error { return status.Error(codes.Unavailable, "overloaded") })
	policy, healthyOwner := customPolicy(`{"retryElsewhere":true}`), defaultOwner(t, servers[1:]...)

	const retrying = `{"match":{"prefix":"/"},"route":{"cluster":"cache",
		"retry_policy":{"retry_on":"unavailable","num_retries":1,"retry_back_off":{"base_interval":"0.001s"}}}}`
	m.serveRoutes([]string{retrying}, clusterUnder("cache", policy, localityOf(servers...)))
	m.awaitReady(3)
	for key, got := range m.routes() {
		if got != healthyOwner(key) {
			t.Errorf("with retries, key %q reached %s, want %s", key, got, healthyOwner(key))
		}
	}

	const ejecting = `"outlier_detection":{"interval":"0.05s","base_ejection_time":"300s","max_ejection_percent":50,
		"enforcing_failure_percentage":100,"failure_percentage_minimum_hosts":1,"failure_percentage_request_volume":1}`
	m.serve(edsCluster("cache", ejecting+`,"load_balancing_policy":`+policy, localityOf(servers...)))
	testkit.Eventually(t, "the backend's ejection", func() error {
		_, err := testkit.Routes(t.Context(), m.conn, meshKeys)
		if !slices.ContainsFunc(m.instances()[0].Backends, func(b consistenthash.BackendSnapshot) bool { return b.Down }) {
			return fmt.Errorf("none is down; the latest error is %w", err)
		}
		return nil
	})
	m.awaitRoutes("its keys to move", healthyOwner)
}

func TestXDSWarnsThatAHashPolicyGivesNoKey(t *testing.T) {
	m := startMesh(t)
	m.serve(clusterUnder("cache", customPolicy(`{"header":"x-other"}`), localityOf(testkit.StartServer(t))))
	m.routes()
	testkit.Eventually(t, "the warning", func() error {
		if n := m.timesLogged(`a route's hash_policy cannot reach this policy, so name its header in "requestHashHeader"`); n != 1 {
			return fmt.Errorf("it was logged %d times", n)
		}
		return nil
	})
}
