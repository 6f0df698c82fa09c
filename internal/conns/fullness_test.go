package conns

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestOldStreamsCountTowardsAServersLimit(t *testing.T) {
	const limit, streams = 10, 8
	withFixture(t, 0, func(t *testing.T, f *fixture) {
		f.withoutHealthChecks = true
		server := f.Serve(t, "full:1", grpc.MaxConcurrentStreams(limit), grpc.StaticConnWindowSize(1<<20))
		f.list(server)
		for range streams {
			_, err := testpb.NewTestServiceClient(f.conn).FullDuplexCall(t.Context())
			testkit.Must(t, err)
		}
		for range 20 {
			testkit.Must(t, f.call())
			pass(10 * time.Second)
		}

		handlers := blockHandlers(t, server)
		for range 80 {
			f.callInVain(100 * time.Millisecond)
		}
		if got := streams + handlers.Load(); got != limit {
			t.Errorf("the server runs %d handlers, and its limit is %d", got, limit)
		}
	})
}

func TestFullServerOnASlowLinkKeepsItsLimitUntilItIsGivenUp(t *testing.T) {
	const limit = 4
	withFixture(t, 0, func(t *testing.T, f *fixture) {
		f.withoutHealthChecks = true
		server := f.Serve(t, "full:1", grpc.MaxConcurrentStreams(limit), grpc.StaticConnWindowSize(1<<20))
		f.SetLatency(server.Addr, 400*time.Millisecond) // A spare answers too late for the timeout.
		handlers := blockHandlers(t, server)
		f.list(server)
		pass(2 * time.Second)
		for range 250 {
			f.callInVain(100 * time.Millisecond)
		}
		if got := handlers.Load(); got != limit {
			t.Errorf("the server runs %d handlers, and its limit is %d", got, limit)
		}
		for range 150 {
			f.callInVain(100 * time.Millisecond)
		}
		if handlers.Load() == limit {
			t.Error("calls never left a connection that may be dead")
		}
	})
}

// blockHandlers makes the server's unary handlers outlast their callers, and counts them.
func blockHandlers(t *testing.T, server *testkit.Server) *atomic.Int32 {
	handlers := new(atomic.Int32)
	server.OnCall(func(context.Context) error {
		handlers.Add(1)
		<-t.Context().Done()
		return nil
	})
	return handlers
}
