package interop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// openStream starts a server-streaming call that lasts as long as ctx, and
// returns the server's address.
func (c *client) openStream(ctx context.Context, body []byte, options ...grpc.CallOption) string {
	c.t.Helper()
	request := &testpb.StreamingOutputCallRequest{Payload: &testpb.Payload{Body: body}}
	stream, err := testpb.NewTestServiceClient(c).StreamingOutputCall(ctx, request, options...)
	if err != nil {
		c.t.Fatal(err)
	}
	return c.firstResponse(stream.Recv())
}

// openDuplex is openStream for a call that streams both ways.
func (c *client) openDuplex(ctx context.Context, options ...grpc.CallOption) string {
	c.t.Helper()
	stream, err := testpb.NewTestServiceClient(c).FullDuplexCall(ctx, options...)
	if err == nil {
		err = stream.Send(&testpb.StreamingOutputCallRequest{})
	}
	if err != nil && !errors.Is(err, io.EOF) {
		c.t.Fatal(err)
	}
	return c.firstResponse(stream.Recv())
}

func (c *client) firstResponse(response *testpb.StreamingOutputCallResponse, err error) string {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
	return string(response.GetPayload().GetBody())
}

// A moveLog maps each stream that was told of a move to its new backend.
type moveLog struct {
	mu   sync.Mutex
	told map[string]string
}

func (l *moveLog) option(t *testing.T) grpc.CallOption {
	return consistenthash.OnMove(func(to consistenthash.Route) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.told == nil {
			l.told = map[string]string{}
		}
		if _, again := l.told[to.Key]; again {
			t.Errorf("%q was told twice", to.Key)
		}
		l.told[to.Key] = to.Backend
	})
}

// wantExactly waits for want, then ends the streams and checks again once no
// watcher is left to add to it.
func (l *moveLog) wantExactly(t *testing.T, want map[string]string, endStreams func()) {
	t.Helper()
	check := func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if !maps.Equal(l.told, want) {
			return fmt.Errorf("told %v, want %v", l.told, want)
		}
		return nil
	}
	testkit.Eventually(t, "news of the moves", check)
	endStreams()
	testkit.Eventually(t, "the watchers to end", func() error {
		stacks := make([]byte, 1<<22)
		if bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("watchForMove")) {
			return errors.New("one is running")
		}
		return nil
	})
	if err := check(); err != nil {
		t.Error(err)
	}
}

func TestExactlyTheStreamsThatMovedAreTold(t *testing.T) {
	for name, change := range map[string]func(*client, []*testkit.Server){
		"a join":  func(c *client, s []*testkit.Server) { c.mustUpdate(namedEndpoints(s...)...); c.awaitReady(5) },
		"a leave": func(c *client, s []*testkit.Server) { c.mustUpdate(namedEndpoints(s[:3]...)...) },
		"ill health": func(c *client, s []*testkit.Server) {
			s[0].Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
			c.awaitReady(3)
		},
		"a name at a new address": func(c *client, s []*testkit.Server) {
			c.mustUpdate(namedEndpoints(s[0], s[1], s[2], s[4])...)
			c.awaitReady(4)
		},
	} {
		t.Run(name, func(t *testing.T) {
			servers := testkit.StartServers(t, 5)
			c := dial(t, `{"connectGrace":"1m"}`, namedEndpoints(servers[:4]...), consistenthash.DialOptions()...)
			ctx, cancel := context.WithCancel(t.Context())
			var log moveLog
			before := map[string]string{}
			for i, key := range sampleKeys {
				if i%2 == 0 {
					before[key] = c.openStream(testkit.WithArgs(ctx, key), nil, log.option(t))
				} else {
					before[key] = c.openDuplex(consistenthash.WithKey(ctx, key), log.option(t))
				}
			}
			c.openStream(ctx, nil, log.option(t))

			change(c, servers)
			want := map[string]string{}
			for _, key := range sampleKeys {
				var route consistenthash.Route
				if c.mustCall(consistenthash.WithKey(ctx, key), consistenthash.ReportRoute(&route)) != before[key] {
					want[key] = route.Backend
				}
			}
			if len(want) < 10 || len(want) > 40 {
				t.Errorf("%d of 100 keys moved", len(want))
			}
			log.wantExactly(t, want, cancel)
		})
	}
}

