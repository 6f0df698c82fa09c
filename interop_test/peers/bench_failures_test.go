package peers

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

const (
	callsPerSecond = 1000
	faultSeconds   = 25
	// silentBudget is how many calls a silent backend may cost with the default config.
	// It is what outlier detection cost when it was tuned for that fault.
	silentBudget = 196
)

// offerCalls starts calls at a fixed rate, whether or not earlier ones have
// ended, and returns how many failed.
func offerCalls(c client, conn *grpc.ClientConn, seconds int) int64 {
	var failed atomic.Int64
	var calls sync.WaitGroup
	started := time.Now()
	for i := range seconds * callsPerSecond {
		<-time.After(time.Until(started.Add(time.Duration(i) * time.Second / callsPerSecond)))
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(c.withKey(context.Background(), benchKeys[i]), time.Second)
			defer cancel()
			if _, err := testkit.Call(ctx, conn); err != nil {
				failed.Add(1)
			}
		})
	}
	calls.Wait()
	return failed.Load()
}

// restartInTurn stops each server for a second, over the length of a run.
func restartInTurn(b *testing.B, servers []*testkit.Server, stop func(*testkit.Server)) {
	for _, s := range servers {
		<-time.After(1400 * time.Millisecond)
		stop(s)
		<-time.After(time.Second)
		s.Restart(b)
	}
}

// A valve forwards TCP to a server until it is silenced. From then on it still
// accepts and reads, but passes nothing on, like a process that has hung.
type valve struct {
	addr   string
	silent atomic.Bool
}

func startValve(t testing.TB, server *testkit.Server) *valve {
	listener := testkit.Listen(t, "127.0.0.1:0")
	v := &valve{addr: listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial("tcp", server.Addr)
			if err != nil {
				client.Close()
				continue
			}
			go v.forward(client, upstream)
			go v.forward(upstream, client)
		}
	}()
	return v
}

func (v *valve) forward(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
		if v.silent.Load() {
			return len(p), nil
		}
		return to.Write(p)
	}), from)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// A scenario is a fault that befalls ten servers.
type scenario struct {
	name string
	// prepare may put a valve in front of a server. It returns the fault, which
	// runs beside the calls that are counted.
	prepare   func(servers []*testkit.Server, addresses []string) (fault func())
	coldStart bool // no calls before those
}

// failedCalls runs all the clients at once, so that they meet the same fault.
func (s scenario) failedCalls(b *testing.B, clients []client) []int64 {
	servers := testkit.StartServers(b, 10, recipeServerKeepalive)
	addresses := testkit.Addrs(servers)
	fault := s.prepare(servers, addresses)
	var conns []*grpc.ClientConn
	for _, c := range clients {
		conn := c.dial(b, addresses)
		defer conn.Close()
		if conns = append(conns, conn); !s.coldStart && offerCalls(c, conn, 1) > 0 {
			b.Fatalf("%s fails calls before the fault", c.label)
		}
	}

	failed := make([]int64, len(clients))
	var running sync.WaitGroup
	for i, c := range clients {
		running.Go(func() { failed[i] = offerCalls(c, conns[i], faultSeconds) })
	}
	fault()
	running.Wait()
	return failed
}

func BenchmarkFailures(b *testing.B) {
	valveBeforeFirst := func(servers []*testkit.Server, addresses []string) *valve {
		v := startValve(b, servers[0])
		addresses[0] = v.addr
		return v
	}
	scenarios := []scenario{
		{"One black hole from the start", func(s []*testkit.Server, addresses []string) func() {
			valveBeforeFirst(s, addresses).silent.Store(true)
			return func() {}
		}, true},
		{"Ten hard kills", func(s []*testkit.Server, _ []string) func() {
			return func() { restartInTurn(b, s, (*testkit.Server).Kill) }
		}, false},
		{"Rolling graceful restart", func(s []*testkit.Server, _ []string) func() {
			return func() { restartInTurn(b, s, (*testkit.Server).Drain) }
		}, false},
		{"One goes silent after READY", func(s []*testkit.Server, addresses []string) func() {
			v := valveBeforeFirst(s, addresses)
			return func() { v.silent.Store(true) }
		}, false},
	}
	clients := []client{
		ours.alone(), ringHash.alone(), ours.inRecipe(b), ringHash.inRecipe(b), authzed.alone(),
		ours.configured(ours.label+", hedged", "{"+hedged+"}").alone(consistenthash.DialOptions()...),
	}

	header := []string{fmt.Sprintf("Failed calls of %d", faultSeconds*callsPerSecond)}
	for _, c := range clients {
		header = append(header, c.label)
	}
	printHeader(header...)
	var failed []int64
	for _, s := range scenarios {
		failed = s.failedCalls(b, clients)
		printRow(append([]string{s.name}, strings.Fields(strings.Trim(fmt.Sprint(failed), "[]"))...)...)
	}
	// The silent backend is the last scenario.
	fmt.Printf("\nWith no settings, a silent backend costs %.3f of ring_hash's failures.\n", float64(failed[0])/float64(failed[1]))
	if failed[0] > silentBudget {
		b.Errorf("a silent backend cost %d calls, want at most %d", failed[0], silentBudget)
	}
}
