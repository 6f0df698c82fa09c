package traffic

import (
	"iter"
	"sync/atomic"
)

// An Event is something that a channel counts, apart from its picks. To count
// another, add a constant and its row below, and a row in docs/metrics.md. The
// snapshot, the metrics and the page then show it.
type Event int

// The events.
const (
	CopyGivenUp Event = iota
	OwnerRested
	HedgeSent
	HedgeWon
	CallForwarded
	HoldEnded

	eventCount
)

var eventTexts = [eventCount]struct{ name, help string }{
	CopyGivenUp:   {"copies_given_up", "Copies of items that a quorum write did not deliver, and that its error does not name."},
	OwnerRested:   {"owner_rests", "Times that a backend began to rest, after slow or failed answers."},
	HedgeSent:     {"hedges_sent", "Calls that were also sent to another backend, because the first was slow to answer."},
	HedgeWon:      {"hedges_won", "Hedges that answered first."},
	CallForwarded: {"calls_forwarded", "Calls that this server passed to the backend that serves their key."},
	HoldEnded:     {"holds_ended", "Holds that ended because this server stopped serving their key."},
}

// String returns the event as the metrics spell it.
func (e Event) String() string { return eventTexts[e].name }

// Help says what is counted.
func (e Event) Help() string { return eventTexts[e].help }

// An EventCounter counts one channel's events.
type EventCounter [eventCount]atomic.Uint64

// Add counts n events.
func (c *EventCounter) Add(e Event, n int) { c[e].Add(uint64(n)) }

// Load returns the counts.
func (c *EventCounter) Load() (events Events) {
	for e := range events {
		events[e] = c[e].Load()
	}
	return events
}

// Events are an [EventCounter]'s counts at one moment, indexed by [Event].
type Events [eventCount]uint64

// All yields each event and its count.
func (events Events) All() iter.Seq2[Event, uint64] {
	return func(yield func(Event, uint64) bool) {
		for e, count := range events {
			if !yield(Event(e), count) {
				return
			}
		}
	}
}
