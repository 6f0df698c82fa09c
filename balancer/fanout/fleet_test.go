package fanout_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const method = "/grpc.testing.TestService/UnaryCall"

// A fleet is real servers named node-0, node-1 and so on, and a channel to them.
type fleet struct {
	conn     *grpc.ClientConn
	resolver *manual.Resolver
	names    []string
	servers  map[string]*testkit.Server
	nameOf   map[string]string // by address
	arrivals sync.Map          // an *atomic.Int32 for each value of partHeader
}

func startFleet(t *testing.T, size int, config string) *fleet {
	t.Helper()
	f := &fleet{resolver: manual.NewBuilderWithScheme("test"), servers: map[string]*testkit.Server{}, nameOf: map[string]string{}}
	for i, server := range testkit.StartServers(t, size, grpc.UnaryInterceptor(f.countArrival)) {
		name := fmt.Sprint("node-", i)
		f.names, f.servers[name], f.nameOf[server.Addr] = append(f.names, name), server, name
	}
	f.resolver.InitialState(resolver.State{Endpoints: f.endpoints()})
	// With so long a grace, a slow machine does not move keys.
	config = `{"connectGrace":"60s"` + config + `}`
	f.conn = testkit.Dial(t, "test:///fleet", testkit.ServiceConfig(config), append(consistenthash.DialOptions(), grpc.WithResolvers(f.resolver))...)
	f.view(t)
	return f
}

const partHeader = "x-part"

func (f *fleet) countArrival(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	for _, id := range metadata.ValueFromIncomingContext(ctx, partHeader) {
		if count, ok := f.arrivals.Load(id); ok {
			count.(*atomic.Int32).Add(1)
		}
	}
	return handle(ctx, request)
}

func (f *fleet) endpoints() (endpoints []resolver.Endpoint) {
	for _, name := range f.names {
		endpoints = append(endpoints, testkit.NamedAt(name, f.servers[name].Addr))
	}
	return endpoints
}

func (f *fleet) list(endpoints []resolver.Endpoint) {
	f.resolver.UpdateState(resolver.State{Endpoints: endpoints})
}

func (f *fleet) view(t *testing.T) *consistenthash.View {
	t.Helper()
	view, err := consistenthash.ViewOf(testkit.Within(t, testkit.Patience), f.conn)
	testkit.Must(t, err)
	return view.ForMethod(method)
}

// connect returns when every backend has answered, and is ready in the view that
// batches are split by. Calls can reach a backend just before the view shows it.
func (f *fleet) connect(t *testing.T) {
	t.Helper()
	if _, err := f.reach(t, fanout.ToAll); err != nil {
		t.Fatal(err)
	}
	testkit.Eventually(t, "every backend being ready", func() error {
		for _, backend := range f.view(t).Backends() {
			if !backend.Ready {
				return fmt.Errorf("%s is not", backend.ID)
			}
		}
		return nil
	})
}

// kill returns when the channel has found out.
func (f *fleet) kill(t *testing.T, name string) {
	t.Helper()
	f.servers[name].Kill()
	testkit.Eventually(t, name+" being down", func() error {
		if slices.ContainsFunc(f.view(t).Backends(), func(b consistenthash.Backend) bool { return b.ID == name && b.TakesCalls }) {
			return errors.New("it takes calls")
		}
		return nil
	})
}

func (f *fleet) refuse(name string, code codes.Code) {
	f.servers[name].OnCall(func(context.Context) error { return status.Error(code, name+" refuses") })
}

// call returns the name of the server that answered.
func (f *fleet) call(ctx context.Context) (string, error) {
	address, err := testkit.Call(ctx, f.conn)
	return f.nameOf[address], err
}

// A delivery is what became of one batch.
type delivery struct {
	parts    map[string][][]string // that succeeded, by the server that answered
	server   map[string]string     // by key
	attempts map[string]int        // that a server received, by key
	err      error
}

// send also checks that each key is in one successful part or one failure.
func (f *fleet) send(t *testing.T, keys []string) delivery {
	t.Helper()
	d := delivery{parts: map[string][][]string{}, server: map[string]string{}, attempts: map[string]int{}}
	var mu sync.Mutex
	var accounted []string
	d.err = fanout.ByKey(testkit.Within(t, testkit.Patience), f.conn, method, keys, itself, func(ctx context.Context, part []string) error {
		id, arrivals := rand.Text(), new(atomic.Int32)
		f.arrivals.Store(id, arrivals)
		server, err := f.call(metadata.AppendToOutgoingContext(ctx, partHeader, id))
		mu.Lock()
		defer mu.Unlock()
		for _, key := range part {
			d.attempts[key] += int(arrivals.Load())
			if err == nil {
				d.server[key], accounted = server, append(accounted, key)
			}
		}
		if err == nil {
			d.parts[server] = append(d.parts[server], part)
		}
		return err
	})
	for _, failure := range failuresOf(t, d.err) {
		if failure.Err == nil || len(failure.Items) == 0 || !slices.IsSorted(failure.Items) {
			t.Errorf("malformed failure %+v", failure)
		}
		for _, i := range failure.Items {
			accounted = append(accounted, keys[i])
		}
	}
	if slices.Sort(accounted); !slices.Equal(accounted, slices.Sorted(slices.Values(keys))) {
		t.Errorf("%d keys are accounted for as %d outcomes that do not match them; error: %v", len(keys), len(accounted), d.err)
	}
	return d
}

func itself(key string) string { return key }

func failuresOf(t *testing.T, err error) []fanout.Failure {
	t.Helper()
	if err == nil {
		return nil
	}
	failed, ok := errors.AsType[*fanout.Error](err)
	if !ok {
		t.Errorf("got a %T, want a *fanout.Error: %v", err, err)
		return nil
	}
	return failed.Failures
}

func failedBackends(t *testing.T, err error) (backends []string) {
	t.Helper()
	for _, failure := range failuresOf(t, err) {
		backends = append(backends, failure.Backend)
	}
	return backends
}
