package main

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestPeakOverMeanAllowsForWeights(t *testing.T) {
	path := writeFile(t, "127.0.0.1:1 name=big weight=9", "127.0.0.1:2 name=small")
	r := report[sharesReport](t, "", "shares", path)
	if want := max(r.Backends[0].Share/0.9, r.Backends[1].Share/0.1); math.Abs(r.PeakOverMean-want) > 1e-9 {
		t.Errorf("peak over mean %v, want %v", r.PeakOverMean, want)
	}
	wantText(t, succeed(t, "", "shares", path).stdout,
		"WEIGHT", "127.0.0.1:2", percent(r.Backends[0].Share), strings.Repeat("#", barWidth), ratio(r.PeakOverMean), r.Fingerprint)
}

func TestKeyCountsAgreeWithOwner(t *testing.T) {
	keys := append(testkit.Keys(600), slices.Repeat([]string{"hot"}, 400)...)
	input := strings.Join(keys, "\r\n")
	want := make(map[string]int64)
	for _, row := range columns(succeed(t, input, "owner", threeBackends, "--key-hash=xxhash").stdout) {
		want[row[1]]++
	}
	for _, source := range []string{writeFile(t, keys...), standardInput} {
		r := report[sharesReport](t, input, "shares", threeBackends, "--key-hash=xxhash", "--keys", source)
		var most int64
		for _, b := range r.Backends {
			most = max(most, b.Keys.Count)
			if b.Keys.Count != want[b.ID] {
				t.Errorf("%s has %d keys, want %d", b.ID, b.Keys.Count, want[b.ID])
			}
		}
		if r.Keys.Count != 1000 || math.Abs(r.Keys.PeakOverMean-3*float64(most)/1000) > 1e-9 {
			t.Errorf("keys: %+v, with %d on the busiest", r.Keys, most)
		}
	}
}

func TestDoubtfulKeyFilesAreNamed(t *testing.T) {
	args := []string{"shares", threeBackends, "--keys=-"}
	wantText(t, succeed(t, "a\n\nb \nc \n", args...).stderr, `the first is "b " on line 3`)
	wantText(t, succeed(t, "a\x00\n", "owner", threeBackends).stderr, `the first is "a\x00" on line 1`)
	wantText(t, ringctl("\n\n", args...).stderr, "error: --keys: there are no keys")
}

func TestSharedPointsAreReported(t *testing.T) {
	const target = "static:///127.0.0.1:2088,127.0.0.1:20881,127.0.0.1:3"
	want := []overlap{{"127.0.0.1:20881", "127.0.0.1:2088", 40}}
	if got := report[sharesReport](t, "", "shares", target).SharedPoints; !slices.Equal(got, want) {
		t.Errorf("shared points %v, want %v", got, want)
	}
	wantText(t, succeed(t, "", "shares", target).stderr, `warning: backends "127.0.0.1:20881" and "127.0.0.1:2088" share 40 points`)
	if r := succeed(t, "", "shares", threeBackends); r.stderr != "" {
		t.Errorf("a ring with no shared point drew %q", r.stderr)
	}
	many := append(slices.Repeat(want, 7), overlap{"a", "b", 1})
	if got := overlapWarnings(many); len(got) != 6 || !strings.Contains(got[5], "share 81 points;") {
		t.Errorf("warnings for many pairs: %q", got)
	}
}

func TestSuggestedReplicasReachTheBalance(t *testing.T) {
	for _, target := range []string{threeBackends, staticTarget(addresses(50)), writeFile(t, "127.0.0.1:1 weight=20", "127.0.0.1:2", "127.0.0.1:3")} {
		for _, balance := range []string{"1.05", "1.2", "9"} {
			now := report[sharesReport](t, "", "shares", target, "--balance", balance)
			s := now.Suggestion
			replicas := strconv.Itoa(s.Replicas)
			built := report[sharesReport](t, "", "shares", target, "--replicas", replicas)
			if !s.Reached || built.PeakOverMean != s.PeakOverMean || built.PeakOverMean > s.Balance {
				t.Errorf("suggested %+v, and that ring has %v", s, built.PeakOverMean)
			}
			if now.PeakOverMean <= s.Balance && s.Replicas != now.Replicas {
				t.Errorf("suggested %+v for a ring that has %v", s, now.PeakOverMean)
			}
			if diff := report[diffReport](t, "", "diff", target, target, "--new-replicas", replicas); diff.Moved != s.Moved {
				t.Errorf("suggested %+v, but diff moves %v", s, diff.Moved)
			}
		}
	}
}

func TestBalanceOutOfReach(t *testing.T) {
	wantText(t, succeed(t, "", "shares", threeBackends, "--balance=1.0000001").stdout, "out of reach: 65536 replicas, the limit")
}

func TestReportsOnAThousandBackendsFitAScreen(t *testing.T) {
	before, after := staticTarget(addresses(1000)), staticTarget(addresses(1100))
	for _, args := range [][]string{{"shares", before}, {"diff", before, after}} {
		short, whole := succeed(t, "", args...), succeed(t, "", append(args, "--all")...)
		if n := strings.Count(short.stdout+short.stderr, "\n"); n > 55 {
			t.Errorf("%s printed %d lines", args[0], n)
		}
		wantText(t, short.stdout, "--all lists them")
		wantText(t, whole.stdout, addresses(1000)...)
	}
	peak := report[sharesReport](t, "", "shares", before).PeakOverMean
	wantText(t, columns(succeed(t, "", "shares", before).stdout)[1][0], ratio(peak))
}
