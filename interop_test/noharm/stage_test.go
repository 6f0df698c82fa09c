package noharm

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/dnstest"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

// patience is how long after a scene a call must still be open to count as stranded.
// It is enough for one worker to do all the scene's calls.
const patience = 2 * time.Hour

// An outcome is what became of a scene's calls and streams.
type outcome struct {
	failed, stranded, toldToMove int
	mostHandlers                 int // at once, on any one server
	lastError                    string
}

func (o outcome) lost() int { return o.failed + o.stranded }

// A stage is one playing of a scene, with real gRPC clients and servers.
type stage struct {
	t       *testing.T
	scene   *scene
	keys    []key
	network *memnet.Faulty
	servers map[string]*testkit.Server
	names   *dnstest.Server  // if the scene is over DNS
	pushes  *manual.Resolver // if not
	client  testpb.TestServiceClient

	mu      sync.Mutex
	outcome outcome
}

func play(t *testing.T, s *scene, c contender) (result outcome) {
	keys := keysFor(t, s, c)
	synctest.Test(t, func(t *testing.T) {
		on := &stage{t: t, scene: s, keys: keys, network: memnet.NewFaulty(t), servers: map[string]*testkit.Server{}}
		for _, address := range s.servers {
			on.startServer(address)
		}
		on.connect(c)
		on.run()
		on.record(func(o *outcome) { result = *o })
	})
	return result
}

// connect leaves every contender connected to every server, since ring_hash dials only on demand.
func (on *stage) connect(c contender) {
	options := append(consistenthash.DialOptions(),
		on.network.DialOption(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 20 * time.Second}),
		grpc.WithReadBufferSize(memnet.BufferSize), grpc.WithWriteBufferSize(memnet.BufferSize),
		grpc.WithPerRPCCredentials(tokenSource{on.scene, time.Now()}),
	)
	target := dnstest.Target
	if on.scene.overDNS {
		on.names = dnstest.Start(on.t, on.scene.lists[0]...)
	} else {
		target, on.pushes = "scene:///fleet", manual.NewBuilderWithScheme("scene")
		on.pushes.InitialState(resolver.State{Endpoints: endpointsAt(on.scene.lists[0])})
		options = append(options, grpc.WithResolvers(on.pushes))
	}
	conn := testkit.Dial(on.t, target, c.serviceConfig, options...)
	on.client = testpb.NewTestServiceClient(conn)
	called := map[string]bool{}
	for _, k := range on.keys {
		if !called[k.home] {
			called[k.home] = true
			_, err := testkit.Call(testkit.WithArgs(on.t.Context(), k.text), conn)
			testkit.Must(on.t, err)
		}
	}
}

func (on *stage) run() {
	ctx, giveUp := context.WithCancel(on.t.Context())
	var calls, others sync.WaitGroup
	for _, e := range on.scene.events {
		others.Go(func() { time.Sleep(e.at); e.do(on) })
	}
	for _, s := range on.scene.streams {
		others.Go(func() { time.Sleep(s.at); on.holdStream(ctx, s) })
	}
	for _, c := range on.scene.calls {
		calls.Go(func() { time.Sleep(c.at); on.call(ctx, c) })
	}
	timer := time.AfterFunc(sceneLength+patience, giveUp)
	calls.Wait()
	timer.Stop()
	giveUp()
	others.Wait()
}

func (on *stage) list(servers []string) {
	if on.scene.overDNS {
		on.names.List(servers...)
	} else {
		on.pushes.UpdateState(resolver.State{Endpoints: endpointsAt(servers)})
	}
}

func (on *stage) call(ctx context.Context, c call) {
	k := on.keys[c.key]
	ctx = metadata.AppendToOutgoingContext(testkit.WithArgs(ctx, k.text), costHeader, c.cost.String(), homeHeader, k.home)
	if c.deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.deadline)
		defer cancel()
	}
	_, err := on.client.UnaryCall(ctx, &testpb.SimpleRequest{ResponseSize: int32(c.replyBytes)})
	if status.Code(err) == codes.Canceled {
		on.record(func(o *outcome) { o.stranded++ })
	} else if err != nil {
		on.fail(err)
	}
}

// holdStream keeps a stream open even if it is told to move, as a user who asks for no news would.
func (on *stage) holdStream(ctx context.Context, s stream) {
	ctx, cancel := context.WithCancel(testkit.WithArgs(ctx, on.keys[s.key].text))
	defer cancel()
	defer time.AfterFunc(s.lasts, cancel).Stop()
	told := consistenthash.OnMove(func(consistenthash.Route) { on.record(func(o *outcome) { o.toldToMove++ }) })
	duplex, err := on.client.FullDuplexCall(ctx, told)
	const tick = 3 * time.Second
	for ticks := sceneLength / tick; err == nil && ticks > 0; ticks-- {
		if err = duplex.Send(&testpb.StreamingOutputCallRequest{}); err == nil {
			_, err = duplex.Recv()
		}
		if err != nil || !s.ticks || !sleep(ctx, tick) {
			break
		}
	}
	if err == nil {
		_, err = duplex.Recv() // Nothing more comes.
	}
	if ctx.Err() == nil {
		on.fail(err)
	}
}

func (on *stage) fail(err error) {
	on.record(func(o *outcome) { o.failed, o.lastError = o.failed+1, err.Error() })
}

func (on *stage) record(change func(*outcome)) {
	on.mu.Lock()
	defer on.mu.Unlock()
	change(&on.outcome)
}

// A tokenSource holds every call back while it fetches a new token.
type tokenSource struct {
	scene *scene
	began time.Time
}

func (s tokenSource) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	if s.scene.tokenLife == 0 {
		return nil, nil
	}
	left := s.scene.tokenLife - time.Since(s.began)%s.scene.tokenLife
	// Calls go on in the order in which they came. All at once they would race, and luck would decide which fail.
	turn := (s.scene.tokenWait - left) / 1000
	if left < s.scene.tokenWait && !sleep(ctx, left+turn) {
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	return nil, nil
}

func (tokenSource) RequireTransportSecurity() bool { return false }
