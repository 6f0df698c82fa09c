package ringz

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/traffic"
)

// A count is how often a reason or a cause of failure came up.
type count struct {
	name string // as the metrics spell it, such as "no_key"
	N    uint64
}

// Label is the name in words.
func (c count) Label() string { return strings.ReplaceAll(c.name, "_", " ") }

func nonzero(counts []count) []count {
	return slices.DeleteFunc(slices.Clone(counts), func(c count) bool { return c.N == 0 })
}

// marshalCounts writes an object with names such as "noKey".
func marshalCounts(counts []count) ([]byte, error) {
	object := make(map[string]uint64, len(counts))
	for _, c := range counts {
		words := strings.Split(c.name, "_")
		for i, word := range words[1:] {
			words[i+1] = strings.ToUpper(word[:1]) + word[1:]
		}
		object[strings.Join(words, "")] = c.N
	}
	return json.Marshal(object)
}

// picks is indexed by reason.
type picks [routing.ReasonCount + 1]uint64

func newPicks(byReason traffic.Picks) (p picks) {
	for reason, n := range byReason.All() {
		p[reason] = n
	}
	return p
}

func (p picks) Total() (total uint64) {
	for _, n := range p {
		total += n
	}
	return total
}

// Diverted counts the picks that had a key and went to none of its owners.
func (p picks) Diverted() (diverted uint64) {
	for reason, n := range p {
		if routing.Reason(reason).Diverted() {
			diverted += n
		}
	}
	return diverted
}

// Aimed counts the picks whose caller chose the backend.
func (p picks) Aimed() uint64 { return p[routing.ReasonDirect] }

// routed counts the picks for which the policy chose. Only they can show skew.
func (p picks) routed() uint64 { return p.Total() - p.Aimed() }

func (p picks) keyed() uint64 { return p[routing.ReasonOwner] + p.Diverted() }

func (p picks) Counts() (counts []count) {
	for reason := range (traffic.Picks{}).All() {
		counts = append(counts, count{reason.String(), p[reason]})
	}
	return counts
}

func (p picks) MarshalJSON() ([]byte, error) {
	return marshalCounts(append(p.Counts(), count{"total", p.Total()}))
}

// counts are an object in the JSON.
type counts []count

// failureCounts is indexed by cause.
func failureCounts(byCause traffic.Failures) (all counts) {
	for cause, n := range byCause.All() {
		all = append(all, count{cause, n})
	}
	return all
}

func eventCounts(events traffic.Events) (all counts) {
	for event, n := range events.All() {
		all = append(all, count{event.String(), n})
	}
	return all
}

func (all counts) Total() (total uint64) {
	for _, c := range all {
		total += c.N
	}
	return total
}

func (all counts) MarshalJSON() ([]byte, error) { return marshalCounts(all) }
