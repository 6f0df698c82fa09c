package interop

import (
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/metrics"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/fakechannel"
	"github.com/grpchash/grpchash/resolver/attr"
	_ "github.com/grpchash/grpchash/resolver/file"
	_ "github.com/grpchash/grpchash/resolver/static"
)

// A scraper reads one target's series, and fails the test if a counter falls.
type scraper struct {
	t        *testing.T
	target   string
	registry *prometheus.Registry
	last     samples
}

// samples maps text such as `picks_total backend=a reason=owner` to its value.
type samples map[string]float64

func newScraper(t *testing.T, target string) *scraper {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(metrics.NewCollector())
	return &scraper{t: t, target: target, registry: registry}
}

func (s *scraper) scrape() samples {
	s.t.Helper()
	families, err := s.registry.Gather()
	testkit.Must(s.t, err)
	found := samples{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			name, ours := strings.TrimPrefix(family.GetName(), "grpc_lb_consistent_hash_"), false
			for _, label := range metric.GetLabel() {
				if label.GetName() == "target" {
					ours = label.GetValue() == s.target
				} else {
					name += " " + label.GetName() + "=" + label.GetValue()
				}
			}
			if !ours {
				continue
			}
			found[name] = metric.GetCounter().GetValue() + metric.GetGauge().GetValue()
			if metric.GetCounter() != nil && found[name] < s.last[name] {
				s.t.Errorf("%s fell from %v to %v", name, s.last[name], found[name])
			}
		}
	}
	s.last = found
	return found
}

// sum adds up the series whose text has every one of words.
func (s samples) sum(words ...string) (total float64, series int) {
	for name, value := range s {
		if !slices.ContainsFunc(words, func(word string) bool { return !slices.Contains(strings.Fields(name), word) }) {
			total += value
			series++
		}
	}
	return total, series
}

func (s *scraper) want(value float64, words ...string) {
	s.t.Helper()
	if got, series := s.scrape().sum(words...); got != value || series == 0 {
		s.t.Errorf("%q = %v over %d series, want %v", words, got, series, value)
	}
}

func TestMetricsDescribeAChannel(t *testing.T) {
	servers := testkit.StartServers(t, 3)
	c := dial(t, `{"boundedLoad":{},"indicesHeader":"i"}`, append(testkit.NamedEndpoints(servers[:2]...), testkit.NamedAt("not \xff UTF-8", servers[2].Addr)))
	s := newScraper(t, c.Target())
	toFirst := 0.0
	for _, server := range c.routes() {
		if server == servers[0].Addr {
			toFirst++
		}
	}
	c.mustCall(t.Context())
	servers[0].Kill()
	c.awaitReady(2).routes()

	s.want(toFirst, "picks_total", "backend=cache-0", "reason=owner")
	s.want(toFirst, "picks_total", "reason=failover")
	s.want(1, "picks_total", "reason=no_key")
	s.want(201, "picks_total")
	s.want(0, "failed_picks_total")
	s.want(2, "backends", "state=ready")
	s.want(1, "backends", "state=transient_failure")
	s.want(0, "backend_ready", "backend=cache-0")
	s.want(1, "backend_down", "backend=cache-0")
	s.want(1, "backend_down")
	s.want(3, "backend_info", "backend_zone=", "status=serving")
	s.want(1, "owners")
	s.want(1, "rings_per_channel")
	s.want(0, "in_flight_calls")
	s.want(1, "ring_share_ratio")
	s.want(480, "ring_points")
	s.want(1, "ring_rebuilds_total")
	s.want(c.snapshot().RebuildTime.Seconds(), "ring_rebuild_seconds_total")
	s.want(1, "ring_info", "fingerprint="+c.snapshot().Rings[160].Fingerprint(), "key_hash=md5", "replicas=160")
	if text := fmt.Sprint(s.last); strings.Contains(text, "user-") {
		t.Errorf("a key is in a label: %s", text)
	}
	if problems, err := testutil.GatherAndLint(s.registry); len(problems) > 0 || err != nil {
		t.Errorf("lint: %v, %v", problems, err)
	}

	_ = c.update(weighted(testkit.EndpointAt(servers[1].Addr), 1001))
	s.want(1, "refused_updates_total")
	_ = c.update()
	_, _ = c.call("key")
	s.want(1, "failed_picks_total", "cause=no_backends")
}

