package lbconfig

import (
	"cmp"
	"encoding/json"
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
	c, _ = c.yieldTo(info)
	entries := make(map[string]layer)
	for name := range info.Methods {
		entries[name] = nil
	}
	for _, m := range c.Methods {
		entries[m.Name] = m.layer
	}

	effective := &Config{top: complete(inherit(c.top), info.Defaults)}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		written := inherit(c.top, entries[routing.ServiceOf(name)], entries[name])
		l := complete(written, info.Methods[name], info.Defaults)
		for _, s := range settings {
			if s.traits&byMethod == 0 {
				delete(l, s.name)
			}
		}
		effective.Methods = append(effective.Methods, Method{name, l})
	}
	return effective
}

// Rules returns the top level's rule, then each method's, of an effective config.
func (c *Config) Rules(target string) []routing.Rule {
	rules := []routing.Rule{c.top.rule()}
	for _, m := range c.Methods {
		l := maps.Clone(m.layer)
		for _, s := range settings {
			if s.traits&byMethod == 0 {
				l[s.name] = c.top[s.name]
			}
		}
		r := l.rule()
		r.Name = m.Name
		rules = append(rules, r)
	}
	for i := range rules {
		rules[i].XDS = routing.IsXDS(target)
	}
	return rules
}

// RulesOf returns the rules of a config that a running client reports.
func RulesOf(config json.Marshaler, target string) ([]routing.Rule, error) {
	text, err := config.MarshalJSON()
	if err != nil {
		return nil, err
	}
	parsed, err := Parse(text)
	if err != nil {
		return nil, err
	}
	return parsed.Effective(resolverinfo.Info{}).Rules(target), nil
}

// keySources are the settings that say where a call's arguments are.
var keySources = []string{Header.name, RequestHashHeader.name, ArgumentHeaders.name, Fields.name}

// hasList reports whether l gives each argument a header or a field of its own.
func (l layer) hasList() bool { return l.has(ArgumentHeaders.name) || l.has(Fields.name) }

// inherit merges the user's layers, of which the last is the most specific.
func inherit(layers ...layer) layer {
	merged := layer{}
	for _, l := range layers {
		if slices.ContainsFunc(keySources, l.has) {
			// Indices into one list of arguments mean nothing for another.
			if !l.has(Header.name) || merged.hasList() {
				delete(merged, Arguments.name)
			}
			for _, name := range keySources {
				delete(merged, name)
			}
		}
		maps.Copy(merged, l)
	}
	settleFailover(merged, layers)
	return merged
}

// settleFailover lets the more specific win where "failover" and "failoverLimit"
// contradict each other. It runs once both are inherited, so that a layer between
// them cannot lose a limit.
func settleFailover(merged layer, layers []layer) {
	var failover string
	for _, l := range slices.Backward(layers) {
		r := l.rule()
		// A limit of 0 is another way to say "none", so a more specific "next" lifts it.
		if r.FailoverLimit != nil && (*r.FailoverLimit > 0 || failover != routing.FailoverNext) {
			if failover == "" && r.Failover == "" {
				delete(merged, Failover.name)
			}
			FailoverLimit.put(merged, r.FailoverLimit)
			return
		}
		if failover = cmp.Or(failover, r.Failover); failover == routing.FailoverNone {
			break
		}
	}
	delete(merged, FailoverLimit.name)
}

// complete adds to what the user wrote: first what the resolver asks for, most
// specific first, and then the defaults.
func complete(written layer, asked ...resolverinfo.Settings) layer {
	l := layer{}
	for _, s := range settings {
		if s.byDefault != nil {
			l[s.name] = s.byDefault
		}
	}
	for _, a := range slices.Backward(asked) {
		if a.Replicas != 0 {
			Replicas.put(l, a.Replicas)
		}
		// A provider numbers its method's arguments, which are not fields of one.
		if a.Arguments != nil && !written.has(Fields.name) {
			Arguments.put(l, a.Arguments)
		}
	}
	maps.Copy(l, written)

	r := l.rule()
	fillKeySource(l, &r)
	Replicas.put(l, r.Replicas/4*4)
	if l.isRingHash() {
		delete(l, Replicas.name)
		delete(l, KeyHash.name)
		least, most := ringSizes(&r)
		MinRingSize.put(l, least)
		MaxRingSize.put(l, most)
	}
	if b := r.BoundedLoad; b.On {
		b.Factor = cmp.Or(b.Factor, defaultFactor)
		b.MinInFlight = cmp.Or(b.MinInFlight, defaultMinInFlight)
		BoundedLoad.put(l, b)
	}
	return l
}

func fillKeySource(l layer, r *routing.Rule) {
	if !slices.ContainsFunc(keySources, l.has) {
		Header.put(l, defaultHeader)
	}
	if !l.has(Arguments.name) {
		all := make([]int, max(len(r.ArgumentHeaders), len(r.Fields), 1))
		for i := range all {
			all[i] = i
		}
		Arguments.put(l, all)
	}
}
