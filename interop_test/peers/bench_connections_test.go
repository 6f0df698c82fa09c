package peers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/peer"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

const (
	// serverVariable is set in the process that serves BenchmarkConnections. With servers
	// in this one, their memory would hide part of any difference between the clients.
	serverVariable = "GRPCHASH_BENCH_SERVER"

	idleConnections = 300
	bulkMessages    = 128
)

var bulkPayload = &testpb.Payload{Body: make([]byte, 64<<10)}

// A remoteFleet is what the serving process tells its parent.
type remoteFleet struct {
	Plaintext, TLS   []string
	Certificate, Key []byte
}

// BenchmarkConnections measures what the watchdog costs by being in the path of every byte.
func BenchmarkConnections(b *testing.B) {
	if os.Getenv(serverVariable) != "" {
		serveUntilInputEnds(b)
		return
	}
	fleet := startRemoteFleet(b)
	printHeader("Measure", "consistent_hash", roundRobin.label, "Ratio")
	compareConnections(b, "plaintext", fleet.Plaintext, insecure.NewCredentials())
	compareConnections(b, "TLS", fleet.TLS, identity{fleet.Certificate, fleet.Key}.mutualTLS(b))
}

func compareConnections(b *testing.B, security string, addresses []string, creds credentials.TransportCredentials) {
	own, theirs := ours.alone(grpc.WithTransportCredentials(creds)), roundRobin.alone(grpc.WithTransportCredentials(creds))
	for _, direction := range []struct {
		name string
		move func(context.Context, testpb.TestServiceClient) error
	}{{"upload", upload}, {"download", download}} {
		streaming := func(c client) func() cost {
			service := testpb.NewTestServiceClient(c.dial(b, addresses[:1]))
			return func() cost {
				return measure(bulkMessages, func() { testkit.Must(b, direction.move(inHeader(b.Context(), "key"), service)) })
			}
		}
		costs := interleave(201, streaming(own), streaming(theirs))
		speed := func(c cost) string { return fmt.Sprintf("%.0f MB/s", 1e3*float64(len(bulkPayload.Body))/c.nanoseconds) }
		ratio := fmt.Sprintf("%.2f", costs[0].nanoseconds/costs[1].nanoseconds)
		printRow(fmt.Sprintf("Time of a bulk %s, %s", direction.name, security), speed(costs[0]), speed(costs[1]), ratio)
	}

	unwatched := ours.with(`"silenceTimeout":"0s"`).alone(grpc.WithTransportCredentials(creds))
	lazy := ours.with(`"connect":"lazy"`).alone(grpc.WithTransportCredentials(creds))
	reaching := func(c client, backends int) func() footprint {
		return func() footprint { return idleFootprint(b, c, addresses, backends) }
	}
	all := len(addresses)
	sizes := medianFootprints(reaching(theirs, all), reaching(own, all), reaching(unwatched, all), reaching(lazy, 1))
	theirSize, unconnected := sizes[0], sizes[3]
	printSize := func(label string, size footprint) {
		printRow(label, size.String(), theirSize.String(), fmt.Sprintf("%.2f", (size.heap+size.stacks)/(theirSize.heap+theirSize.stacks)))
	}
	printSize("Heap and stacks for each connected backend, "+security, sizes[1])
	printSize("The same with the watchdog off", sizes[2])
	printSize("Less what a backend takes unconnected", footprint{sizes[1].heap - unconnected.heap, sizes[1].stacks - unconnected.stacks})
}

// A footprint is memory in use, in bytes. The heap is much the same from run to run, and stacks are not.
type footprint struct{ heap, stacks float64 }

func (f footprint) String() string { return fmt.Sprintf("%.1f + %.1f kB", f.heap/1e3, f.stacks/1e3) }

func medianFootprints(clients ...func() footprint) (medians []footprint) {
	const rounds = 7
	heaps, stacks := make([][]float64, len(clients)), make([][]float64, len(clients))
	for range rounds {
		for i, measureOnce := range clients {
			each := measureOnce()
			heaps[i], stacks[i] = append(heaps[i], each.heap), append(stacks[i], each.stacks)
		}
	}
	for i := range clients {
		slices.Sort(heaps[i])
		slices.Sort(stacks[i])
		medians = append(medians, footprint{heaps[i][rounds/2], stacks[i][rounds/2]})
	}
	return medians
}

