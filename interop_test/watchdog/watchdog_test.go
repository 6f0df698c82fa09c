// Package watchdog tries the watchdog against other implementations of HTTP/2, each in
// a real process and in real time.
package watchdog

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

var defaults = testkit.ServiceConfig(`{}`)

// A client has two backends: the owner of its key, and a Go server that can stand in.
type client struct {
	t              *testing.T
	conn           *grpc.ClientConn
	key            string
	owner, standIn string
	tap            *testkit.Wiretap // on the owner
}

func dial(t *testing.T, owner, serviceConfig string) *client {
	c := &client{t: t, owner: owner, standIn: startGoServer(t), tap: &testkit.Wiretap{Address: owner}}
	list := []resolver.Endpoint{testkit.EndpointAt(c.owner), testkit.EndpointAt(c.standIn)}
	view, err := consistenthash.NewView(consistenthash.Config{}, list)
	testkit.Must(t, err)
	for i := 0; view.Route(c.key).Owner != owner; i++ {
		c.key = fmt.Sprint("key-", i)
	}
	r := manual.NewBuilderWithScheme("test")
	r.InitialState(resolver.State{Endpoints: list})
	c.conn = testkit.Dial(t, "test:///peer", serviceConfig, grpc.WithResolvers(r), c.tap.DialOption())
	return c
}

// call returns the address that answered a call which takes so long.
func (c *client) call(work, deadline time.Duration, options ...grpc.CallOption) (string, error) {
	ctx, cancel := context.WithTimeout(consistenthash.WithKey(c.t.Context(), c.key), deadline)
	defer cancel()
	var server peer.Peer
	request := wrapperspb.String(fmt.Sprint(work.Milliseconds()))
	if err := c.conn.Invoke(ctx, sleepMethod, request, new(wrapperspb.StringValue), append(options, grpc.Peer(&server))...); err != nil {
		return "", err
	}
	return server.Addr.String(), nil
}

func (c *client) wantOwnerToAnswer(work time.Duration, options ...grpc.CallOption) {
	if got, err := c.call(work, testkit.Patience, options...); got != c.owner {
		c.t.Errorf("a call reached %q, and not its owner %s: %v", got, c.owner, err)
	}
}

func (c *client) provokeQuestions(answers int32, hold time.Duration) {
	c.tap.AwaitAnswers(c.t, answers, hold, func(heldBack grpc.CallOption) { c.wantOwnerToAnswer(0, heldBack) })
}

// awaitCallsReaching returns how long that took.
func (c *client) awaitCallsReaching(want string) time.Duration {
	c.t.Helper()
	began := time.Now()
	testkit.Eventually(c.t, "calls to reach "+want, func() error {
		if got, err := c.call(0, 200*time.Millisecond); got != want {
			return fmt.Errorf("one reached %q: %w", got, err)
		}
		return nil
	})
	return time.Since(began)
}

// together runs its subtests at once. They mostly wait, so t.Parallel's limit of one for each core would only slow them.
func together(t *testing.T, subtests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, subtest := range subtests {
		running.Go(func() { t.Run(name, subtest) })
	}
	running.Wait()
}

func TestOtherImplementations(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"grpcio":    func(t *testing.T) { tryProgram(t, startGrpcio(t), true) },
		"grpc-java": func(t *testing.T) { tryProgram(t, startGrpcJava(t), true) },
		"nginx":     func(t *testing.T) { tryProgram(t, startNginxBefore(t, startGoServer(t)), false) },

		"grpcio at its limit":          testWatchdogTakesNoSlot,
		"nginx before a frozen server": testProxyHidesAFrozenServer,
	})
}

func tryProgram(t *testing.T, p program, hasPool bool) {
	t.Run("slow call", func(t *testing.T) { slowCallKeepsItsConnection(t, p) })
	t.Run("many questions", func(t *testing.T) { toleratesManyQuestions(t, p) })
	if hasPool {
		t.Run("full pool", func(t *testing.T) { fullPoolKeepsItsKeys(t, p) })
	}
	t.Run("freeze", func(t *testing.T) { freezeIsPassed(t, p) })
}

