package membership

import (
	"errors"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"

	_ "github.com/grpchash/grpchash/resolver/static"
)

// A listRecorder is a policy that passes on its list and connects to nothing.
type listRecorder struct {
	balancer.Balancer
	lists chan []resolver.Endpoint
}

func (listRecorder) Name() string { return "list_recorder" }
func (listRecorder) ExitIdle()    {}
func (listRecorder) Close()       {}

func (r listRecorder) Build(balancer.ClientConn, balancer.BuildOptions) balancer.Balancer { return r }

func (r listRecorder) UpdateClientConnState(state balancer.ClientConnState) error {
	r.lists <- state.ResolverState.Endpoints
	return nil
}

var recorder = listRecorder{lists: make(chan []resolver.Endpoint, 1)}

func init() { balancer.Register(recorder) }

// net/http reads the proxy settings once, so this is the package's only channel test.
func TestListRewrittenForAProxyIsRefused(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://127.0.0.1:1")
	t.Setenv("NO_PROXY", "none.example")
	listFor := func(options ...grpc.DialOption) []resolver.Endpoint {
		conn, err := grpc.NewClient("static:///192.0.2.1:1,192.0.2.2:1,192.0.2.2:1", append(options,
			grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"list_recorder":{}}]}`),
			grpc.WithTransportCredentials(insecure.NewCredentials()))...)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		conn.Connect()
		return <-recorder.lists
	}
	if backends, _, err := FromEndpoints(listFor()); !errors.Is(err, errProxy) {
		t.Errorf("through a proxy: got %v, %v", backends, err)
	}
	if backends, _, err := FromEndpoints(listFor(grpc.WithNoProxy())); len(backends) != 2 || err != nil {
		t.Errorf("with WithNoProxy: got %v, %v", backends, err)
	}
}
