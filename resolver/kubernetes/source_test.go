package kubernetes

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/resolver"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

// A fakeAPI misbehaves in ways that a real API server cannot be made to. Its
// n-th list has version n and one pod, cart-n at 192.0.2.n.
type fakeAPI struct {
	config                      *rest.Config
	lists, watches, connections atomic.Int32
}

func startFakeAPI(t *testing.T, watch func(api *fakeAPI, w http.ResponseWriter, r *http.Request)) *fakeAPI {
	api := new(fakeAPI)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Query().Has("watch") {
			api.watches.Add(1)
			watch(api, w, r)
			return
		}
		n := strconv.Itoa(int(api.lists.Add(1)))
		_ = json.NewEncoder(w).Encode(discoveryv1.EndpointSliceList{
			ListMeta: metav1.ListMeta{ResourceVersion: n},
			Items:    []discoveryv1.EndpointSlice{*slice("cart-x", pod("cart-"+n, "192.0.2."+n))},
		})
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			api.connections.Add(1)
		case http.StateClosed:
			api.connections.Add(-1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	api.config = &rest.Config{Host: server.URL}
	return api
}

func hang(_ *fakeAPI, w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

// briefWatches returns a builder whose watches last one second.
func briefWatches(config *rest.Config, answerTime time.Duration) resolver.Builder {
	return builder{config: config, watchTime: time.Second, answerTime: answerTime}
}

func TestSilentWatchIsReplaced(t *testing.T) {
	t.Parallel()
	var n podNetwork
	api := startFakeAPI(t, hang)
	// Each list has another address, and all but the first lead to this server.
	server := n.start(t, "192.0.2.2")
	for i := 3; i < 30; i++ {
		n.servers.Store(fmt.Sprintf("192.0.2.%d:50051", i), server.Addr)
	}
	builder, cc := watchtest.Tap(briefWatches(api.config, time.Second))
	awaitServers(t, n.dial(t, "kubernetes:///cart.shop:grpc", builder), server)
	cc.AwaitError(t, "watching the EndpointSlices", "went silent")
}

func TestPunctualWatchResumesWithoutAList(t *testing.T) {
	t.Parallel()
	resumedFrom := make(chan string, 1)
	api := startFakeAPI(t, func(api *fakeAPI, w http.ResponseWriter, r *http.Request) {
		if api.watches.Load() > 1 {
			resumedFrom <- r.URL.Query().Get("resourceVersion")
			hang(api, w, r)
			return
		}
		fmt.Fprint(w, `{"type":"BOOKMARK","object":{"apiVersion":"discovery.k8s.io/v1","kind":"EndpointSlice","metadata":{"resourceVersion":"77"}}}`)
		length, _ := time.ParseDuration(r.URL.Query().Get("timeoutSeconds") + "s")
		<-time.After(length)
	})
	builder, cc := watchtest.Tap(briefWatches(api.config, testkit.Patience))
	new(podNetwork).dial(t, "kubernetes:///cart.shop:grpc", builder).Connect()
	awaitAtLeast(t, 2, "watches", &api.watches)
	if version := <-resumedFrom; version != "77" || api.lists.Load() != 1 || len(cc.Errors()) > 0 {
		t.Errorf("resumed from %q after %d lists and the reports %q; want 77, one list and no report", version, api.lists.Load(), cc.Errors())
	}
}

func TestInterruptedWatchLeadsQuietlyToANewList(t *testing.T) {
	t.Parallel()
	const expired = `{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410}`
	api := startFakeAPI(t, func(api *fakeAPI, w http.ResponseWriter, r *http.Request) {
		switch api.watches.Load() {
		case 1: // ends early
		case 2:
			fmt.Fprintf(w, `{"type":"ERROR","object":%s}`, expired)
		case 3:
			w.WriteHeader(http.StatusGone)
			fmt.Fprint(w, expired)
		default:
			hang(api, w, r)
		}
	})
	var n podNetwork
	server := n.start(t, "192.0.2.4")
	builder, cc := watchtest.Tap(NewBuilder(WithConfig(api.config)))
	awaitServers(t, n.dial(t, "kubernetes:///cart.shop:grpc", builder), server)
	if all := cc.Errors(); len(all) > 0 {
		t.Errorf("the resolver reported %q", all)
	}
}

func TestCloseLeavesNoConnection(t *testing.T) {
	t.Parallel()
	for name, watch := range map[string]func(*fakeAPI, http.ResponseWriter, *http.Request){
		"while watching":      hang,
		"awaiting the answer": func(_ *fakeAPI, _ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"between retries":     func(_ *fakeAPI, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) },
	} {
		t.Run(name, func(t *testing.T) {
			api := startFakeAPI(t, watch)
			conn := new(podNetwork).dial(t, "kubernetes:///cart.shop:grpc", using(api.config))
			conn.Connect()
			awaitAtLeast(t, 1, "watches", &api.watches)
			testkit.Must(t, conn.Close())
			testkit.Eventually(t, "the connections closing", func() error {
				if open := api.connections.Load(); open > 0 {
					return fmt.Errorf("%d are open", open)
				}
				return nil
			})
		})
	}
}

func TestCloseAbandonsATLSHandshake(t *testing.T) {
	t.Parallel()
	listener := testkit.Listen(t, "127.0.0.1:0")
	conn := new(podNetwork).dial(t, "kubernetes:///cart.shop:grpc", using(&rest.Config{Host: "https://" + listener.Addr().String()}))
	conn.Connect()
	accepted, err := listener.Accept()
	testkit.Must(t, err)
	defer accepted.Close()
	testkit.Must(t, conn.Close())
	testkit.Must(t, accepted.SetDeadline(time.Now().Add(testkit.Patience)))
	if _, err := io.Copy(io.Discard, accepted); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection to the API server stayed open")
	}
}

func TestCloseDoesNotWaitForCredentials(t *testing.T) {
	t.Parallel()
	api := startFakeAPI(t, hang)
	var asked atomic.Int32
	loggedIn := make(chan struct{})
	// A credential plugin runs in such a wrapper, and ignores the request's context.
	api.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(r *http.Request) (*http.Response, error) {
			asked.Add(1)
			select {
			case <-loggedIn:
			case <-time.After(testkit.Patience):
				t.Error("Close waited for the credentials")
			}
			return next.RoundTrip(r)
		})
	})
	conn := new(podNetwork).dial(t, "kubernetes:///cart.shop:grpc", using(api.config))
	conn.Connect()
	awaitAtLeast(t, 1, "requests for credentials", &asked)
	testkit.Must(t, conn.Close())
	close(loggedIn)
}

