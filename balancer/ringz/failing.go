package ringz

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/internal/traffic"
)

const (
	// A failing backend fails at least minFailures attempts, notableShare of its own
	// and failingFactor times the share that the rest do.
	minFailures   = 5
	failingFactor = 3
	// usualFailures is the least share of failed attempts that chance is measured from.
	usualFailures = 0.01
)

// failsInARow reports whether the backend's last several attempts have all failed.
func (b backend) failsInARow() bool {
	return b.streak.Failures >= minFailures && b.streak.SuccessesSince == 0 && b.RecentFailedAttempts != nil && !b.HasMended()
}

// HasMended reports whether the backend has reconnected since its last failed attempt,
// or has answered too many since then for it to be failing as it did.
func (b backend) HasMended() bool {
	s := b.streak
	switch {
	case s.Failures > 0 && b.Recovered.After(s.LastFailure):
		return true
	case s.SuccessesSince < minFailures:
		return false
	case s.Failures >= minFailures, s.LongestRun > traffic.EpisodeGap && s.SuccessesSince >= traffic.EpisodeGap:
		return true // It failed everything, and now answers everything.
	default:
		failedShare := max(b.RecentResults().Share(), b.latestResults.Share())
		return math.Pow(1-failedShare, float64(s.SuccessesSince)) < falseAlarms
	}
}

// resultsNow returns the attempts that best show how the backend fares at present.
func (b backend) resultsNow() results {
	switch {
	case b.failsInARow():
		return results{b.streak.Failures, failedAttempts{b.streak.Code: b.streak.Failures}}
	case b.HasMended():
		return results{Attempts: b.streak.SuccessesSince}
	default:
		return b.latestResults
	}
}

// outliers divides the backends that are up and in use into those that fail far more
// than the rest, worst first, and the rest.
func (c *channel) outliers() (failing, rest []backend) {
	used := c.backendsThat(func(b backend) bool { return !b.Down && b.resultsNow().Attempts > 0 })
	slices.SortStableFunc(used, func(a, b backend) int { return cmp.Compare(b.resultsNow().Share(), a.resultsNow().Share()) })
	// The healthiest quarter sets the standard, so that many failing backends do not hide each other.
	standard := sumResults(used[len(used)*3/4:], backend.resultsNow).Share()
	// One that fails everything stands out even where the rest fail over a third.
	exceeds := func(b backend, share float64) bool {
		r := b.resultsNow()
		return r.Share() >= failingFactor*share || b.failsInARow() && beyondChance(1, (1+share)/2, float64(r.Attempts), len(used))
	}
	isSuspect := func(b backend) bool { return b.resultsNow().IsNotable() && exceeds(b, standard) }
	usual := sumResults(slices.DeleteFunc(slices.Clone(used), isSuspect), backend.resultsNow).Share()
	for _, b := range used {
		r := b.resultsNow()
		if isSuspect(b) && exceeds(b, usual) && beyondChance(r.Share(), max(usual, usualFailures), float64(r.Attempts), len(used)) {
			failing = append(failing, b)
		} else {
			rest = append(rest, b)
		}
	}
	return failing, rest
}

// costOf estimates the share of the channel's attempts that some backends fail at present.
func (c *channel) costOf(failing []backend) (share float64) {
	for _, b := range failing {
		share += b.resultsNow().Share() * fraction(b.RecentPicks.Total(), c.report.Recent.Attempts())
	}
	return share
}

// failingBackends finds backends that stay connected and fail far more than the rest.
func failingBackends(c *channel) *finding {
	failing, rest := c.outliers()
	if len(failing) == 0 {
		return nil
	}
	worst, now := failing[0], failing[0].resultsNow()
	how := fmt.Sprintf("%s of its attempts in the last %v", percent(now.Share()), c.Since(c.report.Latest.Since))
	if worst.failsInARow() {
		how = "its last " + plural(now.Attempts, "attempt")
	}
	summary := fmt.Sprintf("%s failed %s, %s, while the rest failed %s.",
		worst.ID.Short(), how, now.Failed.commonest(), percent(sumResults(rest, backend.resultsNow).Share()))
	if len(failing) > 1 {
		summary += fmt.Sprintf(" %s failed many too.", namesOf(failing[1:]))
	}
	f := failure(causeFailing, c.costOf(failing), summary,
		"See its logs. While it is connected it keeps its keys, unless you drain it or outlier detection ejects it.")
	if len(failing) == 1 && worst.latestResults.Attempts == 0 {
		f.markIdle("There have been no calls to it since.")
	}
	return f
}

