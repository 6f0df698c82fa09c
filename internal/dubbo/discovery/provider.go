package discovery

import (
	"cmp"
	"errors"
	"net"
	"slices"
	"strings"
)

// A Provider is one server's offer of a service, from either level of a registry.
type Provider struct {
	Protocol string
	Address  string // as registered, which is what Dubbo hashes
	Path     string // the service's name in a call
	// Params may hold a token, so they are never printed.
	Params map[string]string

	fromInstance bool
	overridden   map[string]string // those of Params that a rule has set
}

// ParseURL reads a URL in Dubbo's sense. net/url would unescape its values,
// and refuses some of its hosts.
func ParseURL(text string) (Provider, error) {
	location, query, _ := strings.Cut(text, "?")
	protocol, location, ok := strings.Cut(location, "://")
	if !ok {
		return Provider{}, errors.New("it is not a URL")
	}
	address, path, _ := strings.Cut(location[strings.LastIndexByte(location, '@')+1:], "/")
	p := Provider{Protocol: protocol, Address: address, Path: path, Params: make(map[string]string)}
	for pair := range strings.SplitSeq(query, "&") {
		key, value, _ := strings.Cut(pair, "=")
		p.Params[key] = value
		// Old releases put this prefix on settings that a service inherits.
		if key, ok := strings.CutPrefix(key, "default."); ok {
			p.Params[key] = cmp.Or(p.Params[key], value)
		}
	}
	return p, nil
}

// IsParameterText reports whether text can stand in a provider's URL, which has
// no way to escape its separators.
func IsParameterText(text string) bool { return !strings.ContainsAny(text, "&=?") }

// TagParameter is the parameter that holds a provider's tag.
const TagParameter = "dubbo.tag"

func (p Provider) tag() string { return p.Params[TagParameter] }

func (p Provider) timestamp() string { return p.Params["timestamp"] }

// speaksGRPC counts the further protocols that a port serves, which Dubbo does not register apart.
func (p Provider) speaksGRPC() bool {
	isGRPC := func(protocol string) bool { return protocol == "tri" || protocol == "grpc" }
	return isGRPC(p.Protocol) || slices.ContainsFunc(splitList(strings.ToLower(p.Params["ext.protocol"])), isGRPC)
}

// enabled reads the flags as Java does: any text but "true" is false.
func (p Provider) enabled() bool {
	return strings.EqualFold(cmp.Or(p.Params["enabled"], "true"), "true") && !strings.EqualFold(p.Params["disabled"], "true")
}

// splitRegistered takes a registered address apart, and leaves any brackets on its host.
func splitRegistered(address string) (host, port string) {
	colon := strings.LastIndexByte(address, ':')
	if colon < 0 {
		return address, ""
	}
	return address[:colon], address[colon+1:]
}

// dialAddress adds the brackets that a registered IPv6 host may go without.
func dialAddress(registered string) string {
	colon := strings.LastIndexByte(registered, ':')
	if colon < 0 || strings.HasPrefix(registered, "[") {
		return registered
	}
	return net.JoinHostPort(registered[:colon], registered[colon+1:])
}
