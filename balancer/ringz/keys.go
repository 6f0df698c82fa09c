package ringz

import "slices"

const (
	// A hot key has hotKeyFactor times the calls of the typical other key.
	hotKeyFactor = 3
	// Keys cannot be too few until they repeat.
	minCallsPerKey = 3
	// Keys beyond those that make nearlyAll of the calls are too rare to spread load.
	nearlyAll = 0.9
	// callsPerSample is how thinly the policy samples hot keys.
	callsPerSample = 16
)

// explainKeys says why a backend's keys draw more calls than its share of a ring.
func (e evidence) explainKeys(b backend, share float64) diagnosis {
	if key, ok := e.hotKeyOf(b, share); ok {
		return oneHotKey(e.channel, b, key)
	}
	// Keys are too few when that many, all equally busy, could fall so by chance.
	keys := e.busyKeys()
	if keys > 0 && e.RecentPicks.keyed() >= minCallsPerKey*uint64(keys) &&
		!beyondChance(float64(b.RecentPicks.Owner)/e.demand, share, float64(keys), len(e.Backends)) {
		return fewKeys(e.channel, b, keys)
	}
	return unevenKeys(e.channel, b)
}

// hotKeyOf returns a backend's busiest key, if it stands out from the others
// and explains why the backend draws more calls than its share of a ring.
func (e evidence) hotKeyOf(b backend, share float64) (hotKey, bool) {
	i := slices.IndexFunc(e.HotKeys, func(k hotKey) bool { return k.Owner == b.ID })
	if i < 0 || e.DistinctKeys < 2 {
		return hotKey{}, false
	}
	key, distinct := e.HotKeys[i], float64(e.DistinctKeys)
	// Only a third, because a small sample can miss much of a key's share.
	explainsExcess := key.Share >= (float64(b.RecentPicks.Owner)/e.demand-share)/3

	// The typical other key is that of a random other call, so that a tail of
	// rare keys does not make each of a few equal ones look hot.
	squares := 0.0
	for _, other := range slices.Concat(e.HotKeys[:i], e.HotKeys[i+1:]) {
		squares += other.Share * other.Share
	}
	rest := 1 - key.Share
	standsOut := key.Share*rest >= hotKeyFactor*max(squares, rest*rest/(distinct-1)) &&
		beyondChance(key.Share, 1/distinct, float64(e.RecentPicks.keyed())/callsPerSample, e.DistinctKeys)
	return key, explainsExcess && standsOut
}

// busyKeys counts the distinct keys, less any long tail of rare ones.
func (e evidence) busyKeys() int {
	covered := 0.0
	for i, key := range e.HotKeys {
		if covered += key.Share; covered >= nearlyAll && 2*(i+1) < e.DistinctKeys {
			return i + 1
		}
	}
	return e.DistinctKeys
}
