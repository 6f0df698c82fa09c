package interop

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/balancer"
	grpcringhash "google.golang.org/grpc/balancer/ringhash"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental/balancer/weight"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/fakechannel"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/internal/testkit/vectors"
	"github.com/grpchash/grpchash/resolver/attr"
)

// ringHashConfig is one that both this policy and grpc-go's ring_hash take.
func ringHashConfig(minSize, maxSize int) string {
	return fmt.Sprintf(`{"placement":"ring_hash","requestHashHeader":"x-hash-arg","minRingSize":%d,"maxRingSize":%d}`, minSize, maxSize)
}

func TestRingHashVectorsThroughCalls(t *testing.T) {
	for _, v := range vectors.LoadRingHash(t) {
		t.Run(v.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var network memnet.Net
				var list []resolver.Endpoint
				for _, m := range v.Members {
					list = append(list, weight.Set(testkit.NamedAt(m.HashKey, m.Address), weight.EndpointInfo{Weight: uint32(m.Weight)}))
					if !m.Down {
						testkit.StartServerOn(t, network.Listen(t, m.Address), m.Server())
					}
				}
				c := dialWith(t, testkit.ServiceConfig(ringHashConfig(v.MinRingSize, v.MaxRingSize)), list, network.DialOption())
				for key, want := range v.Picks {
					if got := c.mustCall(testkit.WithArgs(t.Context(), strings.Split(key, ",")...)); got != want {
						t.Errorf("key %q reached %s, want %s", key, got, want)
					}
				}
				if n := c.picks().NoKey; n > 0 {
					t.Errorf("%d calls had no key", n)
				}
			})
		})
	}
}

// routeOnceConnected returns "" for a call that fails.
func routeOnceConnected(ctx context.Context, channel *fakechannel.Channel) string {
	for {
		address, err := channel.Route(ctx)
		if !errors.Is(err, balancer.ErrNoSubConnAvailable) {
			return address
		}
		runtime.Gosched()
		channel.Settle()
	}
}

func randomWeightedList(random *rand.Rand, addresses []string) (state resolver.State) {
	// In grpc-go v1.85.0, weights that add up to 2^32 overflow.
	heaviest := []uint32{1, 4, 100, 100_000, math.MaxUint32 / uint32(len(addresses)+1)}[random.IntN(5)]
	for _, i := range random.Perm(len(addresses))[:1+random.IntN(len(addresses))] {
		endpoint := testkit.EndpointAt(addresses[i])
		if i%3 == 0 {
			endpoint = testkit.NamedAt(fmt.Sprint("cache-", i), addresses[i])
		}
		state.Endpoints = append(state.Endpoints, weight.Set(endpoint, weight.EndpointInfo{Weight: random.Uint32N(heaviest + 1)}))
	}
	return state
}

func TestPlacementAgreesWithTheRealRingHash(t *testing.T) {
	agreed := 0
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		sizes := []int{1, 2, 1 + random.IntN(40), 1 + random.IntN(1000), 1024, 4096, 1 + random.IntN(20_000)}
		a, b := sizes[random.IntN(len(sizes))], sizes[random.IntN(len(sizes))]
		config := ringHashConfig(min(a, b), max(a, b))

		addresses, refusing := fakechannel.Addresses(1+random.IntN(40)), map[string]bool{}
		chanceOfFailure := []float64{0, 0.2, 0.8}[random.IntN(3)]
		for _, address := range addresses {
			refusing[address] = random.Float64() < chanceOfFailure
		}
		ours, theirs := fakechannel.New(t, consistenthash.Name, config), fakechannel.New(t, grpcringhash.Name, config)
		ours.Refuses = func(address string) bool { return refusing[address] }
		theirs.Refuses = ours.Refuses

		for round := range 2 {
			list := randomWeightedList(random, addresses)
			testkit.Must(t, errors.Join(ours.Update(list), theirs.Update(list)))
			for range 100 {
				key := fmt.Sprint(random.Uint64())
				values := [][]string{{key}, {key}, {key, ""}, {"tenant", key}, {""}}[random.IntN(5)]
				ctx := testkit.WithArgs(t.Context(), values...)
				// Where ring_hash fails the call, this policy still has the members with no points.
				got, want := routeOnceConnected(ctx, ours), routeOnceConnected(ctx, theirs)
				if got == want {
					agreed++
				} else if want != "" || hasPoint(t, got) {
					t.Fatalf("seed %d, list %d, %s: %q goes to %q, and under ring_hash to %q", seed, round, config, values, got, want)
				}
			}
		}
		ours.Close()
		theirs.Close()
	}
	t.Logf("%d picks agreed", agreed)
}

