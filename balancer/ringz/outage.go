package ringz

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/grpchash/grpchash/internal/routing"
)

const (
	downRemedy     = "Restore what is down, or take it out of the resolver's list."
	drainingRemedy = "Take what is draining off the resolver's list, or let its keys fail over."
)

func noBackends(c *channel) *diagnosis {
	if len(c.Backends) > 0 {
		return nil
	}
	summary := "The channel has no backends."
	if why := cmp.Or(c.ResolverError, c.Refusal); why != "" {
		summary = "The channel has no backends, so calls fail: " + why.Long()
	}
	return finding(causeUnavailable, summary, "Check the target, and what its resolver lists.")
}

// staleList does not quote the resolver's error, since the page shows that in a notice.
func staleList(c *channel) *diagnosis {
	const remedy = "The channel keeps the last list that it could use, so it misses any change. Mend the resolver's source."
	switch {
	case c.ResolverError != "":
		return finding(causeStaleList, "The list of backends may be out of date, because the resolver is failing.", remedy)
	case c.Refusal != "":
		return finding(causeStaleList, "The list of backends is out of date, because the resolver's last one was refused.", remedy)
	}
	return nil
}

func nothingTakesCalls(c *channel) *diagnosis {
	if slices.ContainsFunc(c.Backends, func(b backend) bool { return b.hasShare() && !b.Down }) {
		return nil
	}
	all, joining, draining := len(c.Backends), len(c.Joining()), len(c.Draining())
	markedDown := len(c.backendsThat(backend.MarkedDown))
	const resolverRemedy = "The resolver gives them that status. Check its source for a mistake."
	switch {
	case !c.fleet.AnyServes() && slices.ContainsFunc(c.Draining(), func(b backend) bool { return !b.Down }):
		const format = "Every backend is %s, so calls go to draining ones as a last resort."
		return finding(causeUnavailable, fmt.Sprintf(format, conditionsOf(c.Backends)), resolverRemedy)
	case joining == all:
		return finding(causeUnavailable, "Every backend is joining, so only aimed calls succeed.", resolverRemedy)
	case markedDown == all:
		return finding(causeUnavailable, "Every backend is marked down.", resolverRemedy)
	case joining+draining+markedDown == 0:
		return finding(causeUnavailable, "Every backend is down.", "See the backends' last errors.")
	}
	return finding(causeUnavailable, fmt.Sprintf("Every backend is %s.", conditionsOf(c.Backends)),
		fmt.Sprintf("The resolver lists %s as joining, %s as draining and %s as down. Check its source, and the backends' last errors.",
			commas(joining), commas(draining), commas(markedDown)))
}

// keysWithNowhereToGo finds owners that take no calls where there is no failover, even before a call has failed.
func keysWithNowhereToGo(c *channel) *diagnosis {
	if slices.ContainsFunc(c.fleet.Rules, func(r routing.Rule) bool { return r.Reach() > 1 }) {
		return nil
	}
	const format = "%s. Calls for %s of the ring have nowhere to go, because the config allows no failover."
	if down := c.Down(); slices.ContainsFunc(down, backend.hasShare) {
		return finding(causeUnavailable, fmt.Sprintf(format, c.areDown(down), percent(ringShareOf(down))), downRemedy)
	}
	if draining := c.Draining(); len(draining) > 0 {
		who := subject(draining, "is", "are") + " draining"
		return finding(causeUnavailable, fmt.Sprintf(format, who, percent(ringShareOf(draining))), drainingRemedy)
	}
	return nil
}

