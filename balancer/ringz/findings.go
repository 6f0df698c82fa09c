package ringz

import (
	"cmp"
	"fmt"
	"slices"
)

// A finding says in a sentence or two what is wrong. It has a remedy only if the
// cause is known. Of its text, only the spelling of Cause is promised.
type finding struct {
	Cause   cause  `json:"cause"`
	Summary string `json:"summary"`
	Remedy  string `json:"remedy"`
	// Share is the fraction of attempts that it fails, diverts or adds to one backend,
	// or zero if that cannot be known.
	Share float64 `json:"share"`
	// Over says that it has stopped, and only the recent counts still show it.
	Over bool `json:"over"`

	failsCalls bool
	idle       bool // there have been no calls since, so it may or may not still hold
}

// A diagnosis is the first finding, with the summary of the second.
type diagnosis struct {
	finding
	Also string `json:"also,omitempty"`
}

type cause string

const (
	causeNone         cause = "none"
	causeTooFewCalls  cause = "tooFewCalls"
	causeUnavailable  cause = "unavailable"
	causeFailing      cause = "failing"
	causeFewKeys      cause = "fewKeys"
	causeHotKey       cause = "hotKey"
	causeUnevenKeys   cause = "unevenKeys"
	causeShards       cause = "shards"
	causeLopsidedRing cause = "lopsidedRing"
	causeUnevenOwners cause = "unevenOwners"
	causeFailover     cause = "failover"
	causeResting      cause = "resting"
	causeRetry        cause = "retry"
	causeOverflow     cause = "overflow"
	causeNoKey        cause = "noKey"
	causeBadKey       cause = "badKey"
	causeStaleList    cause = "staleList"
	causeLeavingZone  cause = "leavingZone"
	causeDisagreement cause = "disagreement"
)

// A check returns nil if it finds nothing. Each stands alone, so that none can hide
// another. Their order matters only between findings that cost the same.
type check func(*channel) *finding

// stateChecks look at how things stand now.
var stateChecks = []check{
	nothingTakesCalls, nothingServes, keysWithNowhereToGo, backendsDown, silentBackend, restingOwners,
	staleList, leavingZone, disagreement,
}

// trafficChecks look at what has become of recent attempts.
var trafficChecks = []check{
	failingBackends, failingFleet, mendedBackends, pastOutage,
	refusedWithoutKey, refusedForBadKey, refusedAims, callsWithoutKey, retries, overflow,
	explain(overload.busyShards), explain(overload.hotKey), explain(overload.unevenKeys),
	explain(overload.smallZone), explain(overload.lightOwner), explain(overload.lopsidedRing),
}

// findAll returns every finding that holds, the costliest first, or else one that says all is well.
func findAll(c *channel) []finding {
	if len(c.Backends) == 0 {
		return []finding{noBackends(c)}
	}
	found := run(c, trafficChecks)
	if idle := c.idleFor(); idle >= notableIdleness {
		for i := range found {
			found[i].markIdle(fmt.Sprintf("There have been no calls since, for at least %v.", idle))
		}
	}
	found = append(run(c, stateChecks), found...)
	if len(found) == 0 {
		return []finding{allIsWell(c)}
	}
	slices.SortStableFunc(found, func(a, b finding) int { return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(b.Share, a.Share)) })
	return found
}

func run(c *channel, checks []check) (found []finding) {
	for _, check := range checks {
		if f := check(c); f != nil {
			found = append(found, *f)
		}
	}
	return found
}

func newDiagnosis(findings []finding) diagnosis {
	d := diagnosis{finding: findings[0]}
	if len(findings) > 1 {
		d.Also = findings[1].Summary
	}
	return d
}

// The ranks of findings. A call that fails costs more than any number that are served in the wrong place.
const (
	rankFailsCalls = iota
	rankGoesOn
	rankIdle
	rankOver
)

func (f finding) rank() int {
	switch {
	case f.Over:
		return rankOver
	case f.idle:
		return rankIdle
	case f.failsCalls:
		return rankFailsCalls
	default:
		return rankGoesOn
	}
}

// warning returns a finding under which calls still succeed.
func warning(cause cause, share float64, summary, remedy string) *finding {
	return &finding{Cause: cause, Share: share, Summary: summary, Remedy: remedy}
}

// failure returns a finding under which calls fail.
func failure(cause cause, share float64, summary, remedy string) *finding {
	return &finding{Cause: cause, Share: share, Summary: summary, Remedy: remedy, failsCalls: true}
}

// overIf marks a finding as over, if it is.
func (f *finding) overIf(over bool) *finding {
	if over && !f.Over {
		f.Over = true
		f.Summary += " That has stopped."
		if f.Remedy != "" {
			f.Remedy = "If it comes back: " + f.Remedy
		}
	}
	return f
}

func (f *finding) markIdle(sentence string) {
	if !f.Over && !f.idle {
		f.idle = true
		f.Summary += " " + sentence
	}
}
