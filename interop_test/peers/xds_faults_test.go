package peers

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
)

// inject has the mesh's next config put a fault, in protobuf's JSON, before its router.
func (m *mesh) inject(fault string) {
	m.filters = fmt.Sprintf(`{"name":"fault","typed_config":{
		"@type":"type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault",%s}},`, fault)
}

func TestXDSAbortsFailOnlyTheWritesThatTheyKeepFromAQuorum(t *testing.T) {
	m := startMesh(t)
	m.inject(`"abort":{"grpc_status":14,"percentage":{"numerator":10}}`)
	m.serve(clusterUnder("store", customPolicy(`{"owners":3}`), localityOf(testkit.StartServers(t, 3)...)))
	m.wantWritesToFailOnlyByTheirOwnCalls()
}

// A cluster's drops come after gRPC has begun a call, but before the policy sees it.
func TestXDSDropsFailOnlyTheWritesThatTheyKeepFromAQuorum(t *testing.T) {
	m, store := startMesh(t), clusterUnder("store", customPolicy(`{"owners":3}`), localityOf(testkit.StartServers(t, 3)...))
	store.dropPercent = 10
	m.serve(store)
	m.wantWritesToFailOnlyByTheirOwnCalls()
}

func (m *mesh) wantWritesToFailOnlyByTheirOwnCalls() {
	m.awaitReady(3)
	t, failed := m.t, 0
	for _, key := range testkit.Keys(1000) {
		var aborted atomic.Int32
		err := fanout.Write(t.Context(), m.conn, firstMethod, 2, []string{key}, itself, func(ctx context.Context, _ string, _ []string) error {
			_, err := testkit.Call(ctx, m.conn)
			if err != nil {
				aborted.Add(1)
			}
			return err
		})
		if err != nil {
			failed++
			if aborted.Load() < 2 {
				t.Fatalf("a write failed though %d of its calls did: %v", aborted.Load(), err)
			}
		}
	}
	if t.Logf("%d of 1000 writes failed", failed); failed == 0 {
		t.Error("the fault was not injected")
	}
}

func TestXDSDelayDoesNotHoldUpAView(t *testing.T) {
	m, servers := startMesh(t), testkit.StartServers(t, 2)
	store := clusterUnder("store", customPolicy(`{}`), localityOf(servers...))
	m.serve(store)
	m.awaitReady(2)
	m.wantViewOf(firstMethod, servers...)

	m.inject(`"delay":{"fixed_delay":"3600s","percentage":{"numerator":100}}`)
	m.serve(store)
	testkit.Eventually(t, "the delay", func() error {
		if _, err := testkit.Call(testkit.Within(t, 100*time.Millisecond), m.conn); status.Code(err) != codes.DeadlineExceeded {
			return fmt.Errorf("a call gave %w", err)
		}
		return nil
	})
	m.wantViewOf(firstMethod, servers...)
}

// delayingMarkedCalls holds up the streams whose contexts come from slowly.
var delayingMarkedCalls = grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	open grpc.Streamer, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	if ctx.Value(delayKey{}) != nil {
		select {
		case <-ctx.Done():
		case <-time.After(100 * time.Millisecond):
		}
	}
	return open(ctx, desc, conn, method, options...)
})

type delayKey struct{}

func slowly(ctx context.Context) context.Context { return context.WithValue(ctx, delayKey{}, true) }

// A delay is often injected for just the calls with some header, so no quick probe ever shows that they go elsewhere.
func TestXDSViewWaitsOutADelayIfRoutesGoByHeader(t *testing.T) {
	policies := map[string]string{"ours": `"load_balancing_policy":` + customPolicy(`{}`), "another": `"lb_policy":"ROUND_ROBIN"`}
	for name, policy := range policies {
		t.Run("the canary's policy is "+name, func(t *testing.T) {
			m, stable, canary := startMesh(t, delayingMarkedCalls), testkit.StartServers(t, 2), testkit.StartServers(t, 1)
			m.serveRoutes([]string{canaryRoute, routeTo("/", "stable")},
				clusterUnder("stable", customPolicy(`{}`), localityOf(stable...)), edsCluster("canary", policy, localityOf(canary...)))
			m.awaitRoutes("the stable cluster", defaultOwner(t, stable...))
			m.wantViewOf(firstMethod, stable...)

			view, err := consistenthash.ViewOfMethod(slowly(metadata.AppendToOutgoingContext(t.Context(), "x-canary", "1")), m.conn, firstMethod)
			if name == "ours" {
				testkit.Must(t, err)
				wantBackends(t, view, canary)
			} else if status.Code(err) != codes.FailedPrecondition {
				t.Errorf("error = %v, want one that says that another policy is in use", err)
			}
			view, err = consistenthash.ViewOfMethod(slowly(t.Context()), m.conn, firstMethod)
			testkit.Must(t, err)
			wantBackends(t, view, stable)
		})
	}
}

func TestXDSViewWaitsOutADelayIfItsRouteMayHaveMovedToAnotherRing(t *testing.T) {
	m, old, fresh := startMesh(t, delayingMarkedCalls), testkit.StartServers(t, 2), testkit.StartServers(t, 1)
	clusters := []cluster{
		clusterUnder("old", customPolicy(`{}`), localityOf(old...)), clusterUnder("new", customPolicy(`{}`), localityOf(fresh...)),
	}
	m.serveRoutes([]string{routeTo(firstMethod, "old"), routeTo(secondMethod, "new")}, clusters...)
	m.awaitReady(3)
	m.wantViewOf(firstMethod, old...)
	m.serveRoutes([]string{routeTo(firstMethod, "new"), routeTo(secondMethod, "old")}, clusters...)
	m.awaitRoutes("the routes to swap", defaultOwner(t, fresh...))
	view, err := consistenthash.ViewOfMethod(slowly(t.Context()), m.conn, firstMethod)
	testkit.Must(t, err)
	wantBackends(t, view, fresh)
}
