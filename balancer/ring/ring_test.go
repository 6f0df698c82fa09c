package ring_test

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/balancer/ring"
)

func mustNew(t testing.TB, replicas int, members ...ring.Member) *ring.Ring {
	t.Helper()
	r, err := ring.New(members, replicas)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func named(n int) []ring.Member {
	members := make([]ring.Member, n)
	for i := range members {
		members[i].ID = fmt.Sprintf("cache-%d", i)
	}
	return members
}

// To check by hand: printf 'a#0' | md5sum, and read it as four little-endian words.
func TestSmallRingByHand(t *testing.T) {
	r := mustNew(t, 4, ring.Member{ID: "a"}, ring.Member{ID: "b"})
	var got []string
	for hash, member := range r.Points(0) {
		got = append(got, fmt.Sprintf("%08x %s", hash, r.Members()[member].ID))
	}
	want := []string{"0523591e b", "299de8aa b", "70ce4370 a", "842a4131 b", "85a13ad8 a", "beb0cbf4 a", "ca983567 a", "d9003ae0 b"}
	if !slices.Equal(got, want) {
		t.Fatalf("points = %q, want %q", got, want)
	}
	for hash, want := range map[uint32]string{0x00000000: "b", 0x299de8aa: "b", 0x299de8ab: "a", 0xd9003ae0: "b", 0xd9003ae1: "b"} {
		if got := r.Members()[r.OwnerIndex(hash)].ID; got != want {
			t.Errorf("owner of %08x = %s, want %s", hash, got, want)
		}
	}
}

func TestPointsGoOnceRoundFromAnyHash(t *testing.T) {
	r := mustNew(t, 4, ring.Member{ID: "a"})
	for from, want := range map[uint32][]uint32{
		0x85a13ad8: {0x85a13ad8, 0xbeb0cbf4, 0xca983567, 0x70ce4370},
		0x85a13ad9: {0xbeb0cbf4, 0xca983567, 0x70ce4370, 0x85a13ad8},
		0xffffffff: {0x70ce4370, 0x85a13ad8, 0xbeb0cbf4, 0xca983567},
	} {
		var got []uint32
		for hash := range r.Points(from) {
			got = append(got, hash)
		}
		if !slices.Equal(got, want) {
			t.Errorf("points from %08x = %08x, want %08x", from, got, want)
		}
	}
}

func TestNewRefusesBadInput(t *testing.T) {
	for _, tc := range []struct {
		members  []ring.Member
		replicas int
		want     string
	}{
		{nil, 160, "no members"},
		{named(1), 3, "replicas is 3; want 4 to 65536"},
		{named(1), 65_537, "replicas is 65537"},
		{[]ring.Member{{ID: ""}}, 160, "empty ID"},
		{[]ring.Member{{ID: "a"}, {ID: "b"}, {ID: "a", Weight: 2}}, 160, `two members have the ID "a"`},
		{[]ring.Member{{ID: "a", Weight: -1}}, 160, "weight -1"},
		{[]ring.Member{{ID: "a", Weight: 100_001}}, 160, "weight 100001"},
		{[]ring.Member{{ID: "a", Weight: math.MaxInt}}, 160, "passes the limit of 16000000 points"},
		{named(20_001), 4, "20001 members; the limit is 20000"},
		{named(20_000), 804, "16080000 points; the limit is 16000000"},
	} {
		if _, err := ring.New(tc.members, tc.replicas); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("error = %v, want one with %q", err, tc.want)
		}
	}
}

func TestWalkReachesEveryMemberOfTheLargestFleet(t *testing.T) {
	eachPlacement(t, func(t *testing.T, p ring.Placement) {
		walked := slices.Sorted(mustNew(t, 4, named(ring.MaxMembers)...).WithPlacement(p).Walk(math.MaxUint32))
		if len(walked) != ring.MaxMembers || len(slices.Compact(walked)) != ring.MaxMembers {
			t.Errorf("the walk has %d steps, want each of %d members once", len(walked), ring.MaxMembers)
		}
	})
}

func TestFingerprintIsEqualExactlyWhenRingsRouteAlike(t *testing.T) {
	a, b := ring.Member{ID: "a"}, ring.Member{ID: "b"}
	a2, b2 := ring.Member{ID: "a", Weight: 2}, ring.Member{ID: "b", Weight: 2}
	alike := [][]*ring.Ring{
		{mustNew(t, 160, a, b), mustNew(t, 163, b, a), mustNew(t, 80, a2, b2)},
		{mustNew(t, 160, a), mustNew(t, 4, a2)},
		{mustNew(t, 160, b)},
		{mustNew(t, 320, a, b)},
		{mustNew(t, 160, a2, b)},
		{mustNew(t, 160, a, ring.Member{ID: "c"})},
	}
	for i, group := range alike {
		for j, other := range alike {
			for _, r := range group {
				if equal := r.Fingerprint() == other[0].Fingerprint(); equal != (i == j) {
					t.Errorf("groups %d and %d: equal fingerprints = %v", i, j, equal)
				}
			}
		}
	}
}

// Clients of different releases compare fingerprints and must hash keys alike.
func TestPromisedValues(t *testing.T) {
	if got, want := mustNew(t, 160, named(3)...).Fingerprint(), "98f50ca9ce860349"; got != want {
		t.Errorf("fingerprint = %s, want %s", got, want)
	}
	// MD5("abc") starts 90 01 50 98 (RFC 1321), and XXH64("abc") is 44bc2cf5ad770999.
	for _, parts := range [][]string{{"abc"}, {"a", "", "bc"}} {
		if md5, xx := ring.MD5(parts...), ring.XXHash(parts...); md5 != 0x98500190 || xx != 0xad770999 {
			t.Errorf("%q hashes to %08x and %08x", parts, md5, xx)
		}
	}
}

func TestMembersAndSharesAreCopies(t *testing.T) {
	members := named(2)
	r := mustNew(t, 160, members...)
	members[0].ID, r.Members()[1].ID, r.Shares()[0] = "changed", "changed", 2
	if got := r.Members(); got[0].ID != "cache-0" || got[1].ID != "cache-1" || r.Shares()[0] > 1 {
		t.Errorf("the ring changed: %v, %v", got, r.Shares())
	}
}

func TestLookupsDoNotAllocate(t *testing.T) {
	for _, p := range placements {
		r, key := mustNew(t, 160, named(10)...).WithPlacement(p), strings.Repeat("long", 100)
		if allocations := testing.AllocsPerRun(100, func() {
			r.Owner(key)
			for member := range r.Walk(ring.MD5(key, key) + ring.XXHash(key, key)) {
				offers := 0
				r.Find(0, func(m int) bool { offers++; return m == member })
			}
		}); allocations != 0 {
			t.Errorf("%v: %v allocations", p, allocations)
		}
	}
}

func TestWorksWhenOnlyFIPSAlgorithmsAreAllowed(t *testing.T) {
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^(TestPromisedValues|TestLookupsDoNotAllocate)$")
	cmd.Env = append(os.Environ(), "GODEBUG=fips140=only")
	if out, err := cmd.CombinedOutput(); err != nil || strings.Count(string(out), "--- PASS") != 2 {
		t.Fatalf("%v\n%s", err, out)
	}
}
