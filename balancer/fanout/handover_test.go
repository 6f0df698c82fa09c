package fanout_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

// An operator follows the manual's steps, on a store of 2,000 keys that five nodes hold at first.
type operator struct {
	*store
	client *client
	keys   []string
	listed []string
	dead   string
}

func (s *simulation) newOperator(config string) *operator {
	o := &operator{store: s.newStore(), keys: testkit.Keys(2000), listed: slices.Clone(s.ids[:5])}
	o.client = s.open(config, s.list(o.listed...))
	testkit.Must(s.t, o.write(s.t.Context(), o.client, o.keys...))
	return o
}

func (o *operator) list(status attr.Status, nodes ...string) {
	for _, node := range nodes {
		o.statuses[node] = status
	}
	o.listed = setOf(append(o.listed, nodes...))
}

func (o *operator) unlist(node string) {
	o.listed = slices.DeleteFunc(o.listed, func(id string) bool { return id == node })
}

// publish takes the steps that follow an edit. After them, just its live keepers must hold each key.
func (o *operator) publish() {
	o.t.Helper()
	ctx, live := o.t.Context(), slices.DeleteFunc(slices.Clone(o.listed), func(id string) bool { return id == o.dead })
	o.client.mustUpdate(o.simulation.list(o.listed...)...)
	o.settle()
	for _, node := range live {
		testkit.Must(o.t, o.handOver(ctx, o.client, node))
	}
	holders := map[string][]string{}
	for _, node := range live {
		o.drop(node, o.droppable(ctx, o.client, node, slices.Collect(maps.Keys(o.held(node)))))
		for key := range o.held(node) {
			holders[key] = append(holders[key], node)
		}
	}
	view := o.client.view()
	for _, key := range o.keys {
		keepers := slices.DeleteFunc(view.Keepers(key), func(id string) bool { return id == o.dead })
		if slices.Sort(keepers); len(keepers) < 3 || !slices.Equal(holders[key], keepers) {
			o.t.Fatalf("%s is held by %v, and its live keepers are %v", key, holders[key], keepers)
		}
	}
	for _, key := range o.keys[:10] {
		testkit.Must(o.t, o.read(ctx, o.client, key))
	}
}

func TestJoinsAndADrainThatFinishOneAtATimeLoseNoKey(t *testing.T) {
	for name, config := range map[string]string{
		"owners at the top level": threeOwners,
		"owners for the service":  `{"keyHash":"xxhash","methods":[{"name":"/grpc.testing.TestService/","owners":3}]}`,
	} {
		runSimulated(t, name, 8, func(_ *testing.T, s *simulation) {
			o := s.newOperator(config)
			o.list(attr.Joining, s.ids[5:]...)
			o.list(attr.Draining, s.ids[0])
			o.publish()
			for _, node := range s.ids[5:] {
				o.list(attr.Serving, node)
				o.publish()
			}
			o.unlist(s.ids[0])
			o.publish()
		})
	}
}

func TestJoinThatIsAbandonedLeavesNoOwnerWithoutItsKeys(t *testing.T) {
	simulate(t, 7, func(_ *testing.T, s *simulation) {
		o := s.newOperator(threeOwners)
		o.list(attr.Joining, s.ids[5:]...)
		o.publish()
		o.unlist(s.ids[5])
		o.publish()
		o.list(attr.Serving, s.ids[6])
		o.publish()
	})
}

func TestDeadNodeCanBeRetired(t *testing.T) {
	simulate(t, 5, func(_ *testing.T, s *simulation) {
		o := s.newOperator(threeOwners)
		o.dead = s.ids[0]
		s.kill(o.dead)
		o.list(attr.Draining, o.dead)
		o.publish()
		o.unlist(o.dead)
		o.publish()
	})
}

