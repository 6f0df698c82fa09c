package kubernetes

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"
	corev1 "k8s.io/api/core/v1"

	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
	"github.com/grpchash/grpchash/resolver/attr"
)

const (
	storeMethod = testpb.TestService_UnaryCall_FullMethodName
	quorum      = 2
)

// A store keeps a version of each key on three pods. Its calls are real, and the
// data of a call is filed under the pod that answered it.
type store struct {
	statefulSet
	network podNetwork
	conn    *grpc.ClientConn
	lists   *watchtest.Recorder
	keys    []string
	version int // of the last write

	mu    sync.Mutex
	podAt map[string]string         // by the server's address
	data  map[string]map[string]int // by pod, then by key
}

func keyItself(key string) string { return key }

func podsFrom(first, last int) (names []string) {
	for i := first; i <= last; i++ {
		names = append(names, fmt.Sprint("cart-", i))
	}
	return names
}

func ipOf(pod string) string { return "192.0.2.10" + strings.TrimPrefix(pod, "cart-") }

func (s *store) reportAll(ready corev1.ConditionStatus, pods ...string) {
	for _, pod := range pods {
		s.report(pod, ipOf(pod), ready)
	}
}

func (s *store) start(pods ...string) {
	for _, pod := range pods {
		server := s.network.start(s.t, ipOf(pod))
		s.mu.Lock()
		s.podAt[server.Addr], s.data[pod] = pod, map[string]int{}
		s.mu.Unlock()
	}
	s.reportAll(corev1.ConditionTrue, pods...)
}

// call makes an aimed call, and gives use the data of the pod that answered.
func (s *store) call(ctx context.Context, use func(data map[string]int)) error {
	server, err := testkit.Call(ctx, s.conn)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		use(s.data[s.podAt[server]])
	}
	return err
}

func (s *store) put(versionOf func(key string) int) func(context.Context, string, []string) error {
	return func(ctx context.Context, _ string, part []string) error {
		return s.call(ctx, func(data map[string]int) {
			for _, key := range part {
				data[key] = max(data[key], versionOf(key))
			}
		})
	}
}

func (s *store) write() {
	s.t.Helper()
	s.version++
	version := s.version
	put := s.put(func(string) int { return version })
	testkit.Must(s.t, fanout.Write(testkit.Within(s.t, testkit.Patience), s.conn, storeMethod, quorum, s.keys, keyItself, put))
}

// misses counts the keys whose last version a quorum read does not find.
func (s *store) misses() (count int) {
	s.t.Helper()
	replies, err := fanout.Read(testkit.Within(s.t, testkit.Patience), s.conn, storeMethod, quorum, s.keys, keyItself,
		func(ctx context.Context, _ string, part []string) (map[string]int, error) {
			found := map[string]int{}
			return found, s.call(ctx, func(data map[string]int) {
				for _, key := range part {
					found[key] = data[key]
				}
			})
		})
	testkit.Must(s.t, err)
	for _, key := range s.keys {
		if !slices.ContainsFunc(replies, func(found map[string]int) bool { return found[key] == s.version }) {
			count++
		}
	}
	return count
}

func (s *store) heldBy(pod string) (versions map[string]int, keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.data[pod]), slices.Collect(maps.Keys(s.data[pod]))
}

// handOver has every pod hand its data over, and then has each drop what it may.
func (s *store) handOver(pods ...string) {
	s.t.Helper()
	ctx := testkit.Within(s.t, testkit.Patience)
	for _, pod := range pods {
		versions, keys := s.heldBy(pod)
		put := s.put(func(key string) int { return versions[key] })
		testkit.Must(s.t, fanout.HandOver(ctx, s.conn, storeMethod, quorum, keys, keyItself, put))
	}
	for _, pod := range pods {
		_, keys := s.heldBy(pod)
		droppable, err := fanout.Droppable(ctx, s.conn, storeMethod, pod, keys, keyItself)
		testkit.Must(s.t, err)
		s.mu.Lock()
		for _, key := range droppable {
			delete(s.data[pod], key)
		}
		s.mu.Unlock()
	}
}

// summarize gives a list as "0 1 2:joining 3:joining:nowhere", by the pods' numbers.
func summarize(state resolver.State) string {
	var words []string
	for _, e := range state.Endpoints {
		pod := ringhash.HashKey(e)
		word := strings.TrimPrefix(pod, "cart-")
		if status := attr.StatusOf(e); status != attr.Serving {
			word += ":" + status.String()
		}
		if len(e.Addresses) > 0 && e.Addresses[0].Addr == nowhere(pod) {
			word += ":nowhere"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func (s *store) awaitList(want string) {
	s.t.Helper()
	s.lists.AwaitLast(s.t, "the list "+want, func(last resolver.State) bool { return summarize(last) == want })
}

// expectWhole waits for a list, and checks that no read under it misses.
func (s *store) expectWhole(list string) {
	s.t.Helper()
	s.awaitList(list)
	if misses := s.misses(); misses > 0 {
		s.t.Fatalf("under the list %s, %d of %d quorum reads missed", list, misses, len(s.keys))
	}
}

// testScaling takes the steps in docs/resolvers/kubernetes.md, from 6 pods to 9 and back.
func (c *cluster) testScaling(t *testing.T) {
	s := &store{statefulSet: c.startStatefulSet(t), keys: testkit.Keys(2000), podAt: map[string]string{}, data: map[string]map[string]int{}}
	const six = "0 1 2 3 4 5"
	old, added, all := podsFrom(0, 5), podsFrom(6, 8), podsFrom(0, 8)
	s.scale(6)
	s.start(old...)
	builder, lists := watchtest.Tap(NewBuilder(WithConfig(c.admin)))
	s.conn, s.lists = s.network.dialWith(t, "kubernetes:///cart.depot:grpc?hold=1h", `{"owners":3}`, builder), lists
	s.conn.Connect()
	s.awaitList(six)
	s.write()

	s.label("joining", added...)
	s.scale(9)
	s.reportAll(corev1.ConditionFalse, added...)
	s.start("cart-6")
	s.expectWhole(six + " 6:joining")
	s.start("cart-7", "cart-8")
	s.expectWhole(six + " 6:joining 7:joining 8:joining")
	s.handOver(all...)

	s.label("", "cart-6", "cart-7")
	s.expectWhole(six + " 6 7 8:joining")
	s.handOver(all...)
	s.reportAll(corev1.ConditionFalse, "cart-8")
	s.expectWhole(six + " 6 7 8:joining:nowhere")
	s.write()
	s.reportAll(corev1.ConditionTrue, "cart-8")
	s.label("", "cart-8")
	s.expectWhole(six + " 6 7 8")
	s.handOver(all...)

	s.label("drain", added...)
	s.lists.AwaitError(t, `Service "cart"`, `status.grpchash/cart-6 is "drain"`)
	s.expectWhole(six + " 6 7 8")
	s.label("draining", added...)
	s.expectWhole(six + " 6:draining 7:draining 8:draining")
	s.handOver(all...)
	s.label("removed", added...)
	s.expectWhole(six)
	s.scale(6)
	for _, pod := range added {
		s.finish(pod)
		s.expectWhole(six)
	}
	s.label("", added...)
	s.expectWhole(six)

	// The same scale-up with no labels shows what they are for.
	s.scale(9)
	s.start(added...)
	s.awaitList(six + " 6 7 8")
	misses := s.misses()
	t.Logf("with no labels, %d of %d quorum reads missed", misses, len(s.keys))
	if misses == 0 {
		t.Error("even with no labels no read missed, so the test shows nothing")
	}
}
