package peers

import (
	"context"
	"errors"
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
	m.awaitReady(3)
	failed := 0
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

func TestXDSViewWaitsOutADelayIfRoutesGoByHeader(t *testing.T) {
	slow := grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
		open grpc.Streamer, options ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		if ctx.Value(slowly{}) != nil {
			select {
			case <-ctx.Done():
			case <-time.After(50 * time.Millisecond):
			}
		}
		return open(ctx, desc, conn, method, options...)
	})
	m, stable, canary := startMesh(t, slow), testkit.StartServers(t, 2), testkit.StartServers(t, 1)
	m.serveRoutes([]string{canaryRoute, routeTo("/", "stable")},
		clusterUnder("stable", customPolicy(`{}`), localityOf(stable...)), clusterUnder("canary", customPolicy(`{}`), localityOf(canary...)))
	toCanary := metadata.AppendToOutgoingContext(t.Context(), "x-canary", "1")
	m.awaitReady(3)
	m.wantViewOf(firstMethod, stable...)
	testkit.Eventually(t, "a probe of the canary", func() error {
		view, err := consistenthash.ViewOfMethod(toCanary, m.conn, firstMethod)
		if err == nil && len(view.Backends()) != len(canary) {
			return errors.New("the view is the stable cluster's")
		}
		return err
	})
	view, err := consistenthash.ViewOfMethod(context.WithValue(t.Context(), slowly{}, true), m.conn, firstMethod)
	testkit.Must(t, err)
	wantBackends(t, view, stable)
}

type slowly struct{}