func TestHandOverKeepsWithinTheMessageLimitWithAFewCallsAtATime(t *testing.T) {
	for name, tc := range map[string]struct {
		values, size int
		refusals     bool
	}{
		"5,000 values of 4 kB":     {5000, 4000, false},
		"values that need halving": {40, 150_000, true},
	} {
		runSimulated(t, name, 2, func(t *testing.T, s *simulation) {
			s.statuses[s.ids[0]], s.statuses[s.ids[1]] = attr.Draining, attr.Joining
			c, keys := s.open(`{}`, s.list()), testkit.Keys(tc.values)
			var mu sync.Mutex
			var received []string
			running, most, refused := 0, 0, false
			send := func(ctx context.Context, backend string, part []string) error {
				if backend == s.ids[0] {
					return nil
				}
				mu.Lock()
				running++
				most = max(most, running)
				mu.Unlock()
				time.Sleep(time.Millisecond)
				request := &testpb.SimpleRequest{Payload: &testpb.Payload{Body: make([]byte, len(part)*tc.size)}}
				_, err := testpb.NewTestServiceClient(c).UnaryCall(ctx, request)
				mu.Lock()
				defer mu.Unlock()
				running--
				if refused = refused || err != nil; err == nil {
					received = append(received, part...)
				}
				return err
			}
			testkit.Must(t, fanout.HandOver(t.Context(), c.ClientConn, unaryMethod, 1, keys, sameKey, send))
			if slices.Sort(received); !slices.Equal(received, setOf(keys)) || most > 4 || most < 2 || refused != tc.refusals {
				t.Errorf("%d of %d values arrived, in up to %d calls at once; some were refused: %v", len(received), len(keys), most, refused)
			}
		})
	}
}

func TestHandOverSplitsNoPartThatHalvingCannotHelp(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s *simulation) {
		s.statuses[s.ids[0]] = attr.Draining
		c := s.open(`{}`, s.list())
		for cause, want := range map[string]int32{"over quota": 1, "grpc: received message larger than max": 3} {
			var calls atomic.Int32
			err := fanout.HandOver(t.Context(), c.ClientConn, unaryMethod, 1, []string{"key", "key"}, sameKey,
				func(_ context.Context, backend string, _ []string) error {
					if backend == s.ids[0] {
						return nil
					}
					calls.Add(1)
					return status.Error(codes.ResourceExhausted, cause)
				})
			if wantError(t, err, codes.ResourceExhausted, cause); calls.Load() != want {
				t.Errorf("%s: %d calls, want %d", cause, calls.Load(), want)
			}
		}
	})
}

// The key's owners are at places 1, 2 and 3 of its order, and its next owners at 0, 1 and 2.
func TestItemIsHandedOverWhenNeedOfItsOwnersAndEveryOtherKeeperHaveIt(t *testing.T) {
	for _, tc := range []struct {
		down []int
		done bool
	}{{nil, true}, {[]int{1}, true}, {[]int{3, 4}, true}, {[]int{0}, false}, {[]int{1, 3}, false}} {
		simulate(t, 5, func(t *testing.T, s *simulation) {
			s.statuses[s.ids[0]] = attr.Joining
			c := s.open(threeOwners, s.list())
			s.kill(s.at(tc.down...)...)
			held := s.slowDown(time.Second, s.ids[2])
			view := c.view()
			staying := sampleKeys[slices.IndexFunc(sampleKeys, func(key string) bool { return len(view.Keepers(key)) == 3 })]
			err := fanout.HandOver(t.Context(), c.ClientConn, unaryMethod, 2, []string{staying, "key"}, sameKey,
				func(ctx context.Context, backend string, part []string) error {
					if !slices.Equal(part, []string{"key"}) || backend == s.ids[4] {
						t.Errorf("%s was sent %q", backend, part)
					}
					return c.callAimed(ctx, backend)
				})
			held.want(t, "0 running, 1 finished, 0 cancelled")
			if (err == nil) != tc.done {
				t.Errorf("with %v down: error = %v; want done = %v", tc.down, err, tc.done)
			}
			for _, failure := range failuresIn(t, err) {
				if !slices.Equal(failure.Items, []int{1}) || !slices.Contains(s.at(tc.down...), failure.Backend) {
					t.Errorf("with %v down: %+v", tc.down, failure)
				}
			}
		})
	}
}

