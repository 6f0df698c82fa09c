package lbconfig

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/grpchash/grpchash/internal/routing"
)

// A Difference is a setting that two clients have differently. A value that is
// not set is empty.
type Difference struct {
	Method  string `json:"method,omitempty"`
	Setting string `json:"setting"`
	Old     string `json:"old"`
	New     string `json:"new"`
}

// Compare looks at the settings that make a call's key or decide where it may go.
// It lists the top level's differences, then those of each method that do not
// just repeat them.
func Compare(before, after *routing.Layout) []Difference {
	top := compareRules(before.Default, after.Default)
	differences := slices.Clone(top)
	methods := make(map[string]bool)
	for _, r := range slices.Concat(before.Rules[1:], after.Rules[1:]) {
		methods[r.Name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(methods)) {
		for _, d := range compareRules(before.ForMethod(name), after.ForMethod(name)) {
			if !slices.Contains(top, d) {
				d.Method = name
				differences = append(differences, d)
			}
		}
	}
	return differences
}

// compareRules leaves out the settings in which clients may differ and still agree on keys.
func compareRules(a, b *routing.Rule) []Difference {
	differences := []Difference{}
	compare := func(setting string, before, after json.RawMessage) {
		if d := (Difference{Setting: setting, Old: plainText(before), New: plainText(after)}); d.Old != d.New {
			differences = append(differences, d)
		}
	}
	compare("placement", encode(a.Placement), encode(b.Placement))
	compare("minRingSize", encode(a.MinRingSize), encode(b.MinRingSize))
	compare("maxRingSize", encode(a.MaxRingSize), encode(b.MaxRingSize))
	compare("replicas", encode(a.Replicas), encode(b.Replicas))
	compare("keyHash", encode(a.KeyHash), encode(b.KeyHash))
	compare("owners", encode(a.Owners), encode(b.Owners))
	compare("header", encode(a.Header), encode(b.Header))
	compare("requestHashHeader", encode(a.RequestHashHeader), encode(b.RequestHashHeader))
	compare("argumentHeaders", encode(a.ArgumentHeaders), encode(b.ArgumentHeaders))
	compare("fields", encode(a.Fields), encode(b.Fields))
	compare("arguments", encode(a.Arguments), encode(b.Arguments))
	compare("indicesHeader", encode(a.IndicesHeader), encode(b.IndicesHeader))
	compare("onMissingKey", encode(a.OnMissingKey), encode(b.OnMissingKey))
	compare("failover", encode(a.Failover), encode(b.Failover))
	compare("failoverLimit", encode(a.FailoverLimit), encode(b.FailoverLimit))
	return differences
}

// plainText takes the quotes off a string, and makes null empty.
func plainText(text json.RawMessage) string {
	var s string
	if json.Unmarshal(text, &s) != nil {
		return string(text)
	}
	return s
}
