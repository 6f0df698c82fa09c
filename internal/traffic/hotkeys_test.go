package traffic

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/routing"
)

func record(s *KeySummary, parts ...string) { s.Record(ring.MD5(parts...), parts, Use{Owner: "owner"}) }

// The bounds are over six standard deviations of the sampling wide.
func TestFindsHotKeysAmongManyColdOnes(t *testing.T) {
	older, newer := new(KeySummary), new(KeySummary)
	for i := range 400_000 {
		s := []*KeySummary{older, newer}[i/200_000]
		switch {
		case i%5 == 0:
			record(s, "hot", "test")
		case i%100 == 1:
			record(s, "warm")
		default:
			record(s, fmt.Sprint(i))
		}
	}
	busiest, _ := HotKeys(older, newer)
	if len(busiest) != 2 || busiest[0].Key != "hottest" || busiest[1].Key != "warm" || busiest[0].Owner != "owner" {
		t.Fatalf("busiest = %v, want hottest and warm alone", busiest)
	}
	if math.Abs(busiest[0].Share-0.2) > 0.02 || math.Abs(busiest[1].Share-0.01) > 0.005 {
		t.Errorf("shares = %v, want 0.2 and 0.01", busiest)
	}
}

func TestEstimatesDistinctKeys(t *testing.T) {
	for _, want := range []int{0, 1, 8, 100, 5000, 300_000} {
		older, newer := new(KeySummary), new(KeySummary)
		for i := range want {
			record(older, fmt.Sprint(i))
			record(newer, fmt.Sprint(i/2))
		}
		if _, got := HotKeys(older, newer); math.Abs(float64(got-want)) > 0.05*float64(want) {
			t.Errorf("estimated %d distinct keys, want %d", got, want)
		}
	}
}

func TestTruncatesLongKeys(t *testing.T) {
	s := new(KeySummary)
	for range 1000 {
		record(s, strings.Repeat("a", 60), strings.Repeat("b", 1000), "c")
	}
	want := HotKey{Key: strings.Repeat("a", 60) + "bbbb", Truncated: true, Use: Use{Owner: "owner"}, Share: 1}
	if busiest, _ := HotKeys(s); len(busiest) != 1 || busiest[0] != want {
		t.Errorf("busiest = %v, want %v", busiest, want)
	}
}

// A KeySummary holds no slice or map, so this shows that its memory is fixed.
func TestRecordingNewKeysAllocatesNothing(t *testing.T) {
	s, parts := new(KeySummary), []string{strings.Repeat("k", 500)}
	if allocations := testing.AllocsPerRun(1, func() {
		for i := range uint32(100_000) {
			s.Record(i*2654435761, parts, Use{Owner: "owner"})
		}
	}); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestRecordDoesNotWaitForAReader(t *testing.T) {
	s := new(KeySummary)
	s.mu.Lock()
	for range 1000 {
		record(s, "key")
	}
	s.mu.Unlock()
	if busiest, distinct := HotKeys(s); len(busiest) != 0 || distinct != 1 {
		t.Errorf("got %v and %d distinct keys, want no samples and 1", busiest, distinct)
	}
}

func TestAHotKeyHasItsCommonestUse(t *testing.T) {
	s, usual := new(KeySummary), Use{Shard: routing.Shard{Tenant: "acme", Size: 3}, Owner: "a"}
	for i := range 20_000 {
		use := usual
		if i%4 == 0 {
			use = Use{Shard: routing.Shard{Tenant: fmt.Sprint(i), Size: 3}, Owner: "b"}
		}
		s.Record(1, []string{"settings"}, use)
	}
	if busiest, _ := HotKeys(s); len(busiest) != 1 || busiest[0].Use != usual {
		t.Errorf("busiest = %v, want the key as %v used it", busiest, usual)
	}
}
