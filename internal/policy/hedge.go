package policy

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
	"github.com/grpchash/grpchash/internal/traffic"
)

// decideHedged takes the place of routing's Decide, for either copy of a call that may
// be hedged. Its errors end only that copy. [rpc.Hedge] has the steps of a hedged call.
func (p *picker) decideHedged(
	info balancer.PickInfo, d *routing.Decision, rule *routing.Rule, keyParts []string, call *routing.Call, record *rpc.Record,
) error {
	if record.IsSecondCopy {
		if !p.decideSecondCopy(d, rule, keyParts, *call, record.Hedge.First()) {
			return status.Errorf(codes.Unavailable, "%s: no other backend can take the hedge", p.name)
		}
		return nil
	}

	p.fleet.Decide(d, rule, keyParts, call)
	p.reconsiderWait(info.Ctx, d, rule, keyParts, call)
	if d.Verdict == routing.Fail {
		return nil
	}
	var server string
	if d.Backend != routing.None {
		server = p.table.members[d.Backend].AddressSet
	}
	isFirstPick, mustPay := record.Hedge.NotePick(server, d.Verdict == routing.Go)
	if isFirstPick {
		p.hedgeBudget.CountCall(p.conns.Clock.Now())
	}
	if mustPay && !p.hedgeBudget.Spend(p.conns.Clock.Now(), rule.Hedge.Budget) {
		return status.Errorf(codes.Unavailable, "%s: the call's hedge is under way, and the budget allows no more", p.name)
	}

	instance, method, key, shard := p.id, info.FullMethodName, strings.Join(keyParts, ""), rpc.ValuesFrom(info.Ctx).Shard
	record.Hedge.StartTimer(rule.Hedge.Delay, func(first rpc.FirstCopy) bool {
		latest := latestPicker(instance)
		return latest != nil && latest.approveHedge(method, key, shard, first)
	})
	return nil
}

// approveHedge reports whether a late call has somewhere else to go, and the budget for
// it. Asking before the copy is made keeps copies that would fail at once out of the
// user's interceptors and metrics.
func (p *picker) approveHedge(method, key string, shard *routing.Shard, first rpc.FirstCopy) bool {
	rule := p.fleet.ForMethod(method)
	call := routing.Call{InOrder: true}
	call.Confine(shard)
	var d routing.Decision
	if rule.Hedge.Delay == 0 || !p.decideSecondCopy(&d, rule, routing.KeyParts(key), call, first) {
		return false
	}
	return !first.Sent || p.hedgeBudget.Spend(p.conns.Clock.Now(), rule.Hedge.Budget)
}

// decideSecondCopy routes a second copy like a retry, past every server that the first copy went
// to or waited for. It reports false if that leaves the second nowhere to go.
func (p *picker) decideSecondCopy(d *routing.Decision, rule *routing.Rule, keyParts []string, call routing.Call, first rpc.FirstCopy) bool {
	isTaken := func(i int) bool { return slices.Contains(first.Servers, p.table.members[i].AddressSet) }
	triedItself := call.Tried
	call.Tried = func(i int) bool { return isTaken(i) || triedItself != nil && triedItself(i) }
	// The call is late already. Only on a lazy channel is a connection worth its wait.
	call.OutOfPatience = !rule.IsLazy()
	p.fleet.Decide(d, rule, keyParts, &call)
	canGo := d.Verdict == routing.Go || d.Verdict == routing.Wait && rule.IsLazy()
	return canGo && d.Backend != routing.None && !isTaken(d.Backend)
}

// HedgeDelay returns the delay of a method's hedge, or zero if it has none.
func (b *Balancer) HedgeDelay(method string) time.Duration {
	if p := b.picker.Load(); p != nil {
		return p.fleet.ForMethod(method).Hedge.Delay
	}
	return 0
}

// CountHedge counts a second copy that was sent in an attempt, and whether it won.
func CountHedge(sent *rpc.Attempt, won bool) {
	if b := Find(sent.Instance); b != nil {
		b.Count(traffic.HedgeSent, 1)
		if won {
			b.Count(traffic.HedgeWon, 1)
		}
	}
}

const hedgeLacksDialOptionsWarning = "hedge has no effect until consistenthash.DialOptions() is passed to grpc.NewClient"

// canHedge reports whether the interceptor can send a call twice. With no interceptor it
// logs an error, but does not fail the call, since the config may come from a resolver.
func (p *picker) canHedge(record *rpc.Record) bool {
	if record == nil && !p.hedgeLacksDialOptions.Load() && !p.hedgeLacksDialOptions.Swap(true) {
		go logger.Errorf("%q: %s", p.target, hedgeLacksDialOptionsWarning)
	}
	return record != nil && record.Hedge != nil
}
