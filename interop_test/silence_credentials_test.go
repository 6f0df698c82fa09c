package interop

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// tokenFrom is per-call credentials that send what a function gives.
type tokenFrom func(context.Context) string

func (token tokenFrom) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	return map[string]string{"token": token(ctx)}, nil
}

func (tokenFrom) RequireTransportSecurity() bool { return false }

func TestSlowCredentialsChangeNothing(t *testing.T) {
	withFaults(t, 10, func(t *testing.T, f *faultyFleet) {
		slow := tokenFrom(func(context.Context) string { time.Sleep(2 * time.Second); return "token" })
		c, moves := f.openWithStream(grpc.WithPerRPCCredentials(slow))
		got := f.offer(c, workload{perSecond: 20, lasts: 5 * time.Second, deadline: 5 * time.Second})
		if got.failed+got.offOwner > 0 || moves.Load() > 0 || f.asks.Load() == 0 {
			t.Errorf("%v, with %d moves and %d asks", got, moves.Load(), f.asks.Load())
		}
		f.wantNothingHappened(c)
	})
}

// A choosyCodec takes only the test's own messages, as vtprotobuf's takes only those that it generated.
type choosyCodec struct {
	encoding.CodecV2
	uses *atomic.Int32
}

func (c choosyCodec) Marshal(message any) (mem.BufferSlice, error) {
	c.uses.Add(1)
	if _, known := message.(*testpb.SimpleRequest); !known {
		return nil, errors.New("the message has no MarshalVT")
	}
	return c.CodecV2.Marshal(message)
}

// An attemptCounter is a stats handler.
type attemptCounter struct{ attempts *atomic.Int32 }

func (c attemptCounter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context {
	c.attempts.Add(1)
	return ctx
}
func (attemptCounter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (attemptCounter) HandleRPC(context.Context, stats.RPCStats)                         {}
func (attemptCounter) HandleConn(context.Context, stats.ConnStats)                       {}

func TestUsersCodecCredentialsAndStatsSeeOnlyTheUsersCalls(t *testing.T) {
	withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
		var marshals, tokens, attempts atomic.Int32
		original := encoding.GetCodecV2("proto")
		fromContext := tokenFrom(func(ctx context.Context) string {
			tokens.Add(1)
			key, found := consistenthash.KeyFromContext(ctx)
			if !found {
				panic("these credentials need the caller's context")
			}
			return key
		})
		c := f.open(defaults, grpc.WithPerRPCCredentials(fromContext), grpc.WithStatsHandler(attemptCounter{&attempts}),
			grpc.WithDefaultCallOptions(grpc.ForceCodecV2(choosyCodec{original, &marshals})))
		f.slowDown(700 * time.Millisecond)
		healthy := f.offer(c, workload{perSecond: 1, lasts: 5 * time.Second, deadline: time.Second, keys: onlyKey})
		f.Freeze(f.victim)
		frozen := f.offer(c, workload{perSecond: 20, lasts: 10 * time.Second, deadline: time.Second, keys: onlyKey})
		if healthy.failed > 0 || frozen.lastFailed > failingTime || f.asks.Load() < 5 {
			t.Errorf("healthy: %v; frozen: %v; %d asks", healthy, frozen, f.asks.Load())
		}
		if calls := int32(healthy.calls + frozen.calls); marshals.Load() != calls || tokens.Load() != calls || attempts.Load() != calls {
			t.Errorf("%d calls made %d messages, %d tokens and %d attempts", calls, marshals.Load(), tokens.Load(), attempts.Load())
		}
	}, noAcknowledgements)
}

// selfSigned returns a config with which each side presents, and trusts, one new certificate.
func selfSigned(t *testing.T) *tls.Config {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"fleet.test"}, NotAfter: time.Now().AddDate(1, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	testkit.Must(t, err)
	certificate, err := x509.ParseCertificate(der)
	testkit.Must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	own := []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}
	return &tls.Config{Certificates: own, RootCAs: roots, ClientCAs: roots, ServerName: "fleet.test"}
}

type credentialsBundle struct {
	credentials.Bundle
	transport credentials.TransportCredentials
	perCall   credentials.PerRPCCredentials
}

func (b credentialsBundle) TransportCredentials() credentials.TransportCredentials {
	return b.transport
}
func (b credentialsBundle) PerRPCCredentials() credentials.PerRPCCredentials { return b.perCall }

func TestWatchdogWorksUnderEachKindOfCredentialsAndKeepsThem(t *testing.T) {
	config := selfSigned(t)
	mutual := config.Clone()
	mutual.ClientAuth = tls.RequireAndVerifyClientCert
	token := tokenFrom(func(context.Context) string { return "secret" })
	plain := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithPerRPCCredentials(token)}
	secure := []grpc.DialOption{grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithPerRPCCredentials(token)}
	bundled := []grpc.DialOption{
		grpc.WithTransportCredentials(nil),
		grpc.WithAuthority(config.ServerName),
		grpc.WithCredentialsBundle(credentialsBundle{transport: credentials.NewTLS(config), perCall: token}),
	}
	for name, tc := range map[string]struct {
		server   credentials.TransportCredentials
		client   []grpc.DialOption
		authType string
	}{
		"plaintext":  {insecure.NewCredentials(), plain, "insecure"},
		"TLS":        {credentials.NewTLS(config), secure, "tls"},
		"mutual TLS": {credentials.NewTLS(mutual), secure, "tls"},
		"a bundle":   {credentials.NewTLS(mutual), bundled, "tls"},
	} {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 2, func(t *testing.T, f *faultyFleet) {
				c := f.open(defaults, tc.client...)
				f.servers[0].OnCall(func(ctx context.Context) error {
					if got := metadata.ValueFromIncomingContext(ctx, "token"); len(got) != 1 {
						t.Errorf("the call's tokens are %q", got)
					}
					time.Sleep(5 * time.Second)
					return nil
				})
				var server peer.Peer
				c.wantServer(f.victim, grpc.Peer(&server))
				if got := server.AuthInfo.AuthType(); got != tc.authType {
					t.Errorf("the connection is %q", got)
				}
				f.wantNothingHappened(c)

				f.servers[0].OnCall(nil)
				f.Freeze(f.victim)
				if got := f.offer(c, workload{perSecond: 5, lasts: 5 * time.Second, deadline: time.Second, keys: onlyKey}); got.lastFailed > failingTime {
					t.Errorf("frozen: %v", got)
				}
			}, grpc.Creds(tc.server), noAcknowledgements, grpc.ConnectionTimeout(5*time.Second))
		})
	}
}
