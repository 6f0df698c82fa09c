package dubbo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/health" // turns health checks on
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/dubbotest"
	"github.com/grpchash/grpchash/resolver/static"
)

func (w world) invoke(ctx context.Context, conn *grpc.ClientConn, method, key string) (string, error) {
	ctx, cancel := context.WithTimeout(consistenthash.WithKey(ctx, dubbotest.JavaText(key)), testkit.Patience)
	defer cancel()
	var answer wrapperspb.StringValue
	err := conn.Invoke(ctx, "/"+dubbotest.Service+"/"+method, wrapperspb.String(key), &answer)
	return answer.GetValue(), err
}

// watch returns all the answers of a server-streaming call.
func (w world) watch(conn *grpc.ClientConn, key string) (answers []string) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(consistenthash.WithKey(w.t.Context(), dubbotest.JavaText(key)), testkit.Patience)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+dubbotest.Service+"/watch")
	testkit.Must(w.t, err)
	testkit.Must(w.t, stream.SendMsg(wrapperspb.String(key)))
	for {
		var answer wrapperspb.StringValue
		if err := stream.RecvMsg(&answer); errors.Is(err, io.EOF) {
			return answers
		} else if err != nil {
			w.t.Fatal(err)
		}
		answers = append(answers, answer.GetValue())
	}
}

func testKindsOfCall(w world) {
	providers := w.provide(2, provider{})
	conn := w.dial("")
	dubbotest.Channel(w.t, conn).Await(w.t, "Go", providers...)
	for _, key := range testkit.Keys(20) {
		owner, err := w.invoke(w.t.Context(), conn, "get", key)
		testkit.Must(w.t, err)
		if answers := w.watch(conn, key); !slices.Equal(answers, []string{owner, owner, owner}) {
			w.t.Errorf("the stream for %q had %q, want three answers from %s", key, answers, owner)
		}
	}
	if _, err := w.invoke(w.t.Context(), conn, "get", ""); !strings.Contains(fmt.Sprint(err), "Buffer size <= 0") {
		w.t.Errorf("an empty request gave %v; docs/dubbo.md says that Dubbo cannot read one", err)
	}
	for method, want := range map[string]*status.Status{
		"refuse": status.New(codes.NotFound, "no alice"),
		"crash":  status.New(codes.Unknown, "cannot handle alice"),
	} {
		_, err := w.invoke(w.t.Context(), conn, method, "alice")
		if got := status.Convert(err); got.Code() != want.Code() || !strings.Contains(got.Message(), want.Message()) {
			w.t.Errorf("%s gave %v, want %v", method, err, want)
		}
	}
}

func testTokens(w world) {
	for _, name := range []string{"interface local", "instance local", "instance remote"} {
		w.run(name, func(w world) {
			mode, storage, _ := strings.Cut(name, " ")
			providers := slices.Concat(
				w.provide(1, provider{RegisterMode: mode, MetadataType: storage, Token: "s3cret"}),
				w.provide(1, provider{RegisterMode: mode, MetadataType: storage, Token: "true"}), // Dubbo makes one up
				w.provide(1, provider{RegisterMode: mode, MetadataType: storage}))

			direct := testkit.Dial(w.t, "passthrough:///"+providers[0], `{}`)
			if _, err := w.invoke(w.t.Context(), direct, "get", "key"); !strings.Contains(fmt.Sprint(err), "incorrect token") {
				w.t.Errorf("a call with no token gave %v, want a refusal", err)
			}

			conn := w.dial("")
			dubbotest.Agree(w.t, w.java(consumer{}), dubbotest.Channel(w.t, conn), dubbotest.Get, providers...)
			for _, key := range testkit.Keys(20) {
				w.watch(conn, key)
				// A caller may be sending a token by hand.
				_, err := w.invoke(metadata.AppendToOutgoingContext(w.t.Context(), "token", "s3cret"), conn, "get", key)
				testkit.Must(w.t, err)
			}
		})
	}
}

