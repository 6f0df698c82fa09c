package ringz

import (
	"fmt"
	"slices"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
	"github.com/grpchash/grpchash/internal/traffic"
)

func refusedWithoutKey(c *channel) *finding {
	r, notable := c.rateOf(func(p traffic.Period) uint64 { return p.Failures.MissingKey }, notableRefusals)
	if !notable {
		return nil
	}
	return failure(causeNoKey, r.share(), fmt.Sprint(r, " failed for having no key."), c.howToGiveKey()).overIf(r.over)
}

func refusedForBadKey(c *channel) *finding {
	r, notable := c.rateOf(func(p traffic.Period) uint64 { return p.Failures.BadKey }, notableRefusals)
	if !notable {
		return nil
	}
	summary := fmt.Sprintf("%v failed for a key that could not be read. The last error was: %s.", r, text(c.report.LastBadKey).Long())
	return failure(causeBadKey, r.share(), summary, "").overIf(r.over)
}

func refusedAims(c *channel) *finding {
	r, notable := c.rateOf(func(p traffic.Period) uint64 { return p.Failures.UnknownBackend + p.Failures.BackendDown }, notableRefusals)
	if !notable {
		return nil
	}
	summary := fmt.Sprint(r, " failed because they were aimed at a backend that is down or not listed.")
	return failure(causeUnavailable, r.share(), summary, "The callers' errors name the backend.").overIf(r.over)
}

func callsWithoutKey(c *channel) *finding {
	r, notable := c.rateOfReason(routing.ReasonNoKey)
	if !notable {
		return nil
	}
	effect := "they had no affinity to any backend"
	if c.fleet.Default.OnMissingKey == routing.MissingKeyHash {
		effect = "they all went to the owner of the empty key"
	}
	return warning(causeNoKey, r.share(), fmt.Sprintf("%v had no key, so %s.", r, effect), c.howToGiveKey()).overIf(r.over)
}

// howToGiveKey names the header or fields that the config reads. Picks are not counted
// by method, so it can only say that some methods read others.
func (c *channel) howToGiveKey() string {
	how := rpc.HowToGiveKey(c.fleet.Default)
	remedy := "Callers must " + text(how).Long() + "."
	if slices.ContainsFunc(c.fleet.Rules, func(r routing.Rule) bool { return rpc.HowToGiveKey(&r) != how }) {
		remedy += " Some methods read the key elsewhere, as the config below shows."
	}
	return remedy
}

func retries(c *channel) *finding {
	r, notable := c.rateOfReason(routing.ReasonRetry)
	if !notable {
		return nil
	}
	// The counts do not tell a retry from a hedge.
	const retried, hedged = "retries that went elsewhere after failing on their owner", "hedges that went elsewhere because their owner was late"
	what := retried
	if c.fleet.Hedges && c.fleet.RetriesElsewhere {
		what = retried + ", or " + hedged
	} else if c.fleet.Hedges {
		what = hedged
	}
	return warning(causeRetry, r.share(), fmt.Sprintf("%v were %s.", r, what), "").overIf(r.over)
}

func overflow(c *channel) *finding {
	r, notable := c.rateOfReason(routing.ReasonOverflow)
	if !notable {
		return nil
	}
	summary := fmt.Sprint(r, " were diverted by boundedLoad, because their owner was at its bound.")
	if len(c.HotKeys) > 0 {
		summary += fmt.Sprintf(" The busiest key, %s, made about %s of recent attempts with a key.",
			c.HotKeys[0].quoted(), percent(c.HotKeys[0].Share))
	}
	return warning(causeOverflow, r.share(), summary, "").overIf(r.over)
}
