package interop

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/internal/watch"
	_ "github.com/grpchash/grpchash/resolver/file"
)

func TestAddressWithASpaceIsOneAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network memnet.Net
		list := testkit.EndpointsOf(network.Serve(t, "/run/a b"))
		c := dialWith(t, serviceConfig(`{}`, 1), append(list, testkit.NamedAt("both", "/run/a", "b")), network.DialOption()).awaitReady(1)
		if got := c.snapshot().Backends; len(got) != 2 || !slices.Equal(got[0].Addresses, []string{"/run/a b"}) || len(got[1].Addresses) != 2 {
			t.Errorf("backends = %+v", got)
		}
	})
}

func TestCallMetadataGoesToItsBackendAlone(t *testing.T) {
	servers := testkit.StartServers(t, 2)
	list := testkit.EndpointsOf(servers...)
	list[0] = resolverinfo.SetCallMetadata(list[0], metadata.Pairs("token", "secret"))
	for i, want := range [][]string{{"secret"}, nil} {
		servers[i].OnCall(func(ctx context.Context) error {
			if got := metadata.ValueFromIncomingContext(ctx, "token"); !slices.Equal(got, want) {
				return status.Errorf(codes.PermissionDenied, "server %d got the token %q", i, got)
			}
			return nil
		})
	}
	dial(t, `{}`, list).wantOwners(modelOf(servers...))
}

// A listOnly drops a resolver's errors, as if each came after the next call.
type listOnly struct{ resolver.ClientConn }

func (listOnly) ReportError(error) {}

func TestEmptiedListBringsItsCause(t *testing.T) {
	c := dial(t, `{}`, testkit.EndpointsOf(testkit.StartServer(t)))
	defer watch.Start(listOnly{c.resolver.CC()}, "test", time.Second, func(ctx context.Context, feed *watch.Feed) error {
		feed.Clear(errors.New("no pod is ready"))
		<-ctx.Done()
		return nil
	}).Close()
	c.awaitState(connectivity.TransientFailure)
	_, err := c.call("key")
	wantError(t, err, codes.Unavailable, "test: no pod is ready")
}

func TestResolverThatFailsBeforeItsFirstListHasASnapshot(t *testing.T) {
	for _, config := range []string{testkit.ServiceConfig(`{}`), `{"loadBalancingConfig":[{"round_robin":{}}]}`} {
		path := filepath.Join(t.TempDir(), "backends")
		conn := testkit.Dial(t, "file://"+path, config)
		_, err := testkit.Call(t.Context(), conn)
		wantError(t, err, codes.Unavailable, path)
		if s := snapshotOf(conn.Target()); !strings.Contains(s.ResolverError, path) {
			t.Errorf("the snapshot is %+v", s)
		}

		testkit.Must(t, os.WriteFile(path, []byte(testkit.StartServer(t).Addr), 0o600))
		testkit.Eventually(t, "a call", func() error { _, err := testkit.Call(t.Context(), conn); return err })
		if slices.ContainsFunc(consistenthash.Snapshots(), func(s consistenthash.Snapshot) bool { return s.Target == conn.Target() && s.ResolverError != "" }) {
			t.Error("the failure outlives the first list")
		}
	}
}
