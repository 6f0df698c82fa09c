package policy

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
)

var errNoBackends = errors.New("the resolver gave no backends")

// resolverErrors is what has gone wrong since the resolver's last good update.
type resolverErrors struct {
	resolverErr error
	refusal     error // of its latest update
}

// errorFor returns the error of a decision to fail. aimedAt is from WithBackend.
func (p *picker) errorFor(rule *routing.Rule, shard *routing.Shard, d *routing.Decision, aimedAt string) error {
	if d.Cause == routing.CauseBadKey {
		return p.callerError(shard.Check(rule))
	}
	if d.Cause == routing.CauseMissingKey {
		return p.callerError(errors.New(`the call has no key and onMissingKey is "fail"; ` + rpc.HowToGiveKey(rule)))
	}
	return &unavailableError{picker: p, rule: rule, shard: shard, cause: d.Cause, hash: d.Hash, owner: d.Owner, aimedAt: aimedAt}
}

// callerError ends a call at once, since neither waiting nor retrying can help.
// gRFC A54 forbids a picker to say INVALID_ARGUMENT.
func (p *picker) callerError(err error) error {
	return status.Errorf(codes.Internal, "%s: %v", p.name, err)
}

// An unavailableError fails a call as UNAVAILABLE, or holds one that waits for
// ready. It is formatted only if someone reads it. It wraps nothing: gRPC would
// take a wrapped status error for an order to fail even wait-for-ready calls.
type unavailableError struct {
	*picker
	rule    *routing.Rule
	shard   *routing.Shard
	cause   routing.Cause
	hash    uint32
	owner   int
	aimedAt string
}

func (e *unavailableError) Error() string {
	message := e.name + ": " + e.problem()
	if err := e.resolverErrors.Load().resolverErr; err != nil {
		message += "; resolver error: " + err.Error()
	}
	return message
}

func (e *unavailableError) problem() string {
	backends := len(e.table.slots)
	switch e.cause {
	case routing.CauseNoBackends:
		if err := e.resolverErrors.Load().refusal; err != nil {
			return "the resolver's list was refused: " + err.Error()
		}
		if backends > 0 {
			return fmt.Sprintf("all %d backends are joining, and none owns a key until it serves", backends)
		}
		return errNoBackends.Error()
	case routing.CauseShardDown:
		return fmt.Sprintf("every backend in the shard of tenant %.80q is down or draining%s", e.shard.Tenant, e.withinReach())
	case routing.CauseUnknownBackend:
		return fmt.Sprintf("the call is aimed at backend %q, which is unknown: it is not among the resolver's %d", e.aimedAt, backends)
	case routing.CauseBackendDown:
		return fmt.Sprintf("the call is aimed at backend %q, which is down: %s", e.aimedAt, e.lastError(e.fleet.IndexOf(e.aimedAt)))
	case routing.CauseOwnerDown:
		return e.ownerDown()
	case routing.CauseFailoverLimit:
		return fmt.Sprintf("none of the %d backends that the key may use takes calls, with owners %d and failoverLimit %d%s",
			e.rule.Reach(), e.rule.Owners, *e.rule.FailoverLimit, e.withinReach())
	default:
		return e.allDown()
	}
}

func (e *unavailableError) ownerDown() string {
	setting := `failover is "none"`
	if e.rule.Failover != routing.FailoverNone {
		setting = "failoverLimit is 0"
	}
	switch {
	case e.rule.Owners > 1:
		return "none of the key's owners takes calls and " + setting + e.withinReach()
	case e.fleet.State(e.owner)&routing.Draining != 0:
		return "the key's owner is draining and " + setting + e.withinReach()
	default:
		return "the key's owner is down and " + setting + e.withinReach()
	}
}

func (e *unavailableError) allDown() string {
	backends := len(e.table.slots) - e.fleet.Counts.Joining()
	example := e.whyPassed(max(e.owner, 0))
	if draining, marked := e.fleet.Counts.Draining(), e.fleet.Counts.Of(routing.MarkedDown); draining+marked > 0 {
		return fmt.Sprintf("all %d backends are draining or down: the resolver has marked %d draining and %d down%s",
			backends, draining, marked, example)
	}
	return fmt.Sprintf("all %d backends are down%s", backends, example)
}

// withinReach says why the call passed each backend that it could have used.
func (e *unavailableError) withinReach() string {
	const mostListed = 20
	reach := e.rule.Reach()
	if e.cause == routing.CauseShardDown {
		reach = min(e.shard.Size, len(e.table.slots)-e.fleet.Counts.Joining())
	}
	var list strings.Builder
	places := 0
	for i := range e.fleet.Order(e.rule, e.shard, e.hash) {
		if places == reach {
			break
		}
		if places == mostListed {
			fmt.Fprintf(&list, "; and %d more", reach-places)
			break
		}
		list.WriteString(e.whyPassed(i))
		places++
	}
	return list.String()
}

func (e *unavailableError) whyPassed(i int) string {
	why := e.lastError(i)
	if e.fleet.State(i)&routing.Draining != 0 {
		why = "it is draining"
	}
	return fmt.Sprintf("; backend %q: %s", e.fleet.IDOf(i), why)
}

func (e *unavailableError) lastError(i int) string {
	if e.fleet.State(i) == routing.MarkedDown {
		return "the resolver has marked it down"
	}
	return e.table.slots[i].server.History().LastError
}
