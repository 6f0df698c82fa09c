package ringz

import (
	"fmt"
	"time"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/traffic"
)

const (
	// notableShare of attempts that fail, are diverted or have no key is worth naming.
	notableShare = 0.05
	// notableRefusals is lower, since the policy itself refuses them. The alert uses the same.
	notableRefusals = 0.01
	// notableIdleness is how long a channel must have had no calls for the page to say so.
	notableIdleness = 10 * time.Second
	// minAttemptsForRate is the fewest attempts from which a new rate is taken.
	minAttemptsForRate = 30
)

// A rate is how many of a period's attempts were of some kind.
type rate struct {
	some, all uint64
	period    time.Duration
	over      bool
}

func (r rate) share() float64 { return min(fraction(r.some, r.all), 1) }

// String returns the subject of a sentence. A call that is retried makes several
// attempts, and a pick cannot tell them from calls.
func (r rate) String() string {
	return fmt.Sprintf("%s of attempts in the last %v (%s of %s)", percent(r.share()), r.period, commas(min(r.some, r.all)), commas(r.all))
}

// rateOf returns the present rate of some kind of attempt, and whether it is notable.
// If the rate was notable and has since fallen away, it returns the earlier one, marked as over.
//
// The recent counts can reach back many minutes, and would dilute a change. So the
// present rate is that of the shortest period which differs from them by more than chance.
func (c *channel) rateOf(count func(traffic.Period) uint64, notable float64) (r rate, isNotable bool) {
	in := func(p traffic.Period) rate { return rate{some: count(p), all: p.Attempts(), period: c.Since(p.Since)} }
	recent := in(c.report.Recent)
	now := recent
	for _, p := range c.report.Trend {
		if r := in(p); r.all >= minAttemptsForRate && differsBeyondChance(r.share(), recent.share(), float64(r.all), len(c.report.Trend)) {
			now = r
			break
		}
	}
	if now.share() < min(notable, recent.share()/4) {
		recent.over = true
		return recent, recent.share() >= notable
	}
	return now, max(now.share(), recent.share()) >= notable
}

// rateOfReason is rateOf for the picks that had one reason. In a large fleet a few of them
// can overload a backend, and then they are notable too.
func (c *channel) rateOfReason(reason routing.Reason) (r rate, isNotable bool) {
	notable := notableShare
	for _, o := range c.overloads {
		if fraction(o.b.RecentPicks.Of(reason), o.b.RecentPicks.routed()) >= 1-1/unevenLoad {
			notable = min(notable, o.b.FairShare*notableShare)
		}
	}
	r, isNotable = c.rateOf(func(p traffic.Period) uint64 { return p.Picks.Of(reason) }, notable)
	return r, isNotable && c.report.Recent.Attempts() >= minCalls
}

// idleFor returns how long the channel is known to have had no attempts.
func (c *channel) idleFor() time.Duration {
	if trend := c.report.Trend; len(trend) > 0 && trend[0].Attempts() == 0 {
		return c.Since(trend[0].Since)
	}
	return 0
}