func backendsDown(c *channel) *diagnosis {
	down, calls := c.Down(), c.RecentPicks
	if len(down) == 0 {
		return nil
	}
	if !slices.ContainsFunc(down, backend.hasShare) {
		return finding(causeFailover,
			c.areDown(down)+" while joining. No key fails over, but writes to next owners can fail.", downRemedy)
	}
	who := fmt.Sprintf("%s, with %s of the ring", c.areDown(down), percent(ringShareOf(down)))
	// The counts do not tell an owner that is down from one that is draining.
	draining := len(c.Draining()) > 0
	shardDown := c.report.Recent.Failures.ShardDown
	switch refused := c.refusedAtLimit(); {
	case shardDown > 0:
		return finding(causeUnavailable,
			fmt.Sprintf("%s. In shards with no backend that takes calls, %s.", who, c.failed(shardDown)), downRemedy)
	case refused > 0 && draining:
		return finding(causeUnavailable,
			fmt.Sprintf("%s. For owners that are down or draining, %s because the config allows no more failover.",
				who, c.failed(refused)),
			downRemedy)
	case refused > 0:
		return finding(causeUnavailable,
			fmt.Sprintf("%s, and %s because the config allows no more failover.", who, c.failed(refused)), downRemedy)
	case calls[routing.ReasonFailover] > 0 && !draining:
		return finding(causeFailover,
			fmt.Sprintf("%s, and %s of recent attempts went past their owner.", who, c.shareOf(routing.ReasonFailover)),
			downRemedy)
	case c.fleet.MostOwners > 1:
		return finding(causeFailover, who+". Keys with several owners go to the others.", downRemedy)
	case draining:
		return finding(causeFailover, who+". Those keys go to other backends.", downRemedy)
	}
	return finding(causeFailover, who+", though no recent call has been diverted yet.", downRemedy)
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

// pastOutage keeps the later checks from judging counts that an outage skewed.
func pastOutage(c *channel) *diagnosis {
	back := c.recentlyRecovered()
	if len(back) == 0 && len(c.Draining()) > 0 {
		return nil // Draining counts as failover, and is no outage.
	}
	failed := c.report.Recent.Failures
	switch lost := c.refusedAtLimit() + failed.AllDown + failed.ShardDown; {
	case c.isNotableFailure(lost):
		return recovered(c, causeUnavailable, lost, "failed")
	case fraction(c.RecentPicks[routing.ReasonFailover], c.RecentPicks.routed()) >= notableShare:
		return recoveredFromFailover(c)
	case len(back) > 0 && c.fleet.MostOwners > 1 && len(c.overloaded()) > 0:
		// No reason marks these calls, since they went to an owner.
		return recovered(c, causeFailover, 0, "")
	}
	return nil
}

func recoveredFromFailover(c *channel) *diagnosis {
	return recovered(c, causeFailover, c.RecentPicks[routing.ReasonFailover], "went past their owner")
}

// recovered describes an outage that has ended, with how many attempts met that fate if this
// is known. It gives a count because a share would shrink as later calls came.
func recovered(c *channel, cause cause, attempts uint64, fate string) *diagnosis {
	who := "A backend has recovered"
	if back := c.recentlyRecovered(); len(back) > 0 {
		last := slices.MaxFunc(back, func(a, b backend) int { return a.Recovered.Compare(b.Recovered) })
		who = fmt.Sprintf("%s recovered (%s)", subject(back, "has", "have"), c.Ago(last.Recovered))
		if last.LastSilence.After(c.RecentSince) {
			who = fmt.Sprintf("%s went silent %s. %s", last.ID.Short(), c.Ago(last.LastSilence), who)
		}
	}
	meanwhile := "other backends took the calls"
	if attempts > 0 && len(c.Draining()) == 0 {
		meanwhile = plural(attempts, "recent attempt") + " " + fate
	} else if cause == causeUnavailable {
		meanwhile = "calls failed"
	}
	d := finding(cause, fmt.Sprintf("%s. During the outage %s.", who, meanwhile),
		"The recent counts include the outage, so load is not judged until it has left them. "+
			"If this keeps happening, see the backends' last errors.")
	d.over = true
	d.skewedCounts = true
	return d
}

func refusedForDraining(c *channel) *diagnosis {
	draining, refused := c.Draining(), c.refusedAtLimit()
	if len(draining) == 0 || refused == 0 {
		return nil
	}
	return finding(causeUnavailable,
		fmt.Sprintf("%s draining, and %s because the config allows no more failover.", subject(draining, "is", "are"), c.failed(refused)),
		drainingRemedy)
}

func (c *channel) recentlyRecovered() []backend {
	return c.backendsThat(func(b backend) bool { return b.Recovered.After(c.RecentSince) })
}

func (c *channel) refusedAtLimit() uint64 {
	return c.report.Recent.Failures.OwnerDown + c.report.Recent.Failures.FailoverLimit
}

func ringShareOf(backends []backend) (share float64) {
	for _, b := range backends {
		share += b.RingShare
	}
	return share
}

// subject names some backends, with the verb that agrees.
func subject(backends []backend, singular, pluralVerb string) string {
	if len(backends) == 1 {
		return backends[0].ID.Short() + " " + singular
	}
	return fmt.Sprintf("%s and %s %s", backends[0].ID.Short(), plural(len(backends)-1, "other"), pluralVerb)
}