// No new keeper comes, so a quorum of the owners could be just those that are leaving.
func TestHandOverInAFleetThatShrinksBelowItsOwnersNeedsThoseThatStay(t *testing.T) {
	for _, staying := range []int{1, 2} {
		simulate(t, 3, func(t *testing.T, s *simulation) {
			st, c, leaver := s.newStore(), s.open(threeOwners, s.list()), s.ids[2]
			s.answerWith(refusing(codes.Unavailable, s.ids[0]))
			testkit.Must(t, st.write(t.Context(), c, "key"))
			s.mark(c, attr.Draining, s.ids[staying:]...)
			wantError(t, st.handOver(t.Context(), c, leaver), codes.Unavailable, s.ids[0]+" refuses")

			s.answerWith(refusing(codes.Unavailable, leaver))
			testkit.Must(t, st.handOver(t.Context(), c, leaver))
			if st.versionAt(s.ids[0], "key") == 0 {
				t.Errorf("with %d staying, %s was not given the key", staying, s.ids[0])
			}
		})
	}
}

func TestHandOverThatCannotBeDoneIsRefusedBeforeAnyCall(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(threeOwners, s.list())
		handOver := func(ctx context.Context, need int, keys ...string) error {
			return fanout.HandOver(ctx, c.ClientConn, unaryMethod, need, keys, sameKey,
				func(ctx context.Context, backend string, _ []string) error { return mustNotCall(t)(ctx, backend) })
		}
		testkit.Must(t, errors.Join(handOver(t.Context(), 2), handOver(t.Context(), 2, sampleKeys...)))
		s.mark(c, attr.Draining, s.ids[0])
		wantError(t, handOver(t.Context(), 0, "key"), codes.InvalidArgument, "need is 0")
		wantError(t, handOver(t.Context(), 4, "key"), codes.FailedPrecondition, "need is 4")
		wantError(t, handOver(t.Context(), 2, "key", ""), codes.InvalidArgument, "empty key")
		wantError(t, handOver(consistenthash.WithShard(t.Context(), "tenant", 0), 2, "key"), codes.Internal, "shard's size")
		s.mark(c, attr.Draining, s.ids...)
		wantError(t, handOver(t.Context(), 2, "key"), codes.FailedPrecondition, "every backend is draining")
	})
}

func TestNothingIsDroppableWhereOwnersAreInDoubt(t *testing.T) {
	simulate(t, 5, func(t *testing.T, s *simulation) {
		c := s.open(`{}`, s.list())
		refused := func(ctx context.Context, method, self string, keys ...string) error {
			droppable, err := fanout.Droppable(ctx, c.ClientConn, method, self, append(keys, "key"), sameKey)
			if droppable != nil || len(failuresIn(t, err)) != 1 {
				t.Errorf("got %q and %v", droppable, err)
			}
			return err
		}
		ctx, self := t.Context(), s.ids[4]
		wantError(t, refused(ctx, unaryMethod, "node-4"), codes.FailedPrecondition, `"node-4" is not the identity of any`)
		wantError(t, refused(ctx, "UnaryCall", self), codes.InvalidArgument, "Service/Method")
		wantError(t, refused(ctx, unaryMethod, self, "key", ""), codes.InvalidArgument, "empty key")
		wantError(t, refused(consistenthash.WithShard(ctx, "key", 0), unaryMethod, self), codes.Internal, "shard's size")
		s.mark(c, attr.Joining, s.ids...)
		wantError(t, refused(ctx, unaryMethod, self), codes.Unavailable, "joining")
	})
}

func TestNodeOutsideATenantsShardDropsAllItsItems(t *testing.T) {
	simulate(t, 5, func(t *testing.T, s *simulation) {
		c, ctx := s.open(threeOwners, s.list()), consistenthash.WithShard(t.Context(), "key", 3)
		inside, outside := s.newStore().droppable(ctx, c, s.ids[2], sampleKeys), s.newStore().droppable(ctx, c, s.ids[3], sampleKeys)
		if len(inside) > 0 || !slices.Equal(outside, sampleKeys) {
			t.Errorf("a member may drop %d items, and another node %d of %d", len(inside), len(outside), len(sampleKeys))
		}
	})
}
