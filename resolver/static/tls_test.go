package static_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/internal/testkit"
)

// startTLSServer serves a certificate for host alone, and adds it to roots. The
// server refuses a call whose authority names another host.
func startTLSServer(t *testing.T, host string, roots *x509.CertPool) *testkit.Server {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{host}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	testkit.Must(t, err)
	certificate, err := x509.ParseCertificate(der)
	testkit.Must(t, err)
	roots.AddCert(certificate)
	s := testkit.StartServer(t, grpc.Creds(credentials.NewServerTLSFromCert(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private})))
	s.OnCall(func(ctx context.Context) error {
		if got := metadata.ValueFromIncomingContext(ctx, ":authority")[0]; got != host && got != host+":443" {
			return fmt.Errorf("authority %q reached %s", got, host)
		}
		return nil
	})
	return s
}

func TestTLSNames(t *testing.T) {
	for name, tc := range map[string]struct {
		hosts                 [2]string
		serverName, authority string
	}{
		"each backend's own host": {hosts: [2]string{"a.example", "b.example"}},
		"the TLS config's name":   {hosts: [2]string{"all.example", "all.example"}, serverName: "all.example"},
		"WithAuthority":           {hosts: [2]string{"all.example", "all.example"}, authority: "all.example"},
	} {
		t.Run(name, func(t *testing.T) {
			roots := x509.NewCertPool()
			servers := map[string]*testkit.Server{
				"a.example:443": startTLSServer(t, tc.hosts[0], roots),
				"b.example:443": startTLSServer(t, tc.hosts[1], roots),
			}
			conn := testkit.Dial(t, "static:///a.example:443,b.example:443", `{"loadBalancingConfig":[{"round_robin":{}}]}`,
				grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots, ServerName: tc.serverName})),
				grpc.WithAuthority(tc.authority),
				grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
					return new(net.Dialer).DialContext(ctx, "tcp", servers[address].Addr)
				}))
			for _, s := range servers {
				testkit.Eventually(t, "a call to "+s.Addr, func() error {
					if got, err := testkit.Call(t.Context(), conn); got != s.Addr {
						return fmt.Errorf("reached %q, %w", got, err)
					}
					return nil
				})
			}
		})
	}
}
