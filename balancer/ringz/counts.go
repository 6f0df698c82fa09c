package ringz

import (
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/traffic"
)

// A count is how often a reason, a cause of failure, a code or an event came up.
type count struct {
	name string // as the metrics spell it, such as "no_key"
	N    uint64
}

// Label is the name in words.
func (c count) Label() string { return strings.ReplaceAll(c.name, "_", " ") }

type counts []count

func countsOf[Name string | routing.Reason | traffic.Event](all iter.Seq2[Name, uint64]) (list counts) {
	for name, n := range all {
		list = append(list, count{fmt.Sprint(name), n})
	}
	return list
}

func nonzero(list counts) counts {
	return slices.DeleteFunc(slices.Clone(list), func(c count) bool { return c.N == 0 })
}

// MarshalJSON writes an object with names such as "noKey".
func (list counts) MarshalJSON() ([]byte, error) {
	object := make(map[string]uint64, len(list))
	for _, c := range list {
		words := strings.Split(c.name, "_")
		for i, word := range words[1:] {
			words[i+1] = strings.ToUpper(word[:1]) + word[1:]
		}
		object[strings.Join(words, "")] = c.N
	}
	return json.Marshal(object)
}

type picks struct{ traffic.Picks }

// Diverted counts the picks that had a key and went to none of its owners.
func (p picks) Diverted() uint64 { return p.Failover + p.Retry + p.Overflow }

// routed counts the picks for which the policy chose. Only they can show skew.
func (p picks) routed() uint64 { return p.Total() - p.Direct }

func (p picks) keyed() uint64 { return p.Owner + p.Diverted() }

func (p picks) Counts() counts { return countsOf(p.All()) }

func (p picks) MarshalJSON() ([]byte, error) {
	return json.Marshal(append(p.Counts(), count{"total", p.Total()}))
}