// The timeout is twice the default, so that a busy machine has a second to let the program answer.
func slowCallKeepsItsConnection(t *testing.T, p program) {
	c := dial(t, p.address, testkit.ServiceConfig(`{"silenceTimeout":"3s"}`))
	c.awaitCallsReaching(c.owner)
	const slow = 3200 * time.Millisecond
	c.wantOwnerToAnswer(slow)
	c.provokeQuestions(1, slow)
	if connections := c.tap.Connections.Load(); connections != 1 {
		t.Errorf("slow calls caused %d connections", connections)
	}
}

// Servers guard against floods of frames. This asks many times as often as the default can.
func toleratesManyQuestions(t *testing.T, p program) {
	c := dial(t, p.address, testkit.ServiceConfig(`{"silenceTimeout":"30ms","failover":"none"}`))
	c.provokeQuestions(100, 20*time.Millisecond)
	if c.tap.GoAways.Load() > 0 {
		t.Error("the server sent GOAWAY")
	}
}

// A new connection would not be ready until its health check had had a thread.
func fullPoolKeepsItsKeys(t *testing.T, p program) {
	c := dial(t, p.address, `{"loadBalancingConfig":[{"consistent_hash":{}}],"healthCheckConfig":{}}`)
	c.awaitCallsReaching(c.owner)
	var calls sync.WaitGroup
	for range threads {
		calls.Go(func() { c.wantOwnerToAnswer(4 * time.Second) })
	}
	tick := time.Tick(125 * time.Millisecond)
	for range 31 {
		<-tick
		calls.Go(func() { c.wantOwnerToAnswer(0) })
	}
	calls.Wait()
}

func freezeIsPassed(t *testing.T, p program) {
	c := dial(t, p.address, defaults)
	c.awaitCallsReaching(c.owner)
	thaw := p.Freeze(t)
	t.Logf("calls reached the stand-in %v after the freeze", c.awaitCallsReaching(c.standIn))
	thaw()
	t.Logf("and their owner %v after its end", c.awaitCallsReaching(c.owner))
}

// grpcio refuses any call past maximum_concurrent_rpcs, here 2. A question that was a call
// would queue for the one thread, behind the first caller and in the second one's slot.
func testWatchdogTakesNoSlot(t *testing.T) {
	c := dial(t, startGrpcioWith(t, "1", "2").address, defaults)
	c.awaitCallsReaching(c.owner)
	for range 3 {
		var callers sync.WaitGroup
		time.Sleep(time.Second) // grpcio frees a slot a moment after it has answered, and tells nobody when.
		callers.Go(func() { c.wantOwnerToAnswer(2 * time.Second) })
		callers.Go(func() { c.wantOwnerToAnswer(0, testkit.HeldBack(time.Second)) })
		callers.Wait()
	}
}

// This is a limit that the README states: the proxy answers the watchdog itself.
func testProxyHidesAFrozenServer(t *testing.T) {
	frozen := testkit.Listen(t, "127.0.0.1:0") // Like a stopped process, it takes connections and reads nothing.
	c := dial(t, startNginxBefore(t, frozen.Addr().String()).address, testkit.ServiceConfig(`{"connectGrace":"30s"}`))
	const total = 200
	var failed atomic.Int32
	var calls sync.WaitGroup
	tick := time.Tick(50 * time.Millisecond)
	for range total {
		<-tick
		calls.Go(func() {
			if _, err := c.call(0, time.Second); err != nil {
				failed.Add(1)
			}
		})
	}
	calls.Wait()
	t.Logf("%d of %d calls failed", failed.Load(), total)
	if failed.Load() < total*3/4 {
		t.Error("the frozen server was passed, so the README's limit is out of date")
	}
}
