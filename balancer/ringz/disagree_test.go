package ringz

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/weightedtarget"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestNoticesChannelsThatDisagree(t *testing.T) {
	server := dialOnly(testkit.StartServer(t))
	zoned := func(zones ...string) []resolver.Endpoint { return inZones(endpointsOf(caches(3)), zones...) }
	moved, heavy := zoned("a", "b"), caches(3)
	moved[1] = attr.SetZone(endpoint(heavy[1], "10.9.9.9:1"), "b")
	heavy[2].Weight = 2
	for name, test := range map[string]struct {
		config, otherConfig, otherService string
		otherEndpoints                    []resolver.Endpoint
		differ                            string
	}{
		"a setting that moves no key": {`{}`, `{"hotKeys":true}`, "cache", zoned("a", "b"), ""},
		"a method that changes none":  {`{}`, `{"methods":[{"name":"/a.B/","replicas":160}]}`, "cache", zoned("a", "b"), ""},
		"another target":              {`{}`, `{}`, "other", endpointsOf(caches(2)), ""},
		"other zones under ring_hash": {`{"placement":"ring_hash"}`, `{"placement":"ring_hash"}`, "cache", zoned("a"), ""},
		"another client zone":         {`{"owners":2,"zone":"a"}`, `{"owners":2,"zone":"b"}`, "cache", zoned("a", "b"), ""},

		"other zones, one owner":  {`{}`, `{}`, "cache", zoned("a"), `cache-1 is in zone "b" here and "a" there`},
		"other zones, two owners": {`{"owners":2}`, `{"owners":2}`, "cache", zoned("a"), `cache-1 is in zone "b" here and "a" there`},
		"a member fewer":          {`{}`, `{}`, "cache", zoned("a", "b")[:2], "cache-2 is listed only here"},
		"a member more":           {`{}`, `{}`, "cache", inZones(endpointsOf(caches(4)), "a", "b"), "cache-3 is listed only there"},
		"another weight":          {`{}`, `{}`, "cache", inZones(endpointsOf(heavy), "a", "b"), "cache-2 has weight 1 here and 2 there"},
		"another address":         {`{}`, `{}`, "cache", moved, "cache-1 is at 10.0.0.2:50051 here and 10.9.9.9:1 there"},
		"one draining":            {`{}`, `{}`, "cache", withStatus(zoned("a", "b"), attr.Draining, 0), "cache-0 is serving here and draining there"},
		"one joining":             {`{}`, `{}`, "cache", withStatus(zoned("a", "b"), attr.Joining, 0), "cache-0 is serving here and joining there"},
		"one more, joining":       {`{}`, `{}`, "cache", withStatus(inZones(endpointsOf(caches(4)), "a", "b"), attr.Joining, 3), "cache-3 is listed only there"},
		"another ring size": {`{"placement":"ring_hash"}`, `{"placement":"ring_hash","minRingSize":99}`, "cache", zoned("a", "b"),
			"minRingSize is 1024 here and 99 there"},
		"one marked down":   {`{}`, `{}`, "cache", withStatus(zoned("a", "b"), attr.Down, 0), "cache-0 is serving here and down there"},
		"another key hash":  {`{}`, `{"keyHash":"xxhash"}`, "cache", zoned("a", "b"), "keyHash is md5 here and xxhash there"},
		"another placement": {`{}`, `{"placement":"even"}`, "cache", zoned("a", "b"), "placement is dubbo here and even there"},
		"another header":    {`{}`, `{"header":"user"}`, "cache", zoned("a", "b"), "header is x-hash-arg here and user there"},
		"a method's ring": {`{}`, `{"methods":[{"name":"/a.B/","replicas":8}]}`, "cache", zoned("a", "b"),
			"replicas for /a.B/ is 160 here and 8 there"},
	} {
		t.Run(name, func(t *testing.T) {
			dial(t, "cache", testkit.ServiceConfig(test.config), zoned("a", "b"), server)
			waitForReady(t, 3)
			conn, _ := dial(t, test.otherService, testkit.ServiceConfig(test.otherConfig), test.otherEndpoints, server)
			fleet{conn: conn}.call(t, 1, distinctKeys)
			both := getChannels(t, Handler(), "")
			first := both[0]
			if got := strings.Join(first.Differences, "; "); got != test.differ || (first.Diagnosis.Cause == causeDisagreement) != (got != "") {
				t.Errorf("they differ in %q with the cause %s, want %q", got, first.Diagnosis.Cause, test.differ)
			}
			if query := fmt.Sprint("?channel=", first.ID); test.differ == "" {
				wantNoText(t, query, "disagree")
			} else {
				wantText(t, getPage(t, Handler(), query), fmt.Sprintf("Clients disagree: channel %d has the same target, but %s", both[1].ID, test.differ))
			}
		})
	}
}

