package ringz

import (
	"fmt"
	"slices"

	"github.com/grpchash/grpchash/balancer/internal/forecast"
	"github.com/grpchash/grpchash/internal/routing"
)

const maxSuccessors = 5

// A lookup says who owns a key, and where a call with it would go now.
type lookup struct {
	Key    text `json:"key"`
	Method text `json:"method"`
	// Shard is the tenant's backends, by name. It is empty with no tenant.
	Tenant   text   `json:"tenant"`
	Shard    []text `json:"shard"`
	KeyHash  string `json:"keyHash"`
	Replicas int    `json:"replicas"`
	Hash     uint32 `json:"hash"`
	// Owner is the first of Owners. There are none if there is no backend, or the
	// key is empty and not hashed.
	Owner      text    `json:"owner"`
	Owners     []text  `json:"owners"`
	NextOwners []text  `json:"nextOwners"` // once joining backends serve and draining ones have left
	Successors []text  `json:"successors"`
	Outcome    outcome `json:"outcome"`
	// Backend is the first of Backends: where the call would go or wait, or the
	// owners among which it would choose.
	Backend  text   `json:"backend"`
	Backends []text `json:"backends"`
	Summary  string `json:"summary"`

	// Settings names the entry of "methods" that applies, if one does.
	Settings text `json:"-"`
	// OutOfReach is the first of Successors that the config keeps calls from.
	OutOfReach text `json:"-"`

	// Size is what was asked of the shard.
	Size int `json:"-"`

	channel *channel
	shard   *routing.Shard
}

// An outcome is one of these, or the name of the reason for which a call with
// an owner would go to its backend.
type outcome string

const (
	outcomeSpread outcome = "spread"
	outcomeWait   outcome = "wait"
	outcomeFail   outcome = "fail"
)

func lookUp(c *channel, q query) *lookup {
	fleet, key := c.fleet, string(*q.key)
	l := &lookup{
		Key: *q.key, Method: q.method, channel: c, shard: q.shard,
		Shard: []text{}, Owners: []text{}, NextOwners: []text{}, Successors: []text{}, Backends: []text{},
	}
	if q.shard != nil {
		l.Tenant, l.Size = text(q.shard.Tenant), q.shard.Size
	}
	if fleet == nil {
		l.Outcome, l.Summary = outcomeFail, whyItFails(routing.CauseNoBackends)
		return l
	}
	rule := fleet.ForMethodOrService(string(q.method))
	l.Settings, l.KeyHash, l.Replicas, l.Hash = text(rule.Name), rule.KeyHash, rule.Replicas, rule.Hash(key)
	if l.NeedsSize() && !rule.IsRingHash() {
		l.Outcome, l.Summary = outcomeFail, "What size is this tenant's shard? Give the number that its callers pass to WithShard."
		return l
	}
	if err := q.shard.Check(rule); err != nil {
		l.Outcome, l.Summary = outcomeFail, "A call would fail: "+err.Error()+"."
		return l
	}
	if q.shard != nil && rule.Ring() != nil {
		l.Shard = idsIn(fleet.Layout, slices.Collect(fleet.Order(rule, q.shard, l.Hash)))
		slices.SortFunc(l.Shard, compareNames)
	}
	l.listNextOwners(fleet.Next())

	var call routing.Call
	call.Confine(q.shard)
	if !rule.HasOrder(key) {
		l.describe(fleet, fleet.DecideKey(rule, key, &call))
		return l
	}
	l.listOrder(fleet, rule)
	d, choices := forecast.Decide(fleet, rule, l.Hash, call)
	// A call that waits for a backend past its grace takes whichever connects first.
	if len(choices) > 0 && fleet.State(d.Backend).TakesCalls() {
		l.Backends = idsIn(fleet.Layout, choices)
		l.Backend = l.Backends[0]
	}
	l.describe(fleet, d)
	return l
}

// NeedsSize reports whether a tenant was given with no size.
func (l *lookup) NeedsSize() bool { return l.shard != nil && l.Size == 0 }

func idsIn(layout *routing.Layout, indices []int) []text {
	ids := make([]text, len(indices))
	for n, i := range indices {
		ids[n] = text(layout.IDOf(i))
	}
	return ids
}

