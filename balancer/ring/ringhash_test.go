package ring_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit/vectors"
)

func mustNewRingHash(t *testing.T, minSize, maxSize int, members ...ring.Member) *ring.Ring {
	t.Helper()
	r, err := ring.NewRingHash(members, minSize, maxSize)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// "make test-fma" runs this with fused multiply-adds too.
func TestRingHashVectors(t *testing.T) {
	picks := 0
	for _, c := range vectors.LoadRingHash(t) {
		var members []ring.Member
		byID := map[string]vectors.RingHashMember{}
		for _, m := range c.Members {
			id := cmp.Or(m.HashKey, m.Address)
			members = append(members, ring.Member{ID: id, Weight: m.Weight})
			byID[id] = m
		}
		r := mustNewRingHash(t, cmp.Or(c.MinRingSize, 1024), cmp.Or(c.MaxRingSize, 4096), members...)
		members = r.Members()
		for key, want := range c.Picks {
			i := r.Find(r.HashKey(key), func(i int) bool { return !byID[members[i].ID].Down })
			if got := byID[members[i].ID].Server(); got != want {
				t.Errorf("%s: key %q goes to %s, want %s", c.Name, key, got, want)
			}
			picks++
		}
	}
	if picks != 5977 {
		t.Errorf("checked %d picks, want 5977", picks)
	}
}

// wantOrderOfWholeHashes checks a ring whose members have one point each.
func wantOrderOfWholeHashes(t *testing.T, r *ring.Ring, key string) {
	t.Helper()
	want := r.Members()
	distance := func(m ring.Member) uint64 { return xxhash.Sum64String(m.ID+"_0") - xxhash.Sum64String(key) }
	slices.SortFunc(want, func(a, b ring.Member) int { return cmp.Compare(distance(a), distance(b)) })
	var got []ring.Member
	for i := range r.Walk(r.HashKey(key)) {
		got = append(got, r.Members()[i])
	}
	if !slices.Equal(got, want) || r.Owner(key) != want[0].ID {
		t.Errorf("key %q has the owner %q and the order %v, want %v", key, r.Owner(key), got, want)
	}
}

func TestRingHashTellsApartHashesThatShareTheirTopHalf(t *testing.T) {
	top := func(id string) uint64 { return xxhash.Sum64String(id+"_0") >> 32 }
	for name, near := range map[string]struct {
		top uint64
		ids []string
	}{
		"at the start":  {0, []string{"AstCDgjK", "4OjEy8H8", "XKR1tQ8p", "ywefzRJY", "CqJEHG0q"}},
		"in the middle": {1 << 31, []string{"jks86vJi", "4Nphr4DV", "CZRiIQj9", "yuX5vyzD", "koWoFvRx"}},
		"at the end":    {math.MaxUint32 - 1, []string{"EqqETIUM", "3k43apM7", "HMRKeJwu", "GekGzKnI", "16Nx8Kif"}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, id := range near.ids {
				if top(id)-near.top > 1 {
					t.Fatalf("the point of %q is at %d, not at or just after %d", id, top(id), near.top)
				}
			}
			// Each subset are members, and the points of the rest are keys among theirs.
			for subset := 1; subset < 1<<len(near.ids); subset++ {
				var members []ring.Member
				for i, id := range near.ids {
					if subset>>i&1 != 0 {
						members = append(members, ring.Member{ID: id})
					}
				}
				for _, members := range [][]ring.Member{members, slices.Concat(members, named(2))} {
					r := mustNewRingHash(t, len(members), len(members), members...)
					for _, id := range near.ids {
						wantOrderOfWholeHashes(t, r, id+"_0")
					}
					wantOrderOfWholeHashes(t, r, "far away")
				}
			}
		})
	}
}

