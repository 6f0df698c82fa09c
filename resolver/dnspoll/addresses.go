package dnspoll

import (
	"context"
	"net/netip"
	"slices"
	"sync"
)

const (
	// maxParallelLookups keeps a large SRV set from flooding the server.
	maxParallelLookups = 16
	// checksPerGroup is how many hosts of each group a poll looks up, to test
	// the additional section.
	checksPerGroup = 2
)

// An addressFinder finds the addresses of SRV hosts.
//
// It saves two queries a host by using the additional section of the SRV answer.
// Nothing obliges a server to make that section complete, and some leave out
// AAAA records. So each poll also looks up a few of its hosts, in turn. After a
// difference every host is looked up, until a poll finds none.
type addressFinder struct {
	dns      client
	polls    int  // how many have trusted the section
	distrust bool // whether the last poll found a difference
}

// fill sets each host's addresses, or returns the first failure.
func (f *addressFinder) fill(ctx context.Context, hosts []srvHost, additional map[string][]netip.Addr) error {
	var covered, uncovered []*srvHost
	for i := range hosts {
		host := &hosts[i]
		// The hosts file can override DNS, and only a lookup knows whether it does.
		if ips := additional[host.name]; len(ips) > 0 && !inHostsFile(ctx, host.name+".") {
			host.ips = ips
			covered = append(covered, host)
		} else {
			uncovered = append(uncovered, host)
		}
	}
	differs := func(host *srvHost) bool { return !slices.Equal(host.ips, additional[host.name]) }

	checked, trusted := covered, []*srvHost(nil)
	if !f.distrust {
		checked, trusted = f.sample(covered)
	}
	if err := f.lookUp(ctx, slices.Concat(uncovered, checked)); err != nil {
		return err
	}
	f.distrust = slices.ContainsFunc(checked, differs)
	if f.distrust {
		return f.lookUp(ctx, trusted)
	}
	f.polls++
	return nil
}

// foundLate returns the filled hosts that have an address family that the
// additional section lacks, if earlier polls trusted that section.
func (f *addressFinder) foundLate(hosts []srvHost, additional map[string][]netip.Addr) (names []string) {
	if !f.distrust || f.polls == 0 {
		return nil
	}
	for _, host := range hosts {
		given := additional[host.name]
		if len(given) > 0 && familiesOf(host.ips) == bothIPs && familiesOf(given) != bothIPs {
			names = append(names, host.name)
		}
	}
	return names
}

type families struct{ v4, v6 bool }

var bothIPs = families{v4: true, v6: true}

func familiesOf(ips []netip.Addr) families {
	return families{slices.ContainsFunc(ips, netip.Addr.Is4), slices.ContainsFunc(ips, netip.Addr.Is6)}
}

// sample picks the hosts whose turn it is to be checked. They are grouped by
// address families, so that the few that lack a family are checked at once.
func (f *addressFinder) sample(hosts []*srvHost) (picked, rest []*srvHost) {
	groups := map[families][]*srvHost{}
	for _, host := range hosts {
		key := familiesOf(host.ips)
		groups[key] = append(groups[key], host)
	}
	for _, group := range groups {
		// A turn's hosts are far apart, since neighbours by name tend to be alike.
		turns := (len(group) + checksPerGroup - 1) / checksPerGroup
		for i, host := range group {
			if i%turns == f.polls%turns {
				picked = append(picked, host)
			} else {
				rest = append(rest, host)
			}
		}
	}
	return picked, rest
}

// lookUp asks for each host's addresses. A host that DNS says has none is no
// failure: one stale record must not freeze the ring. It keeps any that it had
// from the additional section, so that who is on the ring never depends on whose
// turn it is to be checked.
func (f *addressFinder) lookUp(ctx context.Context, hosts []*srvHost) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	slots := make(chan struct{}, maxParallelLookups)
	var lookups sync.WaitGroup
	for i := 0; i < len(hosts) && ctx.Err() == nil; i++ {
		slots <- struct{}{}
		lookups.Go(func() {
			defer func() { <-slots }()
			if ips, err := f.dns.addresses(ctx, hosts[i].name+"."); err == nil {
				hosts[i].ips = ips
			} else if !isNotFound(err) {
				fail(err)
			}
		})
	}
	lookups.Wait()
	return context.Cause(ctx)
}
