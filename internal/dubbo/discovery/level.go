package discovery

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/grpchash/grpchash/internal/hostport"
)

// A level is what one of a registry's two levels says about a query.
type level struct {
	query     Query
	overrides overrides
	providers []Provider      // wanted and enabled, whatever their tag
	disabled  map[string]bool // by address
	unwanted  map[string]bool // descriptions of what else is on offer
	offering  map[string]bool // the addresses of all the above
	// otherProtocols are those of the enabled providers that only their protocol rules out, by address.
	otherProtocols map[string]string
	// unread are the addresses of instances that may or may not be providers.
	// The empty address stands for those of which not even that is known.
	unread   map[string]bool
	warnings Warnings
}

func newLevel(q Query, overrides overrides) *level {
	return &level{
		query:          q,
		overrides:      overrides,
		disabled:       make(map[string]bool),
		unwanted:       make(map[string]bool),
		offering:       make(map[string]bool),
		otherProtocols: make(map[string]string),
		unread:         make(map[string]bool),
	}
}

// addNewest leaves out superseded registrations. A restarted server is listed
// twice until its old session expires, and may have been disabled in between.
func (l *level) addNewest(providers []Provider) {
	registration := func(p Provider) [4]string {
		return [4]string{p.Address, p.Protocol, p.Params["group"], p.Params["version"]}
	}
	newest := make(map[[4]string]string)
	for _, p := range providers {
		newest[registration(p)] = max(newest[registration(p)], p.timestamp())
	}
	for _, p := range providers {
		if p.timestamp() == newest[registration(p)] {
			if err := l.add(p); err != nil {
				l.warnings.Add("skipped a provider: %v", err)
			}
		}
	}
}

func (l *level) add(p Provider) error {
	l.offering[p.Address] = true
	wanted, enabled := l.query.wants(p), l.overrides.apply(p).enabled()
	if wanted && enabled && !p.speaksGRPC() {
		l.otherProtocols[p.Address] = p.Protocol
	}
	if !wanted || !p.speaksGRPC() {
		l.unwanted[fmt.Sprintf("%.20q with %s", p.Protocol, describeVariant(p.Params["group"], p.Params["version"]))] = true
		return nil
	}
	if err := hostport.Check(dialAddress(p.Address)); err != nil {
		return err
	}
	if enabled {
		l.providers = append(l.providers, p)
	} else {
		l.disabled[p.Address] = true
	}
	return nil
}

// addInstances adds a revision's instances as providers of each of its services.
func (l *level) addInstances(rev revision, services []service) {
	for _, i := range rev.instances {
		for _, s := range services {
			p, err := i.offer(rev.application, s)
			if err == nil {
				err = l.add(p)
			}
			if err != nil {
				l.unread[i.address()] = true
				l.warnings.Add("skipped the instance at %s: %v", Quote(i.Host), err)
			}
		}
	}
}

// skipInstances notes instances whose metadata cannot be had.
func (l *level) skipInstances(instances []Instance, application string, cause error) {
	for _, i := range instances {
		l.unread[i.address()] = true
	}
	l.warnings.Add("skipped %d instance(s) of %s, whose group and version are unknown: %v", len(instances), Quote(application), cause)
}

// covers reports whether l lists every server that is, or may be, a provider in other.
func (l *level) covers(other *level) bool {
	for address := range other.unread {
		if !l.offering[address] {
			return false
		}
	}
	return !slices.ContainsFunc(other.providers, func(p Provider) bool { return !l.offering[p.Address] })
}

// warnOfOtherPorts warns if the service is also offered, in another protocol, at
// addresses that are not on the ring. A Java consumer takes any protocol by default.
func (l *level) warnOfOtherPorts(warn *Warnings) {
	others := maps.Clone(l.otherProtocols)
	for _, p := range l.providers {
		delete(others, p.Address)
	}
	if len(others) > 0 && len(l.providers) > 0 {
		warn.Add("the service is also offered as %.20q on other ports, which a Java consumer puts on its ring too; "+
			"give Java consumers protocol=tri, or they will call other providers", slices.Min(slices.Collect(maps.Values(others))))
	}
}

// whyEmpty says what the registry has instead of the wanted providers. l is the
// level in use, with the other's findings added.
func (l *level) whyEmpty(place string, rule tagRule) string {
	q := l.query
	reasons := []string{fmt.Sprintf("no tri or grpc provider of %s with %s is registered %s",
		Quote(q.Service), describeVariant(strings.Join(q.Group, ","), strings.Join(q.Version, ",")), place)}
	switch q.Migration {
	case ForceInterface:
		reasons[0] += " at interface level"
	case ForceApplication:
		reasons[0] += " at application level"
	}
	tags := make(map[string]bool)
	for _, p := range l.providers {
		for _, tag := range rule.tagsOf(p) {
			tags[tag] = true
		}
	}
	if names := slices.Sorted(maps.Keys(tags)); len(names) > 0 {
		reasons[0] += fmt.Sprintf(", but for those tagged %.60q; select them with the target's tag", names[:min(len(names), maxWarnings)])
	}
	if rule.force && q.Tag != "" {
		reasons = append(reasons, fmt.Sprintf(`a .tag-router rule with "force" may keep the tag %.60q from other providers`, q.Tag))
	}
	if n := len(l.disabled); n > 0 && len(l.overrides) > 0 {
		reasons = append(reasons, fmt.Sprintf("%d disabled, by the service's .configurators rule or as registered", n))
	} else if n > 0 {
		reasons = append(reasons, fmt.Sprintf("%d disabled", n))
	}
	if others := slices.Sorted(maps.Keys(l.unwanted)); len(others) > 0 {
		reasons = append(reasons, "found "+strings.Join(others[:min(len(others), maxWarnings)], ", "))
	}
	return strings.Join(append(reasons, l.warnings...), "; ")
}
