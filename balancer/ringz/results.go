package ringz

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
)

// results are what came of some attempts.
type results struct {
	Attempts uint64
	Failed   failedAttempts
}

// Share is at most 1, though an attempt may end in a later window than it began in.
func (r results) Share() float64 {
	return fraction(r.Failed.Total(), max(r.Attempts, r.Failed.Total()))
}

// IsNotable reports whether enough failed to be worth a look.
func (r results) IsNotable() bool {
	return r.Failed.Total() >= minFailures && r.Share() >= notableShare
}

// RecentResults counts from the channel's RecentSince.
func (b backend) RecentResults() results {
	return results{b.RecentPicks.Total(), b.RecentFailedAttempts}
}

// RecentResults adds up those of all the backends.
func (c *channel) RecentResults() results { return sumResults(c.Backends, backend.RecentResults) }

func sumResults(backends []backend, of func(backend) results) results {
	sum := results{Failed: failedAttempts{}}
	for _, b := range backends {
		r := of(b)
		sum.Attempts += r.Attempts
		for code, n := range r.Failed {
			sum.Failed[code] += n
		}
	}
	return sum
}

// failedAttempts counts attempts by the code that they ended with.
type failedAttempts map[codes.Code]uint64

func (f failedAttempts) Total() (total uint64) {
	for _, n := range f {
		total += n
	}
	return total
}

// Counts spells codes as callers' errors do, and puts the commonest first.
func (f failedAttempts) Counts() (list counts) {
	for _, code := range slices.Sorted(maps.Keys(f)) {
		list = append(list, count{code.String(), f[code]})
	}
	slices.SortStableFunc(list, func(a, b count) int { return cmp.Compare(b.N, a.N) })
	return list
}

func (f failedAttempts) MarshalJSON() ([]byte, error) { return json.Marshal(f.Counts()) }

// commonest is a phrase that names the commonest code. There must be one.
func (f failedAttempts) commonest() string {
	if len(f) == 1 {
		return "with code " + f.Counts()[0].name
	}
	return "most often with code " + f.Counts()[0].name
}
