package traffic

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/grpchash/grpchash/internal/routing"
)

const (
	// SampleOneIn is how many uses of keys there are for each that is sampled.
	SampleOneIn = 16
	// MaxHotKeys is the most keys that [HotKeys] lists.
	MaxHotKeys = 20

	maxKeyBytes = 64
	// A key seen fewer times than this is more likely chance than heat.
	minSamples = 4
	// A key has stopped once it has missed this many samples in a row that its share
	// would have brought. Chance does that less than once in 100,000 times.
	missesToStop = 12

	// A key is kept if it has over a fifth of the samples in its group, which
	// for one hot key among many is about 0.1% of all samples.
	groups    = 256
	groupSize = 4
)

// A KeySummary tells, in about 170 kB, which keys are the busiest and how many
// differ. Recording never blocks or allocates. Its zero value is ready for use.
type KeySummary struct {
	distinct distinctCounter

	mu      sync.Mutex
	samples uint64
	// Each group is a Misra-Gries summary of the hashes that fall to it.
	groups [groups][groupSize]candidate
}

type candidate struct {
	hash      uint32
	length    uint8
	truncated bool
	credit    uint64 // Misra-Gries count; zero frees the place
	hits      uint64 // samples since the key took the place
	lastHit   uint64 // the number of its latest sample
	use       Use    // the commonest, if most samples share one
	useVotes  uint64 // its lead in a Boyer-Moore vote
	text      [maxKeyBytes]byte
}

// A Use is how a call with some key was routed.
type Use struct {
	Method string        // the name of the rule
	Shard  routing.Shard // zero for none
	Owner  string        // the key's first owner under those
}

// Record notes one use of the key made by joining parts. Keys with the same
// hash count as one.
func (s *KeySummary) Record(hash uint32, parts []string, use Use) {
	s.distinct.add(hash)
	// Dropping a sample under contention favours no key.
	if rand.Uint32()%SampleOneIn == 0 && s.mu.TryLock() {
		s.sampleLocked(hash, parts, use)
		s.mu.Unlock()
	}
}

func (s *KeySummary) sampleLocked(hash uint32, parts []string, use Use) {
	s.samples++
	group := &s.groups[hash%groups]
	var free *candidate
	for i := range group {
		if c := &group[i]; c.hits > 0 && c.hash == hash {
			c.credit++
			c.hits++
			c.lastHit = s.samples
			c.voteFor(use)
			return
		} else if c.credit == 0 {
			free = c
		}
	}
	if free == nil {
		for i := range group {
			group[i].credit--
		}
		return
	}
	*free = candidate{hash: hash, credit: 1, hits: 1, lastHit: s.samples, use: use, useVotes: 1}
	for _, part := range parts {
		n := copy(free.text[free.length:], part)
		free.length += uint8(n)
		free.truncated = free.truncated || n < len(part)
	}
}

func (c *candidate) voteFor(use Use) {
	if c.useVotes == 0 {
		c.use = use
	}
	if c.use == use {
		c.useVotes++
	} else {
		c.useVotes--
	}
}

// A HotKey is one of the busiest.
type HotKey struct {
	Key       string
	Truncated bool
	Use
	Share float64
	// Stopped says that too many picks have passed without the key for it still to be this busy.
	Stopped bool
}

// HotKeys takes summaries from the oldest to the newest. It returns their busiest
// keys, busiest first, and an estimate of how many distinct keys they saw.
func HotKeys(summaries ...*KeySummary) (busiest []HotKey, distinct int) {
	var samples uint64
	var counters []*distinctCounter
	merged := make(map[uint32]candidate)
	for _, s := range summaries {
		counters = append(counters, &s.distinct)
		samples += s.mergeInto(merged, samples)
	}
	for _, c := range merged {
		if c.hits >= minSamples {
			share := float64(c.hits) / float64(samples)
			stopped := float64(samples-c.lastHit)*share >= missesToStop
			busiest = append(busiest, HotKey{string(c.text[:c.length]), c.truncated, c.use, share, stopped})
		}
	}
	slices.SortFunc(busiest, func(a, b HotKey) int { return cmp.Or(cmp.Compare(b.Share, a.Share), strings.Compare(a.Key, b.Key)) })
	return busiest[:min(len(busiest), MaxHotKeys)], estimateUnion(counters)
}

func (s *KeySummary) mergeInto(merged map[uint32]candidate, earlierSamples uint64) (samples uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for g := range s.groups {
		for _, c := range s.groups[g] {
			if c.hits > 0 {
				c.hits += merged[c.hash].hits
				c.lastHit += earlierSamples
				merged[c.hash] = c
			}
		}
	}
	return s.samples
}
