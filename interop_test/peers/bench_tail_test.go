package peers

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	dskit "github.com/grafana/dskit/ring"
	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
)

const (
	tailRequests = 10_000
	hedgeDelay   = 12 * time.Millisecond
)

var hedged = fmt.Sprintf(`"hedge":{"delay":%q}`, hedgeDelay)

// A tail is how long requests took, and how many calls the servers got for them.
type tail struct {
	p50, p99, p999 time.Duration
	calls          int64
}

// A slowFleet is seven servers that take 3 ms, but for one that takes 250 ms.
type slowFleet struct {
	b         *testing.B
	addresses []string
	calls     atomic.Int64
}

func startSlowFleet(b *testing.B) *slowFleet {
	servers := testkit.StartServers(b, 7)
	f := &slowFleet{b: b, addresses: testkit.Addrs(servers)}
	for i, s := range servers {
		delay := 3 * time.Millisecond
		if i == 0 {
			delay = 250 * time.Millisecond
		}
		s.OnCall(func(ctx context.Context) error {
			f.calls.Add(1)
			select {
			case <-time.After(delay):
			case <-ctx.Done():
			}
			return nil
		})
	}
	return f
}

// row starts requests at a fixed rate, whether or not earlier ones have ended, and prints what they took.
func (f *slowFleet) row(label string, request func(key string) error) tail {
	f.calls.Store(0)
	took := make([]time.Duration, tailRequests)
	var requests sync.WaitGroup
	started := time.Now()
	for i := range took {
		time.Sleep(time.Until(started.Add(time.Duration(i) * time.Second / callsPerSecond)))
		requests.Go(func() {
			began := time.Now()
			if err := request(benchKeys[i]); err != nil {
				f.b.Errorf("%s: %v", label, err)
			}
			took[i] = time.Since(began)
		})
	}
	requests.Wait()
	slices.Sort(took)
	result := tail{took[tailRequests/2], took[tailRequests*99/100], took[tailRequests*999/1000], f.calls.Load()}
	inMs := func(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }
	printRow(label, inMs(result.p50), inMs(result.p99), inMs(result.p999), fmt.Sprint(result.calls))
	return result
}

func (f *slowFleet) singleCalls(label string, p policy, options ...grpc.DialOption) tail {
	conn := p.alone(options...).dial(f.b, f.addresses)
	defer conn.Close()
	return f.row(label, func(key string) error {
		_, err := testkit.Call(p.withKey(context.Background(), key), conn)
		return err
	})
}

func (f *slowFleet) reads(label string, p policy) tail {
	conn := p.alone().dial(f.b, f.addresses)
	defer conn.Close()
	return f.row(label, func(key string) error {
		_, err := fanout.Read(context.Background(), conn, testpb.TestService_UnaryCall_FullMethodName, 2, []string{key}, itself,
			func(ctx context.Context, _ string, _ []string) (string, error) { return testkit.Call(ctx, conn) })
		return err
	})
}

// peerReads gives dskit the same owners and the same kind of connections, so that only the reading differs.
func (f *slowFleet) peerReads(label string, p policy) tail {
	conn := p.alone().dial(f.b, f.addresses)
	defer conn.Close()
	view, err := consistenthash.ViewOf(context.Background(), conn)
	testkit.Must(f.b, err)
	return f.row(label, func(key string) error {
		set := dskit.ReplicationSet{MaxErrors: 1}
		for _, owner := range view.Owners(key) {
			set.Instances = append(set.Instances, dskit.InstanceDesc{Id: owner, Addr: owner})
		}
		_, err := dskit.DoUntilQuorum(context.Background(), set, dskit.DoUntilQuorumConfig{MinimizeRequests: true, HedgingDelay: hedgeDelay},
			func(ctx context.Context, instance *dskit.InstanceDesc) (string, error) {
				return testkit.Call(consistenthash.WithBackend(ctx, instance.Addr), conn)
			}, func(string) {})
		return err
	})
}

func BenchmarkTail(b *testing.B) {
	f, three := startSlowFleet(b), ours.with(`"owners":3`)
	printHeader(fmt.Sprintf("%d requests, with one slow server of seven", tailRequests), "p50", "p99", "p99.9", "Calls made")
	byDefault := f.singleCalls("Ours, three owners", three)
	f.singleCalls("Ours, three owners, hedged", three.with(hedged), consistenthash.DialOptions()...)
	f.singleCalls("Ours, one owner, hedged", ours.with(hedged), consistenthash.DialOptions()...)
	spread := f.singleCalls("authzed, `spread: 3`", authzed.configured("", `{"spread":3}`))
	single := f.singleCalls("`ring_hash`", ringHash)
	f.reads("`fanout.Read` of two from three", three)
	read := f.reads("The same, hedged", three.with(hedged))
	peerRead := f.peerReads("dskit's `DoUntilQuorum`, minimized and hedged", three)

	if byDefault.p99 >= min(spread.p99, single.p99)/10 {
		b.Error("want a p99 under a tenth of authzed's and ring_hash's")
	}
	if read.p99 > peerRead.p99 || read.calls > peerRead.calls {
		b.Error("want a hedged Read to be no slower than dskit's at p99, with no more calls")
	}
}