func TestRingHashOrdersMembersWithNoPointLast(t *testing.T) {
	for _, size := range []int{1, 2, 3, 9, 20} {
		r := mustNewRingHash(t, size, size, named(50)...)
		hasPoint := map[int]bool{}
		for _, member := range r.Points(0) {
			hasPoint[member] = true
		}
		// Rounding can add a point.
		if r.Size() != len(hasPoint) || r.Size() < size || r.Size() > size+1 {
			t.Fatalf("a ring of size %d has %d points of %d members", size, r.Size(), len(hasPoint))
		}
		sum := 0.0
		for member, share := range r.Shares() {
			sum += share
			if (share > 0) != hasPoint[member] {
				t.Errorf("size %d: member %d has the share %v", size, member, share)
			}
		}
		if math.Abs(sum-1) > 1e-9 {
			t.Errorf("size %d: the shares add up to %v", size, sum)
		}
		for n := range 100 {
			order := slices.Collect(r.Walk(r.HashKey(fmt.Sprint(n))))
			firstWithout := slices.IndexFunc(order, func(member int) bool { return !hasPoint[member] })
			if len(order) != 50 || firstWithout != len(hasPoint) || !slices.IsSorted(order[firstWithout:]) {
				t.Fatalf("size %d: key %d has the order %v, where these have points: %v", size, n, order, hasPoint)
			}
		}
	}
}

func TestRingHashTakesWeightsOfAnySize(t *testing.T) {
	want := mustNewRingHash(t, 1024, 4096, named(4)...).Fingerprint()
	for _, weight := range []int{1001, math.MaxInt32, math.MaxInt} {
		members := named(4)
		for i := range members {
			members[i].Weight = weight
		}
		if got := mustNewRingHash(t, 1024, 4096, members...).Fingerprint(); got != want {
			t.Errorf("equal weights of %d give the ring %s, want %s", weight, got, want)
		}
	}
}

func TestRingHashKeepsItsSizesAndPlacement(t *testing.T) {
	r := mustNewRingHash(t, 100, 200, named(3)...)
	grown, err := r.WithPlacement(ring.Even).WithMembers(named(7))
	if want := mustNewRingHash(t, 100, 200, named(7)...); err != nil || grown.Fingerprint() != want.Fingerprint() {
		t.Fatalf("WithMembers gives another ring than NewRingHash, or %v", err)
	}
	if grown.Placement().String() != "ring_hash" {
		t.Errorf("the placement is %v", grown.Placement())
	}
}

func TestRingHashKeyInPartsDoesNotAllocate(t *testing.T) {
	r := mustNewRingHash(t, 1024, 4096, named(7)...)
	if r.HashKey("user", "-", "1") != r.HashKey("user-1") {
		t.Error("a key in parts has another hash")
	}
	if n := testing.AllocsPerRun(100, func() { r.OwnerIndex(r.HashKey("user", "-", "1")) }); n != 0 {
		t.Errorf("a lookup makes %v allocations", n)
	}
}

func TestNewRingHashRefusesBadInput(t *testing.T) {
	for want, c := range map[string]struct {
		members          []ring.Member
		minSize, maxSize int
	}{
		"least size is 0":                    {named(1), 0, 10},
		"least size is 5 and the greatest 4": {named(1), 5, 4},
		"no members":                         {nil, 1, 1},
		`two members have the ID "a"`:        {[]ring.Member{{ID: "a"}, {ID: "a"}}, 1, 1},
		"weight -1":                          {[]ring.Member{{ID: "a", Weight: -1}}, 1, 1},
	} {
		if _, err := ring.NewRingHash(c.members, c.minSize, c.maxSize); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
}

// The policy relies on this to give the members of an xds target weights that are not whole.
func TestOnlyTheProductOfWeightAndReplicasMatters(t *testing.T) {
	coarse := mustNew(t, 160, ring.Member{ID: "a"}, ring.Member{ID: "b", Weight: 30})
	fine := mustNew(t, 4, ring.Member{ID: "a", Weight: 40}, ring.Member{ID: "b", Weight: 1200})
	if fine.Fingerprint() != coarse.Fingerprint() {
		t.Errorf("the ring has %d points, want the same %d", fine.Size(), coarse.Size())
	}
}
