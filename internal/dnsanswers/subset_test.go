package dnsanswers

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func numbered(from, to int) (records []string) {
	for i := from; i < to; i++ {
		records = append(records, fmt.Sprint(i))
	}
	return records
}

func TestOrdinaryChangesAreNoSignOfASubset(t *testing.T) {
	for name, recordsAt := range map[string]func(poll int) []string{
		"scale-up":           func(poll int) []string { return numbered(0, poll+1) },
		"replaced backends":  func(poll int) []string { return numbered(poll, poll+7) },
		"rolling restart":    func(poll int) []string { return slices.Delete(numbered(0, 100), poll, poll+1) },
		"one keeps crashing": func(poll int) []string { return numbered(poll%2, 7) },
		"restarts far apart": func(poll int) []string {
			if i := poll % (subsetMemory + 10); i < 7 {
				return slices.Delete(numbered(0, 7), i, i+1)
			}
			return numbered(0, 7)
		},
	} {
		var d SubsetDetector
		for poll := range 100 {
			if d.Observe(recordsAt(poll)) {
				t.Fatalf("%s: a warning at poll %d", name, poll)
			}
			if len(d.records) > len(recordsAt(poll))+subsetMemory {
				t.Fatalf("%s: %d records are remembered at poll %d", name, len(d.records), poll)
			}
		}
	}
}

func TestSubsetWarningComesStaysAndGoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []struct{ given, all int }{{3, 7}, {8, 9}, {12, 500}} {
		var d SubsetDetector
		all := numbered(0, size.all)
		for poll := range 200 {
			random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
			if !d.Observe(all[:size.given]) && poll >= subsetMemory {
				t.Fatalf("%+v: no warning at poll %d", size, poll)
			}
		}
		for range subsetMemory {
			d.Observe(all)
		}
		if d.Observe(all) {
			t.Errorf("%+v: the warning outlasts its cause", size)
		}
	}
}
