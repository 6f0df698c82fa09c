package lbconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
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
	if !o.Replicas && !o.Arguments || complete(c.top).rule().Placement != ring.Dubbo.String() {
		return c, nil
	}
	written := make(map[string]layer)
	for _, m := range c.Methods {
		written[m.Name] = m.layer
	}
	yield := func(name string, l layer) layer {
		l = maps.Clone(l)
		drop := func(setting, dubboName string, ruled json.RawMessage) {
			if l.has(setting) && !bytes.Equal(l[setting], ruled) {
				warnings = append(warnings, fmt.Sprintf("%s is %s for %s, but the service's .configurators rule sets %s to %s, "+
					"which wins, as in Dubbo", setting, l[setting], cmp.Or(name, "the channel"), dubboName, ruled))
			}
			delete(l, setting)
		}
		if o.Replicas {
			drop(Replicas.name, "hash.nodes", encode(info.Defaults.Replicas))
		}
		// A rule numbers a method's arguments, which are not fields of one.
		if o.Arguments && !inherit(c.top, written[routing.ServiceOf(name)], l).has(Fields.name) {
			drop(Arguments.name, "hash.arguments", encode(info.Defaults.Arguments))
		}
		return l
	}

	yielded = &Config{top: yield("", c.top)}
	for _, m := range c.Methods {
		service := routing.ServiceOf(m.Name)
		if slices.Contains(o.Services, service) && (m.Name == service || o.BeatsMethods) {
			m.layer = yield(m.Name, m.layer)
		}
		yielded.Methods = append(yielded.Methods, m)
	}
	return yielded, warnings
}
