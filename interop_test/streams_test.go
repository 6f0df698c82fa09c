package interop

import (
	"context"
	"errors"
	"io"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

// openStream starts a server-streaming call that lasts as long as ctx, and
// returns the server's address.
func (c *client) openStream(ctx context.Context, body []byte, options ...grpc.CallOption) string {
	c.t.Helper()
	request := &testpb.StreamingOutputCallRequest{Payload: &testpb.Payload{Body: body}}
	stream, err := testpb.NewTestServiceClient(c).StreamingOutputCall(ctx, request, options...)
	testkit.Must(c.t, err)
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
	testkit.Must(c.t, err)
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

// wantExactly runs on a synctest clock, where it can let every watcher finish.
func (l *moveLog) wantExactly(t *testing.T, want map[string]string) {
	t.Helper()
	pass(time.Second)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !maps.Equal(l.told, want) {
		t.Errorf("told %v, want %v", l.told, want)
	}
}

// watchStreams runs a test of OnMove with n servers, in ring order for "key".
func watchStreams(t *testing.T, n int, test func(*testing.T, *timedFleet, *moveLog), options ...grpc.ServerOption) {
	synctest.Test(t, func(t *testing.T) {
		f := newTimedFleet(t, n, always(10*time.Millisecond), options...)
		f.servers = inRingOrder(t, "key", f.servers)
		test(t, f, new(moveLog))
	})
}

// dialSettled gives the channel DialOptions, and time to connect.
func (f *timedFleet) dialSettled(config string, endpoints []resolver.Endpoint) *client {
	return f.dialRetrying(config, 1, endpoints)
}

// dialRetrying is dialSettled with a retry policy. A stream that is being retried
// can stop the clock: see the rules of package memnet.
func (f *timedFleet) dialRetrying(config string, attempts int, endpoints []resolver.Endpoint) *client {
	defer pass(100 * time.Millisecond)
	return f.dial(serviceConfig(config, attempts), endpoints, consistenthash.DialOptions()...)
}

func TestExactlyTheStreamsThatMovedAreTold(t *testing.T) {
	for name, change := range map[string]func(*client, []*testkit.Server){
		"a join":  func(c *client, s []*testkit.Server) { c.mustUpdate(testkit.NamedEndpoints(s...)...) },
		"a leave": func(c *client, s []*testkit.Server) { c.mustUpdate(testkit.NamedEndpoints(s[:3]...)...) },
		"ill health": func(_ *client, s []*testkit.Server) {
			s[0].Health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
		},
		"a name at a new address": func(c *client, s []*testkit.Server) { c.mustUpdate(testkit.NamedEndpoints(s[0], s[1], s[2], s[4])...) },
	} {
		t.Run(name, func(t *testing.T) {
			watchStreams(t, 5, func(t *testing.T, f *timedFleet, log *moveLog) {
				c, ctx := f.dialSettled(`{}`, testkit.NamedEndpoints(f.servers[:4]...)), t.Context()
				before := map[string]string{}
				for i, key := range sampleKeys {
					if i%2 == 0 {
						before[key] = c.openStream(testkit.WithArgs(ctx, key), nil, log.option(t))
					} else {
						before[key] = c.openDuplex(consistenthash.WithKey(ctx, key), log.option(t))
					}
				}
				c.openStream(ctx, nil, log.option(t))

				change(c, f.servers)
				pass(time.Second)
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
				log.wantExactly(t, want)
			})
		})
	}
}

func TestStreamIsToldWhenItsOwnerRecovers(t *testing.T) {
	watchStreams(t, 3, func(t *testing.T, f *timedFleet, log *moveLog) {
		owner := f.servers[0].Addr
		f.servers[0].Kill()
		c := f.dialSettled(`{}`, testkit.EndpointsOf(f.servers...))
		var route consistenthash.Route
		c.openStream(testkit.WithArgs(t.Context(), "key"), nil, log.option(t), consistenthash.ReportRoute(&route))
		if want := (consistenthash.Route{Key: "key", Owner: owner, Backend: f.servers[1].Addr, Reason: consistenthash.ReasonFailover}); route != want {
			t.Errorf("route = %+v, want %+v", route, want)
		}
		log.wantExactly(t, nil)
		f.Serve(t, owner)
		log.wantExactly(t, map[string]string{"key": owner})
	})
}

// divertStream opens a stream that a retry takes past its owner.
func (f *timedFleet) divertStream(servers []*testkit.Server, log *moveLog) *client {
	c := f.dialRetrying(`{"retryElsewhere":true}`, 2, testkit.EndpointsOf(servers...))
	refuse(servers, 1)
	if got := c.openStream(testkit.WithArgs(f.t.Context(), "key"), nil, log.option(f.t)); got != servers[1].Addr {
		f.t.Fatalf("the retry reached %s", got)
	}
	return c
}

func TestStreamIsNotToldOfWhatDoesNotMoveIt(t *testing.T) {
	watchStreams(t, 4, func(t *testing.T, f *timedFleet, log *moveLog) {
		c := f.divertStream(f.servers[1:], log)
		// A new owner that never comes up, and the failure of a bystander.
		f.servers[0].Kill()
		c.mustUpdate(testkit.EndpointsOf(f.servers...)...)
		f.servers[3].Kill()
		log.wantExactly(t, nil)
		c.Close()
		log.wantExactly(t, nil)
	})
}

func TestDivertedStreamIsToldWhenItsServerLeaves(t *testing.T) {
	watchStreams(t, 2, func(t *testing.T, f *timedFleet, log *moveLog) {
		f.divertStream(f.servers, log).mustUpdate(testkit.EndpointsOf(f.servers[0])...)
		log.wantExactly(t, map[string]string{"key": f.servers[0].Addr})
	})
}

func TestDivertedStreamIsToldOfAGoAway(t *testing.T) {
	for name, delay := range map[string]time.Duration{"its server returns": 0, "its server stays away": memnet.Never} {
		t.Run(name, func(t *testing.T) {
			watchStreams(t, 2, func(t *testing.T, f *timedFleet, log *moveLog) {
				f.divertStream(f.servers, log)
				f.Delay(f.servers[1].Addr, delay)
				log.wantExactly(t, nil)
				pass(10 * time.Second)
				log.wantExactly(t, map[string]string{"key": f.servers[0].Addr})
			}, recycleEvery(5*time.Second))
		})
	}
}

func TestDivertedStreamIsNotToldWhenOneOfSeveralOwnersReconnects(t *testing.T) {
	watchStreams(t, 3, func(t *testing.T, f *timedFleet, log *moveLog) {
		c := f.dialRetrying(`{"owners":2,"retryElsewhere":true}`, 3, testkit.EndpointsOf(f.servers...))
		refuse(f.servers, 2)
		if got := c.openStream(testkit.WithArgs(t.Context(), "key"), nil, log.option(t)); got != f.servers[2].Addr {
			t.Fatalf("the retry reached %s", got)
		}
		for _, owner := range f.servers[:2] {
			f.Serve(t, owner.Addr)
			owner.Kill()
			log.wantExactly(t, nil)
		}
	})
}

func TestStreamIsToldOfAnEmptyList(t *testing.T) {
	watchStreams(t, 3, func(t *testing.T, f *timedFleet, log *moveLog) {
		c := f.dialSettled(`{}`, testkit.EndpointsOf(f.servers...))
		c.openStream(testkit.WithArgs(t.Context(), "key"), nil, log.option(t))
		wantError(t, c.update(), codes.Unknown, "no backends")
		log.wantExactly(t, map[string]string{"key": ""})
	})
}

func TestStreamIsToldWhenThePolicyIsReplaced(t *testing.T) {
	watchStreams(t, 3, func(t *testing.T, f *timedFleet, log *moveLog) {
		list := testkit.EndpointsOf(f.servers...)
		c := f.dialSettled(`{}`, list)
		c.openStream(testkit.WithArgs(t.Context(), "key"), nil, log.option(t))
		cc := c.resolver.CC()
		if err := cc.UpdateState(resolver.State{Endpoints: list, ServiceConfig: cc.ParseServiceConfig(`{"loadBalancingConfig":[{"round_robin":{}}]}`)}); err != nil {
			t.Fatal(err)
		}
		log.wantExactly(t, map[string]string{"key": ""})
	})
}

func TestStreamThatWasPutOffEndsWithItsChannel(t *testing.T) {
	watchStreams(t, 1, func(t *testing.T, f *timedFleet, _ *moveLog) {
		c := f.dialSettled(`{}`, testkit.EndpointsOf(f.servers...))
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		stream, err := c.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, testpb.TestService_StreamingOutputCall_FullMethodName)
		testkit.Must(t, err)
		time.AfterFunc(time.Second, func() { c.Close() })
		wantError(t, stream.RecvMsg(new(testpb.StreamingOutputCallResponse)), codes.Canceled, "the client connection is closing")
	})
}
