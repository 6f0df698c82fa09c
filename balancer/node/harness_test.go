package node_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/node"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

var errorLog = testkit.KeepErrors()

func TestMain(m *testing.M) {
	if os.Getenv(serverVariable) != "" {
		runServerProcess()
		return
	}
	goleak.VerifyTestMain(m)
}

const (
	unaryMethod = testpb.TestService_UnaryCall_FullMethodName
	roundRobin  = `{"loadBalancingConfig":[{"round_robin":{}}]}`
	keyHeader   = "user"
	// With this config, a slow machine does not make a node stand in for another.
	patient = `{"connectGrace":"30s","silenceTimeout":"30s"}`
)

// A fleet is servers that each have a node, on a simulated network or on loopback.
type fleet struct {
	t       testing.TB
	network *memnet.Faulty // nil on loopback
	servers []*server
	list    []resolver.Endpoint

	// These may be set before start.
	config         string
	dialOptions    []grpc.DialOption   // of each node's channel
	before, after  []grpc.ServerOption // the options of Forwarding
	key            func(ctx context.Context, request any) string
	registerOthers func(*server)
	// onCall runs first in each handler.
	onCall func(ctx context.Context, s *server) error
}

type server struct {
	testpb.UnimplementedTestServiceServer
	fleet         *fleet
	name, address string
	id            string // for node.New
	*channel
	node    *node.Node
	grpc    *grpc.Server
	handled atomic.Int64
}

type channel struct {
	conn     *grpc.ClientConn
	resolver *manual.Resolver
}

func (c *channel) setList(list []resolver.Endpoint) {
	c.resolver.UpdateState(resolver.State{Endpoints: list})
}

// events returns one of the channel's counts, as the metrics have it.
func (c *channel) events(name string) (count int) {
	for _, s := range consistenthash.Snapshots() {
		if s.Target == c.conn.Target() {
			count += int(s.Events[name])
		}
	}
	return count
}

// simulate runs a test on a simulated clock, with a fleet that has not started.
func simulate(t *testing.T, test func(t *testing.T, f *fleet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, &fleet{t: t, network: memnet.NewFaulty(t), config: `{}`, key: keyFromHeader})
	})
}

func keyFromHeader(ctx context.Context, _ any) string {
	if values := metadata.ValueFromIncomingContext(ctx, keyHeader); len(values) > 0 {
		return values[0]
	}
	return ""
}

// withUser gives the key to servers, and to a client that has the policy.
func withUser(ctx context.Context, user string) context.Context {
	return metadata.AppendToOutgoingContext(consistenthash.WithKey(ctx, user), keyHeader, user)
}

// plan names n servers and lists them, but starts none.
func (f *fleet) plan(n int) {
	for i := range n {
		s := &server{fleet: f, name: fmt.Sprint("node-", i), address: fmt.Sprintf("host-%d:1", i)}
		if f.network == nil {
			s.address = testkit.FreeAddress(f.t)
		}
		s.id = s.name
		f.servers, f.list = append(f.servers, s), append(f.list, testkit.NamedAt(s.name, s.address))
	}
}

// start starts n servers, unless they have been planned, and connects each to all.
func (f *fleet) start(n int) {
	if f.servers == nil {
		f.plan(n)
	}
	listeners := make([]net.Listener, len(f.servers))
	for i, s := range f.servers {
		listeners[i] = s.listen()
	}
	for i, s := range f.servers {
		s.startNode()
		s.serve(listeners[i])
	}
	f.settle()
}

// settle waits until a simulated fleet has nothing left to do.
func (f *fleet) settle() {
	if f.network != nil {
		synctest.Wait()
	}
}

var channels atomic.Int64

// newChannel returns a channel whose resolver has said nothing, if list is nil.
func (f *fleet) newChannel(serviceConfig string, list []resolver.Endpoint, options ...grpc.DialOption) *channel {
	c := &channel{resolver: manual.NewBuilderWithScheme("fleet")}
	if list != nil {
		c.resolver.InitialState(resolver.State{Endpoints: list})
	}
	options = append(slices.Clip(options), grpc.WithResolvers(c.resolver))
	if f.network != nil {
		options = append(options, f.network.DialOption(),
			grpc.WithReadBufferSize(memnet.BufferSize), grpc.WithWriteBufferSize(memnet.BufferSize))
	}
	c.conn = testkit.Dial(f.t, fmt.Sprint("fleet:///", channels.Add(1)), serviceConfig, options...)
	return c
}

// client returns a channel to the whole fleet that has the policy.
func (f *fleet) client(config string) *grpc.ClientConn {
	return f.newChannel(testkit.ServiceConfig(config), f.list, consistenthash.DialOptions()...).conn
}

