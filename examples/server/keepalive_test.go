package main

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

func TestAnIdleClientMayPingEachMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network memnet.Net
		listener, server := network.Listen(t, "server"), newServer()
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()

		var dials atomic.Int32
		conn, err := grpc.NewClient("passthrough:///server",
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: time.Minute, PermitWithoutStream: true}),
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
				dials.Add(1)
				return network.Dial(ctx, address)
			}))
		testkit.Must(t, err)
		defer conn.Close()

		conn.Connect()
		time.Sleep(10 * time.Minute) // of synctest's clock
		if state := conn.GetState(); state != connectivity.Ready || dials.Load() != 1 {
			t.Errorf("the channel is %v after %d connections, want READY after 1", state, dials.Load())
		}
	})
}