// This is the recipe of docs/failures.md, less outlier detection, which asks nothing of a server.
func testFailureRecipe(w world) {
	const recipe = `{"loadBalancingConfig":[{"consistent_hash":{"retryElsewhere":true}}],"healthCheckConfig":{"serviceName":%q}}`
	dial := func(target, healthOf string) dubbotest.Caller {
		return dubbotest.Channel(w.t, testkit.Dial(w.t, target, fmt.Sprintf(recipe, healthOf), append(consistenthash.DialOptions(),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}))...))
	}
	// Dubbo has no health service by default. gRPC takes such a server for healthy.
	checkedJVM := dubbotest.StartJVM(w.t, "-Ddubbo.tri.builtin.service.init=true")
	unchecked := w.provide(1, provider{})[0]
	checked := checkedJVM.Provide(w.t, provider{Registry: w.registry()}).Addr
	dubbotest.Agree(w.t, w.java(consumer{}), dial(w.target(""), dubbotest.Service), dubbotest.Get, checked, unchecked)

	// The recipe's empty name makes an empty request, which Dubbo cannot read.
	dial(w.target(""), "").Await(w.t, "Go", unchecked)
	direct := testkit.Dial(w.t, "passthrough:///"+checked, `{}`)
	if _, err := healthpb.NewHealthClient(direct).Check(w.t.Context(), &healthpb.HealthCheckRequest{}); status.Code(err) != codes.Unknown {
		w.t.Errorf("a check with no name gave %v; docs/dubbo.md says that it fails", err)
	}

	w.checkSlowCallsKeepTheirConnections(checked, unchecked)

	// With a fixed list, only the health check can keep calls from a provider that has withdrawn.
	fixed := dial(static.Scheme+":///"+checked+","+unchecked, dubbotest.Service)
	fixed.Await(w.t, "Go", checked, unchecked)
	_, err := w.invoke(w.t.Context(), direct, "withdraw", "key")
	testkit.Must(w.t, err)
	fixed.Await(w.t, "Go", unchecked)

	w.checkPingsAreAnswered(unchecked)
}

// checkSlowCallsKeepTheirConnections makes a call to each provider that outlasts
// silenceTimeout, which must not cost it its connection.
func (w world) checkSlowCallsKeepTheirConnections(providers ...string) {
	var dials atomic.Int64
	conn := testkit.Dial(w.t, w.target(""), testkit.ServiceConfig(`{"silenceTimeout":"2.4s"}`),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			dials.Add(1)
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}))
	dubbotest.Channel(w.t, conn).Await(w.t, "Go", providers...)
	keys := make(map[string]string) // by owner
	for _, key := range testkit.Keys(60) {
		owner, err := w.invoke(w.t.Context(), conn, "get", key)
		testkit.Must(w.t, err)
		keys[owner] = key
	}
	before := dials.Load()
	var calling sync.WaitGroup
	for _, owner := range providers {
		calling.Go(func() {
			for _, method := range []string{"dawdle", "get"} {
				if got, err := w.invoke(w.t.Context(), conn, method, keys[owner]); got != owner {
					w.t.Errorf("%s reached %q with error %v, want %s", method, got, err, owner)
				}
			}
		})
	}
	calling.Wait()
	if n := dials.Load() - before; n != 0 {
		w.t.Errorf("the channel replaced %d connection(s) to providers that were only slow", n)
	}
}

// checkPingsAreAnswered speaks HTTP/2 itself, since gRPC pings no more often than
// each 10 s. A server that minds pings hangs up at the third or fourth.
func (w world) checkPingsAreAnswered(address string) {
	socket, err := net.Dial("tcp", address)
	testkit.Must(w.t, err)
	defer socket.Close()
	testkit.Must(w.t, socket.SetDeadline(time.Now().Add(testkit.Patience)))
	_, err = io.WriteString(socket, http2.ClientPreface)
	testkit.Must(w.t, err)
	framer := http2.NewFramer(socket, socket)
	testkit.Must(w.t, framer.WriteSettings())
	for range 20 {
		testkit.Must(w.t, framer.WritePing(false, [8]byte{}))
		for answered := false; !answered; {
			frame, err := framer.ReadFrame()
			testkit.Must(w.t, err)
			if frame.Header().Type == http2.FrameGoAway {
				w.t.Fatalf("the provider sent %v", frame)
			}
			answered = frame.Header().Type == http2.FramePing
		}
	}
}
