package main

import (
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A lookup answers for keys in one fleet, or in one shard of it.
type lookup struct {
	now, next  fleet
	shard      *routing.Shard // nil for the whole fleet
	successors int
	lastOrder  []int

	warn   func(string)
	warned map[int]bool // backends that were said not to be serving
}

// newLookup takes nil for the default number of successors.
func newLookup(f fleet, shard *routing.Shard, successors *int, warn func(string)) (*lookup, error) {
	l := &lookup{now: f, next: f.next(), shard: shard, warn: warn, warned: make(map[int]bool)}
	if successors != nil {
		l.successors = *successors
	} else if shard != nil {
		l.successors = shard.Size
	}
	return l, shard.Check(f.rule)
}

func (l *lookup) warnOfReach() {
	// Every key has as many backends in its order.
	if reach := l.now.rule.Reach(); reach < len(l.order("")) {
		l.warn(fmt.Sprintf("under the client's failover settings, calls reach only the first %d of the backends printed for a key", reach))
	}
}

// order returns a key's owners, then as many successors as were asked for. The
// next call overwrites them.
func (l *lookup) order(key string) []int {
	rule := l.now.rule
	l.lastOrder = l.lastOrder[:0]
	for i := range l.now.layout.Order(rule, l.shard, rule.Hash(key)) {
		l.lastOrder = append(l.lastOrder, i)
		if len(l.lastOrder)-rule.Owners == l.successors {
			break
		}
	}
	return l.lastOrder
}

// statuses returns the status of each of these backends that is not serving, by ID, and warns of the first few.
func (l *lookup) statuses(backends []int) (statuses map[string]string) {
	for _, i := range backends {
		id, status := l.now.backends[i].ID, l.now.status(i)
		if status == serving {
			continue
		}
		if statuses == nil {
			statuses = make(map[string]string)
		}
		statuses[id] = status
		if len(l.warned) < maxWarnings && !l.warned[i] {
			l.warned[i] = true
			outcome := "it keeps its place, but calls for its keys pass it"
			if l.now.backends[i].Status == attr.Joining {
				outcome = "it owns no key until it serves"
			}
			l.warn(fmt.Sprintf("backend %q has the status %s: %s", id, status, outcome))
		}
	}
	return statuses
}

// indicesOf returns the present indices of backends that are named by ID.
func (l *lookup) indicesOf(ids []string) (indices []int) {
	for _, id := range ids {
		indices = append(indices, l.now.layout.IndexOf(id))
	}
	return indices
}

type ownerRecord struct {
	// A JSON string cannot hold bytes that are not UTF-8, so a key is in one
	// of these two fields.
	Key       *string `json:"key,omitempty"`
	KeyBase64 []byte  `json:"keyBase64,omitempty"`
	Owner     string  `json:"owner"`
	// Owners starts with Owner. It is left out unless the settings give several.
	Owners     []string `json:"owners,omitempty"`
	Successors []string `json:"successors,omitempty"`
	// NextOwners is nil unless they differ from the owners.
	NextOwners []string `json:"nextOwners,omitzero"`
	// Statuses has those of the backends above that are not serving, by ID.
	Statuses map[string]string `json:"statuses,omitempty"`

	order []string // the owners, then the successors
}

func (l *lookup) ownerRecord(key string) ownerRecord {
	order := l.order(key)
	ids := l.now.idsOf(order)
	owners := ids[:min(l.now.rule.Owners, len(ids))]
	record := ownerRecord{Owner: ids[0], Successors: ids[len(owners):], order: ids}
	if l.now.rule.Owners > 1 {
		record.Owners = owners
	}
	if l.now.layout.Changing {
		var buffer routing.OwnerBuffer
		if next := l.next.idsOf(l.next.owners(key, l.shard, &buffer)); !slices.Equal(next, owners) {
			record.NextOwners = next
		}
	}
	record.Statuses = l.statuses(append(order, l.indicesOf(record.NextOwners)...))
	return record
}

func (r *ownerRecord) setKey(key string) {
	if utf8.ValidString(key) {
		r.Key = &key
	} else {
		r.KeyBase64 = []byte(key)
	}
}

// A shardRecord lists a tenant's backends in ascending order of ID.
type shardRecord struct {
	Shard []string `json:"shard"`
	// NextShard is nil unless joining or draining backends will change the shard.
	NextShard []string          `json:"nextShard,omitzero"`
	Statuses  map[string]string `json:"statuses,omitempty"`
}

func (l *lookup) shardRecord() shardRecord {
	record := shardRecord{Shard: l.now.membersOf(l.shard)}
	if next := l.next.membersOf(l.shard); !slices.Equal(next, record.Shard) {
		record.NextShard = next
	}
	record.Statuses = l.statuses(l.indicesOf(slices.Concat(record.Shard, record.NextShard)))
	return record
}

func (f fleet) membersOf(shard *routing.Shard) []string {
	if f.ring == nil {
		return []string{}
	}
	// Any key's order is all of the shard.
	return f.idsOf(slices.Sorted(f.layout.Order(f.rule, shard, 0)))
}
