package routing

import (
	"fmt"
	"slices"
	"testing"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestMostReplicasIsTheMostThatTheLimitsTake(t *testing.T) {
	members := []Member{{ID: "a", Weight: 1}, {ID: "b", Weight: 3}, {ID: "c", Weight: 1}, {ID: "d", Weight: 1000, Status: attr.Joining}}
	for _, xds := range []bool{false, true} {
		l, err := NewLayout(members, []Rule{{Replicas: ring.MinReplicas, XDS: xds}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		most := l.MostReplicas()
		atMost, over := l.checkLimits(map[int]bool{most: true}), l.checkLimits(map[int]bool{most + pointStep: true})
		if atMost != nil || over == nil {
			t.Errorf("xds %v: %d replicas give %v, and a step more gives %v", xds, most, atMost, over)
		}
	}
}

// xdsLayout scales weights to sum to about 2^31, as grpc-go does.
func xdsLayout(t *testing.T, placement ring.Placement, weights []int) *Layout {
	t.Helper()
	var sum int64
	for _, weight := range weights {
		sum += int64(weight)
	}
	members := make([]Member, len(weights))
	for i, weight := range weights {
		members[i] = Member{ID: fmt.Sprintf("backend-%03d", i), Weight: int(int64(weight) << 31 / sum)}
	}
	rule := Rule{Placement: placement.String(), Replicas: 160, MinRingSize: 1024, MaxRingSize: 4096, XDS: true}
	l, err := NewLayout(members, []Rule{rule}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

// movedByJoin returns the share of keys that move between the other backends when one joins.
func movedByJoin(t *testing.T, placement ring.Placement, weights []int, joiner int) float64 {
	t.Helper()
	before := xdsLayout(t, placement, weights).Default
	after := xdsLayout(t, placement, append(slices.Clone(weights), joiner)).Default
	const keys = 10_000
	moved := 0
	for i := range keys {
		key := fmt.Sprint("user-", i)
		from, to := before.ring.OwnerIndex(before.Hash(key)), after.ring.OwnerIndex(after.Hash(key))
		if to != from && to != len(weights) {
			moved++
		}
	}
	return float64(moved) / keys
}

func TestJoinUnderXDSMovesFewerKeysBetweenOthersThanRingHash(t *testing.T) {
	for _, c := range []struct{ light, heavy, weight int }{{10, 10, 2}, {10, 10, 4}, {10, 10, 10}, {3, 3, 2}, {5, 15, 4}} {
		weights := slices.Concat(slices.Repeat([]int{1}, c.light), slices.Repeat([]int{c.weight}, c.heavy))
		theirs := movedByJoin(t, ring.RingHash, weights, c.weight)
		for _, placement := range []ring.Placement{ring.Dubbo, ring.Even} {
			ours := movedByJoin(t, placement, weights, c.weight)
			t.Logf("%+v: %v moves %.1f%%, and ring_hash %.1f%%", c, placement, 100*ours, 100*theirs)
			if ours >= theirs {
				t.Error("that is not fewer")
			}
		}
	}
}

func TestOutliersUnderXDSLeaveTheOthersTheirReplicas(t *testing.T) {
	l := xdsLayout(t, ring.Dubbo, []int{1, 10, 10, 10, 10, 10, 10, 300})
	var points []int
	for _, m := range l.Default.ring.Members() {
		points = append(points, m.Weight*l.Default.ring.Replicas())
	}
	if want := []int{16, 160, 160, 160, 160, 160, 160, 4800}; !slices.Equal(points, want) {
		t.Errorf("the points are %v, want %v", points, want)
	}
}