func TestTheIndexMarksChannelsThatDisagree(t *testing.T) {
	server := dialOnly(testkit.StartServer(t))
	for i, service := range []string{"a", "b", "c", "d", "e", "cache", "cache"} {
		conn, _ := dial(t, service, testkit.ServiceConfig(`{}`), endpointsOf(caches(2+i/6)), server)
		fleet{conn: conn}.call(t, 1, distinctKeys)
	}
	for i, row := range elements(elements(getPage(t, Handler(), ""), "table")[0], "tr")[1:] {
		if marked := strings.Contains(textOf(row), "disagreement differs from"); marked != (i >= 5) {
			t.Errorf("row %d of the index is %q", i+1, textOf(row))
		}
	}
}

func TestAChildIsComparedWithThatOfTheSameCluster(t *testing.T) {
	members := caches(12)
	var all []policy.Report
	for i, list := range [][]ring.Member{members[:3], members[6:9], members[:2], members[6:8]} {
		s := newModel(t, list, 160).Report
		s.ID, s.Group = uint64(i+1), uint64(i/2)
		all = append(all, s)
	}
	if c := getChannels(t, serving(all...), "")[1]; c.DisagreesWith[0] != 4 || !slices.Equal(c.Differences, []string{"cache-8 is listed only here"}) {
		t.Errorf("channel 2 disagrees with %v in %q, want channel 4 and one member", c.DisagreesWith, c.Differences)
	}
}

// A child is the policy with endpoints of its own. It stands in for xDS, which
// alone can tell a parent how to split the endpoints.
type child struct {
	balancer.Builder
	balancer.ConfigParser
	balancer.Balancer
	name      string
	endpoints []resolver.Endpoint
}

func (c child) Name() string { return c.name }

func (c child) Build(cc balancer.ClientConn, options balancer.BuildOptions) balancer.Balancer {
	c.Balancer = c.Builder.Build(cc, options)
	return c
}

func (c child) UpdateClientConnState(state balancer.ClientConnState) error {
	state.ResolverState.Endpoints = c.endpoints
	return c.Balancer.UpdateClientConnState(state)
}

func init() {
	policy, endpoints := balancer.Get(consistenthash.Name), endpointsOf(caches(4))
	balancer.Register(child{Builder: policy, ConfigParser: policy.(balancer.ConfigParser), name: "east", endpoints: endpoints[:2]})
	balancer.Register(child{Builder: policy, ConfigParser: policy.(balancer.ConfigParser), name: "west", endpoints: endpoints[2:]})
}

