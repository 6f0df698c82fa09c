package node_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// wantServed makes each kind of call.
func wantServed(ctx context.Context, t *testing.T, conn *grpc.ClientConn, by *server) {
	t.Helper()
	for _, k := range kinds {
		if o := k.on(ctx, conn); o.err != nil || o.server() != by.name {
			t.Errorf("%s: served by %q with error %v, want %s", k.name, o.server(), o.err, by.name)
		}
	}
}

// countArrivals counts the calls that reach any server's interceptors.
func (f *fleet) countArrivals() *atomic.Int64 {
	arrivals := new(atomic.Int64)
	f.before = append(f.before, intercept(func(context.Context) error { arrivals.Add(1); return nil })...)
	return arrivals
}

func intercept(check func(context.Context) error) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			if err := check(ctx); err != nil {
				return nil, err
			}
			return next(ctx, request)
		}),
		grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			if err := check(stream.Context()); err != nil {
				return err
			}
			return next(server, stream)
		}),
	}
}

func TestOwnerServesARoundRobinClientAfterOneHopAtMost(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		arrivals := f.countArrivals()
		f.start(4)
		conn, view, hops := f.newChannel(roundRobin, f.list).conn, f.view(f.list), 0
		for _, key := range testkit.Keys(25) {
			for _, k := range kinds {
				o, servers := k.on(withUser(t.Context(), key), conn), int(arrivals.Swap(0))
				if want := view.Route(key).Backend; o.err != nil || o.server() != want || servers > 2 {
					t.Fatalf("%s for %s: served by %q after %d servers with error %v, want %s", k.name, key, o.server(), servers, o.err, want)
				}
				hops += servers - 1
			}
		}
		if got := f.forwarded(); got != hops || hops == 0 {
			t.Errorf("the metrics count %d forwarded calls, and the servers %d", got, hops)
		}
	})
}

func TestKeyCanComeFromTheRequestOfAllButAClientStream(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.key = func(_ context.Context, request any) string {
			if r, ok := request.(interface{ GetPayload() *testpb.Payload }); ok {
				return string(r.GetPayload().GetBody())
			} else if request != nil {
				t.Errorf("the request is a %T", request)
			}
			return ""
		}
		f.start(2)
		conn := f.servers[0].direct()
		for i, want := range []string{"node-1", "node-1", "node-0", "node-0"} {
			if o := kinds[i].carrying(t.Context(), conn, []byte(f.keyOrdered(1))); o.err != nil || o.server() != want {
				t.Errorf("%s: served by %q with error %v, want %s", kinds[i].name, o.server(), o.err, want)
			}
		}
	})
}

func TestForwardedCallEndsAsADirectOneDoes(t *testing.T) {
	detailed, err := status.New(codes.Aborted, "über 100% busy").WithDetails(&testpb.Payload{Body: []byte("detail")})
	testkit.Must(t, err)
	for _, result := range []error{nil, detailed.Err(), status.Error(codes.Unavailable, "the handler's own"), context.Canceled} {
		simulate(t, func(t *testing.T, f *fleet) {
			var seen metadata.MD
			f.onCall = func(ctx context.Context, _ *server) error {
				seen, _ = metadata.FromIncomingContext(ctx)
				// These describe one connection.
				delete(seen, ":authority")
				delete(seen, "grpc-accept-encoding")
				testkit.Must(t, grpc.SetHeader(ctx, metadata.Pairs("h", "1", "h", "2", "h-bin", "\x00\xff")))
				testkit.Must(t, grpc.SetTrailer(ctx, metadata.Pairs("t", "3", "t-bin", "\xfe")))
				return result
			}
			f.start(2)
			ctx := metadata.AppendToOutgoingContext(withUser(t.Context(), f.keyOrdered(1)), "m", "a", "m", "", "m-bin", "\x01\x80")
			toOwner, toOther := f.servers[1].direct(), f.servers[0].direct()
			for _, k := range kinds {
				want, wantSeen := k.on(ctx, toOwner), seen
				got := k.on(ctx, toOther)
				if !proto.Equal(status.Convert(got.err).Proto(), status.Convert(want.err).Proto()) {
					t.Errorf("%s: the status is %v, want %v", k.name, got.err, want.err)
				}
				for _, pair := range [][2]metadata.MD{{got.header, want.header}, {got.trailer, want.trailer}, {seen, wantSeen}} {
					if !maps.EqualFunc(pair[0], pair[1], slices.Equal) {
						t.Errorf("%s: got the metadata %q, want %q", k.name, pair[0], pair[1])
					}
				}
			}
			if forwarded, here := f.forwarded(), f.servers[0].handled.Load(); forwarded != len(kinds) || here != 0 {
				t.Errorf("%d calls were forwarded, and %d ran on the first server", forwarded, here)
			}
		})
	}
}

