package policy

import (
	"context"
	"slices"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/batch"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
)

// pickAimed picks for a call that names its backend.
func (p *picker) pickAimed(info balancer.PickInfo, aim *rpc.Aim, record *rpc.Record) (balancer.PickResult, error) {
	d := p.fleet.Aim(aim.Backend)
	if aim.Part != nil {
		return p.pickPart(info.Ctx, aim.Part, &d, record)
	}
	if err := p.dialAndCheck(&d, p.fleet.Default, nil, info.FullMethodName, aim.Backend); err != nil {
		return balancer.PickResult{}, err
	}
	result := p.sendAimed(&d, record)
	// A hedged fanout.Read chooses its backends by how they have answered.
	if rule := p.fleet.ForMethod(info.FullMethodName); rule.Hedge.Delay > 0 && rule.Owners > 1 {
		result.Done = p.fleet.Chooser.Begin(d.Backend, info, result.Done)
	}
	return result, nil
}

func (p *picker) sendAimed(d *routing.Decision, record *rpc.Record) balancer.PickResult {
	result := p.send(p.fleet.Default, d)
	result.Metadata = p.table.markedMetadata(d.Backend)
	if record != nil && record.Observed {
		result.Done = record.Add(p.newAttempt(d, "", nil), result.Done)
	}
	return result
}

// pickPart carries out what package batch rules for a part of a batch. The decision is for the part's backend.
func (p *picker) pickPart(ctx context.Context, part *batch.Part, d *routing.Decision, record *rpc.Record) (balancer.PickResult, error) {
	items := itemRouter{picker: p, ctx: ctx, part: part, rule: p.fleet.ForMethod(part.Method), shard: rpc.ValuesFrom(ctx).Shard}
	items.own = p.fleet.IndexOf(part.Backend)
	if err := part.StopRetry(ctx, items.hasUntried); err != nil {
		return balancer.PickResult{}, err
	}
	switch part.Admit(ctx, d.Verdict == routing.Go, items.destinationOf) {
	case batch.Send:
	case batch.Wait:
		return balancer.PickResult{}, balancer.ErrNoSubConnAvailable
	case batch.Fail:
		return balancer.PickResult{}, p.fail(items.failure.Cause, p.errorFor(items.rule, items.shard, &items.failure, ""))
	case batch.TurnAway:
		const message = "%s: this part of a batch no longer goes to backend %q"
		return balancer.PickResult{}, status.Errorf(codes.Unavailable, message, p.name, part.Backend)
	}
	part.Sent(ctx)
	result := p.sendAimed(d, record)
	if items.rule.RetryElsewhere {
		result.Done = part.WatchAttempt(ctx, result.Done)
	}
	return result, nil
}

// An itemRouter says, during one pick, where the single calls of a part's items would go.
type itemRouter struct {
	*picker
	ctx   context.Context
	part  *batch.Part
	rule  *routing.Rule
	shard *routing.Shard
	own   int // the part's backend, or routing.None

	failure routing.Decision // the latest decision to fail
}

// decide routes one item. Among equally good owners it takes the part's backend, so that items do not move needlessly.
func (r *itemRouter) decide(key string, tried []string) (d routing.Decision, call *routing.Call) {
	call, keyParts := preferring(r.own, r.shard), routing.KeyParts(key)
	call.Avoid(r.fleet.Layout, r.rule, tried)
	r.fleet.Decide(&d, r.rule, keyParts, call)
	r.reconsiderWait(r.ctx, &d, r.rule, keyParts, call)
	return d, call
}

func (r *itemRouter) hasUntried(key string, tried []string) bool {
	d, call := r.decide(key, tried)
	return call.Reroutes(r.rule, &d)
}

// destinationOf says where the item would go in a call of its own, and dials any backend that such a call would dial.
func (r *itemRouter) destinationOf(key string, tried []string) batch.Destination {
	d, _ := r.decide(key, tried)
	// Any backend will do for an item with no key, so it stays in its part. If it followed each
	// pick's random choice, its part would be turned away again and again.
	if d.Verdict == routing.Go && d.Owner == routing.None && r.ownTakesAnyItem() {
		d.Backend = r.own
	}
	if d.Connect != routing.None {
		r.dial(&d, r.part.Method)
	}
	if d.Verdict == routing.Fail {
		r.failure = d
	}
	return batch.Destination{Verdict: d.Verdict, Backend: r.fleet.RouteOf(key, &d).Backend}
}

// ownTakesAnyItem reports whether the part's backend is ready, serves, and is in the call's shard.
func (r *itemRouter) ownTakesAnyItem() bool {
	if r.own == routing.None || r.fleet.State(r.own) != routing.Ready {
		return false
	}
	return r.shard == nil || slices.Contains(slices.Collect(r.fleet.Order(r.rule, r.shard, 0)), r.own)
}
