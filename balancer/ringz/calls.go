package ringz

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/grpchash/grpchash/internal/routing"
)

func (c *channel) noKeyRemedy() string {
	if c.fleet.Default.XDS {
		return `A route's hash_policy cannot reach this policy, so set "requestHashHeader" in its config, ` +
			"and check that callers send that header."
	}
	return "Check that callers set the key where the config looks for it."
}

func refusedForKey(c *channel) *diagnosis {
	switch failed := c.report.Recent.Failures; {
	case !c.isNotableFailure(failed.MissingKey + failed.BadKey):
		return nil
	case failed.MissingKey >= failed.BadKey:
		d := finding(causeNoKey, c.failed(failed.MissingKey)+" for having no key.", c.noKeyRemedy())
		return endedIf(c.refusalsHaveEnded(routing.CauseMissingKey), d)
	default:
		d := finding(causeBadKey, c.failed(failed.BadKey)+" for a key that could not be read.",
			"The callers' errors name the cause: a malformed indices header, fields that cannot be read, or a shard that cannot be made.")
		return endedIf(c.refusalsHaveEnded(routing.CauseBadKey), d)
	}
}

// refusedOtherwise names any cause that has no check of its own, such as those
// of aimed calls.
func refusedOtherwise(c *channel) *diagnosis {
	failures := c.recentFailures
	commonest := slices.MaxFunc(failures, func(a, b count) int { return cmp.Compare(a.N, b.N) })
	if !c.isNotableFailure(commonest.N) {
		return nil
	}
	d := finding(causeUnavailable, fmt.Sprintf(`%s with the cause "%s".`, c.failed(commonest.N), commonest.Label()),
		"The callers' errors say more.")
	return endedIf(c.refusalsHaveEnded(routing.Cause(slices.Index(failures, commonest))), d)
}

// callsWithoutKey finds nothing if retries and boundedLoad diverted more calls than had no key.
func callsWithoutKey(c *channel) *diagnosis {
	calls := c.RecentPicks
	keyless := calls[routing.ReasonNoKey]
	if calls.routed() < minCalls || fraction(keyless, calls.routed()) < notableShare || keyless < pushedAway(calls) {
		return nil
	}
	return noKey(c)
}

func noKey(c *channel) *diagnosis {
	ended := c.reasonHasEnded(routing.ReasonNoKey)
	have := tense(ended, "have", "had")
	effect := "they " + have + " no affinity to any backend"
	if c.fleet.Default.OnMissingKey == routing.MissingKeyHash {
		effect = "they all " + tense(ended, "go", "went") + " to the owner of the empty key"
	}
	return endedIf(ended, finding(causeNoKey,
		fmt.Sprintf("%s of recent attempts %s no key, so %s.", c.shareOf(routing.ReasonNoKey), have, effect),
		c.noKeyRemedy()+` With "onMissingKey": "fail", those that do not get an error.`))
}

func divertedCalls(c *channel) *diagnosis {
	if fraction(pushedAway(c.RecentPicks), c.RecentPicks.routed()) < notableShare {
		return nil
	}
	return whyPushedAway(c, c.RecentPicks)
}

// pushedAway counts the diverted picks whose owner was up.
func pushedAway(p picks) uint64 { return p.Diverted() - p[routing.ReasonFailover] }

func whyPushedAway(c *channel, p picks) *diagnosis {
	if p[routing.ReasonRetry] >= p[routing.ReasonOverflow] {
		ended := c.reasonHasEnded(routing.ReasonRetry)
		return endedIf(ended, finding(causeRetry,
			fmt.Sprintf("Calls %s diverted by retries: %s of attempts went elsewhere after failing on their owner.",
				tense(ended, "are being", "were"), c.shareOf(routing.ReasonRetry)),
			"Look in the servers' logs for a backend that is connected but fails its calls."))
	}
	ended := c.reasonHasEnded(routing.ReasonOverflow)
	summary := fmt.Sprintf("Calls %s diverted by boundedLoad: %s found their owner at its bound.",
		tense(ended, "are being", "were"), c.shareOf(routing.ReasonOverflow))
	if len(c.HotKeys) > 0 {
		summary += fmt.Sprintf(" The busiest key, %s, made about %s of recent attempts with a key.",
			c.HotKeys[0].quoted(), percent(c.HotKeys[0].Share))
	}
	return endedIf(ended, finding(causeOverflow, summary,
		"Look for a hot key or a slow backend. A larger factor keeps more calls on their owners."))
}

// withOverflow adds to a finding about load how much of it boundedLoad has moved.
func withOverflow(load check) check {
	return func(c *channel) *diagnosis {
		d := load(c)
		overflowed := fraction(c.RecentPicks[routing.ReasonOverflow], c.RecentPicks.routed())
		if d != nil && d.Cause != causeOverflow && overflowed >= notableShare {
			d.Summary += fmt.Sprintf(" Under boundedLoad, %s of recent attempts overflowed to other backends.", percent(overflowed))
		}
		return d
	}
}

func (c *channel) shareOf(reason routing.Reason) string {
	return percent(fraction(c.RecentPicks[reason], c.RecentPicks.routed()))
}

func (c *channel) failedShare(failures uint64) float64 {
	return fraction(failures, c.recentFailures.Total()+c.RecentPicks.Total())
}

func (c *channel) isNotableFailure(failures uint64) bool {
	return c.failedShare(failures) >= notableShare
}

// failed is a clause that counts some recent failures. A call that is retried
// makes several attempts, and a pick cannot tell them from calls.
func (c *channel) failed(failures uint64) string {
	return fmt.Sprintf("%s failed (%s of recent ones)", plural(failures, "attempt"), percent(c.failedShare(failures)))
}
