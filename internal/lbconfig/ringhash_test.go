package lbconfig

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/internal/resolverinfo"
)

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return c
}

func TestRingHashRefusals(t *testing.T) {
	for fields, want := range map[string]string{
		`"replicas":160`:    `replicas is 160, but the placement "ring_hash" has its own points`,
		`"hash.nodes":8`:    `replicas is 8, but`,
		`"keyHash":"md5"`:   `keyHash is "md5", but`,
		`"owners":2`:        `owners is 2, but the placement "ring_hash" moves keys between unchanged backends; use "dubbo" or "even"`,
		`"minRingSize":-1`:  `minRingSize is -1; want a whole number from 0 to 8388608`,
		`"maxRingSize":100`: `minRingSize is 1024, which is over the maxRingSize of 100`,

		`"minRingSize":5000`:                            `minRingSize is 5000, which is over the maxRingSize of 4096`,
		`"maxRingSize":8388609`:                         `maxRingSize is 8388609; want`,
		`"methods":[{"name":"/a.B/","owners":3}]`:       `methods[0].owners is 3, but`,
		`"methods":[{"name":"/a.B/","replicas":8}]`:     `methods[0].replicas is 8, but`,
		`"methods":[{"name":"/a.B/","minRingSize":10}]`: `methods[0].minRingSize is 10; it applies to the whole channel`,
	} {
		if _, err := Parse([]byte(`{"placement":"ring_hash",` + fields + `}`)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error = %v, want %q", fields, err, want)
		}
	}
}

func TestRingSizes(t *testing.T) {
	for text, want := range map[string][2]int{
		`{"placement":"ring_hash"}`:                                         {1024, 4096},
		`{"placement":"ring_hash","minRingSize":0,"owners":1}`:              {1024, 4096},
		`{"min_ring_size":"10","max_ring_size":20,"placement":"RING_HASH"}`: {10, 20},
	} {
		c := mustParse(t, text)
		// A registry's replicas are not the user's, so they are passed over and not refused.
		effective := c.Effective(resolverinfo.Info{
			Defaults: resolverinfo.Settings{Replicas: 320},
			Methods:  map[string]resolverinfo.Settings{"/a.B/C": {Replicas: 8}},
		})
		rules := mustParse(t, string(effective.Normalized())).Effective(resolverinfo.Info{}).Rules("")
		if len(rules) != 2 || len(c.Warnings) > 0 {
			t.Fatalf("%s gives %d rules and the warnings %q", text, len(rules), c.Warnings)
		}
		for _, r := range rules {
			if got := [2]int{r.MinRingSize, r.MaxRingSize}; got != want || r.Replicas != 0 {
				t.Errorf("%s gives the sizes %v and %d replicas, want %v and none", text, got, r.Replicas, want)
			}
		}
	}
}

func TestRingSizesUnderOtherPlacementsDrawAWarning(t *testing.T) {
	for _, text := range []string{`{"minRingSize":"any"}`, `{"placement":"even","maxRingSize":5}`} {
		if got := mustParse(t, text).Warnings; len(got) != 1 || !strings.Contains(got[0], `"placement": "ring_hash"`) {
			t.Errorf("%s gives the warnings %q", text, got)
		}
	}
}

// xDS does this to a config, once for each of the policy's parents.
func TestConfigSurvivesMarshalling(t *testing.T) {
	for _, c := range []*Config{
		new(Config),
		mustParse(t, `{"placement":"ring_hash", "maxRingSize":2000, "requestHashHeader":"x-user", "misspelt":1}`),
		mustParse(t, `{"owners":3, "boundedLoad":{"factor":2}, "methods":[{"name":"/a.B/C", "arguments":[0, 1]}]}`),
	} {
		text, err := json.Marshal(c)
		if err != nil {
			t.Fatal(err)
		}
		if again := mustParse(t, string(text)); !again.Equal(c) || !slices.Equal(again.Warnings, c.Warnings) {
			t.Errorf("%s with the warnings %q became %s with %q", c.Normalized(), c.Warnings, again.Normalized(), again.Warnings)
		}
	}
}
