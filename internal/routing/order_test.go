package routing

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func layoutOf(tb testing.TB, size int, rule Rule, describe func(i int) (zone string, weight int)) *Layout {
	members := make([]Member, size)
	for i := range members {
		members[i].ID = fmt.Sprintf("cache-%05d", i)
		members[i].Zone, members[i].Weight = describe(i)
	}
	l, err := NewLayout(members, []Rule{rule}, nil)
	if err != nil {
		tb.Fatal(err)
	}
	return l
}

// inRounds is the rule for owners, written for clarity alone: the first of each
// zone in the order, then the second of each, and so on.
func inRounds(l *Layout, order []int, n int) []int {
	round, met := map[int]int{}, map[string]int{}
	for _, i := range order {
		round[i] = met[l.Members[i].Zone]
		met[l.Members[i].Zone]++
	}
	sorted := slices.SortedStableFunc(slices.Values(order), func(a, b int) int { return cmp.Compare(round[a], round[b]) })
	return sorted[:min(n, len(sorted))]
}

func plainShardOrder(l *Layout, shard *Shard, hash uint32) []int {
	r := l.Default
	members := inRounds(l, slices.Collect(r.ring.Walk(r.Hash(shard.Tenant))), shard.Size)
	slices.SortFunc(members, func(a, b int) int { return cmp.Compare(score(l.idHashes[b], hash), score(l.idHashes[a], hash)) })
	owners := inRounds(l, members, r.Owners)
	return append(owners, slices.DeleteFunc(members, func(i int) bool { return slices.Contains(owners, i) })...)
}

func randomZonedLayout(t *testing.T, random *rand.Rand) *Layout {
	// The largest have more members and zones than a tally has slots.
	size := 1 + random.IntN([]int{20, 300, 300, 1500}[random.IntN(4)])
	zones := []int{1, 2, 3, 7, 40, size}[random.IntN(6)]
	uneven := random.IntN(2) == 0
	rule := Rule{Replicas: 4, Placement: []string{"dubbo", "even"}[random.IntN(2)], Owners: 1 + random.IntN(MaxOwners)}
	return layoutOf(t, size, rule, func(int) (string, int) {
		zone := random.IntN(zones)
		if uneven {
			zone = random.IntN(zone + 1)
		}
		return fmt.Sprint(zone), 1 + random.IntN(3)
	})
}

func TestOwnersAndShardsOfEverySizeFollowThePlainRule(t *testing.T) {
	random := rand.New(rand.NewPCG(31, 31))
	for fleet := range 60 {
		l := randomZonedLayout(t, random)
		for _, size := range []int{1 + random.IntN(8), 1 + random.IntN(maxShardSize), min(max(l.present-1, 1), maxShardSize), maxShardSize} {
			shard, hash := &Shard{Tenant: fmt.Sprint(random.Int()), Size: size}, random.Uint32()
			if got, want := slices.Collect(l.Order(l.Default, shard, hash)), plainShardOrder(l, shard, hash); !slices.Equal(got, want) {
				t.Fatalf("fleet %d, shard %+v: the order is %v, want %v", fleet, shard, got, want)
			}
			want := inRounds(l, slices.Collect(l.Default.ring.Walk(hash)), l.Default.Owners)
			if got := l.OwnersOf(l.Default, nil, hash, new(OwnerBuffer)); !slices.Equal(got, want) {
				t.Fatalf("fleet %d, hash %d: the owners are %v, want %v", fleet, hash, got, want)
			}
		}
	}
}

// shardPicker returns a function that decides a call in a shard of a ready fleet.
func shardPicker(tb testing.TB, backends, zones, size int) func(hash uint32) Decision {
	l := layoutOf(tb, backends, Rule{Replicas: 160, Owners: 3, KeyHash: HashXX}, func(i int) (string, int) { return fmt.Sprint(i % zones), 1 })
	f := NewFleet(l, slices.Repeat([]State{Ready}, backends), FixedLoad{})
	var call Call
	call.Confine(&Shard{Tenant: "acme", Size: size})
	return func(hash uint32) Decision { return f.DecideHash(l.Default, hash, &call) }
}

func TestPickInTheLargestShardAllocatesNothing(t *testing.T) {
	for _, zones := range []int{1, 3} {
		pick := shardPicker(t, 300, zones, maxShardSize)
		if allocations := testing.AllocsPerRun(10, func() { pick(7) }); allocations != 0 || pick(7).Verdict != Go {
			t.Errorf("%d zones: a pick gives %+v, with %v allocations", zones, pick(7), allocations)
		}
	}
}

// A shard that is nearly the whole fleet has the longest walk.
func BenchmarkPickInShard(b *testing.B) {
	for _, fleet := range []struct{ backends, zones int }{{1000, 1}, {1000, 3}, {260, 3}} {
		for _, size := range []int{4, 16, 64, 256} {
			b.Run(fmt.Sprintf("backends=%d/zones=%d/size=%d", fleet.backends, fleet.zones, size), func(b *testing.B) {
				pick, hash := shardPicker(b, fleet.backends, fleet.zones, size), uint32(0)
				b.ReportAllocs()
				for b.Loop() {
					hash++
					pick(hash)
				}
			})
		}
	}
}
