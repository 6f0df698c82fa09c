package dnspoll

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/internal/dnsanswers"
	"github.com/grpchash/grpchash/internal/resolverinfo"
)

var logger = grpclog.Component(Scheme)

// A finder turns a target's DNS records into endpoints, in a fixed order.
type finder struct {
	target    target
	dns       client
	addresses addressFinder
	renames   renameDetector
	subsets   dnsanswers.SubsetDetector
	fallbacks fallbackGuard
	warned    []string // the warnings of the last good lookup
}

func newFinder(t target, timeout time.Duration) *finder {
	dns := client{server: t.server, transport: &transport{rule: t.transport, tcpPatience: tcpPatience}, timeout: timeout}
	return &finder{target: t, dns: dns, addresses: addressFinder{dns: dns}}
}

// A listing is what one lookup found.
type listing struct {
	endpoints []resolver.Endpoint
	records   []string // one for each endpoint, to tell it from the others
	warnings  []string
}

// warnOf adds a warning if there are names that it applies to. The format takes
// the target's name, their number and the first of them.
func (l *listing) warnOf(names []string, format, targetName string) {
	if len(names) > 0 {
		l.warnings = append(l.warnings, fmt.Sprintf(format, targetName, len(names), names[0]))
	}
}

func (f *finder) lookup(ctx context.Context) (resolver.State, error) {
	list := f.listAddresses
	if f.target.port == 0 {
		list = f.listSRV
	}
	f.dns.transport.startLookup()
	found, err := list(ctx)
	if err != nil {
		return resolver.State{}, err
	}
	if err := f.fallbacks.check(len(found.records), f.dns.transport.whyUDP(), time.Now()); err != nil {
		return resolver.State{}, fmt.Errorf("lookup %s: %w", f.target.name, err)
	}
	if f.subsets.Observe(found.records) {
		found.warnings = append(found.warnings, f.subsetWarning())
	}
	for _, warning := range found.warnings {
		if !slices.Contains(f.warned, warning) {
			logger.Warning(warning)
		}
	}
	f.warned = found.warnings

	state := resolver.State{Endpoints: found.endpoints}
	if len(found.warnings) > 0 {
		state = resolverinfo.Set(state, resolverinfo.Info{Warnings: found.warnings})
	}
	return state, nil
}

func (f *finder) subsetWarning() string {
	remedy := "that happens even over TCP, so look for a limit in the server, or use another resolver"
	if f.target.transport == udpFirst {
		remedy = "remove transport=udp from the target"
	} else if f.dns.transport.whyUDP() != nil {
		remedy = "it was asked over UDP, so let this client reach it over TCP"
	}
	return fmt.Sprintf("the records of %q keep changing, and keys move each time, as if the server gave only some of them; %s",
		f.target.name, remedy)
}

func (f *finder) listAddresses(ctx context.Context) (listing, error) {
	ips, err := f.dns.addresses(ctx, f.target.name)
	if err == nil {
		ips, err = f.target.family.keep(f.target.name, ips)
	}
	var found listing
	for _, ip := range ips {
		found.endpoints = append(found.endpoints, newEndpoint(f.target.port, ip))
		found.records = append(found.records, ip.String())
	}
	return found, err
}

func (f *finder) listSRV(ctx context.Context) (listing, error) {
	name := f.target.name
	records, answer, err := f.dns.srvRecords(ctx, name)
	if isNotFound(err) && !srvName.MatchString(name) {
		err = fmt.Errorf("%w: a name with no port is looked up as SRV; for A and AAAA records add a port, as in %s:50051",
			err, f.target.authority)
	}
	if err != nil {
		return listing{}, err
	}
	hosts := preferredHosts(records)
	if err := f.addresses.fill(ctx, hosts, answer.additional); err != nil {
		return listing{}, err
	}
	hosts, absent := splitByAddress(hosts)

	var found listing
	found.warnOf(invalidTargets(answer, records),
		"SRV records of %q whose target is an IP address, or no valid host name, are left out (%d, such as %q)", name)
	found.warnOf(absent, "SRV hosts of %q that have no address are left out (%d, such as %q)", name)
	found.warnOf(f.addresses.foundLate(hosts, answer.additional),
		"the SRV answer for %q leaves out an address family of some hosts (%d, such as %q); "+
			"every host is now looked up, but earlier lists may have lacked those addresses", name)
	if len(hosts) == 0 {
		causes := append([]string{fmt.Sprintf("no SRV record of %q gives a port and a host that has an address", name)}, found.warnings...)
		return listing{}, errors.New(strings.Join(causes, "; "))
	}

	rule := f.target.identity
	if err := rule.checkDistinct(hosts); err != nil {
		return listing{}, err
	}
	found.warnOf(f.renames.observe(rule, hosts),
		"SRV hosts of %q were renamed because their number of ports changed, which moved keys (%d, such as %q); "+
			"?identity=hostport never renames", name)
	for _, host := range hosts {
		for _, port := range host.ports {
			found.endpoints = append(found.endpoints, ringhash.SetHashKey(newEndpoint(port, host.ips...), rule.of(host, port)))
			found.records = append(found.records, byHostPort.of(host, port))
		}
	}
	return found, nil
}

func newEndpoint(port uint16, ips ...netip.Addr) resolver.Endpoint {
	var endpoint resolver.Endpoint
	for _, ip := range ips {
		endpoint.Addresses = append(endpoint.Addresses, resolver.Address{Addr: netip.AddrPortFrom(ip, port).String()})
	}
	return endpoint
}