func TestChannelsWithOneTargetShareSeries(t *testing.T) {
	target := "static:///" + strings.Join(testkit.Addrs(testkit.StartServers(t, 2)), ",")
	s := newScraper(t, target)
	useNewChannel := func(config string) *grpc.ClientConn {
		conn := testkit.Dial(t, target, testkit.ServiceConfig(config))
		if _, err := testkit.Routes(t.Context(), conn, sampleKeys); err != nil {
			t.Fatal(err)
		}
		return conn
	}
	first, second := useNewChannel(`{}`), useNewChannel(`{"replicas":8}`)
	s.want(200, "picks_total")
	s.want(2, "backends")
	s.want(2, "ring_info")
	s.want(1, "rings_per_channel")

	first.Close()
	s.want(200, "picks_total")
	second.Close()
	third := useNewChannel(`{}`)
	s.want(300, "picks_total")
	s.want(3, "ring_rebuilds_total")
	third.Close()
	if left := s.scrape(); len(left) > 0 {
		t.Errorf("closed channels left %v", left)
	}
}

func TestOnlyPresentBackendsHaveSeries(t *testing.T) {
	channel := fakechannel.New(t, consistenthash.Name, `{"replicas":8}`)
	defer channel.Close()
	s, addresses := newScraper(t, channel.Target()), fakechannel.Addresses(1000)
	serve := func(addresses []string, keys []string) {
		testkit.Must(t, channel.Update(fakechannel.List(addresses...)))
		for _, key := range keys {
			if _, err := channel.Route(consistenthash.WithKey(t.Context(), key)); err != nil {
				t.Fatal(err)
			}
		}
	}
	for i := range len(addresses) - 4 {
		if serve(addresses[i:i+5], sampleKeys[:10]); i%3 == 0 {
			s.scrape()
		}
	}
	last := addresses[995:]
	before, series := s.scrape().sum("picks_total", "reason=owner")
	if _, ready := s.last.sum("backend_ready"); series != 5 || ready != 5 {
		t.Errorf("%d and %d series, want 5", series, ready)
	}
	testkit.Eventually(t, "departed connections to close", func() error {
		if got := channel.Connected(); got != 5 {
			return fmt.Errorf("%d connections, want 5", got)
		}
		return nil
	})

	// Leaving and coming back between two scrapes restarts a backend's own count.
	serve(addresses[:1], nil)
	serve(last, sampleKeys)
	s.want(before+100, "picks_total")
}

