package node_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/balancer/node"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
)

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// BenchmarkListChangeWithAMillionHolds has the full number, and the time.
func TestManyHoldsAreSweptAsideAndLeaveNothingBehind(t *testing.T) {
	const count = 30_000
	simulate(t, func(t *testing.T, f *fleet) {
		f.start(2)
		s := f.servers[0]
		s.setList(f.list[:1])
		synctest.Wait()
		before := heapInUse()
		lasting, cancel := context.WithCancel(context.Background())
		defer cancel()
		func() {
			brief, cancel := context.WithCancel(context.Background())
			defer cancel()
			for i := range 200 {
				_, _ = s.node.Hold(brief, unaryMethod, strconv.Itoa(i)) // These end with their parent alone.
			}
			var holds []context.Context
			for i := range count {
				held, release := s.node.Hold(context.Background(), unaryMethod, strconv.Itoa(i))
				defer release()
				holds = append(holds, held)
			}
			s.setList(f.list)
			synctest.Wait()
			view := f.view(f.list)
			for i, held := range holds {
				if isDone(held) != (view.Route(strconv.Itoa(i)).Backend != s.name) {
					t.Fatalf("the hold on %d has the cause %v", i, context.Cause(held))
				}
			}
		}()
		key := f.keyOrdered(0)
		for range count {
			_, release := s.node.Hold(lasting, unaryMethod, key)
			release()
		}
		synctest.Wait()
		ended := s.events("holds_ended")
		s.setList(f.list[1:])
		synctest.Wait()
		if left := s.events("holds_ended") - ended; left != 0 {
			t.Errorf("the node still had %d holds", left)
		}
		// A hold takes over 200 bytes. The runtime keeps a little for each goroutine that it has had at once.
		grown := heapInUse() - before
		t.Logf("the heap grew by %d bytes", grown)
		if grown > count*20 {
			t.Errorf("the heap grew by %d bytes", grown)
		}
	})
}

// BenchmarkListChangeWithAMillionHolds times one more backend joining, until the last hold
// that it takes has ended. The time for which the policy was kept from picking is update-ms.
func BenchmarkListChangeWithAMillionHolds(b *testing.B) {
	for _, joining := range []int{1, 100} {
		b.Run(fmt.Sprint("joining=", joining), func(b *testing.B) {
			list := []resolver.Endpoint{testkit.NamedAt("self", "self:1")}
			var network memnet.Net
			for i := range joining {
				list = append(list, testkit.EndpointAt(fmt.Sprintf("host-%d:1", i)))
				network.Delay(list[i+1].Addresses[0].Addr, memnet.Never)
			}
			c := &channel{resolver: manual.NewBuilderWithScheme("fleet")}
			c.resolver.InitialState(resolver.State{Endpoints: list[:1]})
			c.conn = testkit.Dial(b, "fleet:///benchmark", testkit.ServiceConfig(`{"connectGrace":"60s","silenceTimeout":"60s"}`),
				grpc.WithResolvers(c.resolver), network.DialOption())
			view := (&fleet{t: b, config: `{}`}).view(list)
			var updating time.Duration
			for range b.N {
				b.StopTimer()
				n := node.New(c.conn, "self")
				_, release := n.Hold(b.Context(), "", "wait for the first list")
				release()
				c.setList(list[:1])
				before, want := heapInUse(), c.events("holds_ended")
				for i := range 1_000_000 {
					key := strconv.Itoa(i)
					_, _ = n.Hold(context.Background(), unaryMethod, key)
					if view.Route(key).Backend != "self" {
						want++
					}
				}
				b.ReportMetric(float64(heapInUse()-before)/1e6, "B/hold")
				b.StartTimer()
				began := time.Now()
				c.setList(slices.Clone(list))
				updating += time.Since(began)
				for c.events("holds_ended") < want {
					time.Sleep(5 * time.Millisecond)
				}
				b.StopTimer()
				n.Close()
			}
			b.ReportMetric(updating.Seconds()*1000/float64(b.N), "update-ms")
		})
	}
}