// direct returns a channel to s alone, with no policy.
func (s *server) direct() *grpc.ClientConn {
	return s.fleet.newChannel(`{}`, []resolver.Endpoint{testkit.EndpointAt(s.address)}).conn
}

func (s *server) startNode() {
	s.channel = s.fleet.newChannel(testkit.ServiceConfig(s.fleet.config), s.fleet.list, s.fleet.dialOptions...)
	s.node = node.New(s.conn, s.id)
	s.fleet.t.Cleanup(s.node.Close)
}

func (s *server) listen() net.Listener {
	if s.fleet.network == nil {
		return testkit.Listen(s.fleet.t, s.address)
	}
	return s.fleet.network.Listen(s.fleet.t, s.address)
}

func (s *server) serve(listener net.Listener) {
	f := s.fleet
	server := grpc.NewServer(slices.Concat(f.before, s.node.Forwarding(f.key), f.after)...)
	s.grpc = server
	testpb.RegisterTestServiceServer(server, s)
	if f.registerOthers != nil {
		f.registerOthers(s)
	}
	go func() { _ = server.Serve(listener) }()
	f.t.Cleanup(server.Stop)
}

// stop stops the server in the order that the manual gives.
func (s *server) stop() {
	s.node.Close()
	s.grpc.GracefulStop()
	_ = s.conn.Close()
}

func (s *server) restart() {
	s.startNode()
	s.serve(s.listen())
}

func (s *server) hold(key string) context.Context {
	held, release := s.node.Hold(context.Background(), unaryMethod, key)
	s.fleet.t.Cleanup(release)
	return held
}

func (f *fleet) forwarded() (count int) {
	for _, s := range f.servers {
		count += s.events("calls_forwarded")
	}
	return count
}

// view is what a client with the fleet's config sees when all of list is up.
func (f *fleet) view(list []resolver.Endpoint) *consistenthash.View {
	var config consistenthash.Config
	testkit.Must(f.t, config.UnmarshalJSON([]byte(f.config)))
	view, err := consistenthash.NewView(config, list)
	testkit.Must(f.t, err)
	return view
}

// keyOrdered returns a key whose order begins with the servers of those numbers.
func (f *fleet) keyOrdered(first ...int) string {
	view := f.view(f.list)
	for _, key := range testkit.Keys(1000) {
		order := slices.Collect(view.Order(key))[:len(first)]
		if slices.EqualFunc(order, first, func(name string, i int) bool { return name == f.servers[i].name }) {
			return key
		}
	}
	f.t.Fatalf("no key has the order %v", first)
	return ""
}

//nolint:revive // The context is the subject of the check.
func wantCause(t *testing.T, what string, held context.Context, want error) {
	t.Helper()
	if got := context.Cause(held); !errors.Is(got, want) {
		t.Errorf("%s: the hold's cause is %v, want %v", what, got, want)
	}
}

// begin runs first in each handler, and puts the server's name in the header.
func (s *server) begin(ctx context.Context) error {
	s.handled.Add(1)
	if err := grpc.SetHeader(ctx, metadata.Pairs("served-by", s.name)); err != nil || s.fleet.onCall == nil {
		return err
	}
	return s.fleet.onCall(ctx, s)
}

func (s *server) UnaryCall(ctx context.Context, request *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	return &testpb.SimpleResponse{ServerId: s.name, Payload: request.GetPayload()}, s.begin(ctx)
}

func (s *server) StreamingOutputCall(in *testpb.StreamingOutputCallRequest, stream testpb.TestService_StreamingOutputCallServer) error {
	err := s.begin(stream.Context())
	for i := 0; i < 2 && err == nil; i++ {
		err = stream.Send(&testpb.StreamingOutputCallResponse{Payload: in.GetPayload()})
	}
	return err
}

func (s *server) StreamingInputCall(stream testpb.TestService_StreamingInputCallServer) error {
	var size int
	err := s.begin(stream.Context())
	for err == nil {
		var request *testpb.StreamingInputCallRequest
		request, err = stream.Recv()
		size += len(request.GetPayload().GetBody())
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	return stream.SendAndClose(&testpb.StreamingInputCallResponse{AggregatedPayloadSize: int32(size)})
}

func (s *server) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	err := s.begin(stream.Context())
	for err == nil {
		var request *testpb.StreamingOutputCallRequest
		if request, err = stream.Recv(); err == nil {
			err = stream.Send(&testpb.StreamingOutputCallResponse{Payload: request.GetPayload()})
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
