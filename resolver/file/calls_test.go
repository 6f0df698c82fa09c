package file

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit"
)

func tempTarget(t *testing.T) (path, target string) {
	path = filepath.Join(t.TempDir(), "my backends")
	return path, "file:///" + strings.TrimPrefix(filepath.ToSlash(path), "/")
}

func wantFailure(t *testing.T, conn *grpc.ClientConn, cause string) {
	t.Helper()
	if _, err := testkit.Call(t.Context(), conn); err == nil || !strings.Contains(err.Error(), cause) {
		t.Fatalf("the call gave %v; want an error with %q", err, cause)
	}
}

func TestCallsFollowNamesAndWeights(t *testing.T) {
	t.Parallel()
	addresses, keys := testkit.Addrs(testkit.StartServers(t, 3)), testkit.Keys(100)
	r, err := ring.New([]ring.Member{{ID: "cache-0", Weight: 3}, {ID: addresses[2]}}, ring.DefaultReplicas)
	testkit.Must(t, err)
	path, target := tempTarget(t)
	conn := testkit.Dial(t, target, testkit.ServiceConfig("{}"))
	checkRoutes := func(cache0 string) error {
		want := map[string]string{}
		for _, key := range keys {
			want[key] = strings.Replace(r.Owner(key), "cache-0", cache0, 1)
		}
		got, err := testkit.Routes(t.Context(), conn, keys)
		if err == nil && !maps.Equal(got, want) {
			err = fmt.Errorf("routes are %v; want %v", got, want)
		}
		return err
	}

	for _, cache0 := range addresses[:2] {
		write(t, path, "\ufeff"+cache0+"\tName=cache-0 WEIGHT=3\r\n\r\n "+addresses[2])
		testkit.Eventually(t, "cache-0's keys at "+cache0, func() error { return checkRoutes(cache0) })
	}

	write(t, path, addresses[0]+"\noops")
	testkit.Eventually(t, "the policy to hear of the bad line", func() error {
		if snapshots := fmt.Sprint(consistenthash.Snapshots()); !strings.Contains(snapshots, `line 2: address "oops"`) {
			return fmt.Errorf("snapshots are %s", snapshots)
		}
		return nil
	})
	testkit.Must(t, checkRoutes(addresses[1]))
	wantFailure(t, testkit.Dial(t, target, testkit.ServiceConfig("{}")), `line 2: address "oops"`)
}

func TestFileMayAppearLateUnderAnyPolicy(t *testing.T) {
	t.Parallel()
	server := testkit.StartServer(t)
	server.OnCall(func(ctx context.Context) error {
		if got := metadata.ValueFromIncomingContext(ctx, ":authority"); !slices.Equal(got, []string{server.Addr}) {
			return fmt.Errorf("authority is %q; want the backend's own address", got)
		}
		return nil
	})
	path, target := tempTarget(t)
	var conns []*grpc.ClientConn
	for _, policy := range []string{"pick_first", "round_robin", "consistent_hash"} {
		conn := testkit.Dial(t, target, fmt.Sprintf(`{"loadBalancingConfig":[{%q:{}}]}`, policy))
		wantFailure(t, conn, "file: open ")
		conns = append(conns, conn)
	}
	write(t, path, server.Addr)
	for _, conn := range conns {
		_, err := testkit.Call(t.Context(), conn, grpc.WaitForReady(true))
		testkit.Must(t, err)
	}
}

func TestTwoSlashesFailCallsWithTheRightForm(t *testing.T) {
	t.Parallel()
	wantFailure(t, testkit.Dial(t, "file://conf/backends", "{}"), "the form is file:///absolute/path or file:relative/path")
}

func TestStatusUnderPoliciesThatDoNotKnowIt(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"pick_first", "round_robin"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			down, draining := testkit.StartServer(t), testkit.StartServer(t)
			path, target := tempTarget(t)
			write(t, path, down.Addr+" status=down\nname=gone status=down\n"+draining.Addr+" status=draining")
			conn := testkit.Dial(t, target, fmt.Sprintf(`{"loadBalancingConfig":[{%q:{}}]}`, policy))
			for range 10 {
				if got, err := testkit.Call(t.Context(), conn); got != draining.Addr {
					t.Fatalf("a call reached %q, %v; want the draining backend", got, err)
				}
			}
			if n := down.Connections(); n > 0 {
				t.Errorf("the backend that is down got %d connections", n)
			}

			write(t, path, draining.Addr+" status=down")
			testkit.Eventually(t, "calls failing without a wait", func() error {
				if _, err := testkit.Call(t.Context(), conn); status.Code(err) != codes.Unavailable {
					return fmt.Errorf("the call gave %v", status.Convert(err))
				}
				return nil
			})
		})
	}
}

func TestBackendThatDoesNotServeKeepsItsKeys(t *testing.T) {
	t.Parallel()
	addresses, keys := testkit.Addrs(testkit.StartServers(t, 2)), testkit.Keys(50)
	r, err := ring.New([]ring.Member{{ID: "cache-0"}, {ID: addresses[1]}}, ring.DefaultReplicas)
	testkit.Must(t, err)
	for _, line := range []string{
		addresses[0] + " name=cache-0 status=draining",
		addresses[0] + " name=cache-0 status=down",
		"name=cache-0 status=down",
	} {
		path, target := tempTarget(t)
		write(t, path, line+"\n"+addresses[1])
		strict := testkit.Dial(t, target, testkit.ServiceConfig(`{"failover":"none"}`))
		failingOver := testkit.Dial(t, target, testkit.ServiceConfig("{}"))
		for _, key := range keys {
			ctx := testkit.WithArgs(t.Context(), key)
			if got, err := testkit.Call(ctx, strict); (err != nil) != (r.Owner(key) == "cache-0") {
				t.Fatalf("with %q and no failover, a key of %s gave %q, %v", line, r.Owner(key), got, err)
			}
			if got, err := testkit.Call(ctx, failingOver); got != addresses[1] {
				t.Fatalf("with %q, a call gave %q, %v; want the other backend", line, got, err)
			}
		}
	}
}
