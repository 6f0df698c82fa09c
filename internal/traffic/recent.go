package traffic

import (
	"slices"
	"sync/atomic"
	"time"
)

// Tick is how often [Recent.Advance] is to be called.
const Tick = 5 * time.Second

const ticksPerMinute = int(time.Minute / Tick)

// A window lasts a minute, and on a quiet channel runs on until it has enough
// picks to judge by.
const (
	windowMinPicks           = 10_000
	windowMinPicksPerBackend = 200
)

// A short window tells only whether something still goes on, so it needs fewer
// picks. After a minute, one is enough.
const (
	shortMinTicks           = ticksPerMinute / 4
	shortMinPicks           = 500
	shortMinPicksPerBackend = 100
)

// mostMarks covers two minutes of a channel that is in use.
const mostMarks = 2 * ticksPerMinute

// Recent remembers how a channel's counts stood a little while ago. Totals would
// blame a backend for last week's outage. A copy is not changed by Advance.
type Recent struct {
	older, newer           window // equal until the first has ended
	olderShort, newerShort window
	// marks are the whole channel's counts at the last ticks that followed a pick, newest first.
	marks []Period
	ticks int

	backends []Counters
	channel  ChannelCounters
}

// Counters are those of one backend.
type Counters struct {
	Picks   Counter
	Results *ResultCounter
}

// Counts are one backend's, over some time.
type Counts struct {
	Picks  Picks
	Failed FailedAttempts
}

// Load returns the counts so far.
func (c Counters) Load() Counts { return Counts{c.Picks.Load(), c.Results.Failed()} }

func (c Counts) minus(earlier Counts) Counts {
	return Counts{c.Picks.Minus(earlier.Picks), c.Failed.Minus(earlier.Failed)}
}

// ChannelCounters count what belongs to no one backend.
type ChannelCounters struct {
	Failures *FailureCounter
	InShards *atomic.Uint64 // the picks that chose a backend within a shard
}

// A Period is what a whole channel has counted since some time.
type Period struct {
	Since    time.Time
	Picks    Picks
	Failures Failures
	InShards uint64
	// FailedAttempts reached a backend, and ended with a code that points at it.
	FailedAttempts uint64
}

// Attempts counts the picks, whether they chose a backend or failed.
func (p Period) Attempts() uint64 { return p.Picks.Total() + p.Failures.Total() }

// since returns the period from an earlier reading of the counters to this one.
func (p Period) since(earlier Period) Period {
	return Period{
		Since:          earlier.Since,
		Picks:          p.Picks.Minus(earlier.Picks),
		Failures:       p.Failures.Minus(earlier.Failures),
		InShards:       p.InShards - earlier.InShards,
		FailedAttempts: p.FailedAttempts - earlier.FailedAttempts,
	}
}

// A window holds the counts as they stood at its start, and the keys seen in it.
type window struct {
	start    Period
	tick     int
	backends []Counts
	keys     *KeySummary // nil when off
}

// NewRecent starts the first window now.
func NewRecent(backends []Counters, channel ChannelCounters, hotKeys bool) Recent {
	r := Recent{backends: backends, channel: channel}
	first := r.newWindow()
	r.olderShort, r.newerShort = first, first
	if hotKeys {
		first.keys = new(KeySummary)
	}
	r.older, r.newer = first, first
	r.marks = []Period{first.start}
	return r
}

// Keys returns where picks are to record their keys, or nil if hot keys are off.
func (r *Recent) Keys() *KeySummary { return r.newer.keys }

// Advance ends the windows that have seen enough. It reports whether Keys has changed.
func (r *Recent) Advance() bool {
	r.ticks++
	next, backends := r.newWindow(), uint64(len(r.backends))
	if next.start.Attempts() > r.marks[0].Attempts() {
		r.marks = slices.Concat([]Period{next.start}, r.marks[:min(len(r.marks), mostMarks-1)])
	}

	ticks, picks := r.ticks-r.newerShort.tick, next.start.since(r.newerShort.start).Picks.Total()
	if ticks >= shortMinTicks && picks >= max(shortMinPicks, shortMinPicksPerBackend*backends) || ticks >= ticksPerMinute && picks > 0 {
		r.olderShort, r.newerShort = r.newerShort, next
	}

	picks = next.start.since(r.newer.start).Picks.Total()
	if r.ticks%ticksPerMinute != 0 || picks < max(windowMinPicks, windowMinPicksPerBackend*backends) {
		return false
	}
	if r.newer.keys != nil {
		next.keys = new(KeySummary)
	}
	r.older, r.newer = r.newer, next
	return next.keys != nil
}

func (r *Recent) newWindow() window {
	w := window{tick: r.ticks, backends: make([]Counts, len(r.backends))}
	w.start = Period{Since: time.Now(), Failures: r.channel.Failures.Load(), InShards: r.channel.InShards.Load()}
	for i, c := range r.backends {
		w.backends[i] = c.Load()
		w.start.Picks = w.start.Picks.Plus(w.backends[i].Picks)
		w.start.FailedAttempts += w.backends[i].Failed.Total()
	}
	return w
}

// A Summary describes a channel's traffic of late.
type Summary struct {
	// Recent covers two windows: one or two minutes, or longer on a quiet channel.
	// Latest is its last part, from 15 seconds to two minutes of calls.
	Recent, Latest Period
	// Trend holds the periods that began at each of the last ticks, shortest first. If
	// the first has no attempts, there has been none since it began.
	Trend []Period

	HotKeys      []HotKey // busiest first
	DistinctKeys int
}

// BackendCounts are one backend's counts since it joined, and in the periods of a [Summary].
type BackendCounts struct{ Total, Recent, Latest Counts }

// Summarize reads the counters. The Recent must have been made by [NewRecent].
func (r *Recent) Summarize() (s Summary, backends []BackendCounts) {
	now, latest := r.newWindow(), r.olderShort
	if latest.tick < r.older.tick {
		latest = r.older
	}
	s.Recent, s.Latest = now.start.since(r.older.start), now.start.since(latest.start)
	for _, mark := range r.marks {
		if !mark.Since.Before(s.Recent.Since) {
			s.Trend = append(s.Trend, now.start.since(mark))
		}
	}
	if r.newer.keys != nil {
		s.HotKeys, s.DistinctKeys = HotKeys(slices.Compact([]*KeySummary{r.older.keys, r.newer.keys})...)
	}
	backends = make([]BackendCounts, len(now.backends))
	for i, total := range now.backends {
		backends[i] = BackendCounts{total, total.minus(r.older.backends[i]), total.minus(latest.backends[i])}
	}
	return s, backends
}
