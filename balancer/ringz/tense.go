package ringz

import (
	"cmp"
	"math"

	"github.com/grpchash/grpchash/internal/routing"
)

// On a quiet channel the recent counts reach back many minutes. Their latest part
// tells whether what they show is still going on.

// A tally is how many of some attempts were of one kind.
type tally struct{ some, all uint64 }

// hasEnded reports whether a share of the recent attempts has fallen in the latest
// ones, both under a threshold and by more than chance would.
func (c *channel) hasEnded(recent, latest tally, threshold func(earlier float64) float64) bool {
	if !c.report.Latest.Since.After(c.RecentSince) || recent.some <= latest.some || recent.all <= latest.all {
		return false
	}
	if latest.all == 0 {
		return latest.some == 0
	}
	earlier := min(fraction(recent.some-latest.some, recent.all-latest.all), 1)
	now := fraction(latest.some, latest.all)
	const deviations = 3
	return now < threshold(earlier) && earlier-now >= deviations*math.Sqrt(earlier*(1-earlier)/float64(latest.all))
}

// trickle is the share under which a fault that should never happen counts as ended.
func trickle(earlier float64) float64 { return min(notableShare, earlier/4) }

func (c *channel) reasonHasEnded(reason routing.Reason) bool {
	return c.hasEnded(tally{c.RecentPicks[reason], c.RecentPicks.routed()}, tally{c.latestPicks[reason], c.latestPicks.routed()}, trickle)
}

func (c *channel) refusalsHaveEnded(cause routing.Cause) bool {
	recent, latest := c.recentFailures, c.latestFailures
	return c.hasEnded(
		tally{recent[cause].N, recent.Total() + c.RecentPicks.Total()},
		tally{latest[cause].N, latest.Total() + c.latestPicks.Total()}, trickle)
}

func (c *channel) failuresHaveEnded(recent, latest results) bool {
	return c.hasEnded(tally{recent.Failed.Total(), recent.Attempts}, tally{latest.Failed.Total(), latest.Attempts}, trickle)
}

func (c *channel) overloadHasEnded(b backend) bool {
	usual := func(float64) float64 { return unevenLoad * max(b.FairShare, b.RingShare) }
	return c.hasEnded(tally{b.RecentPicks.routed(), c.RecentPicks.routed()}, tally{b.latestPicks.routed(), c.latestPicks.routed()}, usual)
}

// tense chooses words by whether a fault has ended.
func tense(ended bool, present, past string) string {
	if ended {
		return past
	}
	return present
}

// endedIf marks a finding, which may be nil, as over if it is.
func endedIf(ended bool, d *diagnosis) *diagnosis {
	if ended && d != nil && !d.over {
		d.over = true
		d.Summary += " That has stopped, and only the recent counts still show it."
		d.Remedy = "If it comes back: " + d.Remedy
	}
	return d
}

// firstOngoing returns the first finding about some backends that is not over, or
// else the first that is.
func firstOngoing(backends []backend, explain func(backend) *diagnosis) (past *diagnosis) {
	for _, b := range backends {
		d := explain(b)
		if d != nil && !d.over {
			return d
		}
		past = cmp.Or(past, d)
	}
	return past
}