func TestStreamIsToldWhenItsOwnerRecovers(t *testing.T) {
	servers := inRingOrder(t, "key", testkit.StartServers(t, 3))
	servers[0].Kill()
	c := dialWith(t, serviceConfig(`{}`, 1), endpointsOf(servers...), consistenthash.DialOptions()...).awaitReady(2)
	var log moveLog
	var route consistenthash.Route
	c.openStream(testkit.WithArgs(t.Context(), "key"), nil, log.option(t), consistenthash.ReportRoute(&route))
	if want := (consistenthash.Route{Key: "key", Owner: servers[0].Addr, Backend: servers[1].Addr, Reason: consistenthash.ReasonFailover}); route != want {
		t.Errorf("route = %+v, want %+v", route, want)
	}
	servers[0].Restart(t)
	log.wantExactly(t, map[string]string{"key": servers[0].Addr}, func() {})
}

func TestStreamIsNotToldOfWhatDoesNotMoveIt(t *testing.T) {
	servers := inRingOrder(t, "key", testkit.StartServers(t, 4))
	c := dialRetrying(t, `{"retryElsewhere":true}`, 2, endpointsOf(servers[1:]...))
	var log moveLog
	refuse(servers, 2)
	if got := c.openStream(testkit.WithArgs(t.Context(), "key"), nil, log.option(t)); got != servers[2].Addr {
		t.Fatalf("the retry reached %s", got)
	}

	// A new owner that never comes up, and the failure of a bystander.
	servers[0].Kill()
	c.mustUpdate(endpointsOf(servers...)...)
	servers[3].Kill()
	c.awaitReady(2)
	log.wantExactly(t, nil, func() { c.Close() })
}

func TestCallOptionsSayThatTheyNeedDialOptions(t *testing.T) {
	c := dial(t, `{}`, endpointsOf(testkit.StartServer(t)))
	_, err := c.call("key", consistenthash.ReportRoute(new(consistenthash.Route)))
	wantError(t, err, codes.Internal, "ReportRoute needs consistenthash.DialOptions()")
	_, err = testpb.NewTestServiceClient(c).FullDuplexCall(t.Context(), consistenthash.OnMove(func(consistenthash.Route) {}))
	wantError(t, err, codes.Internal, "OnMove needs consistenthash.DialOptions()")
}

func TestDivertedStreamIsToldWhenItsServerLeaves(t *testing.T) {
	servers := inRingOrder(t, "key", testkit.StartServers(t, 2))
	c := dialRetrying(t, `{"retryElsewhere":true}`, 2, endpointsOf(servers...))
	var log moveLog
	refuse(servers, 1)
	c.openStream(testkit.WithArgs(t.Context(), "key"), nil, log.option(t))
	c.mustUpdate(endpointsOf(servers[0])...)
	log.wantExactly(t, map[string]string{"key": servers[0].Addr}, func() {})
}

func TestStreamsAreNotToldOfAListThatBlinks(t *testing.T) {
	list := endpointsOf(testkit.StartServers(t, 3)...)
	c := dial(t, `{"connectGrace":"1m"}`, list, consistenthash.DialOptions()...)
	var log moveLog
	for _, key := range sampleKeys {
		c.openStream(testkit.WithArgs(t.Context(), key), nil, log.option(t))
	}
	wantError(t, c.update(), codes.Unknown, "no backends")
	c.mustUpdate(list...)
	c.awaitReady(3).routes()
	log.wantExactly(t, nil, func() { c.Close() })
}