func TestChildrenOfOneParentDoNotDisagree(t *testing.T) {
	const config = `{"loadBalancingConfig":[{"` + weightedtarget.Name + `":{"targets":{
		"east":{"weight":1,"childPolicy":[{"east":{}}]},
		"west":{"weight":1,"childPolicy":[{"west":{}}]}}}}]}`
	server := dialOnly(testkit.StartServer(t))
	for range 2 {
		dial(t, "cache", config, nil, server)
	}
	testkit.Eventually(t, "two rings in each channel", func() error {
		if all := consistenthash.Snapshots(); len(all) != 4 || slices.ContainsFunc(all, func(s consistenthash.Snapshot) bool { return len(s.Backends) != 2 }) {
			return fmt.Errorf("%d snapshots", len(all))
		}
		return nil
	})
	groups := make(map[uint64]int)
	for _, c := range getChannels(t, Handler(), "") {
		groups[c.Group]++
		if len(c.DisagreesWith) > 0 {
			t.Errorf("channel %d is said to disagree with %v", c.ID, c.DisagreesWith)
		}
	}
	if len(groups) != 2 {
		t.Errorf("the groups are %v, want two", groups)
	}
}

func TestComparesChannelsByAllTheirRings(t *testing.T) {
	base := newModel(t, caches(1), 4).Report
	// Each letter is a ring, and IDs count the letters from 1.
	for channels, want := range map[string]string{
		"AB":       "map[]",
		"AB AB":    "map[]",
		"AB A":     "map[]", // priority has not needed its second child
		"AB AC":    "map[2:[4] 4:[2]]",
		"AB C":     "map[1:[3] 2:[3] 3:[1 2]]",
		"A A B AB": "map[1:[3] 2:[3] 3:[1 2]]",
	} {
		var all []policy.Report
		for group, rings := range strings.Fields(channels) {
			for _, ring := range rings {
				r := withOneBackend(t, base, string(ring))
				r.ID, r.Group = uint64(len(all)+1), uint64(group)
				all = append(all, r)
			}
		}
		if got := fmt.Sprint(findDisagreements(all)); got != want {
			t.Errorf("%s disagree as %s, want %s", channels, got, want)
		}
	}
}

// withOneBackend returns a report like one that has one backend, but with another ring.
func withOneBackend(t testing.TB, r policy.Report, id string) policy.Report {
	layout, err := routing.NewLayout([]routing.Member{{ID: id, Weight: 1}}, r.Fleet.Rules, nil)
	if err != nil {
		t.Fatal(err)
	}
	r.Fleet = new(routing.NewFleet(layout, []routing.State{routing.Ready}, routing.FixedLoad{}))
	r.Backends = slices.Clone(r.Backends)
	r.Backends[0].ID = id
	return r
}

// manyChannels serves channels to one target that have so many different rings.
func manyChannels(t testing.TB, channels, rings int) handler {
	base := newModel(t, caches(1), 4).Report
	all := make([]policy.Report, channels)
	for i := range all {
		all[i] = withOneBackend(t, base, fmt.Sprintf("%016x", i%rings))
		all[i].ID, all[i].Group = uint64(10_000+i), uint64(10_000+i)
	}
	return serving(all...)
}

func TestWorkIsLinearInChannels(t *testing.T) {
	for _, rings := range []int{1, 2, 1 << 30} {
		measure := func(channels int) (bytes, allocations float64) {
			h := manyChannels(t, channels, rings)
			allocations = testing.AllocsPerRun(1, func() { bytes = float64(len(get(t, h, "?format=json"))) })
			return bytes, allocations
		}
		fewBytes, fewAllocations := measure(50)
		if bytes, allocations := measure(250); bytes > 6*fewBytes || allocations > 6*fewAllocations {
			t.Errorf("with %d rings, 5 times the channels take %.1f times the bytes and %.1f times the allocations", rings, bytes/fewBytes, allocations/fewAllocations)
		}
	}
}

func BenchmarkManyChannels(b *testing.B) {
	for _, channels := range []int{1000, 4000, 16_000} {
		for _, rings := range []int{1, 2, channels} {
			b.Run(fmt.Sprintf("channels=%d/rings=%d", channels, rings), func(b *testing.B) {
				h := manyChannels(b, channels, rings)
				for b.Loop() {
					request(h, http.MethodGet, "/")
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*channels), "ns/channel")
			})
		}
	}
}
