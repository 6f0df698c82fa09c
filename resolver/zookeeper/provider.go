package zookeeper

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/grpchash/grpchash/internal/hostport"
)

// A provider is one server's offer of a service, from either level of the registry.
type provider struct {
	protocol string
	address  string // as registered, which is what Dubbo hashes
	path     string // the service's name in a call
	params   map[string]string
}

// parseProvider reads the name of an interface-level node. That is a URL in
// Dubbo's sense, escaped once as a whole: net/url would unescape its values a
// second time, and refuses some of its hosts.
func parseProvider(nodeName string) (provider, error) {
	text, err := url.QueryUnescape(nodeName)
	if err != nil {
		return provider{}, err
	}
	location, query, _ := strings.Cut(text, "?")
	protocol, location, ok := strings.Cut(location, "://")
	if !ok {
		return provider{}, errors.New("it is not a URL")
	}
	address, path, _ := strings.Cut(location[strings.LastIndexByte(location, '@')+1:], "/")
	p := provider{
		protocol: protocol,
		address:  address,
		path:     path,
		params:   make(map[string]string),
	}
	for pair := range strings.SplitSeq(query, "&") {
		key, value, _ := strings.Cut(pair, "=")
		p.params[key] = value
		// Old releases put this prefix on settings that a service inherits.
		if key, ok := strings.CutPrefix(key, "default."); ok {
			p.params[key] = cmp.Or(p.params[key], value)
		}
	}
	return p, nil
}

// withoutSecrets cuts from a node's name the parts that can hold a password or a token.
func withoutSecrets(nodeName string) string {
	nodeName, _, _ = strings.Cut(nodeName, "%3F")
	return nodeName[max(strings.LastIndex(nodeName, "%40"), 0):]
}

func (p provider) speaksGRPC() bool { return p.protocol == "tri" || p.protocol == "grpc" }

// enabled reads the flags as Java does: any text but "true" is false.
func (p provider) enabled() bool {
	return strings.EqualFold(cmp.Or(p.params["enabled"], "true"), "true") && !strings.EqualFold(p.params["disabled"], "true")
}

// dialAddress adds the brackets that Dubbo lets an IPv6 host go without.
func (p provider) dialAddress() string {
	colon := strings.LastIndexByte(p.address, ':')
	if colon < 0 || strings.HasPrefix(p.address, "[") {
		return p.address
	}
	return net.JoinHostPort(p.address[:colon], p.address[colon+1:])
}

func (p provider) checkAddress() error { return hostport.Check(p.dialAddress()) }

// isParameterText reports whether text can stand in a provider's URL, which has
// no way to escape its separators.
func isParameterText(text string) bool { return !strings.ContainsAny(text, "&=?") }
