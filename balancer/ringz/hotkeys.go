package ringz

import (
	"slices"

	"github.com/grpchash/grpchash/balancer/internal/forecast"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/traffic"
)

type hotKey struct {
	Key       text `json:"key"`
	Truncated bool `json:"truncated"`
	Owner     text `json:"owner"`
	// Method names an entry of "methods" under which the key has that owner, if
	// the top level would give it another.
	Method  text    `json:"method"`
	Share   float64 `json:"share"`
	Stopped bool    `json:"stopped"`

	goesTo []int // the backends that its calls may reach now
}

// hotKeysOf leaves out the keys that sampling noise could have put on the list,
// unless the list has room for every key there is.
func hotKeysOf(c *channel) []hotKey {
	keys := []hotKey{}
	for _, k := range c.snapshot.HotKeys {
		if c.DistinctKeys <= traffic.MaxHotKeys || c.isBusyBeyondChance(k.Share) {
			key := hotKey{Key: text(k.Key), Truncated: k.Truncated, Owner: text(k.Owner), Share: k.Share, Stopped: k.Stopped}
			key.locate(c)
			keys = append(keys, key)
		}
	}
	return keys
}

func (c *channel) isBusyBeyondChance(keyShare float64) bool {
	return excessive(keyShare, 1/float64(c.DistinctKeys), float64(c.RecentPicks.keyed())/traffic.SampleOneIn, c.DistinctKeys)
}

// locate works out which settings the key was used with, from its owner.
func (k *hotKey) locate(c *channel) {
	owner := c.fleet.IndexOf(string(k.Owner))
	if k.Truncated {
		k.goesTo = []int{owner} // What is left of the key has another hash.
		return
	}
	for i := range slices.Backward(c.fleet.Rules) {
		rule := &c.fleet.Rules[i]
		d, choices := forecast.Decide(c.fleet, rule, rule.Hash(string(k.Key)), routing.Call{IgnoreLoad: true, IdleIsReady: true})
		if d.Owner == owner {
			k.Method = text(rule.Name)
			k.goesTo = append(k.goesTo, choices...)
		}
	}
	if k.goesTo == nil {
		k.goesTo = []int{owner} // It was used in a shard.
	}
}

func (k hotKey) quoted() string {
	if k.Truncated {
		k.Key += "…"
	}
	return `"` + k.Key.String() + `"`
}
