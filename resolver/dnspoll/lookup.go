package dnspoll

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/internal/resolverinfo"
)

// maxParallelLookups keeps a large SRV set from flooding the server.
const maxParallelLookups = 16

var logger = grpclog.Component(Scheme)

// A finder turns a target's DNS records into endpoints, in a fixed order.
type finder struct {
	target target
	dns    *client
	warned string // the warning that the last SRV lookup gave, if any
}

func (f *finder) lookup(ctx context.Context) (resolver.State, error) {
	if f.target.port == 0 {
		return f.lookupSRV(ctx)
	}
	ips, err := f.dns.addresses(ctx, f.target.name)
	var state resolver.State
	for _, ip := range ips {
		state.Endpoints = append(state.Endpoints, newEndpoint(f.target.port, ip))
	}
	return state, err
}

func (f *finder) lookupSRV(ctx context.Context) (resolver.State, error) {
	records, err := f.dns.srvRecords(ctx, f.target.name)
	if err != nil {
		return resolver.State{}, err
	}
	ports := portsByHost(records)
	hosts := slices.Sorted(maps.Keys(ports))
	ips, err := f.lookupHosts(ctx, hosts)
	if err != nil {
		return resolver.State{}, err
	}

	var state resolver.State
	var absent []string
	for i, host := range hosts {
		if len(ips[i]) == 0 {
			absent = append(absent, host)
			continue
		}
		for _, port := range ports[host] {
			identity := host
			if len(ports[host]) > 1 {
				identity += ":" + strconv.Itoa(int(port))
			}
			state.Endpoints = append(state.Endpoints, ringhash.SetHashKey(newEndpoint(port, ips[i]...), identity))
		}
	}
	if len(state.Endpoints) == 0 {
		return resolver.State{}, fmt.Errorf("no SRV record of %q gives a port and a host that has an address", f.target.name)
	}
	return f.warnOfAbsent(state, absent), nil
}

// portsByHost returns the sorted ports of the records that have the lowest
// priority number, by host name in lower case without its final dot.
func portsByHost(records []*net.SRV) map[string][]uint16 {
	// RFC 2782: a target of "." says that the service is not offered.
	records = slices.DeleteFunc(records, func(r *net.SRV) bool { return r.Target == "." || r.Port == 0 })
	ports := map[string][]uint16{}
	for _, record := range records {
		// LookupSRV sorts by priority.
		if record.Priority != records[0].Priority {
			break
		}
		host := strings.ToLower(strings.TrimSuffix(record.Target, "."))
		if i, listed := slices.BinarySearch(ports[host], record.Port); !listed {
			ports[host] = slices.Insert(ports[host], i, record.Port)
		}
	}
	return ports
}

// lookupHosts returns each host's addresses, or the first failure. A host that
// DNS says has none is no failure: one stale record must not freeze the ring.
func (f *finder) lookupHosts(ctx context.Context, hosts []string) ([][]netip.Addr, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	ips := make([][]netip.Addr, len(hosts))
	slots := make(chan struct{}, maxParallelLookups)
	var lookups sync.WaitGroup
	for i := 0; i < len(hosts) && ctx.Err() == nil; i++ {
		slots <- struct{}{}
		lookups.Go(func() {
			defer func() { <-slots }()
			var err error
			if ips[i], err = f.dns.addresses(ctx, hosts[i]+"."); err != nil && !isNotFound(err) {
				fail(err)
			}
		})
	}
	lookups.Wait()
	return ips, context.Cause(ctx)
}

// warnOfAbsent attaches a warning about hosts that were left out, and logs it
// when it is new.
func (f *finder) warnOfAbsent(state resolver.State, absent []string) resolver.State {
	if len(absent) == 0 {
		f.warned = ""
		return state
	}
	warning := fmt.Sprintf("SRV hosts of %q that have no address are left out (%d, such as %q)", f.target.name, len(absent), absent[0])
	if warning != f.warned {
		f.warned = warning
		logger.Warning(warning)
	}
	return resolverinfo.Set(state, resolverinfo.Info{Warnings: []string{warning}})
}

func newEndpoint(port uint16, ips ...netip.Addr) resolver.Endpoint {
	var endpoint resolver.Endpoint
	for _, ip := range ips {
		endpoint.Addresses = append(endpoint.Addresses, resolver.Address{Addr: netip.AddrPortFrom(ip, port).String()})
	}
	return endpoint
}
