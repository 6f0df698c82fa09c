package ringz

import (
	"fmt"
	"slices"
)

const (
	// A hot key has hotKeyFactor times the calls of the typical other key.
	hotKeyFactor = 3
	// Keys cannot be too few until they repeat.
	minCallsPerKey = 3
	// Keys beyond those that make nearlyAll of the calls are too rare to spread load.
	nearlyAll = 0.9
)

func hotKeyOnAnyBackend(c *channel) *diagnosis {
	return firstOngoing(c.overloaded(), func(b backend) *diagnosis { return hotKeyOn(c, b, b.TrafficShare-b.FairShare) })
}

// hotKeyOn names a backend's busiest key, if it stands out from the others and
// explains the backend's excess share of calls.
func hotKeyOn(c *channel, b backend, excess float64) *diagnosis {
	i := slices.IndexFunc(c.HotKeys, func(k hotKey) bool { return slices.Contains(k.goesTo, b.index) })
	// Only a third, because a small sample can miss much of a key's share.
	if i < 0 || c.allOwnEveryKey() || c.HotKeys[i].Share < excess/3 || !standsOut(c, c.HotKeys[i].Share) {
		return nil
	}
	key := c.HotKeys[i]
	b.cooled = b.cooled || key.Stopped
	return endedIf(b.cooled, finding(causeHotKey,
		fmt.Sprintf("One hot key, %s, %s about %s of the attempts with a key, so %s.",
			key.quoted(), tense(b.cooled, "makes", "made"), percent(key.Share), b.timesFair()),
		"Split or cache that key"+spillAdvice(c)+" A larger ring will not help."))
}

// standsOut compares a key's share with that of the key of a random other call, so that a
// tail of rare keys does not make each of a few equal ones look hot.
func standsOut(c *channel, share float64) bool {
	squares := -share * share
	for _, key := range c.report.HotKeys {
		squares += key.Share * key.Share
	}
	rest := 1 - share
	return c.DistinctKeys > 1 && c.isBusyBeyondChance(share) &&
		share*rest >= hotKeyFactor*max(squares, rest*rest/float64(c.DistinctKeys-1))
}

// fewKeys finds that so few keys, all equally busy, could fall this way by chance.
func (o overload) fewKeys() *diagnosis {
	c, keys := o.c, busyKeys(o.c)
	if keys == 0 || o.keyed < minCallsPerKey*float64(keys) || beyondChance(o.got, o.planned, float64(keys), len(c.Backends)) {
		return nil
	}
	which := "distinct keys"
	if keys < c.DistinctKeys {
		which = "keys behind nearly all calls"
	}
	remedy := "Hash on something with more values, such as the user in place of the tenant. A larger ring will not help."
	if len(c.HotKeys) > 0 && c.HotKeys[0].Share >= nearlyAll {
		remedy = fmt.Sprintf("Check that callers mean to send the key %s. %s", c.HotKeys[0].quoted(), remedy)
	}
	return finding(causeFewKeys,
		fmt.Sprintf("There %s too few %s, about %s for %s, so %s.",
			tense(o.b.cooled, "are", "were"), which, commas(keys), plural(len(c.Backends), "backend"), o.b.timesFair()),
		remedy)
}

// busyKeys counts the distinct keys, less any long tail of rare ones.
func busyKeys(c *channel) int {
	covered := 0.0
	for i, key := range c.report.HotKeys {
		covered += key.Share
		if covered >= nearlyAll && 2*(i+1) < c.DistinctKeys {
			return i + 1
		}
	}
	return c.DistinctKeys
}

func (o overload) unevenKeys() *diagnosis {
	remedy := `Set "hotKeys": true to tell whether one key is hot or there are too few.`
	if o.c.fleet.Default.HotKeys {
		remedy = "No one key stands out so far. See which hot keys that backend owns, and split them" + spillAdvice(o.c)
	}
	if !o.c.IsRingHash() {
		remedy += " If callers use shards, a busy tenant looks the same."
	}
	return finding(causeUnevenKeys,
		fmt.Sprintf("The keys %s uneven: %s, which is more than the ring explains.", tense(o.b.cooled, "are", "were"), o.b.timesFair()),
		remedy)
}

// spillAdvice ends a sentence that advises on busy keys.
func spillAdvice(c *channel) string {
	if c.fleet.Default.BoundedLoad.On {
		return "; boundedLoad acts only on a backend with minInFlight calls in flight."
	}
	return ", or set boundedLoad to let calls spill to the next backends."
}
