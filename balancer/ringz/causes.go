package ringz

import (
	"fmt"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ring"
)

// A diagnosis says in a sentence how load is spread and why, and what to do.
// Only the spelling of Cause is promised.
type diagnosis struct {
	Cause   cause  `json:"cause"`
	Summary string `json:"summary"`
	Remedy  string `json:"remedy"`
}

type cause string

const (
	causeNone         cause = "none"
	causeTooFewCalls  cause = "tooFewCalls"
	causeUnavailable  cause = "unavailable"
	causeFewKeys      cause = "fewKeys"
	causeHotKey       cause = "hotKey"
	causeUnevenKeys   cause = "unevenKeys"
	causeLopsidedRing cause = "lopsidedRing"
	causeFailover     cause = "failover"
	causeRetry        cause = "retry"
	causeOverflow     cause = "overflow"
	causeNoKey        cause = "noKey"
	causeBadKey       cause = "badKey"
)

const (
	downRemedy      = "Restore what is down, or take it out of the resolver's list."
	recoveredRemedy = "If this keeps happening, see the backends' last errors."
	noKeyRemedy     = "Check that callers set the key where the config looks for it."
)

func even(busiest backend) diagnosis {
	if busiest.Load < unevenLoad {
		return diagnosis{causeNone, fmt.Sprintf("Load is even: the busiest backend has %.2f times its fair share.", busiest.Load), ""}
	}
	return diagnosis{
		causeNone,
		fmt.Sprintf("Load is as even as this ring and this many calls allow: the busiest backend has %.2f times its fair share.", busiest.Load),
		"Chance explains that much. If it lasts and matters, more replicas would make the ring more even.",
	}
}

func tooFewCalls(c *channel) diagnosis {
	return diagnosis{
		causeTooFewCalls,
		fmt.Sprintf("It is too early to judge: %s over %s.", plural(c.RecentPicks.Total, "recent call"), plural(len(c.Backends), "backend")),
		"",
	}
}

func nothingUp(c *channel) diagnosis {
	if len(c.Backends) == 0 {
		return diagnosis{causeUnavailable, "The channel has no backends.", "Check the target, and what its resolver lists."}
	}
	return diagnosis{causeUnavailable, "Every backend is down.", "See the backends' last errors."}
}

func ownersDown(down []backend) diagnosis {
	if len(down) == 0 {
		return diagnosis{causeUnavailable, `A backend that is now back lost its calls while it was down, because failover is "none".`, recoveredRemedy}
	}
	return diagnosis{
		causeUnavailable,
		fmt.Sprintf(`Calls for %s of the ring have nowhere to go, because %s down and failover is "none".`, percent(ringShareOf(down)), subject(down)),
		downRemedy,
	}
}

func downButUnused(down []backend) diagnosis {
	return diagnosis{
		causeFailover,
		fmt.Sprintf("%s down, with %s of the ring, though no recent call has been diverted yet.", subject(down), percent(ringShareOf(down))),
		downRemedy,
	}
}

func fewKeys(c *channel, b backend, keys int) diagnosis {
	which := "distinct keys"
	if keys < c.DistinctKeys {
		which = "keys behind nearly all calls"
	}
	remedy := "Hash on something with more values, such as the user in place of the tenant. More replicas will not help."
	if len(c.HotKeys) > 0 && c.HotKeys[0].Share >= nearlyAll {
		remedy = fmt.Sprintf("Check that callers mean to send the key %s. %s", c.HotKeys[0].quoted(), remedy)
	}
	return diagnosis{
		causeFewKeys,
		fmt.Sprintf("There are too few %s, about %s for %s, so %s.", which, commas(keys), plural(len(c.Backends), "backend"), overload(b)),
		remedy,
	}
}

func oneHotKey(c *channel, b backend, k hotKey) diagnosis {
	return diagnosis{
		causeHotKey,
		fmt.Sprintf("One hot key, %s, makes about %s of the calls with a key, so %s.", k.quoted(), percent(k.Share), overload(b)),
		"Split or cache that key" + spillAdvice(c) + " More replicas will not help.",
	}
}

func unevenKeys(c *channel, b backend) diagnosis {
	d := diagnosis{
		causeUnevenKeys,
		fmt.Sprintf("The keys are uneven: %s, which is more than the ring explains.", overload(b)),
		`Set "hotKeys": true to tell whether one key is hot or there are too few.`,
	}
	if c.Config.HotKeys {
		d.Remedy = "No one key stands out so far. See which hot keys that backend owns, and split them" + spillAdvice(c)
	}
	return d
}

