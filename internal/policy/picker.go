package policy

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/internal/choice"
	"github.com/grpchash/grpchash/internal/conns"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
	"github.com/grpchash/grpchash/internal/traffic"
	"github.com/grpchash/grpchash/resolver/attr"
)

// shared is what all the pickers of one instance use. None of it needs the
// balancer's mutex.
type shared struct {
	id       uint64
	name     string // of the policy
	target   string // without any password
	channel  rpc.Channel
	conns    *conns.Pool
	recorder *traffic.Recorder

	resolverErrors   atomic.Pointer[resolverErrors] // never nil
	failedPicks      traffic.FailureCounter
	lastBadKey       atomic.Pointer[error]
	picksInShards    atomic.Uint64
	events           traffic.EventCounter
	lacksDialOptions atomic.Bool
	keylessCalls     atomic.Int32 // up to firstCalls
	lastDemand       atomic.Pointer[demand]
	repick           alarm // publishes a new picker when a waiting call runs out of patience

	hedgeBudget           choice.Budget
	hedgeLacksDialOptions atomic.Bool
}

// A picker carries out what routing decides, without taking a lock. Its fleet's counts
// are fixed, but it shares the table's states, which go on changing. When the two disagree,
// a newer picker is about to be published, so it is always safe to tell a call to wait.
type picker struct {
	*shared
	table   *table
	hotKeys *traffic.KeySummary // nil when off
	fleet   routing.Fleet
	state   connectivity.State

	// readySince is when the channel last went from no ready backend to one, on
	// the connections' clock. It is zero while there is none.
	readySince      time.Duration
	dialledForNoKey atomic.Bool
	replaced        chan struct{} // closed when this is no longer the latest picker
}

// Pick finds a call's key, asks routing where it goes, and carries that out. A plain
// call's steps are all here, so that the key's parts and the decision stay on the stack.
func (p *picker) Pick(info balancer.PickInfo) (balancer.PickResult, error) {
	// Two kinds of call need no key: a probe, which only looks for the policy, and a call that names its backend.
	values := rpc.ValuesFrom(info.Ctx)
	if values.Probe.IsFor(&p.channel, info.FullMethodName) {
		return balancer.PickResult{}, values.Probe.Answer(p.id)
	}
	record := values.Record
	if record != nil && !record.IsFor(&p.channel, info.FullMethodName) {
		record = nil
	}
	if aim := values.Aim.On(&p.channel); aim != nil {
		return p.pickAimed(info, aim, record)
	}

	// Find the key.
	rule := p.fleet.ForMethod(info.FullMethodName)
	var keyParts []string
	if values.HasKey {
		keyParts = routing.KeyParts(values.Key)
	} else if len(p.table.slots) > 0 {
		var buffer [rpc.UsualKeyParts]string
		var err error
		keyParts, err = rpc.AppendKeyParts(info.Ctx, buffer[:0], rule, values, record)
		if err != nil {
			return balancer.PickResult{}, p.fail(routing.CauseBadKey, p.callerError(err))
		}
	}

	if record != nil || values.Shard != nil || values.Forward != nil || p.hotKeys != nil || !rule.IsPlain() {
		return p.pickWithOptions(info, values, record, rule, keyParts)
	}

	// Have routing decide, and carry that out.
	var call routing.Call
	var d routing.Decision
	p.fleet.Decide(&d, rule, keyParts, &call)
	if d.Verdict != routing.Go || d.Connect != routing.None {
		p.reconsiderWait(info.Ctx, &d, rule, keyParts, &call)
		if err := p.dialAndCheck(&d, rule, nil, info.FullMethodName, ""); err != nil {
			return balancer.PickResult{}, err
		}
	}
	return p.send(rule, &d), nil
}

