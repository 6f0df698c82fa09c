package lbconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
)

// yieldTo returns c without the settings that an operator's rule overrides, as it
// does a Java consumer's, and a warning for each whose value was another.
func (c *Config) yieldTo(info resolverinfo.Info) (yielded *Config, warnings []string) {
	o := info.Override
	// Any other placement has given up agreeing with Java.
	if !o.Replicas && !o.Arguments || *cmp.Or(c.Top.Placement, defaults.Placement) != ring.Dubbo.String() {
		return c, nil
	}
	written := c.methodsByName()
	yield := func(name string, s *MethodSettings) {
		warnIfOther := func(setting string, own json.RawMessage, dubboName string, ruled json.RawMessage) {
			if !bytes.Equal(own, ruled) {
				warnings = append(warnings, fmt.Sprintf("%s is %s for %s, but the service's .configurators rule sets %s to %s, "+
					"which wins, as in Dubbo", setting, own, cmp.Or(name, "the channel"), dubboName, ruled))
			}
		}
		if o.Replicas && s.Replicas != nil {
			warnIfOther("replicas", encode(s.Replicas), "hash.nodes", encode(info.Defaults.Replicas))
			s.Replicas = nil
		}
		// A rule numbers a method's arguments, which are not fields of one.
		if o.Arguments && s.Arguments != nil && inherit(c.Top.MethodSettings, written[routing.ServiceOf(name)], *s).Fields == nil {
			warnIfOther("arguments", encode(s.Arguments), "hash.arguments", encode(info.Defaults.Arguments))
			s.Arguments = nil
		}
	}

	yielded = &Config{Top: c.Top, Methods: slices.Clone(c.Methods)}
	yield("", &yielded.Top.MethodSettings)
	for i, m := range c.Methods {
		service := routing.ServiceOf(m.Name)
		if slices.Contains(o.Services, service) && (m.Name == service || o.BeatsMethods) {
			yield(m.Name, &yielded.Methods[i].MethodSettings)
		}
	}
	return yielded, warnings
}
