package ringz

import (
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
	Method text `json:"method"`
	// Tenant and ShardSize name the shard in which most of its calls were made, if any.
	Tenant    text    `json:"tenant"`
	ShardSize int     `json:"shardSize"`
	Share     float64 `json:"share"`
	Stopped   bool    `json:"stopped"`

	shard  *routing.Shard
	goesTo []int // the backends that its calls may reach now
}

// hotKeysOf leaves out the keys that sampling noise could have put on the list,
// unless the list has room for every key there is.
func hotKeysOf(c *channel) []hotKey {
	keys := []hotKey{}
	for _, k := range c.report.HotKeys {
		if c.DistinctKeys <= traffic.MaxHotKeys || c.isBusyBeyondChance(k.Share) {
			key := hotKey{Key: text(k.Key), Truncated: k.Truncated, Owner: text(k.Owner), Share: k.Share, Stopped: k.Stopped}
			key.locate(c, k.Use)
			keys = append(keys, key)
		}
	}
	return keys
}

func (c *channel) isBusyBeyondChance(keyShare float64) bool {
	return excessive(keyShare, 1/float64(c.DistinctKeys), float64(c.RecentPicks.keyed())/traffic.SampleOneIn, c.DistinctKeys)
}

// locate works out where the key's calls go.
func (k *hotKey) locate(c *channel, use traffic.Use) {
	if use.Shard.Size > 0 {
		k.Tenant, k.ShardSize, k.shard = text(use.Shard.Tenant), use.Shard.Size, &use.Shard
	}
	owner := c.fleet.IndexOf(use.Owner)
	if k.Truncated {
		k.goesTo = []int{owner} // What is left of the key has another hash.
		return
	}
	call := routing.Call{IgnoreLoad: true, IdleIsReady: true}
	call.Confine(k.shard)
	decide := func(rule *routing.Rule) (routing.Decision, []int) {
		return forecast.Decide(c.fleet, rule, rule.Hash(string(k.Key)), call)
	}
	_, k.goesTo = decide(c.fleet.ForMethod(use.Method))
	if d, _ := decide(c.fleet.Default); d.Owner != owner {
		k.Method = text(use.Method)
	}
}

func (k hotKey) quoted() string {
	if k.Truncated {
		k.Key += "…"
	}
	return `"` + k.Key.String() + `"`
}
