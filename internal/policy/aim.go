package policy

import (
	"context"
	"slices"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
)

func (p *picker) pickAimed(info balancer.PickInfo, aim *rpc.Aim, record *rpc.Record) (balancer.PickResult, error) {
	d := p.fleet.Aim(aim.Backend)
	part := aim.Part
	ofBatch := part != nil && part.Batch != nil
	retriesElsewhere := ofBatch && p.fleet.ForMethod(part.Batch.Method).RetryElsewhere
	if retriesElsewhere {
		// gRPC's retries would all go to this backend, and multiply those of the batch.
		if refusal := part.RefusalOf(info.Ctx); refusal != nil && p.canRetryElsewhere(info.Ctx, aim) {
			return balancer.PickResult{}, refusal
		}
	}

	var err error
	if ofBatch && (d.Verdict != routing.Go || part.NeedsCheck()) {
		err = p.checkPart(info, aim)
	} else {
		err = p.obstacleTo(&d, p.fleet.Default, nil, info.FullMethodName, aim.Backend)
	}
	if err == nil && d.Verdict != routing.Go {
		err = balancer.ErrNoSubConnAvailable // It has just become ready.
	}
	if err != nil {
		return balancer.PickResult{}, err
	}

	if ofBatch {
		part.NoteSent(info.Ctx)
	}
	result := p.send(p.fleet.Default, &d, nil)
	result.Metadata = p.table.markedMetadata(d.Backend)
	if record != nil && record.Observed {
		result.Done = record.Add(p.newAttempt(&d, "", nil), result.Done)
	}
	if retriesElsewhere {
		result.Done = part.WatchForRefusal(info.Ctx, result.Done)
	}
	return result, nil
}

// decideItem decides for an item of a part as for a single call, but takes the
// part's backend before any that is as good.
func (p *picker) decideItem(ctx context.Context, aim *rpc.Aim, key string, tried []string) (d routing.Decision) {
	rule := p.fleet.ForMethod(aim.Part.Batch.Method)
	call := preferring(p.fleet.IndexOf(aim.Backend), rpc.ValuesFrom(ctx).Shard)
	if rule.RetryElsewhere && len(tried) > 0 {
		call.Tried = func(i int) bool { return slices.Contains(tried, p.fleet.IDOf(i)) }
	}
	keyParts := routing.KeyParts(key)
	p.fleet.Decide(&d, rule, keyParts, call)
	p.reconsiderWait(ctx, &d, rule, keyParts, call)
	return d
}

// canRetryElsewhere reports whether an item of a part may go to a backend that it has not tried.
func (p *picker) canRetryElsewhere(ctx context.Context, aim *rpc.Aim) bool {
	for key, tried := range aim.Part.Items {
		tried = append(slices.Clip(tried), aim.Backend)
		d := p.decideItem(ctx, aim, key, tried)
		if d.Backend != routing.None && !slices.Contains(tried, p.fleet.IDOf(d.Backend)) {
			return true
		}
	}
	return false
}

// checkPart makes a part of a batch fare as its items' single calls would. It
// returns nil if they would all go to the part's backend, and waits or fails if
// they all would. Otherwise it turns the call away, and tells the fan-out where
// each item goes.
func (p *picker) checkPart(info balancer.PickInfo, aim *rpc.Aim) error {
	part, own := aim.Part, p.fleet.IndexOf(aim.Backend)
	rule := p.fleet.ForMethod(part.Batch.Method)
	shard := rpc.ValuesFrom(info.Ctx).Shard
	takesAny := own != routing.None && p.fleet.State(own) == routing.Ready &&
		(shard == nil || shard.Check(rule) == nil && slices.Contains(slices.Collect(p.fleet.Order(rule, shard, 0)), own))
	var (
		next                       = make([]string, 0, len(part.Indices))
		going, goingToOwn, failing int
		awaitsBackend              bool // and not just any
		failed                     routing.Decision
	)
	for key, tried := range part.Items {
		d := p.decideItem(info.Ctx, aim, key, tried)
		if d.Verdict == routing.Go && d.Owner == routing.None && takesAny {
			d.Backend = own // An item with no key can go to any.
		}
		if d.Connect != routing.None {
			p.dial(&d, part.Batch.Method)
		}
		next = append(next, p.fleet.RouteOf(key, &d).Backend)
		switch d.Verdict {
		case routing.Go:
			going++
			if d.Backend == own {
				goingToOwn++
			}
		case routing.Wait:
			awaitsBackend = awaitsBackend || d.Backend != routing.None
		case routing.Fail:
			failing++
			failed = d
		}
	}

	switch {
	case goingToOwn == len(next):
		return nil
	case failing == len(next):
		return p.fail(failed.Cause, p.errorFor(rule, shard, &failed, ""))
	// Items that fail and those that wait for no one backend would make the same part again.
	case going > 0, failing > 0 && awaitsBackend:
		part.NoteTurnedAway(info.Ctx, next)
		// A status error ends even a call that waits for ready.
		return status.Errorf(codes.Unavailable, "%s: this part of a batch no longer goes to backend %q", p.name, aim.Backend)
	default:
		return balancer.ErrNoSubConnAvailable
	}
}
