package peers

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/balancer/ringz"
	"github.com/grpchash/grpchash/internal/testkit"
)

const (
	firstMethod  = testpb.TestService_UnaryCall_FullMethodName
	secondMethod = testpb.TestService_CacheableUnaryCall_FullMethodName
)

func itself(key string) string { return key }

// batch returns the servers that each key of a batch has reached.
func (m *mesh) batch(method string) map[string][]string {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), testkit.Patience)
	defer cancel()
	var mu sync.Mutex
	reached := map[string][]string{}
	testkit.Must(m.t, fanout.ByKey(ctx, m.conn, method, meshKeys, itself, func(ctx context.Context, part []string) error {
		var response testpb.SimpleResponse
		if err := m.conn.Invoke(ctx, method, new(testpb.SimpleRequest), &response); err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for _, key := range part {
			reached[key] = append(reached[key], response.GetServerId())
		}
		return nil
	}))
	return reached
}

func (m *mesh) wantBatch(method string, owner func(key string) string) {
	m.t.Helper()
	reached := m.batch(method)
	for _, key := range meshKeys {
		if !slices.Equal(reached[key], []string{owner(key)}) {
			m.t.Fatalf("in a batch, key %q reached %v, want %s", key, reached[key], owner(key))
		}
	}
}

func (m *mesh) wantViewOf(method string, servers ...*testkit.Server) {
	m.t.Helper()
	view, err := m.viewOf(method)
	testkit.Must(m.t, err)
	wantBackends(m.t, view, servers)
}

func wantBackends(t *testing.T, view *consistenthash.View, servers []*testkit.Server) {
	t.Helper()
	if got, want := slices.Sorted(view.Order("key")), slices.Sorted(slices.Values(testkit.Addrs(servers))); !slices.Equal(got, want) {
		t.Errorf("the view has %v, want %v", got, want)
	}
}

func TestXDSTwoClusters(t *testing.T) {
	eachParent(t, func(t *testing.T, m *mesh, policy string) {
		users, carts := testkit.StartServers(t, 3), testkit.StartServers(t, 2)
		clusters := []cluster{clusterUnder("users", policy, localityOf(users...)), clusterUnder("carts", policy, localityOf(carts...))}
		m.serveRoutes([]string{routeTo(firstMethod, "users"), routeTo(secondMethod, "carts")}, clusters...)
		m.awaitReady(5)
		m.awaitRoutes("the first cluster", defaultOwner(t, users...))
		m.wantViewOf(firstMethod, users...)
		m.wantViewOf(secondMethod, carts...)
		m.wantBatch(firstMethod, defaultOwner(t, users...))
		m.wantBatch(secondMethod, defaultOwner(t, carts...))
		_, err := consistenthash.ViewOf(t.Context(), m.conn)
		if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "use ViewOfMethod") {
			t.Errorf("with no route for its probe, ViewOf gives %v", err)
		}
		m.wantNoDisagreement(2)

		// The policy hears nothing of a change of routes.
		m.serveRoutes([]string{routeTo(firstMethod, "carts"), routeTo(secondMethod, "users")}, clusters...)
		m.awaitRoutes("the routes to swap", defaultOwner(t, carts...))
		m.wantViewOf(firstMethod, carts...)
		m.wantViewOf(secondMethod, users...)
	})
}

func (m *mesh) wantNoDisagreement(instances int) {
	m.t.Helper()
	response := httptest.NewRecorder()
	ringz.Handler().ServeHTTP(response, httptest.NewRequestWithContext(m.t.Context(), http.MethodGet, "/?format=json", nil))
	var page struct {
		Channels []struct {
			Target        string
			DisagreesWith []uint64
		}
	}
	testkit.Must(m.t, json.Unmarshal(response.Body.Bytes(), &page))
	agreeing := 0
	for _, c := range page.Channels {
		if c.Target == m.conn.Target() && len(c.DisagreesWith) == 0 {
			agreeing++
		}
	}
	if agreeing != instances {
		m.t.Errorf("the page has %+v, want %d instances that disagree with none", page.Channels, instances)
	}
}

const canaryRoute = `{"match":{"prefix":"/","headers":[{"name":"x-canary","present_match":true}]},"route":{"cluster":"canary"}}`

func TestXDSViewFollowsARouteByHeader(t *testing.T) {
	m, stable, canary := startMesh(t), testkit.StartServers(t, 2), testkit.StartServers(t, 1)
	m.serveRoutes([]string{canaryRoute, routeTo("/", "stable")},
		clusterUnder("stable", customPolicy(`{}`), localityOf(stable...)),
		clusterUnder("canary", customPolicy(`{}`), localityOf(canary...)))
	m.wantViewOf(firstMethod, stable...)
	view, err := consistenthash.ViewOfMethod(metadata.AppendToOutgoingContext(t.Context(), "x-canary", "1"), m.conn, firstMethod)
	testkit.Must(t, err)
	wantBackends(t, view, canary)
}

func TestXDSBatchUnderWeightedClusters(t *testing.T) {
	m, blue, green := startMesh(t), testkit.StartServers(t, 2), testkit.StartServers(t, 2)
	const halves = `{"match":{"prefix":"/"},
		"route":{"weighted_clusters":{"clusters":[{"name":"blue","weight":1},{"name":"green","weight":1}]}}}`
	m.serveRoutes([]string{halves},
		clusterUnder("blue", customPolicy(`{}`), localityOf(blue...)), clusterUnder("green", customPolicy(`{}`), localityOf(green...)))
	m.awaitReady(4)
	inBlue, inGreen := defaultOwner(t, blue...), defaultOwner(t, green...)
	for range 10 {
		reached := m.batch(firstMethod)
		for _, key := range meshKeys {
			if got := reached[key]; len(got) != 1 || got[0] != inBlue(key) && got[0] != inGreen(key) {
				t.Fatalf("key %q reached %v, want %s or %s", key, got, inBlue(key), inGreen(key))
			}
		}
	}
}

func TestOnlyOnXDSDoesAProbeHaveTheRealMethod(t *testing.T) {
	var probes []string
	noteStreams := grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
		open grpc.Streamer, options ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		probes = append(probes, method)
		return open(ctx, desc, conn, method, options...)
	})
	m, server := startMesh(t, noteStreams), testkit.StartServer(t)
	server.OnCall(func(context.Context) error { t.Error("a probe reached a server"); return nil })
	m.serve(clusterUnder("cache", customPolicy(`{}`), localityOf(server)))
	plain := testkit.Dial(t, "passthrough:///"+server.Addr, testkit.ServiceConfig(`{}`), noteStreams)
	for _, conn := range []*grpc.ClientConn{m.conn, m.conn, plain} {
		_, err := consistenthash.ViewOfMethod(t.Context(), conn, firstMethod)
		testkit.Must(t, err)
	}
	if want := []string{firstMethod, firstMethod, "/grpchash.View/Find"}; !slices.Equal(probes, want) {
		t.Errorf("the probes were %q, want %q", probes, want)
	}
}