func TestRetriesDoNotPileUpBehindCredentials(t *testing.T) {
	t.Parallel()
	api := startFakeAPI(t, hang)
	var asked atomic.Int32
	loggedIn := make(chan struct{})
	api.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(r *http.Request) (*http.Response, error) {
			asked.Add(1)
			<-loggedIn
			return next.RoundTrip(r)
		})
	})
	cc, _ := watchtest.Build(t, briefWatches(api.config, 200*time.Millisecond), "kubernetes:///cart.shop:grpc")
	testkit.Eventually(t, "three failures", func() error {
		if errs := cc.Errors(); len(errs) < 3 || !strings.Contains(errs[2].Error(), "credential plugin") {
			return fmt.Errorf("got %v", errs)
		}
		return nil
	})
	if n := asked.Load(); n != 1 {
		t.Errorf("%d requests wait for credentials, want 1", n)
	}
	close(loggedIn)
	awaitAtLeast(t, 1, "watches", &api.watches)
}

func TestChannelStaysWithItsFirstContext(t *testing.T) {
	switched := make(chan struct{})
	staging := startFakeAPI(t, func(_ *fakeAPI, _ http.ResponseWriter, r *http.Request) {
		select {
		case <-switched:
		case <-r.Context().Done():
		}
	})
	production := startFakeAPI(t, hang)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	t.Setenv("KUBECONFIG", path)
	useContext := func(name string) {
		testkit.Must(t, os.WriteFile(path, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": %q,
			"clusters": [{"name": "s", "cluster": {"server": %q}}, {"name": "p", "cluster": {"server": %q}}],
			"contexts": [{"name": "staging", "context": {"cluster": "s"}}, {"name": "production", "context": {"cluster": "p"}}]}`,
			name, staging.config.Host, production.config.Host), 0o600))
	}
	useContext("staging")
	watchtest.Build(t, NewBuilder(), "kubernetes:///cart:grpc")
	awaitAtLeast(t, 1, "watches", &staging.watches)
	useContext("production")
	close(switched)
	awaitAtLeast(t, 2, "lists", &staging.lists)
	if n := production.lists.Load(); n > 0 {
		t.Errorf("the other cluster was asked for %d lists", n)
	}
}