func lopsidedRing(c *channel, b backend, on ringShare) diagnosis {
	which, remedy := "The ring", "Raise replicas on every client at once, which moves keys; ringctl shares says how many it takes."
	if on.replicas != c.Config.Replicas {
		which = "A method's own ring"
	}
	if on.replicas >= ring.DefaultReplicas {
		remedy = "Run ringctl shares: it finds backends that share points, and says how many replicas would even the ring."
	}
	return diagnosis{
		causeLopsidedRing,
		fmt.Sprintf("%s is lopsided: with %s, %s owns %s of it where %s would be fair.",
			which, plural(on.replicas, "replica"), b.ID.Short(), percent(on.share), percent(b.FairShare)),
		remedy,
	}
}

// diverted names the commonest reason for diversion in p.
func diverted(c *channel, p picks) diagnosis {
	all := c.RecentPicks
	switch max(p.Failover, p.Retry, p.Overflow) {
	case p.Failover:
		return failedOver(c)
	case p.Retry:
		return diagnosis{
			causeRetry,
			fmt.Sprintf("Calls are being diverted by retries: %s of attempts went elsewhere after failing on their owner.", percent(fraction(all.Retry, all.Total))),
			"Look in the servers' logs for a backend that is connected but fails its calls.",
		}
	default:
		return diagnosis{
			causeOverflow,
			fmt.Sprintf("Calls are being diverted by boundedLoad: %s found their owner at its bound.", percent(fraction(all.Overflow, all.Total))),
			"Look for a hot key or a slow backend. A larger factor keeps more calls on their owners.",
		}
	}
}

func failedOver(c *channel) diagnosis {
	share := percent(fraction(c.RecentPicks.Failover, c.RecentPicks.Total))
	down := c.Down()
	if len(down) == 0 {
		return diagnosis{
			causeFailover,
			fmt.Sprintf("Calls were diverted from a failed backend that is now back: %s of recent calls went past their owner.", share),
			recoveredRemedy,
		}
	}
	return diagnosis{
		causeFailover,
		fmt.Sprintf("Calls are being diverted from a failed backend: %s down, and %s of recent calls went past their owner.", subject(down), share),
		downRemedy,
	}
}

func noKey(c *channel, share float64) diagnosis {
	effect := "they have no affinity to any backend"
	if c.Config.OnMissingKey == "hash" {
		effect = "they all go to the owner of the empty key"
	}
	return diagnosis{
		causeNoKey,
		fmt.Sprintf("%s of recent calls have no key, so %s.", percent(share), effect),
		noKeyRemedy + ` With "onMissingKey": "fail", those that do not get an error.`,
	}
}

func refusedForKey(failed consistenthash.FailedPicks, calls uint64) diagnosis {
	count := func(n uint64) string {
		return fmt.Sprintf("%s failed, %s of recent ones,", plural(n, "call"), percent(fraction(n, calls)))
	}
	if failed.MissingKey >= failed.BadKey {
		return diagnosis{causeNoKey, count(failed.MissingKey) + " for having no key.", noKeyRemedy}
	}
	return diagnosis{
		causeBadKey,
		count(failed.BadKey) + " for a key that could not be read.",
		"The callers' errors name the cause: a malformed indices header, or fields that cannot be read.",
	}
}

func ringShareOf(backends []backend) (share float64) {
	for _, b := range backends {
		share += b.RingShare
	}
	return share
}

func (k hotKey) quoted() string {
	if k.Truncated {
		k.Key += "…"
	}
	return `"` + k.Key.String() + `"`
}

// spillAdvice ends a sentence that advises on busy keys.
func spillAdvice(c *channel) string {
	if bound := c.Config.BoundedLoad; bound != nil && !bound.Off {
		return "; boundedLoad acts only on a backend with minInFlight calls in flight."
	}
	return ", or set boundedLoad to let calls spill to the next backends."
}

func overload(b backend) string {
	return fmt.Sprintf("%s has %.1f times its fair share", b.ID.Short(), b.Load)
}

// subject names some backends, with the verb that agrees.
func subject(backends []backend) string {
	if len(backends) == 1 {
		return backends[0].ID.Short() + " is"
	}
	return fmt.Sprintf("%s and %s are", backends[0].ID.Short(), plural(len(backends)-1, "other"))
}