// failingFleet finds failures beyond those of the backends that stand out. Their cause could be anything.
func failingFleet(c *channel) *finding {
	failing, rest := c.outliers()
	now := sumResults(rest, backend.resultsNow)
	if now.Failed.Total() < minFailures || now.Share() < usualFailures {
		return nil
	}
	if now.Share() == 1 {
		return failure(causeFailing, 1, fmt.Sprintf("All calls are failing, %s. They go to %s.", now.Failed.commonest(), namesOf(rest)), "")
	}
	r, _ := c.rateOf(func(p traffic.Period) uint64 { return p.FailedAttempts }, notableShare)
	if r.over || r.share()-c.costOf(failing) < notableShare {
		return nil
	}
	affected := c.backendsThat(func(b backend) bool { return b.resultsNow().Failed != nil })
	withCode := sumResults(affected, backend.resultsNow).Failed.commonest()
	return failure(causeFailing, r.share(), fmt.Sprintf("%v failed, %s, on %s.", r, withCode, namesOf(affected)), "")
}

// mendedBackends finds backends that failed many recent attempts, and no longer do.
func mendedBackends(c *channel) *finding {
	mended := c.backendsThat(func(b backend) bool { return !b.Down && b.RecentResults().IsNotable() && b.HasMended() })
	if len(mended) == 0 {
		return nil
	}
	last := slices.MaxFunc(mended, func(a, b backend) int { return a.streak.LastFailure.Compare(b.streak.LastFailure) })
	failed := sumResults(mended, backend.RecentResults).Failed
	summary := fmt.Sprintf("%s failed %s, %s, the last of them %s.",
		namesOf(mended), plural(failed.Total(), "recent attempt"), failed.commonest(), c.Ago(last.streak.LastFailure))
	return failure(causeFailing, min(fraction(failed.Total(), c.report.Recent.Attempts()), 1), summary, "").overIf(true)
}

// silentBackend finds one that has gone silent of late. One that is down for it is named as down.
func silentBackend(c *channel) *finding {
	silent := c.backendsThat(func(b backend) bool { return !b.Down && b.LastSilence.After(c.RecentSince) })
	if len(silent) == 0 {
		return nil
	}
	const remedy = "If this keeps happening, look for long pauses in the server, or for something on the way that drops connections."
	slices.SortStableFunc(silent, func(a, b backend) int { return b.LastSilence.Compare(a.LastSilence) })
	if i := slices.IndexFunc(silent, backend.isSilent); i >= 0 {
		summary := fmt.Sprintf("%s went silent %s, and has answered nothing since.", silent[i].ID.Short(), c.Ago(silent[i].LastSilence))
		return failure(causeFailing, silent[i].RingShare, summary, remedy)
	}
	summary := fmt.Sprintf("%s went silent %s, and answers again.", silent[0].ID.Short(), c.Ago(silent[0].LastSilence))
	return &finding{Cause: causeFailing, Summary: summary, Remedy: remedy, Over: true}
}

// restingOwners has no remedy, since the policy has already moved the calls.
func restingOwners(c *channel) *finding {
	resting := c.resting()
	if len(resting) == 0 {
		return nil
	}
	share, effect := ringShareOf(resting), "so calls that have another owner go there"
	if !slices.ContainsFunc(c.Backends, func(b backend) bool { return c.takesCalls(b) && !b.Resting }) {
		share, effect = 0, "but no other backend takes calls, so they still get them"
	}
	return warning(causeResting, share, fmt.Sprintf("%s resting after slow or failed answers, %s.", subject(resting, "is", "are"), effect), "")
}

// isSilent reports whether the backend is not ready, and its last error is that it went silent.
func (b backend) isSilent() bool {
	return b.State != connectivity.Ready.String() && !b.MarkedDown() &&
		b.LastSilence.After(b.Recovered) && b.LastErrorTime.Sub(b.LastSilence) < time.Second
}
