package peers

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	xdscredentials "google.golang.org/grpc/credentials/xds"
	"google.golang.org/grpc/peer"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

// An identity is a self-signed certificate for fleet.test and its key, in PEM.
type identity struct{ certificate, key []byte }

func newIdentity(t testing.TB) identity {
	public, private, err := ed25519.GenerateKey(nil)
	testkit.Must(t, err)
	template := &x509.Certificate{DNSNames: []string{"fleet.test"}, NotAfter: time.Now().AddDate(1, 0, 0)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	testkit.Must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	testkit.Must(t, err)
	return identity{
		certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		key:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	}
}

// mutualTLS returns credentials with which either side presents, and demands, the identity.
func (id identity) mutualTLS(t testing.TB) credentials.TransportCredentials {
	own, err := tls.X509KeyPair(id.certificate, id.key)
	testkit.Must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(own.Leaf)
	return credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{own},
		RootCAs:      roots, ServerName: "fleet.test",
		ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert,
	})
}

// startSecureMesh gives the channel xDS's credentials, and the identity as the certificate provider "files".
func startSecureMesh(t *testing.T, id identity, options ...grpc.DialOption) *mesh {
	certificate := testkit.WriteFile(t, "certificate.pem", id.certificate)
	key := filepath.Join(filepath.Dir(certificate), "key.pem")
	testkit.Must(t, os.WriteFile(key, id.key, 0o600))
	providers := fmt.Sprintf(`"certificate_providers":{"files":{"plugin_name":"file_watcher",
		"config":{"certificate_file":%q,"private_key_file":%q,"ca_certificate_file":%[1]q}}},`, certificate, key)
	creds, err := xdscredentials.NewClientCredentials(xdscredentials.ClientOptions{FallbackCreds: insecure.NewCredentials()})
	testkit.Must(t, err)
	return startMeshWith(t, providers, append(options, grpc.WithTransportCredentials(creds))...)
}

// demandingName is the fields of a cluster whose servers must prove a name.
func demandingName(name string) string {
	return fmt.Sprintf(`,"transport_socket":{"name":"envoy.transport_sockets.tls","typed_config":{
		"@type":"type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
		"common_tls_context":{"tls_certificate_provider_instance":{"instance_name":"files"},
			"validation_context":{"ca_certificate_provider_instance":{"instance_name":"files"},
				"match_subject_alt_names":[{"exact":%q}]}}}}`, name)
}

func TestWatchdogWorksUnderXDSCredentialsAndKeepsThem(t *testing.T) {
	id := newIdentity(t)
	for authType, c := range map[string]struct {
		clusterFields string
		serverCreds   credentials.TransportCredentials
	}{
		"tls":      {demandingName("fleet.test"), id.mutualTLS(t)},
		"insecure": {"", insecure.NewCredentials()}, // the fallback
	} {
		t.Run(authType, func(t *testing.T) {
			t.Parallel()
			network := memnet.NewFaulty(t)
			servers := map[string]*testkit.Server{}
			for _, address := range []string{"127.0.0.1:1", "127.0.0.2:1"} {
				servers[address] = network.Serve(t, address, grpc.Creds(c.serverCreds))
			}
			m := startSecureMesh(t, id, network.DialOption())
			m.serve(clusterUnder("cache", customPolicy(`{}`)+c.clusterFields, localityOf(servers["127.0.0.1:1"], servers["127.0.0.2:1"])))
			m.awaitReady(2)
			owner, err := testkit.Call(testkit.WithArgs(t.Context(), "key"), m.conn)
			testkit.Must(t, err)

			awaitCalls := func(what string, reach func(server string) bool) {
				testkit.Eventually(t, what, func() error {
					ctx, cancel := context.WithTimeout(testkit.WithArgs(t.Context(), "key"), 200*time.Millisecond)
					defer cancel()
					var server peer.Peer
					got, err := testkit.Call(ctx, m.conn, grpc.Peer(&server))
					if err != nil || !reach(got) {
						return fmt.Errorf("one reached %q: %w", got, err)
					}
					if server.AuthInfo.AuthType() != authType {
						t.Fatalf("the connection's security is %q", server.AuthInfo.AuthType())
					}
					return nil
				})
			}
			isOwner := func(server string) bool { return server == owner }
			network.Forget(owner)
			awaitCalls("calls to use a second connection", isOwner)
			thaw := network.Freeze(owner)
			awaitCalls("calls to pass their frozen owner", func(server string) bool { return !isOwner(server) })
			thaw()
			awaitCalls("calls to go home", isOwner)
		})
	}
}

func TestXDSCredentialsStillCheckTheServersName(t *testing.T) {
	id := newIdentity(t)
	server, m := testkit.StartServer(t, grpc.Creds(id.mutualTLS(t))), startSecureMesh(t, id)
	m.serve(clusterUnder("cache", customPolicy(`{}`)+demandingName("other.test"), localityOf(server)))
	_, err := testkit.Call(t.Context(), m.conn)
	testkit.Must(t, testkit.ContainsAll(fmt.Sprint(err), "Unavailable", "SAN"))
}
