package lbconfig

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
)

func TestAnOperatorsRuleRanksAsInDubbo(t *testing.T) {
	const (
		own     = `"replicas":8,"arguments":[2]`
		service = `"methods":[{"name":"/a.S/",` + own + `}]`
		get     = `"methods":[{"name":"/a.S/Get",` + own + `}]`
	)
	services := []string{"/a.S/"}
	interfaces := resolverinfo.Override{Replicas: true, Arguments: true, Services: services}
	instances := resolverinfo.Override{Replicas: true, Arguments: true, Services: services, BeatsMethods: true}
	for name, tc := range map[string]struct {
		override             resolverinfo.Override
		config, method, want string
		warnings             int
	}{
		"no rule":                        {resolverinfo.Override{}, own, "/a.S/Get", "8 [2]", 0},
		"the top level":                  {interfaces, own, "/a.S/Get", "320 [1 0]", 2},
		"one setting":                    {resolverinfo.Override{Replicas: true}, own, "/a.S/Get", "320 [2]", 1},
		"the same values":                {interfaces, `"hash.nodes":"320","hash.arguments":"1, 0"`, "/a.S/Get", "320 [1 0]", 0},
		"the service":                    {interfaces, service, "/a.S/Get", "320 [1 0]", 2},
		"a method, at interface level":   {interfaces, get, "/a.S/Get", "8 [2]", 0},
		"a method, at application level": {instances, get, "/a.S/Get", "320 [1 0]", 2},
		"a provider's method":            {interfaces, own, "/a.S/Put", "16 [1 0]", 2},
		"another service":                {instances, `"methods":[{"name":"/b.T/",` + own + `}]`, "/b.T/Get", "8 [2]", 0},
		"another placement":              {instances, own + `,"placement":"even"`, "/a.S/Get", "8 [2]", 0},
		"inherited fields":               {instances, `"fields":["a","b","c"],` + get, "/a.S/Get", "320 [2]", 1},
	} {
		t.Run(name, func(t *testing.T) {
			written, err := Parse([]byte("{" + tc.config + "}"))
			if err != nil {
				t.Fatal(err)
			}
			before := written.Normalized()
			info := resolverinfo.Info{
				Defaults: resolverinfo.Settings{Replicas: 320, Arguments: []int{1, 0}},
				Methods:  map[string]resolverinfo.Settings{"/a.S/Put": {Replicas: 16}},
				Override: tc.override,
			}
			rules := written.Effective(info).Rules("")
			layout, err := routing.NewLayout(nil, rules, nil)
			if err != nil {
				t.Fatal(err)
			}
			if r := layout.ForMethod(tc.method); fmt.Sprint(r.Replicas, r.Arguments) != tc.want {
				t.Errorf("got %d %d, want %s", r.Replicas, r.Arguments, tc.want)
			}
			warnings := strings.Join(written.IneffectiveSettings(rules, info), "\n")
			if strings.Count(warnings, ".configurators rule") != tc.warnings {
				t.Errorf("the warnings are %q, want %d of the rule", warnings, tc.warnings)
			}
			if after := written.Normalized(); !slices.Equal(before, after) {
				t.Errorf("the client's config became %s", after)
			}
		})
	}
}