// hasPoint looks at the ring of the test's channel that is open.
func hasPoint(t *testing.T, address string) bool {
	return slices.ContainsFunc(snapshotOf("fake:///"+t.Name()).Backends, func(b consistenthash.BackendSnapshot) bool {
		return b.Addresses[0] == address && b.Share > 0
	})
}

func TestBackendWithNoPointCanBeAimedAtAndIsTheLastResort(t *testing.T) {
	simulate(t, 5, func(t *testing.T, s *simulation) {
		c := s.open(ringHashConfig(1, 1), s.list())
		ids := slices.Sorted(slices.Values(s.ids))
		for key, got := range c.routes() {
			if got != ids[0] {
				t.Fatalf("key %q reached %s, but only %s has a point", key, got, ids[0])
			}
		}
		for _, id := range ids {
			if got := c.mustCall(c.view().Aim(t.Context(), id)); got != id {
				t.Errorf("a call aimed at %s reached %s", id, got)
			}
		}
		s.kill(ids[:2]...)
		wantSet(t, "the servers of a key", c.serversOf("key"), ids[2])
	})
}

func TestOnlyRingHashMakesAKeyOfAnEmptyValue(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *simulation) {
		for _, c := range []struct {
			fields string
			values []string
			hasKey bool
		}{
			{`"placement":"ring_hash"`, []string{""}, true},
			{`"placement":"ring_hash"`, nil, false},
			{`"placement":"ring_hash","arguments":[1]`, []string{"a", ""}, true},
			{`"placement":"ring_hash","arguments":[1]`, []string{"a"}, false},
			{`"placement":"ring_hash","arguments":[]`, []string{"a"}, false},
			{`"placement":"ring_hash","requestHashHeader":"x-hash-arg"`, []string{""}, true},
			{`"placement":"ring_hash","requestHashHeader":"x-hash-arg"`, nil, false},
			{`"placement":"even"`, []string{""}, false},
			{`"requestHashHeader":"x-hash-arg"`, []string{""}, false},
		} {
			channel := s.open(`{"onMissingKey":"fail",`+c.fields+`}`, s.list())
			if _, err := testkit.Call(testkit.WithArgs(t.Context(), c.values...), channel.ClientConn); (err == nil) != c.hasKey {
				t.Errorf("%s with the values %q: error = %v", c.fields, c.values, err)
			}
		}
	})
}

func TestRingHashRefusesWhatNeedsAStableOrder(t *testing.T) {
	const why = `needs the placement "dubbo" or "even"`
	simulate(t, 3, func(t *testing.T, s *simulation) {
		c := s.open(ringHashConfig(0, 0), s.list())
		_, err := testkit.Call(consistenthash.WithShard(consistenthash.WithKey(t.Context(), "key"), "tenant", 2), c.ClientConn)
		wantError(t, err, codes.Internal, "a shard "+why)
		wantError(t, c.view().ForShard("tenant", 2).Err("key"), codes.Internal, "a shard "+why)

		before := c.routes()
		s.statuses[s.ids[0]] = attr.Joining
		if err := c.update(s.list()...); err == nil {
			t.Error("a list with a joining backend was taken")
		}
		testkit.Must(t, testkit.ContainsAll(c.snapshot().Refusal, s.ids[0], "joining "+why))
		if n := movedKeys(before, c.routes()); n > 0 {
			t.Errorf("the refused list moved %d keys", n)
		}
	})
}

func TestOnlyXDSTargetsAndRingHashPassTheLimitOnWeights(t *testing.T) {
	list := []resolver.Endpoint{weight.Set(testkit.EndpointAt("node-0:1"), weight.EndpointInfo{Weight: 1001})}
	for placement, refused := range map[string]bool{"dubbo": true, "even": true, "ring_hash": false} {
		_, err := consistenthash.NewView(consistenthash.Config{Placement: placement}, list)
		if refused != (err != nil && strings.Contains(err.Error(), "has weight 1001; the limit is 1000")) {
			t.Errorf("%s: error = %v", placement, err)
		}
	}
}

func movedKeys(before, after map[string]string) (moved int) {
	for key, server := range before {
		if after[key] != server {
			moved++
		}
	}
	return moved
}
