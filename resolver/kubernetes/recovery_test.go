package kubernetes

import (
	"maps"
	"net/http"
	"net/url"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"k8s.io/client-go/rest"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// inspected returns the administrator's config, with edit applied to the query of each request.
func (c *cluster) inspected(edit func(url.Values)) *rest.Config {
	config := rest.CopyConfig(c.admin)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(r *http.Request) (*http.Response, error) {
			query := r.URL.Query()
			edit(query)
			r = r.Clone(r.Context())
			r.URL.RawQuery = query.Encode()
			return next.RoundTrip(r)
		})
	})
	return config
}

func (c *cluster) testRenewal(t *testing.T) {
	var n podNetwork
	s0, s1 := n.start(t, "192.0.2.1"), n.start(t, "192.0.2.2")
	c.put(t, slice("quiet-x", pod("quiet-0", "192.0.2.1")))
	var lists, watches atomic.Int32
	config := c.inspected(func(query url.Values) {
		if query.Has("watch") {
			watches.Add(1)
		} else {
			lists.Add(1)
		}
	})
	conn := n.dial(t, "kubernetes:///quiet.shop:grpc", grpc.WithResolvers(briefWatches(config, testkit.Patience)))
	awaitServers(t, conn, s0)
	awaitAtLeast(t, 2, "watches", &watches)
	c.put(t, slice("quiet-x", pod("quiet-1", "192.0.2.2")))
	awaitServers(t, conn, s1)
	if got := lists.Load(); got != 1 {
		t.Errorf("the resolver listed %d times, want once", got)
	}
}

func (c *cluster) testExpiredVersion(t *testing.T) {
	var n podNetwork
	s0, s1 := n.start(t, "192.0.2.1"), n.start(t, "192.0.2.2")
	c.put(t, slice("old-x", pod("old-0", "192.0.2.1")))
	// An API server knows no version from before it started.
	c.process.Kill()
	c.start(t)
	var watches atomic.Int32
	config := c.inspected(func(query url.Values) {
		if query.Has("watch") && watches.Add(1) == 1 {
			query.Set("resourceVersion", "1")
		}
	})
	builder, cc := watchtest.Tap(NewBuilder(WithConfig(config)))
	conn := n.dial(t, "kubernetes:///old.shop:grpc", builder)
	awaitServers(t, conn, s0)
	awaitAtLeast(t, 2, "watches", &watches)
	c.put(t, slice("old-x", pod("old-1", "192.0.2.2")))
	awaitServers(t, conn, s1)
	if all := cc.Errors(); len(all) > 0 {
		t.Errorf("the resolver reported %q", all)
	}
}

func (c *cluster) testRestart(t *testing.T) {
	var n podNetwork
	s0, s1, s2 := n.start(t, "192.0.2.1"), n.start(t, "192.0.2.2"), n.start(t, "192.0.2.3")
	p0, p1, p2 := pod("db-0", "192.0.2.1"), pod("db-1", "192.0.2.2"), pod("db-2", "192.0.2.3")
	c.put(t, slice("db-x", p0, p1))
	builder, cc := watchtest.Tap(NewBuilder(WithConfig(c.admin)))
	conn := n.dial(t, "kubernetes:///db.shop:grpc", builder)
	want := awaitServers(t, conn, s0, s1)

	c.process.Kill()
	cc.AwaitError(t, "listing the EndpointSlices")
	if got, err := testkit.Routes(t.Context(), conn, testkit.Keys(len(want))); err != nil || !maps.Equal(got, want) {
		t.Errorf("while the API server is down, routes are %v, %v; want %v", got, err, want)
	}
	newcomer := n.dial(t, "kubernetes:///db.shop:grpc", using(c.admin))
	awaitError(t, newcomer, "listing the EndpointSlices", c.admin.Host)

	c.start(t)
	c.put(t, slice("db-x", p0, p1, p2))
	awaitServers(t, conn, s0, s1, s2)
	if got := s0.Connections(); got > 2 {
		t.Errorf("a pod got %d connections from two channels", got)
	}
	// The first change may have come with the new list. This one needs the new watch.
	c.put(t, slice("db-x", p1, p2))
	awaitServers(t, conn, s1, s2)
	awaitServers(t, newcomer, s1, s2)
}
