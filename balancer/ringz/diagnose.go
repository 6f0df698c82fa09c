package ringz

import "cmp"

// A diagnosis says in a sentence what is most wrong, and what to do. Only the
// spelling of Cause is promised.
type diagnosis struct {
	Cause   cause  `json:"cause"`
	Summary string `json:"summary"`
	Remedy  string `json:"remedy"`
	// Also is the summary of a second finding, which an outage would hide.
	Also string `json:"also,omitempty"`

	over bool // the fault has ended, and only the counts still show it
	// skewedCounts says that load cannot be judged from those counts.
	skewedCounts bool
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
	causeLopsidedRing cause = "lopsidedRing"
	causeUnevenOwners cause = "unevenOwners"
	causeFailover     cause = "failover"
	causeRetry        cause = "retry"
	causeOverflow     cause = "overflow"
	causeNoKey        cause = "noKey"
	causeBadKey       cause = "badKey"
	causeStaleList    cause = "staleList"
	causeLeavingZone  cause = "leavingZone"
	causeDisagreement cause = "disagreement"
)

// notableShare of calls diverted, refused or with no key is named even if load is even.
const notableShare = 0.05

// A check returns nil if it finds nothing. It may count on the checks before it
// having found nothing.
type check func(*channel) *diagnosis

// diagnose returns the first finding. A condition that may last or be intended, such as
// a stale list, is named only when no other fault goes on, so that it never hides a new one.
func diagnose(c *channel) diagnosis {
	d := diagnoseTraffic(c)
	if !d.isCalm() && !d.over {
		return *d
	}
	lasting := firstFinding(c, failingEverywhere, staleList, leavingZone, disagreement)
	if lasting == nil {
		return *d
	}
	if d.over {
		lasting.Also = d.Summary
	}
	return *lasting
}

// diagnoseTraffic prefers a fault that goes on to one that is over.
func diagnoseTraffic(c *channel) *diagnosis {
	var past *diagnosis
	for _, check := range trafficChecks {
		switch d := check(c); {
		case d == nil:
		case d.isCalm():
			return cmp.Or(past, d)
		case d.over && !d.skewedCounts:
			past = cmp.Or(past, d)
		default:
			return d
		}
	}
	return cmp.Or(past, evenLoad(c))
}

var trafficChecks = []check{
	// What is wrong with the backends now: outage.go and failing.go.
	noBackends,
	nothingTakesCalls,
	keysWithNowhereToGo,
	besideOthers(ongoing(failingBackend), backendsDown),
	besideOthers(backendsDown),
	// What has cost recent calls: those two, and calls.go.
	refusedForKey,
	besideOthers(pastOutage),
	besideOthers(failingBackend),
	silentBackend,
	refusedForDraining,
	refusedOtherwise,
	// How the calls are spread: skew.go and calls.go.
	tooFewCalls,
	withOverflow(overloadedBackend),
	withOverflow(callsWithoutKey),
	divertedCalls,
	tooFewCallsEach,
}

func (d *diagnosis) isCalm() bool { return d.Cause == causeNone || d.Cause == causeTooFewCalls }

// ongoing drops a finding that is over.
func ongoing(check check) check {
	return func(c *channel) *diagnosis {
		if d := check(c); d != nil && !d.over {
			return d
		}
		return nil
	}
}

func firstFinding(c *channel, checks ...check) *diagnosis {
	for _, check := range checks {
		if d := check(c); d != nil {
			return d
		}
	}
	return nil
}

// besideOthers sets Also, on a fault of some backends, to the first finding that the fault cannot have
// caused. In a large fleet some backend is nearly always down or just back, and would hide the rest.
func besideOthers(fault check, first ...check) check {
	others := append(first, refusedForKey, withOverflow(hotKeyOnAnyBackend), callsWithoutKey, leavingZone)
	return func(c *channel) *diagnosis {
		d := fault(c)
		if d != nil {
			if other := firstFinding(c, others...); other != nil {
				d.Also = other.Summary
			}
		}
		return d
	}
}

func finding(cause cause, summary, remedy string) *diagnosis {
	return &diagnosis{Cause: cause, Summary: summary, Remedy: remedy}
}
