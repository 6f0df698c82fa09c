package consistenthash

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/resolverinfo"
)

// The values of the config's enumerated fields.
const (
	hashMD5 = "md5"
	hashXX  = "xxhash"

	missingSpread = "spread"
	missingHash   = "hash"
	missingFail   = "fail"

	failoverNext = "next"
	failoverNone = "none"
)

const (
	defaultHeader       = "x-hash-arg"
	defaultConnectGrace = 500 * time.Millisecond
	defaultLoadFactor   = 1.25
	defaultMinInFlight  = 8
)

// effectiveConfig fills in every field of c, at the top level and for each
// method that c or the resolver names. The client's method, service and top
// level come first, then the resolver's method and defaults, then our own.
func effectiveConfig(c Config, info resolverinfo.Info) Config {
	top := routingConfig(c)
	effective := channelConfig(top.withDefaults(info.Defaults))
	effective.ConnectGrace = cmp.Or(c.ConnectGrace, defaultConnectGrace)
	effective.HotKeys = c.HotKeys

	entries := make(map[string]MethodConfig)
	for name := range info.Methods {
		entries[name] = MethodConfig{Name: name}
	}
	for _, m := range c.Methods {
		entries[m.Name] = m
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		service := entries[serviceOf(name)].inherit(top)
		asked := info.Methods[name]
		asked.Replicas = cmp.Or(asked.Replicas, info.Defaults.Replicas)
		if asked.Arguments == nil {
			asked.Arguments = info.Defaults.Arguments
		}
		effective.Methods = append(effective.Methods, entries[name].inherit(service).withDefaults(asked))
	}
	return effective
}

// serviceOf returns "/pkg.Service/" for "/pkg.Service/Method".
func serviceOf(method string) string {
	return method[:strings.LastIndexByte(method, '/')+1]
}

func (m MethodConfig) inherit(parent MethodConfig) MethodConfig {
	ownSource := m.Header != "" || m.sourceList() != nil
	// Indices into one list of arguments mean nothing for another.
	sameList := !ownSource || m.Header != "" && parent.sourceList() == nil
	if m.Arguments == nil && sameList {
		m.Arguments = parent.Arguments
	}
	if !ownSource {
		m.Header, m.ArgumentHeaders, m.Fields = parent.Header, parent.ArgumentHeaders, parent.Fields
	}
	m.Replicas = cmp.Or(m.Replicas, parent.Replicas)
	m.IndicesHeader = cmp.Or(m.IndicesHeader, parent.IndicesHeader)
	m.KeyHash = cmp.Or(m.KeyHash, parent.KeyHash)
	m.OnMissingKey = cmp.Or(m.OnMissingKey, parent.OnMissingKey)
	m.Failover = cmp.Or(m.Failover, parent.Failover)
	m.RetryElsewhere = cmp.Or(m.RetryElsewhere, parent.RetryElsewhere)
	m.BoundedLoad = cmp.Or(m.BoundedLoad, parent.BoundedLoad)
	return m
}

func (m MethodConfig) withDefaults(asked resolverinfo.Settings) MethodConfig {
	m.Replicas = cmp.Or(m.Replicas, asked.Replicas, ring.DefaultReplicas) / 4 * 4
	if m.sourceList() == nil {
		m.Header = cmp.Or(m.Header, defaultHeader)
	}
	// A provider numbers its method's arguments, which are not fields of one.
	if m.Arguments == nil && m.Fields == nil {
		m.Arguments = asked.Arguments
	}
	if m.Arguments == nil {
		for i := range max(len(m.sourceList()), 1) {
			m.Arguments = append(m.Arguments, i)
		}
	}
	m.KeyHash = cmp.Or(m.KeyHash, hashMD5)
	m.OnMissingKey = cmp.Or(m.OnMissingKey, missingSpread)
	m.Failover = cmp.Or(m.Failover, failoverNext)
	if b := m.BoundedLoad; b != nil && !b.Off {
		m.BoundedLoad = &BoundedLoad{
			Factor:      cmp.Or(b.Factor, defaultLoadFactor),
			MinInFlight: cmp.Or(b.MinInFlight, defaultMinInFlight),
		}
	}
	return m
}

// sourceList returns the headers or fields that each give one argument, if any.
func (m MethodConfig) sourceList() []string {
	if m.Fields != nil {
		return m.Fields
	}
	return m.ArgumentHeaders
}

// unusableIndices warns of indices that can never add anything to a key.
func unusableIndices(effective Config) (warnings []string) {
	if len(effective.Arguments) == 0 && effective.IndicesHeader == "" {
		warnings = append(warnings, "arguments is empty, so only calls with WithKey have a key")
	}
	for _, m := range append([]MethodConfig{routingConfig(effective)}, effective.Methods...) {
		list := m.sourceList()
		if i := slices.IndexFunc(m.Arguments, func(i int) bool { return i < 0 || list != nil && i >= len(list) }); i >= 0 {
			warnings = append(warnings, fmt.Sprintf("argument index %d for %s selects nothing", m.Arguments[i], cmp.Or(m.Name, "the channel")))
		}
	}
	return warnings
}

// routingConfig returns the fields of c that a method can override.
func routingConfig(c Config) MethodConfig {
	return MethodConfig{
		Replicas: c.Replicas, Header: c.Header, ArgumentHeaders: c.ArgumentHeaders, Fields: c.Fields,
		Arguments: c.Arguments, IndicesHeader: &c.IndicesHeader, KeyHash: c.KeyHash, OnMissingKey: c.OnMissingKey,
		Failover: c.Failover, RetryElsewhere: &c.RetryElsewhere, BoundedLoad: c.BoundedLoad,
	}
}

// channelConfig is the inverse of routingConfig.
func channelConfig(m MethodConfig) Config {
	return Config{
		Replicas: m.Replicas, Header: m.Header, ArgumentHeaders: m.ArgumentHeaders, Fields: m.Fields,
		Arguments: m.Arguments, IndicesHeader: valueOf(m.IndicesHeader), KeyHash: m.KeyHash, OnMissingKey: m.OnMissingKey,
		Failover: m.Failover, RetryElsewhere: valueOf(m.RetryElsewhere), BoundedLoad: m.BoundedLoad,
	}
}

// clone returns a copy that shares no memory with the rules that picks read.
func (c Config) clone() Config {
	copied := channelConfig(routingConfig(c).clone())
	copied.ConnectGrace, copied.HotKeys = c.ConnectGrace, c.HotKeys
	for _, m := range c.Methods {
		copied.Methods = append(copied.Methods, m.clone())
	}
	return copied
}

func (m MethodConfig) clone() MethodConfig {
	m.ArgumentHeaders, m.Fields, m.Arguments = slices.Clone(m.ArgumentHeaders), slices.Clone(m.Fields), slices.Clone(m.Arguments)
	m.IndicesHeader, m.RetryElsewhere = new(valueOf(m.IndicesHeader)), new(valueOf(m.RetryElsewhere))
	if m.BoundedLoad != nil {
		m.BoundedLoad = new(*m.BoundedLoad)
	}
	return m
}
