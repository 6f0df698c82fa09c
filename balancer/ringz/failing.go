package ringz

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
)

const (
	// A failing backend fails at least minFailures attempts, notableShare of its own
	// and failingFactor times the share that the rest do.
	minFailures   = 5
	failingFactor = 3
	// usualFailures is the least share of failed attempts that chance is measured from.
	usualFailures = 0.01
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

func (b backend) latestResults() results {
	return results{b.latestPicks.Total(), b.latestFailedAttempts}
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

// failingBackend finds backends that stay connected and fail far more than the
// rest. Retries pile attempts on them, so it comes before any judgement of load.
func failingBackend(c *channel) *diagnosis {
	// The latest attempts come first, since older ones would dilute a new fault.
	since, of := c.report.Latest.Since, backend.latestResults
	failing, rest := c.outliers(of)
	if len(failing) == 0 {
		since, of = c.RecentSince, backend.RecentResults
		failing, rest = c.outliers(of)
	}
	if len(failing) == 0 {
		return nil
	}
	worst := failing[0]
	summary := fmt.Sprintf("%s failed %s of its attempts in the last %v, %s, while the rest failed %s.",
		worst.ID.Short(), percent(of(worst).Share()), c.Since(since), of(worst).Failed.commonest(), percent(rest.Share()))
	if worst.LastSilence.After(since) {
		summary += fmt.Sprintf(" %s went silent %s.", worst.ID.Short(), c.Ago(worst.LastSilence))
	}
	if len(failing) > 1 {
		summary += fmt.Sprintf(" %s many too.", subject(failing[1:], "failed", "failed"))
	}
	d := finding(causeFailing, summary,
		"See its logs, and restart or drain it. While it is connected it keeps its keys, unless outlier detection ejects it.")
	d.skewedCounts = true
	ended := since.Equal(c.RecentSince) &&
		c.failuresHaveEnded(sumResults(failing, backend.RecentResults), sumResults(failing, backend.latestResults))
	return endedIf(ended, d)
}

// outliers returns the backends that are up and fail far more than the rest, worst
// first, and the results of the rest.
func (c *channel) outliers(of func(backend) results) (failing []backend, rest results) {
	used := c.backendsThat(func(b backend) bool { return !b.Down && of(b).Attempts > 0 })
	if len(used) < 2 {
		return nil, results{}
	}
	slices.SortStableFunc(used, func(a, b backend) int { return cmp.Compare(of(b).Share(), of(a).Share()) })
	// The healthiest quarter sets the standard, so that many failing backends do not hide each other.
	standard := of(used[len(used)-1-(len(used)-1)/4]).Share()
	var others []backend
	for _, b := range used {
		if r := of(b); r.IsNotable() && r.Share() >= failingFactor*standard {
			failing = append(failing, b)
		} else {
			others = append(others, b)
		}
	}
	rest = sumResults(others, of)
	return slices.DeleteFunc(failing, func(b backend) bool {
		r := of(b)
		return r.Share() < failingFactor*rest.Share() ||
			!beyondChance(r.Share(), max(rest.Share(), usualFailures), float64(r.Attempts), len(used))
	}), rest
}

// failingEverywhere is for failures that are no one backend's.
func failingEverywhere(c *channel) *diagnosis {
	up := c.backendsThat(func(b backend) bool { return !b.Down })
	all := sumResults(up, backend.latestResults)
	if !all.IsNotable() {
		return nil
	}
	return finding(causeFailing,
		fmt.Sprintf("%s of attempts failed in the last %v, %s, and no backend stands out.",
			percent(all.Share()), c.Since(c.report.Latest.Since), all.Failed.commonest()),
		"Look at what the backends share, such as a release or a database, and at the callers' deadlines.")
}

// silentBackend finds one that went silent and is not down: it is being dialled
// again, or only its connection was dead.
func silentBackend(c *channel) *diagnosis {
	silent := c.backendsThat(func(b backend) bool { return !b.Down && b.LastSilence.After(c.RecentSince) })
	if len(silent) == 0 {
		return nil
	}
	last := slices.MaxFunc(silent, func(a, b backend) int { return a.LastSilence.Compare(b.LastSilence) })
	d := finding(causeFailing,
		fmt.Sprintf("%s went silent %s, and its connection was replaced.", last.ID.Short(), c.Ago(last.LastSilence)),
		"If this keeps happening, look for long pauses in the server, or for something on the way that drops connections.")
	d.over = last.Conditions()[0] != "connecting"
	return d
}

// isSilent reports whether the backend is down and has not answered since it went silent.
func (b backend) isSilent() bool {
	return b.Down && !b.MarkedDown() && b.LastSilence.After(b.Recovered)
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
func (f failedAttempts) Counts() (counts []count) {
	for _, code := range slices.Sorted(maps.Keys(f)) {
		counts = append(counts, count{code.String(), f[code]})
	}
	slices.SortStableFunc(counts, func(a, b count) int { return cmp.Compare(b.N, a.N) })
	return counts
}

func (f failedAttempts) MarshalJSON() ([]byte, error) { return marshalCounts(f.Counts()) }

// commonest is a phrase that names the commonest code. There must be one.
func (f failedAttempts) commonest() string {
	if len(f) == 1 {
		return "with code " + f.Counts()[0].name
	}
	return "most often with code " + f.Counts()[0].name
}