func (l *lookup) listOrder(fleet *routing.Fleet, rule *routing.Rule) {
	l.Owners = idsIn(fleet.Layout, fleet.OwnersOf(rule, l.shard, l.Hash, new(routing.OwnerBuffer)))
	l.Owner = l.Owners[0]
	for i := range fleet.Order(rule, l.shard, l.Hash) {
		id := text(fleet.IDOf(i))
		if slices.Contains(l.Owners, id) {
			continue
		}
		if l.OutOfReach == "" && !fleet.WithinReach(rule, l.shard, l.Hash, i) {
			l.OutOfReach = id
		}
		l.Successors = append(l.Successors, id)
		if len(l.Successors) == maxSuccessors {
			break
		}
	}
}

func (l *lookup) listNextOwners(next *routing.Layout) {
	key := string(l.Key)
	if rule := next.ForMethod(string(l.Settings)); rule.HasOrder(key) {
		l.NextOwners = idsIn(next, next.OwnersOf(rule, l.shard, rule.Hash(key), new(routing.OwnerBuffer)))
	}
}

// OwnersChange reports whether the key's next owners are others than its owners.
func (l *lookup) OwnersChange() bool {
	return len(l.NextOwners) > 0 && !slices.Equal(slices.Sorted(slices.Values(l.Owners)), slices.Sorted(slices.Values(l.NextOwners)))
}

func (l *lookup) describe(fleet *routing.Fleet, d routing.Decision) {
	switch {
	case d.Verdict == routing.Fail:
		l.Outcome, l.Summary = outcomeFail, whyItFails(d.Cause)
	case d.Verdict == routing.Wait:
		l.Outcome, l.Summary = outcomeWait, l.whyItWaits(fleet, d)
	case d.Owner == routing.None && l.shard != nil:
		l.Outcome, l.Summary = outcomeSpread, "A call with no key would go to any ready backend of the shard."
	case d.Owner == routing.None:
		l.Outcome, l.Summary = outcomeSpread, "A call with no key would go to any ready backend."
	default:
		l.Outcome, l.Summary = outcome(d.Reason.String()), "A call would now go to "+l.whereItGoes(fleet, d)+"."
	}
}

func whyItFails(cause routing.Cause) string {
	switch cause {
	case routing.CauseNoBackends:
		return "A call would fail now: there are no backends to own keys."
	case routing.CauseMissingKey:
		return `A call with no key would fail: onMissingKey is "fail".`
	case routing.CauseShardDown:
		return "A call would fail now: every backend of the shard is down or draining."
	default:
		return "A call would fail now: every backend that may take it is down or draining."
	}
}

func (l *lookup) whyItWaits(fleet *routing.Fleet, d routing.Decision) string {
	switch {
	case l.Backend == "":
		return "A call would now wait: no backend that may take it has connected yet."
	case fleet.State(d.Backend) == routing.Idle:
		return "A call would now connect to " + l.Backend.Short() + ", which is idle, and wait for it as connectGrace allows."
	case l.channel.Backends[d.Backend].isSilent():
		return "A call would now wait for " + l.Backend.Short() + ", which has gone silent, for up to half of its deadline."
	default:
		return "A call would now wait for " + l.Backend.Short() + ", which is connecting."
	}
}

func (l *lookup) whereItGoes(fleet *routing.Fleet, d routing.Decision) string {
	name := l.Backend.Short()
	switch {
	case len(l.Backends) > 1:
		return fmt.Sprintf("any of %d of its owners, such as %s%s", len(l.Backends), name, l.whyTheseOwners())
	case d.Reason == routing.ReasonOwner && len(l.Owners) > 1:
		return name + ", one of its owners" + l.whyTheseOwners()
	case d.Reason == routing.ReasonOwner:
		return "its owner, " + name
	case len(l.Owners) > 1:
		return name + ", because none of its owners can take it"
	case d.Reason == routing.ReasonOverflow:
		return name + ", because its owner is at its load bound"
	case fleet.State(d.Owner)&routing.Draining != 0:
		return name + ", because its owner is draining"
	default:
		return name + ", because its owner is down"
	}
}

// whyTheseOwners says what sets the owners that would be called apart from the rest.
func (l *lookup) whyTheseOwners() string {
	c := l.channel
	isLocal := func(id text) bool { return c.isPreferred(c.backendNamed(id)) }
	switch {
	case isLocal(l.Backend):
		return ", because this client prefers its own zone"
	case slices.ContainsFunc(l.Owners, isLocal):
		return ", because no owner in this client's zone can take it"
	case len(l.Backends) < len(l.Owners):
		return ", because no other owner can take it"
	case c.PrefersZone():
		return ", because no owner is in this client's zone"
	default:
		return ""
	}
}
