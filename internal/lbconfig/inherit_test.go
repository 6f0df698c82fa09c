package lbconfig

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
)

// ruleUnder returns the rule of /a.B/C, given the layers of the top level, its
// service and itself. A client that reports that config must get the same rule.
func ruleUnder(t *testing.T, layers [3]layer) *routing.Rule {
	t.Helper()
	written := Config{top: layers[0], Methods: []Method{{"/a.B/", layers[1]}, {"/a.B/C", layers[2]}}}
	var rules [2]*routing.Rule
	text := written.Normalized()
	for i := range rules {
		parsed, err := Parse(text)
		if err != nil || parsed.Warnings != nil {
			t.Fatalf("%s gives %+v and the error %v", text, parsed, err)
		}
		effective := parsed.Effective(resolverinfo.Info{})
		layout, err := routing.NewLayout(nil, effective.Rules(""), nil)
		if err != nil {
			t.Fatal(err)
		}
		rules[i], text = layout.ForMethod("/a.B/C"), effective.Normalized()
	}
	if first, second := encode(rules[0]), encode(rules[1]); !slices.Equal(first, second) {
		t.Errorf("%s gives %s, and its effective config gives %s", written.Normalized(), first, second)
	}
	return rules[0]
}

// choices has two values for each setting that a method can set.
var choices = map[string][2]string{
	"replicas": {`8`, `16`}, "keyHash": {`"md5"`, `"xxhash"`}, "owners": {`1`, `3`},
	"header": {`"a"`, `"b"`}, "requestHashHeader": {`"a"`, `"b"`}, "argumentHeaders": {`["a"]`, `["b","c"]`},
	"fields": {`["a"]`, `["b","c"]`}, "arguments": {`[]`, `[1]`}, "indicesHeader": {`""`, `"i"`},
	"onMissingKey": {`"spread"`, `"fail"`}, "failover": {`"next"`, `"none"`}, "failoverLimit": {`0`, `2`},
	"retryElsewhere": {`false`, `true`}, "boundedLoad": {`false`, `{"factor":2,"minInFlight":3}`},
}

func TestEverySettingComesFromTheMostSpecificLayerThatHasIt(t *testing.T) {
	for _, s := range settings {
		if s.traits&byMethod == 0 {
			continue
		}
		values, known := choices[s.name]
		if !known {
			t.Fatalf("give %s two values in choices", s.name)
		}
		// Each layer has the first value, the second or neither.
		for combination := range 27 {
			layers := [3]layer{{}, {}, {}}
			want := string(s.load(ruleUnder(t, layers)))
			for i, choice := range [3]int{combination % 3, combination / 3 % 3, combination / 9} {
				if choice < 2 {
					layers[i][s.name], want = json.RawMessage(values[choice]), values[choice]
				}
			}
			if got := string(s.load(ruleUnder(t, layers))); got != want {
				t.Errorf("%s is %s under %s, want %s", s.name, got, encode(layers), want)
			}
		}
	}
}

func TestFailoverAndItsLimitAreSettledOnce(t *testing.T) {
	const (
		none, next = `"failover":"none"`, `"failover":"next"`
		zero, one  = `"failoverLimit":0`, `"failoverLimit":1`
		unlimited  = math.MaxInt - 1
	)
	for written, want := range map[[3]string]int{
		{one, none, next}:           1,
		{one, zero, next}:           1,
		{one, next, ""}:             1,
		{one, none, ""}:             0,
		{one, zero, ""}:             0,
		{one, next, none}:           0,
		{none, one, ""}:             1,
		{none, one, next}:           1,
		{none, next, ""}:            unlimited,
		{zero, next, ""}:            unlimited,
		{zero, none, next}:          unlimited,
		{next, zero, ""}:            0,
		{none + "," + zero, "", ""}: 0,
		{next + "," + zero, "", ""}: 0,
		{"", next + "," + one, ""}:  1,
	} {
		var layers [3]layer
		for i, fields := range written {
			if err := json.Unmarshal(fmt.Appendf(nil, "{%s}", fields), &layers[i]); err != nil {
				t.Fatal(err)
			}
		}
		if got := ruleUnder(t, layers).Reach() - 1; got != want {
			t.Errorf("%q gives a limit of %d, want %d", written, got, want)
		}
	}
}
