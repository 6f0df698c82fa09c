package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/membership"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A fleet is a target's backends and the layout that the policy makes of them.
type fleet struct {
	source
	flags    settings
	backends []membership.Backend // indexed like the layout's members, so those joining are last
	layout   *routing.Layout
	rule     *routing.Rule // the one that the user asks about
	ring     *ring.Ring    // that rule's
}

func loadFleet(target string, flags settings, timeout time.Duration, warn func(string)) (fleet, error) {
	s, err := readSource(target, timeout, warn)
	if err != nil {
		return fleet{}, err
	}
	return newFleet(s, flags, warn)
}

func newFleet(s source, flags settings, warn func(string)) (fleet, error) {
	backends, warnings, err := membership.FromEndpoints(s.state.Endpoints)
	if err != nil {
		return fleet{}, err
	}
	for _, warning := range slices.Concat(resolverinfo.Get(s.state).Warnings, warnings) {
		warn(warning)
	}
	f, err := fleet{source: s, backends: backends}.under(flags, warn)
	if err == nil && s.client != nil {
		f.checkAgainstClient(warn)
	}
	return f, err
}

// under lays the same backends out as the policy would with these flags.
func (f fleet) under(flags settings, warn func(string)) (fleet, error) {
	parsed, err := flags.over(f.config)
	if err != nil {
		return fleet{}, err
	}
	info := resolverinfo.Get(f.state)
	rules := parsed.Effective(info).Rules(f.target)
	if f.config == nil {
		warnOfMethodRings(rules, warn)
		rules = rules[:1]
	}
	if f.client == nil { // A client's own warnings are passed on.
		for _, warning := range parsed.IneffectiveSettings(rules, info) {
			warn(warning)
		}
	}
	layout, err := routing.NewLayout(membership.Places(f.backends), rules, f.layout)
	if err != nil {
		return fleet{}, err
	}
	f.flags = flags
	f.setLayout(layout)
	if f.ring == nil {
		return fleet{}, errors.New("every backend is joining, so no key has an owner yet")
	}
	if !f.rule.IsRingHash() && flags != flags.suitedTo(false) {
		warn("ring sizes are ignored unless the placement is ring_hash")
	}
	return f, nil
}

func (f *fleet) setLayout(layout *routing.Layout) {
	f.layout = layout
	f.rule = layout.ForMethodOrService(f.method)
	f.ring = f.rule.Ring()
}

// next returns the fleet once joining backends serve and draining ones have left.
// It has no ring if none is left.
func (f fleet) next() fleet {
	next := f
	next.setLayout(f.layout.Next())
	next.backends = nil
	for _, m := range next.layout.Members {
		b := f.backends[f.layout.IndexOf(m.ID)]
		b.Status = m.Status
		next.backends = append(next.backends, b)
	}
	return next
}

// firstOwner returns the index of the backend that comes first in a key's order.
func (f fleet) firstOwner(key string) int { return f.ring.OwnerIndex(f.rule.Hash(key)) }

// owners returns the indices of a key's owners, in buffer. The shard may be nil.
func (f fleet) owners(key string, shard *routing.Shard, buffer *routing.OwnerBuffer) []int {
	if f.ring == nil {
		return nil
	}
	return f.layout.OwnersOf(f.rule, shard, f.rule.Hash(key), buffer)
}

// idsOf never returns nil, so that JSON can tell no backends from no answer.
func (f fleet) idsOf(backends []int) []string {
	ids := make([]string, len(backends))
	for n, i := range backends {
		ids[n] = f.backends[i].ID
	}
	return ids
}

// warnOfMethodRings names the methods to which a registry gives other replicas.
func warnOfMethodRings(rules []routing.Rule, warn func(string)) {
	for _, method := range rules[1:] {
		if method.Replicas != rules[0].Replicas {
			warn(fmt.Sprintf("method %q has a ring of its own; --replicas=%d shows it", method.Name, method.Replicas))
		}
	}
}

// checkAgainstClient warns where the client may not do what ringctl will say.
func (f fleet) checkAgainstClient(warn func(string)) {
	if ours := f.layout.Fingerprint(); f.flags == (settings{}) && ours != f.client.fingerprint {
		warn(fmt.Sprintf("the client reports the fingerprint %.80q, but its backends and settings give %q; it may be newer than ringctl",
			f.client.fingerprint, ours))
	}
	differs := func(r routing.Rule) bool {
		return r.Replicas != f.rule.Replicas || r.KeyHash != f.rule.KeyHash || r.Owners != f.rule.Owners
	}
	if i := slices.IndexFunc(f.layout.Rules, differs); i >= 0 && f.rule == f.layout.Default {
		if f.method != "" {
			warn(fmt.Sprintf("the client has no settings for the method %.80q, so the top level's apply", f.method))
		}
		warn(fmt.Sprintf("some methods place keys in their own way; ?method=%s in the URL shows the first", clip(f.layout.Rules[i].Name)))
	}
}

// serving is the status of a backend that takes calls for its keys.
var serving = attr.Serving.String()

// failed stands in for serving where a running client cannot reach the backend.
const failed = "failed"

func (f fleet) status(i int) string {
	b := f.backends[i]
	if b.Status == attr.Serving && f.client != nil && f.client.failed[b.ID] {
		return failed
	}
	return b.Status.String()
}
