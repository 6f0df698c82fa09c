package lbconfig

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
)

// ruleUnder returns the rule of /a.B/C, given the JSON fields of the top level, its
// service and itself. A client that reports that config must get the same rule.
func ruleUnder(t *testing.T, levels [3]string) *routing.Rule {
	t.Helper()
	object := func(first, fields string) string { return "{" + strings.TrimSuffix(first+","+fields, ",") + "}" }
	methods := fmt.Sprintf(`"methods":[%s,%s]`, object(`"name":"/a.B/"`, levels[1]), object(`"name":"/a.B/C"`, levels[2]))
	written := []byte(object(methods, levels[0]))
	var rules [2]*routing.Rule
	text := written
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
		t.Errorf("%s gives %s, and its effective config gives %s", written, first, second)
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
	"hedge": {`false`, `{"delay":"10ms"}`},
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}

func TestEverySettingComesFromTheMostSpecificLevelThatHasIt(t *testing.T) {
	for field := range reflect.TypeFor[MethodSettings]().Fields() {
		name := jsonName(field)
		values, known := choices[name]
		if !known {
			t.Fatalf("give %s two values in choices", name)
		}
		valueUnder := func(levels [3]string) string {
			return fmt.Sprint(reflect.Indirect(reflect.ValueOf(*ruleUnder(t, levels)).FieldByName(field.Name)))
		}
		var alone [2]string
		for choice, value := range values {
			alone[choice] = valueUnder([3]string{fmt.Sprintf("%q:%s", name, value)})
		}
		if alone[0] == alone[1] {
			t.Errorf("%s is %s whether it is set to %s or %s", name, alone[0], values[0], values[1])
		}
		byDefault := valueUnder([3]string{})
		// Each level has the first value, the second or neither.
		for combination := range 27 {
			var levels [3]string
			want := byDefault
			for i, choice := range [3]int{combination % 3, combination / 3 % 3, combination / 9} {
				if choice < 2 {
					levels[i], want = fmt.Sprintf("%q:%s", name, values[choice]), alone[choice]
				}
			}
			if got := valueUnder(levels); got != want {
				t.Errorf("%s is %s under %q, want %s", name, got, levels, want)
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
		if got := ruleUnder(t, written).Reach() - 1; got != want {
			t.Errorf("%q gives a limit of %d, want %d", written, got, want)
		}
	}
}
