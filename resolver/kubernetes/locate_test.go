package kubernetes

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/util/cert"

	"github.com/grpchash/grpchash/internal/testkit"
)

// A fakePod is what a program finds inside a pod of namespace shop: the API
// server's address in the environment, and the service account's files. Those
// are in a temporary directory, and the server is on loopback.
type fakePod struct {
	accountDir string
	token      atomic.Value // the only one that the server accepts
	endWatch   chan struct{}
	lists      atomic.Int32
}

func enterPod(t *testing.T) *fakePod {
	p := &fakePod{accountDir: t.TempDir(), endWatch: make(chan struct{})}
	server := httptest.NewTLSServer(p)
	t.Cleanup(server.Close)
	host, port, err := net.SplitHostPort(server.Listener.Addr().String())
	testkit.Must(t, err)
	t.Setenv("KUBERNETES_SERVICE_HOST", host)
	t.Setenv("KUBERNETES_SERVICE_PORT", port)
	t.Setenv("POD_NAMESPACE", "")
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "absent"))
	p.write(t, "ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	p.write(t, "namespace", []byte("shop"))
	p.issue(t, "first")
	return p
}

func (p *fakePod) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.Header.Get("Authorization") != fmt.Sprint("Bearer ", p.token.Load()):
		w.WriteHeader(http.StatusUnauthorized)
	case r.URL.Query().Has("watch"):
		_ = http.NewResponseController(w).Flush()
		select {
		case <-p.endWatch:
		case <-r.Context().Done():
		}
	default:
		p.lists.Add(1)
		var list discoveryv1.EndpointSliceList
		if strings.Contains(r.URL.Path, "/namespaces/shop/") {
			list.Items = append(list.Items, *slice("cart-x", pod("cart-0", "192.0.2.1")))
		}
		_ = json.NewEncoder(w).Encode(list)
	}
}

func (p *fakePod) write(t *testing.T, name string, content []byte) {
	t.Helper()
	testkit.Must(t, os.WriteFile(filepath.Join(p.accountDir, name), content, 0o600))
}

func (p *fakePod) issue(t *testing.T, token string) {
	t.Helper()
	p.token.Store(token)
	p.write(t, "token", []byte(token))
}

// resolver is the registered one, but for where it looks for the account.
func (p *fakePod) resolver() grpc.DialOption {
	return grpc.WithResolvers(NewBuilder(func(b *builder) { b.accountDir = p.accountDir }))
}

func TestInAPodTheServiceAccountIsUsedAndReloaded(t *testing.T) {
	p := enterPod(t)
	var n podNetwork
	server := n.start(t, "192.0.2.1")
	awaitServers(t, n.dial(t, "kubernetes:///cart:grpc", p.resolver()), server)

	p.issue(t, "second")
	before := p.lists.Load()
	close(p.endWatch)
	awaitAtLeast(t, before+1, "lists", &p.lists)
}

func TestNamespaceInAPod(t *testing.T) {
	p := enterPod(t)
	wantNamespace := func(target, namespace string) {
		t.Helper()
		awaitError(t, new(podNetwork).dial(t, target, p.resolver()), fmt.Sprintf("in namespace %q has no EndpointSlices", namespace))
	}
	wantNamespace("kubernetes:///cart.named:grpc", "named")
	p.write(t, "namespace", []byte("mounted\n"))
	wantNamespace("kubernetes:///cart:grpc", "mounted")
	t.Setenv("POD_NAMESPACE", "downward")
	wantNamespace("kubernetes:///cart:grpc", "downward")
	t.Setenv("POD_NAMESPACE", "")
	testkit.Must(t, os.Remove(filepath.Join(p.accountDir, "namespace")))
	wantNamespace("kubernetes:///cart:grpc", "default")
}

func TestKubeconfigWinsInAPod(t *testing.T) {
	p := enterPod(t)
	for inContext, want := range map[string]string{"": "shop", "default": "default", "web": "web"} {
		t.Setenv("KUBECONFIG", testkit.WriteFile(t, "file", fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "c",
			"clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:0"}}],
			"contexts": [{"name": "c", "context": {"cluster": "c", "namespace": %q}}]}`, inContext)))
		got, err := locate("", p.accountDir)
		testkit.Must(t, err)
		if got.config.Host != "http://127.0.0.1:0" || got.config.BearerTokenFile != "" || got.namespace != want {
			t.Errorf("with namespace %q in the context, got %+v; want the kubeconfig's cluster and namespace %q", inContext, got, want)
		}
	}
}

func TestMistakesInAPodReachCallers(t *testing.T) {
	p := enterPod(t)
	var n podNetwork
	wantError := func(part string) {
		t.Helper()
		conn := n.dial(t, "kubernetes:///cart:grpc", p.resolver())
		awaitError(t, conn, part)
		testkit.Must(t, conn.Close())
	}
	p.write(t, "token", []byte("revoked"))
	wantError("check the service account's token")

	stranger, _, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	testkit.Must(t, err)
	p.write(t, "ca.crt", stranger)
	wantError("unknown authority")

	testkit.Must(t, os.Remove(filepath.Join(p.accountDir, "token")))
	wantError("automountServiceAccountToken")
}
