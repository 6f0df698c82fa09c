package ringz

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/traffic"
)

const downRemedy = "Restore what is down, or take it out of the resolver's list."

func noBackends(c *channel) finding {
	summary := "The channel has no backends."
	if why := cmp.Or(c.ResolverError, c.Refusal); why != "" {
		summary = "The channel has no backends, so calls fail: " + why.Long()
	}
	return *failure(causeUnavailable, 1, summary+c.siblingNote(), "Check the target, and what its resolver lists.")
}

// staleList does not quote the resolver's error, since the page shows that in a notice.
func staleList(c *channel) *finding {
	const remedy = "The channel keeps the last list that it could use, so it misses any change. Mend the resolver's source."
	switch {
	case c.ResolverError != "":
		return warning(causeStaleList, 0, "The list of backends may be out of date, because the resolver is failing.", remedy)
	case c.Refusal != "":
		return warning(causeStaleList, 0, "The list of backends is out of date, because the resolver's last one was refused.", remedy)
	}
	return nil
}

func (c *channel) somethingTakesCalls() bool { return slices.ContainsFunc(c.Backends, c.takesCalls) }

func nothingTakesCalls(c *channel) *finding {
	if c.somethingTakesCalls() {
		return nil
	}
	joining, draining, markedDown := len(c.Joining()), len(c.Draining()), len(c.backendsThat(backend.MarkedDown))
	remedy := "See the backends' last errors."
	if joining+draining+markedDown > 0 {
		remedy = fmt.Sprintf("The resolver lists %s as joining, %s as draining and %s as down. Check its source for a mistake.",
			commas(joining), commas(draining), commas(markedDown))
	}
	return failure(causeUnavailable, 1, fmt.Sprintf("Every backend is %s.%s", conditionsOf(c.Backends), c.siblingNote()), remedy)
}

// nothingServes finds that calls succeed only because draining backends take them.
func nothingServes(c *channel) *finding {
	if c.fleet.AnyServes() || !c.somethingTakesCalls() {
		return nil
	}
	summary := fmt.Sprintf("Every backend is %s, so calls go to draining ones as a last resort.", conditionsOf(c.Backends))
	return warning(causeUnavailable, 1, summary+c.siblingNote(), "The resolver gives them that status. Check its source for a mistake.")
}

// siblingNote is for an instance that takes no calls. The policy cannot see what kind of parent it has.
func (c *channel) siblingNote() string {
	if c.readySibling == 0 {
		return ""
	}
	const format = " Channel %d is ready, in the same gRPC channel. If it is another priority of this cluster, calls go there."
	return fmt.Sprintf(format, c.readySibling)
}

// keysWithNowhereToGo finds calls that fail for backends that are down or draining, though others are up.
func keysWithNowhereToGo(c *channel) *finding {
	absent := c.backendsThat(func(b backend) bool { return !b.isJoining() && !c.takesCalls(b) })
	if len(absent) == 0 || !c.somethingTakesCalls() {
		return nil
	}
	who := subject(absent, "is", "are") + " " + conditionsOf(absent)
	const remedy = "Restore those backends, or take them out of the resolver's list."
	if !slices.ContainsFunc(c.fleet.Rules, func(r routing.Rule) bool { return r.Reach() > 1 }) {
		const format = "%s. Calls for %s of the ring have nowhere to go, because the config allows no failover."
		return failure(causeUnavailable, ringShareOf(absent), fmt.Sprintf(format, who, percent(ringShareOf(absent))), remedy)
	}
	if stranded(c.report.Latest) == 0 {
		return nil
	}
	r, _ := c.rateOf(stranded, 0)
	why := "the config allows no more failover"
	if c.report.Latest.Failures.ShardDown > stranded(c.report.Latest)/2 {
		why = "no backend of their shard takes calls"
	}
	return failure(causeUnavailable, r.share(), fmt.Sprintf("%s, and %v failed because %s.", who, r, why), remedy)
}