// pickWithOptions is the rest of Pick for a call that needs more than its key: one that is in a shard, is
// forwarded, has a record, or falls under a setting that acts on each pick. Other picks pay for none of this.
func (p *picker) pickWithOptions(
	info balancer.PickInfo, values *rpc.Values, record *rpc.Record, rule *routing.Rule, keyParts []string,
) (balancer.PickResult, error) {
	// Tell routing of the call's shard and earlier attempts, and have it decide.
	var call routing.Call
	call.Confine(values.Shard)
	var tried *rpc.Attempt
	if rule.RetryElsewhere && record != nil {
		tried = record.LastSent()
	} else if rule.RetryElsewhere {
		p.noteNoDialOptions()
	}
	if tried != nil {
		call.Tried = func(i int) bool { return tried.Reached(p.table.members[i].AddressSet) }
	}
	var d routing.Decision
	isSecondCopy := record != nil && record.IsSecondCopy
	switch {
	case values.Forward.IsFor(&p.channel, info.FullMethodName):
		if err := p.decideForwarded(info.Ctx, &d, rule, keyParts, &call, values.Forward); err != nil {
			return balancer.PickResult{}, err
		}
	case isSecondCopy || rule.Hedge.Delay > 0 && p.canHedge(record):
		if err := p.decideHedged(info, &d, rule, keyParts, &call, record); err != nil {
			return balancer.PickResult{}, err
		}
	default:
		p.fleet.Decide(&d, rule, keyParts, &call)
	}
	if d.Verdict != routing.Go || d.Connect != routing.None {
		p.reconsiderWait(info.Ctx, &d, rule, keyParts, &call)
		if err := p.dialAndCheck(&d, rule, values.Shard, info.FullMethodName, ""); err != nil {
			return balancer.PickResult{}, err
		}
	}

	// The call goes to d.Backend. Count it, and add what the server and the interceptors need to know.
	if values.Shard != nil {
		p.picksInShards.Add(1)
	}
	if p.hotKeys != nil && len(keyParts) > 0 {
		p.recordKey(rule, values.Shard, &d, keyParts)
	}
	result := p.send(rule, &d)
	if values.Shard != nil || tried != nil || isSecondCopy {
		result.Metadata = p.table.markedMetadata(d.Backend)
	}
	if rule.Owners > 1 {
		result.Done = p.fleet.Chooser.Begin(d.Backend, info, result.Done)
	}
	if record != nil && (rule.RetryElsewhere || record.Observed || rule.Hedge.Delay > 0) {
		attempt := p.newAttempt(&d, strings.Join(keyParts, ""), tried)
		attempt.Shard = values.Shard
		result.Done = record.Add(attempt, result.Done)
	}
	return result, nil
}

// reconsiderWait asks routing again if it said to wait and the call has no time to.
func (p *picker) reconsiderWait(ctx context.Context, d *routing.Decision, rule *routing.Rule, keyParts []string, call *routing.Call) {
	if d.Verdict == routing.Wait && p.outOfPatience(ctx, d.Backend) {
		call.OutOfPatience = true
		p.fleet.Decide(d, rule, keyParts, call)
	}
}

// dialAndCheck dials the idle backend that a decision asks for, if any. It returns the error that
// makes gRPC hold or fail the call, or nil if the call can go.
func (p *picker) dialAndCheck(d *routing.Decision, rule *routing.Rule, shard *routing.Shard, method, aimedAt string) error {
	if d.Connect != routing.None {
		p.dial(d, method)
	}
	switch d.Verdict {
	case routing.Wait:
		return balancer.ErrNoSubConnAvailable
	case routing.Fail:
		return p.fail(d.Cause, p.errorFor(rule, shard, d, aimedAt))
	default:
		return nil
	}
}

// send counts a pick that goes to a backend, and returns its result.
func (p *picker) send(rule *routing.Rule, d *routing.Decision) balancer.PickResult {
	data := &p.table.pickData[d.Backend]
	data.Watch()
	data.picks.Add(d.Reason)
	result := data.Result()
	if p.table.hasCallMetadata {
		result.Metadata = p.table.members[d.Backend].CallMetadata
	}
	if d.Reason.Diverted() {
		p.recorder.Diverted(d.Reason)
		// The backend does not own the key. This header tells it not to forward the call to the owner.
		result.Metadata = p.table.markedMetadata(d.Backend)
	} else if d.Reason == routing.ReasonNoKey {
		p.noteNoKey(rule)
	}
	if p.fleet.BoundsLoad {
		result.Done = p.table.slots[d.Backend].server.CountCall()
	}
	return result
}

func (p *picker) recordKey(rule *routing.Rule, shard *routing.Shard, d *routing.Decision, keyParts []string) {
	use := traffic.Use{Method: rule.Name, Owner: p.fleet.IDOf(d.Owner)}
	if shard != nil {
		use.Shard = *shard
	}
	p.hotKeys.Record(d.Hash, keyParts, use)
}

func (p *picker) fail(cause routing.Cause, err error) error {
	if cause == routing.CauseBadKey {
		p.lastBadKey.Store(new(err))
	}
	p.failedPicks[cause].Add(1)
	p.recorder.Failed(cause)
	return err
}

func (p *picker) newAttempt(d *routing.Decision, key string, tried *rpc.Attempt) *rpc.Attempt {
	a := &rpc.Attempt{
		Route:      p.fleet.RouteOf(key, d),
		Instance:   p.id,
		Server:     p.table.members[d.Backend].AddressSet,
		Connection: p.table.slots[d.Backend].server.Connection(),
		FirstReady: p.table.members[d.FirstReady].AddressSet,
		ToDraining: p.table.members[d.Backend].Status == attr.Draining,
	}
	if !d.AllTried {
		a.Earlier = tried
	}
	return a
}
