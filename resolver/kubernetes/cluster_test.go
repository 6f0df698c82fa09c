package kubernetes

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/grpchash/grpchash/internal/testkit"
)

const slicesPath = "/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices/"

// A cluster is a real API server and its etcd. Most tests run no controller,
// and write the slices themselves.
type cluster struct {
	admin   *rest.Config
	client  *http.Client
	process *testkit.Process
	// launch starts the API server, which lasts as long as the cluster.
	launch func() *testkit.Process
}

func startCluster(t *testing.T) *cluster {
	testkit.Require(t, "kube-apiserver", "micromamba install -c conda-forge kubernetes-server")
	etcd, address, token := testkit.StartEtcd(t), testkit.FreeAddress(t), rand.Text()
	host, port, err := net.SplitHostPort(address)
	testkit.Must(t, err)
	certificate, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	testkit.Must(t, err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	testkit.Must(t, err)
	signingKeyFile := testkit.WriteFile(t, "file", signingKey)
	args := []string{
		"--etcd-servers", etcd,
		"--bind-address", host,
		"--advertise-address", host,
		"--secure-port", port,
		"--endpoint-reconciler-type", "none",
		"--service-cluster-ip-range", "198.51.100.0/24",
		"--tls-cert-file", testkit.WriteFile(t, "file", certificate),
		"--tls-private-key-file", testkit.WriteFile(t, "file", key),
		"--token-auth-file", testkit.WriteFile(t, "file", token+",admin,admin,system:masters\n"),
		"--authorization-mode", "RBAC",
		"--service-account-issuer", "https://issuer.invalid",
		"--service-account-key-file", signingKeyFile,
		"--service-account-signing-key-file", signingKeyFile,
	}
	c := &cluster{
		admin:  &rest.Config{Host: "https://" + address, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: certificate}},
		launch: func() *testkit.Process { return testkit.Run(t, "kube-apiserver", args...) },
	}
	c.client, err = rest.HTTPClientFor(c.admin)
	testkit.Must(t, err)
	c.start(t)
	c.create(t, "/api/v1/namespaces", "shop")
	return c
}

func (c *cluster) start(t *testing.T) {
	t.Helper()
	c.process = c.launch()
	c.process.Await(t, func() error { return testkit.CheckHealth(c.client.Transport, c.admin.Host+"/readyz") })
}

func (c *cluster) request(t *testing.T, method, path, contentType, body string) []byte {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, c.admin.Host+path, strings.NewReader(body))
	testkit.Must(t, err)
	request.Header.Set("Content-Type", contentType)
	response, err := c.client.Do(request)
	testkit.Must(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %s, %v: %s", method, path, response.Status, err, answer)
	}
	return answer
}

// create makes an object that needs only a name.
func (c *cluster) create(t *testing.T, collection, name string) {
	t.Helper()
	c.request(t, http.MethodPost, collection, "application/json", fmt.Sprintf(`{"metadata":{"name":%q}}`, name))
}

// apply creates or updates the object at path from YAML or JSON.
func (c *cluster) apply(t *testing.T, path, manifest string) {
	t.Helper()
	c.request(t, http.MethodPatch, path+"?fieldManager=test", "application/apply-patch+yaml", manifest)
}

func (c *cluster) put(t *testing.T, s *discoveryv1.EndpointSlice) {
	t.Helper()
	manifest, err := json.Marshal(s)
	testkit.Must(t, err)
	c.apply(t, slicesPath+s.Name, string(manifest))
}

func (c *cluster) remove(t *testing.T, sliceName string) {
	t.Helper()
	c.request(t, http.MethodDelete, slicesPath+sliceName, "application/json", "")
}

func using(config *rest.Config) grpc.DialOption {
	return grpc.WithResolvers(NewBuilder(WithConfig(config)))
}

// TestOnARealAPIServer shares one API server, which takes seconds to start.
// Each subtest has a Service of its own.
func TestOnARealAPIServer(t *testing.T) {
	c := startCluster(t)
	t.Run("a pod that returns with a new address keeps every key", c.testReturningPod)
	t.Run("a terminating pod gets no new calls", c.testTerminatingPod)
	t.Run("a hold keeps keys still through a rolling restart", c.testRollingRestart)
	t.Run("a missing pod is forgotten after the hold", c.testHoldRunsOut)
	t.Run("labels keep quorums whole while a StatefulSet is scaled", c.testScaling)
	t.Run("a burst of changes is merged", c.testBurst)
	t.Run("an unset serving condition means true", c.testServingUnset)
	t.Run("a pod that lacks the port is left out", c.testPodWithoutThePort)
	t.Run("targets with no port or two slashes work", c.testTargetForms)
	t.Run("a dual-stack pod is one backend", c.testDualStack)
	t.Run("callers learn why there are no backends", c.testNoBackends)
	t.Run("a quiet watch is renewed without a new list", c.testRenewal)
	t.Run("the documented RBAC is needed and enough", c.testRBAC)
	t.Run("refused credentials are reported", c.testRefusedCredentials)
	t.Run("a kubeconfig gives the cluster and namespace", c.testKubeconfig)
	t.Run("TLS verifies the name in the target", c.testAuthority)
	t.Run("the watch survives a restart", c.testRestart)
	t.Run("an expired resource version is recovered from", c.testExpiredVersion)
}