func TestInterceptorCanReplaceAForwardedErrorThatHasDetails(t *testing.T) {
	detailed, err := status.New(codes.Aborted, "private").WithDetails(&testpb.Payload{Body: []byte("private")})
	testkit.Must(t, err)
	public := status.Error(codes.Unavailable, "public")
	// Only callers from outside are kept from seeing the cause.
	hide := func(ctx context.Context, err error) error {
		if metadata.ValueFromIncomingContext(ctx, "x-hash-forwarded") != nil {
			return err
		}
		return public
	}
	simulate(t, func(t *testing.T, f *fleet) {
		f.onCall = func(context.Context, *server) error { return detailed.Err() }
		f.before = []grpc.ServerOption{
			grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				reply, err := next(ctx, request)
				return reply, hide(ctx, err)
			}),
			grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
				return hide(stream.Context(), next(server, stream))
			}),
		}
		f.start(2)
		for _, k := range kinds {
			if o := k.on(withUser(t.Context(), f.keyOrdered(1)), f.servers[0].direct()); !errors.Is(o.err, public) {
				t.Errorf("%s: got %v, want %v", k.name, o.err, public)
			}
		}
	})
}

// gRPC retries a call only if its answer had no header.
func TestCallerCanRetryAForwardedCall(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		var attempts atomic.Int64
		f.before = intercept(func(ctx context.Context) error {
			if len(metadata.ValueFromIncomingContext(ctx, "x-hash-forwarded")) > 0 && attempts.Add(1)%2 == 1 {
				return status.Error(codes.Unavailable, "try again")
			}
			return nil
		})
		f.start(2)
		conn := f.newChannel(`{`+retryPolicy+`}`, f.list[:1]).conn
		wantServed(withUser(t.Context(), f.keyOrdered(1)), t, conn, f.servers[1])
	})
}

const retryPolicy = `"methodConfig":[{"name":[{}],"retryPolicy":{"maxAttempts":2,"initialBackoff":"0.01s","maxBackoff":"0.01s",
	"backoffMultiplier":1,"retryableStatusCodes":["UNAVAILABLE"]}}]`

const retryElsewhere = `{"loadBalancingConfig":[{"consistent_hash":{"retryElsewhere":true,"connectGrace":"30s"}}],` + retryPolicy + `}`

func TestDeadlineAndCancellationReachTheOwner(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		handlers := make(chan context.Context, 1)
		f.onCall = func(ctx context.Context, _ *server) error {
			handlers <- ctx
			<-ctx.Done()
			return ctx.Err()
		}
		f.start(2)
		conn := f.servers[0].direct()
		for _, k := range kinds {
			for _, want := range []codes.Code{codes.Canceled, codes.DeadlineExceeded} {
				ctx, cancel := context.WithTimeout(withUser(t.Context(), f.keyOrdered(1)), time.Second)
				ended := make(chan outcome)
				go func() { ended <- k.on(ctx, conn) }()
				handler := <-handlers
				sent, _ := ctx.Deadline()
				if got, _ := handler.Deadline(); !got.Equal(sent) {
					t.Errorf("%s: the owner's deadline is %v, want %v", k.name, got, sent)
				}
				if want == codes.Canceled {
					cancel()
				}
				o := <-ended
				synctest.Wait()
				if status.Code(o.err) != want || handler.Err() == nil {
					t.Errorf("%s: got %v, want %v; the owner's context has the error %v", k.name, o.err, want, handler.Err())
				}
				cancel()
			}
		}
		if here := f.servers[0].handled.Load(); here != 0 {
			t.Errorf("%d calls also ran on the first server", here)
		}
	})
}

func TestOwnersEarlyHeaderAndEndReachACallerThatSendsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.onCall = func(ctx context.Context, _ *server) error {
			testkit.Must(t, grpc.SendHeader(ctx, nil))
			time.Sleep(time.Second)
			return status.Error(codes.Aborted, "moved")
		}
		f.start(2)
		began := time.Now()
		stream, err := testpb.NewTestServiceClient(f.servers[0].direct()).FullDuplexCall(withUser(t.Context(), f.keyOrdered(1)))
		testkit.Must(t, err)
		if header, _ := stream.Header(); (outcome{header: header}).server() != "node-1" || time.Since(began) > 0 {
			t.Errorf("got the header %v after %v", header, time.Since(began))
		}
		if _, err := stream.Recv(); status.Code(err) != codes.Aborted {
			t.Errorf("the stream ended with %v", err)
		}
	})
}

