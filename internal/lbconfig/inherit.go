package lbconfig

import (
	"cmp"
	"maps"
	"slices"

	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
)

// Effective returns c with nothing left to inherit, at the top level and for each
// method that c or the resolver names. The client's method, service and top
// level come first, then the resolver's method and defaults, then our own. What
// an operator's rule overrides counts as not written.
func (c *Config) Effective(info resolverinfo.Info) *Config {
	c, _ = c.withoutOverridden(info)
	entries := c.methodsByName()
	for name := range info.Methods {
		if _, written := entries[name]; !written {
			entries[name] = MethodSettings{}
		}
	}

	written := c.Top
	written.MethodSettings = inherit(c.Top.MethodSettings)
	effective := &Config{Top: complete(written, info.Defaults)}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		written.MethodSettings = inherit(c.Top.MethodSettings, entries[routing.ServiceOf(name)], entries[name])
		completed := complete(written, info.Methods[name], info.Defaults)
		effective.Methods = append(effective.Methods, Method{name, completed.MethodSettings})
	}
	return effective
}

func (c *Config) methodsByName() map[string]MethodSettings {
	entries := make(map[string]MethodSettings, len(c.Methods))
	for _, m := range c.Methods {
		entries[m.Name] = m.MethodSettings
	}
	return entries
}

// Rules returns the top level's rule, then each method's, of an effective config.
func (c *Config) Rules(target string) []routing.Rule {
	rules := make([]routing.Rule, 0, 1+len(c.Methods))
	rules = append(rules, c.Top.rule())
	for _, m := range c.Methods {
		settings := c.Top
		settings.MethodSettings = m.MethodSettings
		r := settings.rule()
		r.Name = m.Name
		rules = append(rules, r)
	}
	isXDS := routing.IsXDS(target)
	for i := range rules {
		rules[i].XDS = isXDS
	}
	return rules
}

// inherit merges what the user wrote at several levels. The last is the most specific.
func inherit(levels ...MethodSettings) MethodSettings {
	var merged MethodSettings
	for _, level := range levels {
		if level.hasKeySource() {
			// Indices into one list of arguments mean nothing for another list.
			if level.Header == nil || merged.hasArgumentList() {
				merged.Arguments = nil
			}
			merged.Header, merged.RequestHashHeader, merged.ArgumentHeaders, merged.Fields = nil, nil, nil, nil
		}
		merged = level.over(merged)
	}
	settleFailover(&merged, levels)
	return merged
}

// settleFailover lets the more specific level win where "failover" and "failoverLimit" contradict
// each other. It looks at all the levels at once. Settling them in pairs would let a service's
// "none" drop the top level's limit, which a method that says "next" should still inherit.
func settleFailover(merged *MethodSettings, levels []MethodSettings) {
	merged.FailoverLimit = nil
	var failover string // of the levels that are more specific than this one
	for _, level := range slices.Backward(levels) {
		// A limit of 0 is another way to say "none", so a more specific "next" lifts it.
		if limit := level.FailoverLimit; limit != nil && (*limit > 0 || failover != routing.FailoverNext) {
			if failover == "" && level.Failover == nil {
				merged.Failover = nil
			}
			merged.FailoverLimit = limit
			return
		}
		if failover = cmp.Or(failover, orZero(level.Failover)); failover == routing.FailoverNone {
			return
		}
	}
}

// complete adds to what the user wrote: first what the resolver asks for, most
// specific first, and then the defaults.
func complete(s Settings, asked ...resolverinfo.Settings) Settings {
	for _, a := range asked {
		if s.Replicas == nil && a.Replicas != 0 {
			s.Replicas = new(a.Replicas)
		}
		// A Dubbo provider's indices count a Java method's arguments, so they do not apply to request fields.
		if s.Fields == nil {
			s.Arguments = listOr(s.Arguments, a.Arguments)
		}
	}
	s = s.over(defaults)

	if !s.hasKeySource() {
		s.Header = new(defaultHeader)
	}
	if s.Arguments == nil {
		s.Arguments = make([]int, max(len(s.ArgumentHeaders), len(s.Fields), 1))
		for i := range s.Arguments {
			s.Arguments[i] = i
		}
	}
	if s.isRingHash() {
		least, most := s.ringSizes()
		s.MinRingSize, s.MaxRingSize = &least, &most
		s.Replicas, s.KeyHash = nil, nil
	} else {
		s.Replicas = new(*s.Replicas / 4 * 4)
	}
	if b := orZero(s.BoundedLoad); b.On {
		s.BoundedLoad = &Bound{On: true, Factor: cmp.Or(b.Factor, defaultFactor), MinInFlight: cmp.Or(b.MinInFlight, defaultMinInFlight)}
	}
	if h := orZero(s.Hedge); h.On && h.Budget == 0 {
		h.Budget = defaultHedgeBudget
		s.Hedge = new(h)
	}
	return s
}