func TestLongTargetsGiveShortDistinctLabels(t *testing.T) {
	list := strings.Repeat(testkit.StartServer(t).Addr+",", 50)
	for _, target := range []string{"static:///" + list, "static:///" + list + ","} {
		if _, err := testkit.Call(t.Context(), testkit.Dial(t, target, testkit.ServiceConfig(`{}`))); err != nil {
			t.Fatal(err)
		}
	}
	text, err := testutil.CollectAndFormat(metrics.NewCollector(), expfmt.TypeTextPlain, "grpc_lb_consistent_hash_ring_points")
	if labels := regexp.MustCompile(`target="static:///.{90}\.\.\.[0-9a-f]{16}"`).FindAll(text, -1); len(labels) != 2 {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestMetricsCountAimedCalls(t *testing.T) {
	c := dial(t, `{}`, testkit.NamedEndpoints(testkit.StartServers(t, 2)...))
	s := newScraper(t, c.Target())
	c.mustCall(consistenthash.WithBackend(t.Context(), "cache-1"))
	_, _ = testkit.Call(consistenthash.WithBackend(t.Context(), "stranger"), c.ClientConn)

	s.want(1, "picks_total", "backend=cache-1", "reason=direct")
	s.want(1, "picks_total")
	s.want(1, "failed_picks_total", "cause=unknown_backend")
	s.want(1, "failed_picks_total")
}

func TestMetricsTellIdleAndDrainingFromDown(t *testing.T) {
	servers := testkit.StartServers(t, 3)
	endpoints := append(testkit.NamedEndpoints(servers...), attr.SetStatus(testkit.NamedAt("cache-3"), attr.Down))
	endpoints[0] = attr.SetZone(endpoints[0], "east")
	endpoints[1] = attr.SetStatus(attr.SetZone(endpoints[1], "west"), attr.Draining)
	c := dialWith(t, serviceConfig(`{"connect":"lazy"}`, 1), endpoints[:1]).awaitReady(1)
	c.mustUpdate(endpoints...)
	s := newScraper(t, c.Target())
	for _, id := range []string{"cache-0", "cache-1"} {
		c.mustCall(consistenthash.WithBackend(t.Context(), id))
	}

	s.want(1, "backend_info", "backend=cache-0", "backend_zone=east", "status=serving")
	s.want(1, "backend_info", "backend=cache-1", "backend_zone=west", "status=draining")
	s.want(1, "backend_info", "backend=cache-3", "status=down")
	s.want(2, "backends", "state=ready")
	s.want(1, "backends", "state=idle")
	s.want(1, "backends", "state=transient_failure")
	s.want(1, "backend_down", "backend=cache-3")
	s.want(1, "backend_down")

	// A backend that has been drained may stop before it leaves the list.
	servers[1].Kill()
	c.await("the draining backend to fail", func(s consistenthash.Snapshot) bool {
		_, _ = testkit.Call(consistenthash.WithBackend(t.Context(), "cache-1"), c.ClientConn)
		return s.Backends[1].Down
	})
	s.want(0, "backend_down", "backend=cache-1")
	s.want(0, "backend_ready", "backend=cache-1")
}

func TestZonesChangeTheListAlwaysAndTheFingerprintWithSeveralOwners(t *testing.T) {
	endpoints := testkit.NamedEndpoints(testkit.StartServers(t, 3)...)
	zoned := []resolver.Endpoint{attr.SetZone(endpoints[0], "east"), endpoints[1], endpoints[2]}
	for config, owners := range map[string]float64{`{}`: 1, `{"owners":2}`: 2, `{"methods":[{"name":"/a.B/","owners":3}]}`: 3} {
		c := dial(t, config, endpoints)
		s, before := newScraper(t, c.Target()), c.snapshot().Fingerprint
		listBefore := c.snapshot().ListDigest
		s.want(1, "ring_info", "fingerprint="+before, "list="+listBefore)
		c.mustUpdate(zoned...)
		after := c.snapshot().Fingerprint
		s.want(1, "ring_info", "fingerprint="+after, "list="+c.snapshot().ListDigest)
		if c.snapshot().ListDigest == listBefore {
			t.Errorf("%s: a zone left the list's digest as it was", config)
		}
		s.want(owners, "owners")
		if (before != after) != (owners > 1) {
			t.Errorf("%s: a zone turned the fingerprint %s into %s", config, before, after)
		}
	}
}

func TestABackendHasOneInfoSeriesAmongChannels(t *testing.T) {
	endpoint := testkit.NamedEndpoints(testkit.StartServer(t))[0]
	const target = "test:///one-backend"
	for _, zone := range []string{"old", "new"} {
		r := manual.NewBuilderWithScheme("test")
		r.InitialState(resolver.State{Endpoints: []resolver.Endpoint{attr.SetZone(endpoint, zone)}})
		if _, err := testkit.Call(t.Context(), testkit.Dial(t, target, testkit.ServiceConfig(`{}`), grpc.WithResolvers(r))); err != nil {
			t.Fatal(err)
		}
	}
	s := newScraper(t, target)
	s.want(1, "backend_info")
	s.want(1, "backend_info", "backend_zone=new")
}

func TestAResolverThatNeverGaveAListIsFailing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "backends.txt")
	target := "file://" + filepath.ToSlash(path)
	s, conn := newScraper(t, target), testkit.Dial(t, target, testkit.ServiceConfig(`{}`))
	if _, err := testkit.Call(t.Context(), conn); err == nil {
		t.Fatal("a call succeeded with no backend file")
	}
	if got := s.scrape(); !maps.Equal(got, samples{"resolver_failing": 1}) {
		t.Errorf("got %v, want only resolver_failing 1", got)
	}

	testkit.Must(t, os.WriteFile(path, []byte(testkit.StartServer(t).Addr+"\n"), 0o600))
	if _, err := testkit.Call(t.Context(), conn, grpc.WaitForReady(true)); err != nil {
		t.Fatal(err)
	}
	s.want(0, "resolver_failing")

	// A newer channel that cannot start does not hide the backends of this one.
	testkit.Must(t, os.Remove(path))
	_, _ = testkit.Call(t.Context(), testkit.Dial(t, target, testkit.ServiceConfig(`{}`)))
	s.want(1, "resolver_failing")
	s.want(1, "backends", "state=ready")
	s.want(160, "ring_points")
}

