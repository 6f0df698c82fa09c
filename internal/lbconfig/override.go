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

// withoutOverridden returns c without the settings that a Dubbo operator's .configurators rule
// overrides, as such a rule does for a Java consumer. It warns of each that c had set to another value.
func (c *Config) withoutOverridden(info resolverinfo.Info) (rest *Config, warnings []string) {
	o := info.Override
	// A client with another placement does not agree with Java anyway, so it keeps its own settings.
	if !o.Replicas && !o.Arguments || *cmp.Or(c.Top.Placement, defaults.Placement) != ring.Dubbo.String() {
		return c, nil
	}
	written := c.methodsByName()
	removeOverridden := func(name string, s *MethodSettings) {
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
		// The rule's indices count a Java method's arguments, so they do not apply to request fields.
		if o.Arguments && s.Arguments != nil && inherit(c.Top.MethodSettings, written[routing.ServiceOf(name)], *s).Fields == nil {
			warnIfOther("arguments", encode(s.Arguments), "hash.arguments", encode(info.Defaults.Arguments))
			s.Arguments = nil
		}
	}

	rest = &Config{Top: c.Top, Methods: slices.Clone(c.Methods)}
	removeOverridden("", &rest.Top.MethodSettings)
	for i, m := range c.Methods {
		service := routing.ServiceOf(m.Name)
		if slices.Contains(o.Services, service) && (m.Name == service || o.BeatsMethods) {
			removeOverridden(m.Name, &rest.Methods[i].MethodSettings)
		}
	}
	return rest, warnings
}
