package rpc

import (
	"context"

	"google.golang.org/grpc"
)

// StayOn opens a probe that the policy never ends, and returns why it ended in
// spite of that. While it waits, the channel cannot go idle, and gRPC shows it to
// each new picker. So met hears of every instance that takes over the channel's calls.
func StayOn(ctx context.Context, conn *grpc.ClientConn, waitForReady bool, met func(instance uint64)) error {
	_, err := sendProbe(ctx, conn, &Probe{Target: conn.Target(), Method: ProbeMethod, Stay: met}, 0, grpc.WaitForReady(waitForReady))
	return err
}