func TestMetricsCountAttemptsThatFailOnAServer(t *testing.T) {
	servers := testkit.StartServers(t, 2)
	c := dial(t, `{}`, testkit.NamedEndpoints(servers...))
	s := newScraper(t, c.Target())
	if _, series := s.scrape().sum("backend=cache-0"); series != 14 {
		t.Errorf("a backend has %d series, and docs/metrics.md says 14", series)
	}
	for _, code := range []codes.Code{codes.Unavailable, codes.Unavailable, codes.Internal, codes.ResourceExhausted, codes.Unauthenticated, codes.NotFound, codes.Canceled} {
		servers[0].OnCall(func(context.Context) error { return status.Error(code, "as the test asked") })
		if _, err := testkit.Call(consistenthash.WithBackend(t.Context(), "cache-0"), c.ClientConn); status.Code(err) != code {
			t.Fatalf("the call gave %v, want %v", err, code)
		}
	}
	s.want(2, "failed_attempts_total", "backend=cache-0", "code=Unavailable")
	s.want(1, "failed_attempts_total", "backend=cache-0", "code=Internal")
	s.want(1, "failed_attempts_total", "backend=cache-0", "code=ResourceExhausted")
	s.want(1, "failed_attempts_total", "backend=cache-0", "code=Unauthenticated")
	s.want(5, "failed_attempts_total")
	s.want(0, "silences_total")
}

func TestExpectedSharesFollowTheBackendsStates(t *testing.T) {
	servers := testkit.StartServers(t, 3)
	c := dial(t, `{"owners":3}`, testkit.NamedEndpoints(servers...))
	s := newScraper(t, c.Target())
	const name = "expected_share_ratio backend=cache-0"
	before := s.scrape()[name]
	servers[1].Kill()
	c.awaitReady(2)
	if after := s.scrape()[name]; before < 0.33 || before > 0.4 || math.Abs(after-0.5) > 0.001 {
		t.Errorf("the share of one of three owners went from %v to %v when another failed, want a third and a half", before, after)
	}
}

func TestMetricsOfAFleetThatIsAllJoining(t *testing.T) {
	channel := fakechannel.New(t, consistenthash.Name, `{"owners":2}`)
	defer channel.Close()
	joining := attr.SetStatus(testkit.EndpointAt(fakechannel.Addresses(1)[0]), attr.Joining)
	_ = channel.Update(resolver.State{Endpoints: []resolver.Endpoint{joining}}) // It may complain that none serves.
	s := newScraper(t, channel.Target())
	s.want(1, "backend_info", "status=joining")
	s.want(0, "backend_down")
	s.want(0, "ring_share_ratio")
	s.want(0, "expected_share_ratio")
}

func TestMetricsCountASilence(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		s := newScraper(t, c.Target())
		f.Forget(f.victim)
		c.callBriefly("key")
		pass(3 * time.Second)
		s.want(1, "silences_total", "backend="+f.victim)
		s.want(0, "failed_attempts_total") // Its caller cancelled the one call.
	})
}
