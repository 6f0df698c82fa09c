package peers

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/ringz"
	"github.com/grpchash/grpchash/internal/testkit"
)

// A pageChannel is what these tests read of one instance of the policy on the ringz page.
type pageChannel struct {
	ID, Group uint64
	Target    string
	Findings  []struct{ Cause, Summary, Remedy string }
	Lookup    struct{ Backend string }
	Rings     []struct{ Replicas, Points int }
	Backends  []struct {
		ID        string
		FairShare float64
	}
}

// readPage returns the instances of one gRPC channel, oldest first. It checks that their HTML is whole too.
func readPage(t *testing.T, conn *grpc.ClientConn, query string) []pageChannel {
	t.Helper()
	get := func(query string) string {
		response := httptest.NewRecorder()
		ringz.Handler().ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/?"+query, nil))
		return response.Body.String()
	}
	var page struct{ Channels []pageChannel }
	testkit.Must(t, json.Unmarshal([]byte(get("format=json&"+query)), &page))
	channels := slices.DeleteFunc(page.Channels, func(c pageChannel) bool { return c.Target != conn.Target() })
	for _, c := range channels {
		if html := get(fmt.Sprint("channel=", c.ID, "&", query)); !strings.HasSuffix(strings.TrimSpace(html), "</html>") {
			t.Errorf("the page of channel %d stops early: %s", c.ID, html)
		}
	}
	return channels
}

func (c pageChannel) wantOnly(t *testing.T, cause string, phrases ...string) {
	t.Helper()
	first := c.Findings[0]
	lacks := func(phrase string) bool { return !strings.Contains(first.Summary+" "+first.Remedy, phrase) }
	if len(c.Findings) != 1 || first.Cause != cause || slices.ContainsFunc(phrases, lacks) {
		t.Errorf("channel %d has the findings %+v, want only %s with %q", c.ID, c.Findings, cause, phrases)
	}
}

func TestPageShowsEachChildOfPriority(t *testing.T) {
	config := underPriority(listed(`{}`, eightServers[:2]...), listed(`{}`, eightServers[2:5]...))
	underParent(t, config, func(t *testing.T, p parentTest) {
		p.callFor(4 * time.Second)
		if channels := readPage(t, p.conn, ""); len(channels) != 1 {
			t.Fatalf("the page has %+v, want only the child that has been started", channels)
		}
		readPage(t, p.conn, "")[0].wantOnly(t, "none")

		p.servers[0].Kill()
		p.servers[1].Kill()
		time.Sleep(2 * time.Second)
		p.callFor(4 * time.Second)
		channels := readPage(t, p.conn, "key=k")
		if len(channels) != 2 || channels[0].Group != channels[1].Group {
			t.Fatalf("the page has %+v, want two children in one group", channels)
		}
		channels[0].wantOnly(t, "unavailable", "Every backend is down", fmt.Sprintf("Channel %d is ready", channels[1].ID))
		channels[1].wantOnly(t, "none")
		if got, err := testkit.Call(testkit.WithArgs(t.Context(), "k"), p.conn); got != channels[1].Lookup.Backend {
			t.Errorf("the key reached %q (%v), and the page says %s", got, err, channels[1].Lookup.Backend)
		}
	})
}

func TestPageShowsAnXDSChannel(t *testing.T) {
	m, servers := startMesh(t), testkit.StartServers(t, 3)
	m.serve(clusterUnder("cache", customPolicy(`{"requestHashHeader":"user"}`), namedLocality(servers, 1, 1, 2)))
	m.awaitReady(3)
	call := func(n int, key func(i int) string) {
		for i := range n {
			ctx := t.Context()
			if key != nil {
				ctx = metadata.AppendToOutgoingContext(ctx, "user", key(i))
			}
			_, _ = testkit.Call(ctx, m.conn) // The page is to tell what failed.
		}
	}
	users := func(i int) string { return fmt.Sprint("user-", i) }
	call(400, users)
	c := readPage(t, m.conn, "")[0]
	c.wantOnly(t, "none")
	// xDS scales the weights to sum to about 2^31.
	if math.Abs(c.Backends[2].FairShare-0.5) > 0.001 || c.Rings[0].Replicas != 160 {
		t.Errorf("the page has %+v, want half of the weight on the last backend, and 160 replicas", c)
	}

	call(100, nil)
	readPage(t, m.conn, "")[0].wantOnly(t, "noKey", `set header "user"`, "hash_policy cannot reach this policy")

	servers[0].OnCall(func(context.Context) error { return status.Error(codes.ResourceExhausted, "as the test asked") })
	call(100, users)
	if first := readPage(t, m.conn, "")[0].Findings[0]; first.Cause != "failing" || !strings.Contains(first.Summary, c.Backends[0].ID) {
		t.Errorf("the first finding is %+v, want the backend that sheds load", first)
	}
}

func TestPageShowsEachPriorityOfAnXDSCluster(t *testing.T) {
	m, near, far := startMesh(t), testkit.StartServer(t), testkit.StartServers(t, 2)
	m.serve(clusterUnder("cache", customPolicy(`{}`), localityOf(near), localityOf(far...).atPriority(1)))
	m.awaitRoutes("the first priority", defaultOwner(t, near))
	near.Kill()
	m.awaitRoutes("the second priority", defaultOwner(t, far...))
	m.awaitReady(2)
	channels := readPage(t, m.conn, "key=k")
	if len(channels) != 2 {
		t.Fatalf("the page has %+v, want both priorities", channels)
	}
	channels[0].wantOnly(t, "unavailable", fmt.Sprintf("Channel %d is ready", channels[1].ID))
	if got, want := channels[1].Lookup.Backend, defaultOwner(t, far...)("k"); got != want {
		t.Errorf("the page sends the key to %s, want %s", got, want)
	}
}
