package noharm

import (
	"context"
	"time"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// A call tells its server in these headers how long to work, and where its key belongs.
const (
	costHeader = "cost"
	homeHeader = "home"
)

// A workshop gives one server the scene's limits and costs.
type workshop struct {
	stage    *stage
	address  string
	workers  chan struct{} // holds a token for each that is busy; nil for no limit
	handlers int           // under the stage's mutex
}

func (on *stage) startServer(address string) {
	w := &workshop{stage: on, address: address}
	if on.scene.workers > 0 {
		w.workers = make(chan struct{}, on.scene.workers)
	}
	options := []grpc.ServerOption{grpc.UnaryInterceptor(w.serveCall), grpc.StreamInterceptor(w.serveStream)}
	if on.scene.streamLimit > 0 {
		options = append(options, grpc.MaxConcurrentStreams(uint32(on.scene.streamLimit)))
	}
	on.servers[address] = on.network.Serve(on.t, address, options...)
}

// withWorker runs work once a worker is free. Every method needs one, as in a thread pool.
func (w *workshop) withWorker(ctx context.Context, work func() error) error {
	w.countHandlers(1)
	defer w.countHandlers(-1)
	if w.workers != nil {
		select {
		case w.workers <- struct{}{}:
			defer func() { <-w.workers }()
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
	return work()
}

func (w *workshop) countHandlers(n int) {
	w.stage.record(func(o *outcome) {
		w.handlers += n
		o.mostHandlers = max(o.mostHandlers, w.handlers)
	})
}

func (w *workshop) serveStream(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return w.withWorker(stream.Context(), func() error { return handle(server, stream) })
}

func (w *workshop) serveCall(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
	if w.stage.scene.stubborn {
		// They end with the test, whose clock stops then.
		headers, _ := metadata.FromIncomingContext(ctx)
		ctx = metadata.NewIncomingContext(w.stage.t.Context(), headers)
	}
	err = w.withWorker(ctx, func() error {
		if !sleep(ctx, w.costOf(ctx)) {
			return status.FromContextError(ctx.Err()).Err()
		}
		reply, err = handle(ctx, request)
		return err
	})
	if response, ok := reply.(*testpb.SimpleResponse); ok {
		response.Payload = &testpb.Payload{Body: make([]byte, request.(*testpb.SimpleRequest).GetResponseSize())}
	}
	return reply, err
}

func (w *workshop) costOf(ctx context.Context) time.Duration {
	headers, _ := metadata.FromIncomingContext(ctx)
	if len(headers[costHeader]) == 0 {
		return 0
	}
	cost, _ := time.ParseDuration(headers[costHeader][0]) // The stage wrote it.
	if headers[homeHeader][0] != w.address {
		cost *= time.Duration(w.stage.scene.awayFactor)
	}
	return cost
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return true
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
