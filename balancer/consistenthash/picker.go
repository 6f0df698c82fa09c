package consistenthash

import (
	"fmt"
	"strings"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/hotkeys"
)

// A picker routes calls without taking a lock. Its tally is fixed while the
// table's modes move on. When they differ a newer picker is on its way, so
// telling a call to wait is always safe.
type picker struct {
	*table      // nil when there are no backends
	tally       tally
	balancer    *hashBalancer
	hotKeys     *hotkeys.Summary // nil when off
	emptyErr    error            // why there are no backends
	resolverErr error
	replaced    chan struct{} // closed when this is no longer the latest picker
}

// A choice is where one attempt goes.
type choice struct {
	owner  int // a slot, or noSlot for a call that is spread
	chosen int // a slot, or noSlot if the call cannot go now
	home   int // the first ready slot on the way to chosen
	reason Reason
	// lapped says that every ready backend had been tried, so retries start over.
	lapped bool
}

const noSlot = -1

func (p *picker) Pick(info balancer.PickInfo) (balancer.PickResult, error) {
	if p.table == nil {
		return p.fail(causeNoBackends, p.emptyErr)
	}
	r := p.forMethod(info.FullMethodName)
	h := hintsFrom(info.Ctx)

	var keyParts []string
	if !h.hasKey {
		var buffer [usualKeyParts]string
		var err error
		if keyParts, err = r.appendKeyParts(buffer[:0], info, h); err != nil {
			return p.fail(causeBadKey, p.callerError(err))
		}
	} else if h.key[0] != "" {
		keyParts = h.key[:]
	}
	keyless := len(keyParts) == 0
	if keyless && r.onMissingKey == missingFail {
		return p.fail(causeMissingKey, p.callerError(r.missingKeyError()))
	}

	record := h.callTo(info.FullMethodName)
	var tried *attempt
	if r.retryElsewhere {
		tried = p.triedBy(record)
	}

	var hash uint32
	var c choice
	if keyless && r.onMissingKey == missingSpread {
		c = p.spread(r, tried)
	} else {
		hash = r.hash(keyParts...)
		c = p.follow(r, hash, tried)
	}
	if c.chosen == noSlot {
		return p.waitOrFail(r, c.owner)
	}

	s := &p.slots[c.chosen]
	result := balancer.PickResult{SubConn: *p.subConns[c.chosen].Load()}
	if keyless {
		c.reason = ReasonNoKey
	} else if p.hotKeys != nil {
		p.hotKeys.Record(hash, keyParts, p.slots[c.owner].ID)
	}
	s.picks.add(c.reason, c.chosen)
	if p.countsLoad {
		s.backend.addInFlight(1)
		result.Done = s.backend.release
	}
	if record != nil && (r.retryElsewhere || record.observed()) {
		result.Done = record.addAttempt(p, c, strings.Join(keyParts, ""), tried, result.Done)
	}
	return result, nil
}

func (p *picker) triedBy(record *call) *attempt {
	if record != nil {
		return record.lastSent.Load()
	}
	// The config may come from a resolver, so this must not fail calls.
	if b := p.balancer; !b.lacksDialOptions.Load() && !b.lacksDialOptions.Swap(true) {
		go logger.Warningf("%q: %s", b.target, lacksDialOptionsWarning)
	}
	return nil
}

const lacksDialOptionsWarning = "retryElsewhere has no effect until consistenthash.DialOptions() is passed to grpc.NewClient"

func (p *picker) waitOrFail(r *rule, owner int) (balancer.PickResult, error) {
	switch {
	case owner != noSlot && r.ownerOnly:
		if p.mode(owner) == modeFailed {
			return p.fail(causeOwnerDown, &downError{picker: p, slot: owner, ownerOnly: true})
		}
	case p.tally == tally{}:
		return p.fail(causeAllDown, &downError{picker: p, slot: max(owner, 0)})
	}
	return balancer.PickResult{}, balancer.ErrNoSubConnAvailable
}

func (p *picker) fail(cause failureCause, err error) (balancer.PickResult, error) {
	p.balancer.failedPicks[cause].Add(1)
	return balancer.PickResult{}, err
}

// callerError ends a call at once, since neither waiting nor retrying can help.
// gRFC A54 forbids a picker to say INVALID_ARGUMENT.
func (p *picker) callerError(err error) error {
	return status.Errorf(codes.Internal, "%s: %v", p.balancer.name, err)
}

// A downError fails a call as UNAVAILABLE, or holds one that waits for ready.
// It is formatted only if someone reads it.
type downError struct {
	picker    *picker
	slot      int
	ownerOnly bool
}

func (e *downError) Error() string {
	p, s := e.picker, e.picker.slots[e.slot]
	problem := fmt.Sprintf("all %d backends are down", len(p.slots))
	if e.ownerOnly {
		problem = `the key's owner is down and failover is "none"`
	}
	message := fmt.Sprintf("%s: %s; backend %q: %s", p.balancer.name, problem, s.ID, valueOf(s.backend.failure.Load()))
	if p.resolverErr != nil {
		message += "; resolver error: " + p.resolverErr.Error()
	}
	return message
}
