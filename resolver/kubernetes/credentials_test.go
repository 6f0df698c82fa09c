package kubernetes

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

// serviceAccount creates an account in namespace web with no permissions.
func (c *cluster) serviceAccount(t *testing.T, name string) *rest.Config {
	t.Helper()
	const accounts = "/api/v1/namespaces/web/serviceaccounts"
	c.create(t, "/api/v1/namespaces", "web")
	c.create(t, accounts, name)
	var issued struct{ Status struct{ Token string } }
	testkit.Must(t, json.Unmarshal(c.request(t, http.MethodPost, accounts+"/"+name+"/token", "application/json", "{}"), &issued))
	// A pod has its token and the authority's certificate in files.
	return &rest.Config{
		Host:            c.admin.Host,
		BearerTokenFile: testkit.WriteFile(t, "file", issued.Status.Token),
		TLSClientConfig: rest.TLSClientConfig{CAFile: testkit.WriteFile(t, "file", c.admin.CAData)},
	}
}

func (c *cluster) testRBAC(t *testing.T) {
	const rbacPath = "/apis/rbac.authorization.k8s.io/v1/namespaces/shop/"
	manifests, err := os.ReadFile("rbac.yaml")
	testkit.Must(t, err)
	role, binding, _ := strings.Cut(string(manifests), "---")
	var n podNetwork
	s0, s1 := n.start(t, "192.0.2.1"), n.start(t, "192.0.2.2")
	c.put(t, slice("guarded-x", pod("guarded-0", "192.0.2.1")))
	account := c.serviceAccount(t, "frontend")

	builder, cc := watchtest.Tap(NewBuilder(WithConfig(account)))
	conn := n.dial(t, "kubernetes:///guarded.shop:grpc", builder)
	awaitError(t, conn, `"system:serviceaccount:web:frontend" cannot list`, "allows list and watch")

	c.apply(t, rbacPath+"roles/endpointslice-reader", strings.Replace(role, "[list, watch]", "[list]", 1))
	c.apply(t, rbacPath+"rolebindings/frontend-reads-endpointslices", binding)
	awaitServers(t, conn, s0)
	cc.AwaitError(t, "cannot watch", "allows list and watch")

	c.apply(t, rbacPath+"roles/endpointslice-reader", role)
	c.put(t, slice("guarded-x", pod("guarded-1", "192.0.2.2")))
	awaitServers(t, conn, s1)

	client, err := rest.HTTPClientFor(account)
	testkit.Must(t, err)
	testkit.Eventually(t, "the Role taking effect", func() error {
		return testkit.CheckHealth(client.Transport, account.Host+slicesPath+"?watch=true")
	})
	builder, cc = watchtest.Tap(NewBuilder(WithConfig(account)))
	conn = n.dial(t, "kubernetes:///guarded.shop:grpc", builder)
	awaitServers(t, conn, s1)
	c.put(t, slice("guarded-x", pod("guarded-0", "192.0.2.1")))
	awaitServers(t, conn, s0)
	if all := cc.Errors(); len(all) > 0 {
		t.Errorf("with the documented Role, the resolver reported %q", all)
	}
}

func (c *cluster) testRefusedCredentials(t *testing.T) {
	config := rest.CopyConfig(c.admin)
	config.BearerToken = "expired"
	awaitError(t, new(podNetwork).dial(t, "kubernetes:///cart.shop:grpc", using(config)), "refused the credentials")
}

func (c *cluster) testKubeconfig(t *testing.T) {
	var n podNetwork
	server := n.start(t, "192.0.2.1")
	c.put(t, slice("local-x", pod("local-0", "192.0.2.1")))
	path := testkit.WriteFile(t, "file", "")
	t.Setenv("KUBECONFIG", path)
	conn := n.dial(t, "kubernetes:///local:grpc")
	awaitError(t, conn, "found no cluster or credentials", "set KUBECONFIG")

	testkit.Must(t, os.WriteFile(path, fmt.Appendf(nil, `
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test, namespace: shop}}]
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
`, c.admin.Host, testkit.WriteFile(t, "file", c.admin.CAData), c.admin.BearerToken), 0o600))
	awaitServers(t, conn, server)
	awaitError(t, n.dial(t, "kubernetes:///local.default:grpc"), `namespace "default" has no EndpointSlices`)
}

func (c *cluster) testAuthority(t *testing.T) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("safe.shop.svc", nil, nil)
	testkit.Must(t, err)
	pair, err := tls.X509KeyPair(certificate, key)
	testkit.Must(t, err)
	roots, err := cert.NewPoolFromBytes(certificate)
	testkit.Must(t, err)
	var n podNetwork
	server := n.start(t, "192.0.2.1", grpc.Creds(credentials.NewServerTLSFromCert(&pair)))
	c.put(t, slice("safe-x", pod("safe-0", "192.0.2.1")))
	secure := grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, ""))

	awaitServers(t, n.dial(t, "kubernetes:///safe.shop.svc:grpc", using(c.admin), secure), server)
	awaitError(t, n.dial(t, "kubernetes:///safe.shop:grpc", using(c.admin), secure), "valid for safe.shop.svc, not safe.shop")
	awaitServers(t, n.dial(t, "kubernetes:///safe.shop:grpc", using(c.admin), secure, grpc.WithAuthority("safe.shop.svc")), server)
	for _, target := range []string{"kubernetes://shop/safe:50051", "kubernetes://safe.shop.svc.cluster.local:50051"} {
		awaitError(t, n.dial(t, target, using(c.admin), secure), "valid for safe.shop.svc, not safe.shop\"")
	}
}

func TestSetupMistakesReachCallers(t *testing.T) {
	var n podNetwork
	unusable := &rest.Config{Host: "https://127.0.0.1:0", TLSClientConfig: rest.TLSClientConfig{CAData: []byte("no certificate")}}
	awaitError(t, n.dial(t, "kubernetes:///cart.shop:"), "no port", "kubernetes:///service.namespace:port")
	awaitError(t, n.dial(t, "kubernetes:///cart:grpc", using(unusable)), "must name a namespace")
	awaitError(t, n.dial(t, "kubernetes:///cart.shop:grpc", using(unusable)), "unable to load root certificates")
	t.Setenv("KUBECONFIG", testkit.WriteFile(t, "file", "clusters: ["))
	awaitError(t, n.dial(t, "kubernetes:///cart.shop:grpc"), "loading the kubeconfig", os.Getenv("KUBECONFIG"))
}

func TestFailureBeforeTheFirstListShowsInSnapshots(t *testing.T) {
	const target = "kubernetes:///unreached.shop:grpc"
	awaitCauses := func(want int) {
		t.Helper()
		testkit.Eventually(t, fmt.Sprint(want, " snapshots with the cause"), func() error {
			var causes []string
			for _, s := range consistenthash.Snapshots() {
				if s.Target == target {
					causes = append(causes, s.ResolverError)
				}
			}
			if len(causes) != want || want > 0 && !strings.Contains(causes[0], "found no cluster or credentials") {
				return fmt.Errorf("the resolver errors are %q", causes)
			}
			return nil
		})
	}
	conn := new(podNetwork).dial(t, target)
	conn.Connect()
	awaitCauses(1)
	testkit.Must(t, conn.Close())
	awaitCauses(0)
}