func TestCallThatAnInterceptorRefusesIsNeverForwarded(t *testing.T) {
	// It trusts other servers, as one that goes by the peer's certificate would.
	authorize := intercept(func(ctx context.Context) error {
		if len(metadata.ValueFromIncomingContext(ctx, "x-hash-forwarded")) == 0 {
			return status.Error(codes.PermissionDenied, "who are you?")
		}
		return nil
	})
	for order, wantErrors := range map[string]int{"before": 0, "after": 1} {
		simulate(t, func(t *testing.T, f *fleet) {
			if order == "before" {
				f.before = authorize
			} else {
				f.after = authorize
			}
			f.start(2)
			conn := f.servers[0].direct()
			for _, k := range kinds {
				if o := k.on(withUser(t.Context(), f.keyOrdered(1)), conn); status.Code(o.err) != codes.PermissionDenied {
					t.Errorf("%s, with the interceptor %s Forwarding: got %v", k.name, order, o.err)
				}
			}
			if logged := errorLog.Of(f.servers[0].conn.Target()); f.forwarded() != 0 || len(logged) != wantErrors {
				t.Errorf("with the interceptor %s Forwarding, %d calls were forwarded, and the log has %q", order, f.forwarded(), logged)
			}
		})
	}
}

// A checkedStream runs a check on each request.
type checkedStream struct {
	grpc.ServerStream
	check func(request any) error
}

func (s checkedStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	return s.check(request)
}

// checkRequests checks those of calls that have not been forwarded, and recovers from a panic.
func checkRequests(check func(request any) error) grpc.ServerOption {
	return grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
		defer func() {
			if value := recover(); value != nil {
				err = status.Error(codes.DataLoss, fmt.Sprint(value))
			}
		}()
		if len(metadata.ValueFromIncomingContext(stream.Context(), "x-hash-forwarded")) > 0 {
			return next(server, stream)
		}
		return next(server, checkedStream{stream, check})
	})
}

func TestInterceptorCanRefuseOrPanicAtEachMessageOfAForwardedStream(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.before = []grpc.ServerOption{checkRequests(func(request any) error {
			switch string(request.(interface{ GetPayload() *testpb.Payload }).GetPayload().GetBody()) {
			case "refuse":
				return status.Error(codes.PermissionDenied, "not that")
			case "panic":
				panic("in an interceptor")
			}
			return nil
		})}
		f.start(2)
		conn := f.servers[0].direct()
		for _, k := range kinds[1:] {
			for body, want := range map[string]codes.Code{"pass": codes.OK, "refuse": codes.PermissionDenied, "panic": codes.DataLoss} {
				if o := k.carrying(withUser(t.Context(), f.keyOrdered(1)), conn, []byte(body)); status.Code(o.err) != want {
					t.Errorf("%s with %q: got %v, want %v", k.name, body, o.err, want)
				}
			}
		}
	})
}

func TestInterceptorsSeeAForwardedCallsOwnTypes(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		var seen []string
		f.before = []grpc.ServerOption{grpc.UnaryInterceptor(
			func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				reply, err := next(ctx, request)
				seen = append(seen, fmt.Sprintf("%T %T", request, reply))
				return reply, err
			})}
		f.dialOptions = append(consistenthash.DialOptions(), grpc.WithUnaryInterceptor(
			func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
			) error {
				seen = append(seen, fmt.Sprintf("%T %T", request, reply))
				return invoke(ctx, method, request, reply, conn, opts...)
			}))
		f.start(2)
		wantServed(withUser(t.Context(), f.keyOrdered(1)), t, f.servers[0].direct(), f.servers[1])
		if want := slices.Repeat([]string{"*grpc_testing.SimpleRequest *grpc_testing.SimpleResponse"}, 3); !slices.Equal(seen, want) {
			t.Errorf("the interceptors saw %q", seen)
		}
	})
}