// idleFootprint returns what a channel holds for each backend once so many have had a call.
// That includes the backend's counters and its part of the ring.
func idleFootprint(b *testing.B, c client, addresses []string, backends int) footprint {
	goroutines, before := runtime.NumGoroutine(), inUse()
	conn := c.dial(b, addresses)
	for i, called := 0, map[string]bool{}; len(called) < backends; i++ {
		// Keys in a header would stay in the connections' compression tables, and hashing takes more calls to reach all.
		ctx := consistenthash.WithKey(b.Context(), fmt.Sprint(i))
		var server peer.Peer
		_, err := testpb.NewTestServiceClient(conn).EmptyCall(ctx, &testpb.Empty{}, grpc.Peer(&server))
		testkit.Must(b, err)
		called[server.Addr.String()] = true
	}
	after := inUse()
	testkit.Must(b, conn.Close())
	testkit.Eventually(b, "the channel's goroutines to end", func() error {
		if left := runtime.NumGoroutine() - goroutines; left > 0 {
			return fmt.Errorf("%d are left", left)
		}
		return nil
	})
	n := float64(len(addresses))
	return footprint{(after.heap - before.heap) / n, (after.stacks - before.stacks) / n}
}

func inUse() footprint {
	// Pools take two collections to empty, and each halves a stack at most.
	for range 4 {
		runtime.GC()
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return footprint{float64(stats.HeapAlloc), float64(stats.StackInuse)}
}

func upload(ctx context.Context, service testpb.TestServiceClient) error {
	stream, err := service.StreamingInputCall(ctx)
	for i := 0; err == nil && i < bulkMessages; i++ {
		err = stream.Send(&testpb.StreamingInputCallRequest{Payload: bulkPayload})
	}
	if err == nil {
		_, err = stream.CloseAndRecv()
	}
	return err
}

func download(ctx context.Context, service testpb.TestServiceClient) error {
	stream, err := service.StreamingOutputCall(ctx, &testpb.StreamingOutputCallRequest{})
	for err == nil {
		_, err = stream.Recv()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func startRemoteFleet(b *testing.B) (fleet remoteFleet) {
	command := exec.Command(os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkConnections$", "-test.benchtime=1x")
	command.Env = append(os.Environ(), serverVariable+"=1")
	_, err := command.StdinPipe() // It closes if this process dies.
	testkit.Must(b, err)
	output, err := command.StdoutPipe()
	testkit.Must(b, err)
	testkit.Start(b, command)
	testkit.Must(b, json.NewDecoder(output).Decode(&fleet))
	return fleet
}

func serveUntilInputEnds(b *testing.B) {
	serve := func(creds credentials.TransportCredentials) (addresses []string) {
		server := grpc.NewServer(grpc.Creds(creds))
		testpb.RegisterTestServiceServer(server, bulkService{})
		for range idleConnections {
			listener := testkit.Listen(b, "127.0.0.1:0")
			addresses = append(addresses, listener.Addr().String())
			go func() { _ = server.Serve(listener) }()
		}
		return addresses
	}
	id := newIdentity(b)
	fleet := remoteFleet{serve(insecure.NewCredentials()), serve(id.mutualTLS(b)), id.certificate, id.key}
	testkit.Must(b, json.NewEncoder(os.Stdout).Encode(fleet))
	_, _ = io.Copy(io.Discard, os.Stdin)
}

type bulkService struct {
	testpb.UnimplementedTestServiceServer
}

func (bulkService) EmptyCall(context.Context, *testpb.Empty) (*testpb.Empty, error) {
	return &testpb.Empty{}, nil
}

func (bulkService) StreamingInputCall(stream testpb.TestService_StreamingInputCallServer) error {
	for {
		if _, err := stream.Recv(); errors.Is(err, io.EOF) {
			return stream.SendAndClose(&testpb.StreamingInputCallResponse{})
		} else if err != nil {
			return err
		}
	}
}

func (bulkService) StreamingOutputCall(_ *testpb.StreamingOutputCallRequest, stream testpb.TestService_StreamingOutputCallServer) error {
	for range bulkMessages {
		if err := stream.Send(&testpb.StreamingOutputCallResponse{Payload: bulkPayload}); err != nil {
			return err
		}
	}
	return nil
}
