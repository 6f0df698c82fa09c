package ringz

import (
	"fmt"
	"slices"

	"github.com/grpchash/grpchash/internal/routing"
)

const (
	// A hot key has hotKeyFactor times the calls of the typical other key.
	hotKeyFactor = 3
	// Keys cannot be too few until they repeat.
	minCallsPerKey = 3
	// With more keys than this for each backend, chance moves its load by under a tenth.
	enoughKeysEach = 100
	// Keys beyond those that make nearlyAll of the calls are too rare to spread load.
	nearlyAll = 0.9
)

// busiestKey returns the backend's busiest key, if that stands out from the others and explains the excess.
func (o overload) busiestKey() *hotKey {
	c := o.c
	i := slices.IndexFunc(c.HotKeys, func(k hotKey) bool { return slices.Contains(k.goesTo, o.b.index) })
	// Only a third, because a small sample can miss much of a key's share.
	if i < 0 || c.allOwnEveryKey() || c.HotKeys[i].Share < o.excess()/3 || !standsOut(c, c.HotKeys[i].Share) {
		return nil
	}
	return &c.HotKeys[i]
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

func (o overload) hotKey() *finding {
	key := o.busiestKey()
	if key == nil {
		return nil
	}
	which := "One hot key, " + key.quoted()
	if key.shard != nil {
		which = fmt.Sprintf(`In the shard of "%s", one hot key, %s`, key.Tenant.Short(), key.quoted())
	}
	remedy := "Cache or split that key, or let its calls spread with several owners or boundedLoad."
	if o.c.fleet.BoundsLoad {
		remedy = "Cache or split that key; boundedLoad acts only on a backend with minInFlight calls in flight."
	}
	summary := fmt.Sprintf("%s, made about %s of the attempts with a key, and %s.", which, percent(key.Share), o.timesFair())
	return warning(causeHotKey, min(key.Share, o.excess()), summary, remedy+" See docs/hot-keys.md.").overIf(key.Stopped)
}

// exceedsPlan reports whether the backend's own keys brought it more calls than its place
// on the ring explains. Retries of its failed attempts would too, and so would some outages.
func (o overload) exceedsPlan() bool {
	expected := o.planned
	if len(o.c.resting()) > 0 && !o.b.Resting {
		// The calls that avoid resting owners are shared among the others, though not quite evenly.
		expected = min(unevenLoad*o.planned/max(1-ringShareOf(o.c.resting()), o.planned), 1)
	}
	// Keys and ring can overload a backend together when neither would alone.
	matters := o.got >= unevenLoad*o.planned || o.got-o.planned >= o.planned-o.fair
	// A sampled plan adds its own noise to that of the calls.
	draws := 1 / (1/float64(o.c.RecentPicks.keyed()) + 1/o.plan.Samples)
	return matters && o.planned > 0 && beyondChance(o.got, expected, draws, len(o.c.Backends)) &&
		!o.b.RecentResults().IsNotable() && !o.c.outageMovedOwnKeys()
}

// mayBeFromShards reports whether enough calls were in shards to explain the overload.
func (o overload) mayBeFromShards() bool {
	key := o.busiestKey()
	return o.c.shareInShards() >= o.excess()/2 && (key == nil || key.shard != nil) && o.exceedsPlan()
}

func (c *channel) shareInShards() float64 {
	return min(fraction(c.report.Recent.InShards, c.RecentPicks.routed()), 1)
}

// busyShards has no remedy, since shards are meant to keep a tenant's load on a few backends.
func (o overload) busyShards() *finding {
	if !o.mayBeFromShards() {
		return nil
	}
	excess := 0.0
	for _, other := range o.c.overloads {
		if other.mayBeFromShards() {
			excess += other.excess()
		}
	}
	summary := fmt.Sprintf("%s of recent attempts were calls in shards, which keep each tenant on a few backends. %s.",
		percent(o.c.shareInShards()), o.timesFair())
	return warning(causeShards, excess, summary, "")
}

// unevenKeys is for an excess of the backend's own keys that no one key or shard explains.
func (o overload) unevenKeys() *finding {
	c, keys, excess := o.c, busyKeys(o.c), o.got-o.planned
	if o.busiestKey() != nil || o.mayBeFromShards() || !o.exceedsPlan() {
		return nil
	}
	if c.allOwnEveryKey() {
		return warning(causeUnevenOwners, excess, fmt.Sprintf("Every backend owns every key, so keys are not why %s.", o.timesFair()), "")
	}
	repeat := keys > 0 && c.RecentPicks.keyed() >= minCallsPerKey*uint64(keys)
	if repeat && !beyondChance(o.got, o.planned, float64(keys), len(c.Backends)) {
		return o.fewKeys(keys)
	}
	remedy := ""
	if !c.fleet.Default.HotKeys {
		remedy = `Set "hotKeys": true to see the busiest keys.`
	}
	summary := fmt.Sprintf("Load was uneven: %s, where the ring would give it %.1f times.", o.timesFair(), o.planned/o.fair)
	if c.fleet.MostOwners > 1 {
		summary += " The cause may not be the keys, since calls also avoid owners that are slow or busy."
	}
	return warning(causeUnevenKeys, excess, summary, remedy)
}

// fewKeys is for keys that could fall as they did by chance, if all were equally busy.
func (o overload) fewKeys(keys int) *finding {
	c := o.c
	if float64(keys)*o.fair > enoughKeysEach {
		return nil
	}
	which := "distinct keys"
	if keys < c.DistinctKeys {
		which = "keys behind nearly all calls"
	}
	remedy := "Hash on something with more values, such as the user in place of the tenant."
	if len(c.HotKeys) > 0 && c.HotKeys[0].Share >= nearlyAll {
		remedy = fmt.Sprintf("Check that callers mean to send the key %s. %s", c.HotKeys[0].quoted(), remedy)
	}
	summary := fmt.Sprintf("There were too few %s, about %s for %s, so %s.",
		which, commas(keys), plural(len(c.Backends), "backend"), o.timesFair())
	return warning(causeFewKeys, o.got-o.planned, summary, remedy)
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

func (c *channel) allOwnEveryKey() bool {
	present := len(c.Backends) - c.fleet.Counts.Joining()
	return !slices.ContainsFunc(c.fleet.Rules, func(r routing.Rule) bool { return r.Owners == 1 || r.Owners < present })
}