func TestCallIsServedHereIfNoOtherServerCanTakeIt(t *testing.T) {
	blackHole := func(f *fleet) {
		f.network.Delay(f.servers[1].address, time.Hour)
		f.servers[1].stop()
	}
	for name, test := range map[string]struct {
		config string
		spoil  func(f *fleet)
	}{
		"the owner has stopped":           {`{}`, func(f *fleet) { f.servers[1].stop() }},
		"and there is no failover":        {`{"failover":"none"}`, func(f *fleet) { f.servers[1].stop() }},
		"the node is closed":              {`{}`, func(f *fleet) { f.servers[0].node.Close() }},
		"its channel is closed":           {`{}`, func(f *fleet) { _ = f.servers[0].conn.Close() }},
		"its list is empty":               {`{}`, func(f *fleet) { f.servers[0].setList(nil) }},
		"the owner is a black hole":       {`{}`, blackHole},
		"a black hole, and no failover":   {`{"failover":"none"}`, blackHole},
		"a lazy channel finds it stopped": {`{"connect":"lazy"}`, func(f *fleet) { f.servers[1].stop() }},
	} {
		for _, k := range kinds {
			simulate(t, func(t *testing.T, f *fleet) {
				f.config = test.config
				f.start(2)
				test.spoil(f)
				began := time.Now()
				o := k.on(withUser(t.Context(), f.keyOrdered(1)), f.servers[0].direct())
				if o.err != nil || o.server() != "node-0" || f.forwarded() != 0 || time.Since(began) > 3*time.Second {
					t.Errorf("%s, when %s: served by %q after %v with error %v, and %d forwarded",
						k.name, name, o.server(), time.Since(began), o.err, f.forwarded())
				}
			})
		}
	}
}

// gRPC also picks again by itself, when a server that is stopping refuses a call unread.
func TestCallThatGRPCSendsAgainCanComeBackToBeServedHere(t *testing.T) {
	// It is on loopback because gRPC holds a stream's mutex through a backoff, which would stop a simulated clock.
	f := &fleet{t: t, config: patient, key: keyFromHeader}
	var refuses atomic.Bool
	f.before = intercept(func(ctx context.Context) error {
		if metadata.ValueFromIncomingContext(ctx, "x-hash-forwarded") != nil && refuses.Swap(false) {
			return status.Error(codes.Unavailable, "try another")
		}
		return nil
	})
	s := startAlone(f, retryElsewhere, consistenthash.DialOptions()...)
	s.setList(f.list)
	// A client stream's requests have been read by then, so it reaches this server over the channel.
	for i, wantForwarded := range []int{0, 0, 1, 2} {
		refuses.Store(true)
		o := kinds[i].on(withUser(testkit.Within(t, testkit.Patience), f.keyOrdered(1)), s.direct())
		if o.err != nil || o.server() != s.name || refuses.Load() || f.forwarded() != wantForwarded {
			t.Errorf("%s: served by %q with error %v, and %d forwarded", kinds[i].name, o.server(), o.err, f.forwarded())
		}
	}
}

func TestCallIsForwardedToTheStandIn(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.start(3)
		f.servers[1].stop()
		wantServed(withUser(t.Context(), f.keyOrdered(1, 2)), t, f.servers[0].direct(), f.servers[2])
	})
}

func TestCallThatMayHaveRunOnTheOwnerDoesNotRunAgain(t *testing.T) {
	for _, k := range kinds {
		simulate(t, func(t *testing.T, f *fleet) {
			f.onCall = func(ctx context.Context, s *server) error {
				go s.grpc.Stop()
				<-ctx.Done()
				return ctx.Err()
			}
			f.start(2)
			o := k.on(withUser(t.Context(), f.keyOrdered(1)), f.servers[0].direct())
			if here := f.servers[0].handled.Load(); status.Code(o.err) != codes.Unavailable || here != 0 {
				t.Errorf("%s: got %v, and it ran %d times on the first server", k.name, o.err, here)
			}
		})
	}
}

func TestForwardedCallIsNotHedged(t *testing.T) {
	simulate(t, func(t *testing.T, f *fleet) {
		f.config, f.dialOptions = `{"hedge":{"delay":"10ms"}}`, consistenthash.DialOptions()
		f.onCall = func(context.Context, *server) error {
			time.Sleep(time.Second)
			return nil
		}
		arrivals := f.countArrivals()
		f.start(3)
		o := kinds[0].on(withUser(t.Context(), f.keyOrdered(1, 2)), f.servers[0].direct())
		if o.err != nil || o.server() != "node-1" || arrivals.Load() != 2 {
			t.Errorf("served by %q after %d servers, with error %v", o.server(), arrivals.Load(), o.err)
		}
	})
}