// stranded counts the picks that failed because every backend within their reach was down or draining.
func stranded(p traffic.Period) uint64 {
	return p.Failures.OwnerDown + p.Failures.FailoverLimit + p.Failures.ShardDown
}

func backendsDown(c *channel) *finding {
	down := c.Down()
	if len(down) == 0 || !c.somethingTakesCalls() {
		return nil
	}
	if !slices.ContainsFunc(down, backend.hasShare) {
		summary := c.areDown(down) + " while joining. No key fails over, but writes to next owners can fail."
		return warning(causeFailover, 0, summary, downRemedy)
	}
	summary := fmt.Sprintf("%s, with %s of the ring.", c.areDown(down), percent(ringShareOf(down)))
	// The counts do not tell an owner that is down from one that is draining.
	if r, _ := c.rateOfReason(routing.ReasonFailover); r.some > 0 && len(c.Draining()) == 0 {
		summary += fmt.Sprint(" ", r, " went past their owner.")
	} else if c.fleet.MostOwners > 1 {
		summary += " Keys with several owners go to the others."
	}
	return warning(causeFailover, ringShareOf(down), summary, downRemedy)
}

// areDown is a clause that names some backends, and first any that went silent.
func (c *channel) areDown(down []backend) string {
	i := slices.IndexFunc(down, backend.isSilent)
	if i < 0 {
		return subject(down, "is", "are") + " down"
	}
	silent := fmt.Sprintf("%s went silent %s", down[i].ID.Short(), c.Ago(down[i].LastSilence))
	if len(down) == 1 {
		return silent + " and is down"
	}
	return fmt.Sprintf("%s. It and %s are down", silent, plural(len(down)-1, "other"))
}

// pastOutage finds backends that have come back from an outage which the recent counts still show.
func pastOutage(c *channel) *finding {
	back, recent := c.recentlyRecovered(), c.report.Recent
	if len(back) == 0 {
		return nil
	}
	// It gives a count, because a share would shrink as later calls came.
	f, attempts, fate := finding{Cause: causeFailover, Over: true}, recent.Picks.Failover, "went past their owner"
	if lost := stranded(recent) + recent.Failures.AllDown; fraction(lost, recent.Attempts()) >= notableRefusals {
		f.Cause, attempts, fate = causeUnavailable, lost, "failed"
	} else if _, notable := c.rateOfReason(routing.ReasonFailover); !notable && (len(c.overloads) == 0 || !c.outageMovedOwnKeys()) {
		return nil
	}
	last := slices.MaxFunc(back, func(a, b backend) int { return a.Recovered.Compare(b.Recovered) })
	f.Summary = fmt.Sprintf("%s recovered (%s).", subject(back, "has", "have"), c.Ago(last.Recovered))
	if attempts > 0 && len(c.Draining())+len(c.Down()) == 0 {
		f.Share = fraction(attempts, recent.Attempts())
		f.Summary += fmt.Sprintf(" During the outage %s %s.", plural(attempts, "recent attempt"), fate)
	}
	f.Remedy = "If this keeps happening, see the backends' last errors."
	return &f
}

// outageMovedOwnKeys reports whether a recent outage has changed the backends' shares in a
// way that no reason marks, so that they say nothing about the keys.
func (c *channel) outageMovedOwnKeys() bool {
	hadOutage := len(c.Down())+len(c.recentlyRecovered()) > 0
	return stranded(c.report.Recent) > 0 || hadOutage && (c.fleet.MostOwners > 1 || len(c.Draining()) > 0)
}

func (c *channel) recentlyRecovered() []backend {
	return c.backendsThat(func(b backend) bool { return !b.Down && b.Recovered.After(c.RecentSince) })
}

func ringShareOf(backends []backend) (share float64) {
	for _, b := range backends {
		share += b.RingShare
	}
	return share
}
