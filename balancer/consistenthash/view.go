package consistenthash

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/rpc"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A View tells where a channel sends keys, without making calls. It never
// changes, so an old view and a new one can be compared, and it is safe for
// concurrent use. Get one from [ViewOf], [ViewOfMethod] or [NewView]. The zero
// View has no backends.
//
// Backends are named by their identity, as [WithBackend] takes it.
type View struct {
	state    *policy.ViewState
	rule     *routing.Rule
	partial  bool
	shard    routing.Shard
	hasShard bool
}

// A Backend is one backend of a [View].
type Backend struct {
	ID        string
	Addresses []string
	Weight    int
	Zone      string
	// Status is what the resolver says of the backend.
	Status attr.Status
	// Ready says that the backend is connected, and healthy if that is checked.
	Ready bool
	// TakesCalls says that keys go to the backend: it serves, and it is ready,
	// within its connectGrace or not yet dialled.
	TakesCalls bool
}

// NewView returns the view that a channel would have with this config and these
// endpoints, once it had connected to them all. It is for tests, and for planning
// a change. It dials nothing.
func NewView(config Config, endpoints []resolver.Endpoint) (*View, error) {
	parsed, err := lbconfig.Parse(config.text())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", Name, err)
	}
	state, err := policy.NewViewState(Name, parsed, endpoints)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", Name, err)
	}
	return &View{state: state, rule: state.Fleet().Default}, nil
}

var emptyView = sync.OnceValue(func() *View {
	view, _ := NewView(Config{}, nil) // It has nothing to refuse.
	return view
})

// stateAndRule gives the zero View an empty fleet.
func (v *View) stateAndRule() (*policy.ViewState, *routing.Rule) {
	if v.state == nil {
		return emptyView().state, emptyView().rule
	}
	return v.state, v.rule
}

// ForMethod returns the same view with the settings of a method, such as
// "/pkg.Service/Method".
func (v *View) ForMethod(fullMethod string) *View {
	state, present := v.stateAndRule()
	rule := state.Fleet().ForMethod(fullMethod)
	if rule == present {
		return v
	}
	view := *v
	view.rule = rule
	return &view
}

// ForShard returns the same view within a tenant's shard, as [WithShard] makes it.
// If there can be no such shard, no key has an owner, and [View.Err] says why.
// [View.Order] yields the shard, and [View.Backends] adds its next members.
func (v *View) ForShard(tenant string, size int) *View {
	view := *v
	view.shard, view.hasShard = routing.Shard{Tenant: tenant, Size: size}, true
	return &view
}

func (v *View) shardOrNil() *routing.Shard {
	if v.hasShard {
		return &v.shard
	}
	return nil
}

func (v *View) hasOrder(rule *routing.Rule, key string) bool {
	return rule.HasOrder(key) && v.shardOrNil().Check(rule) == nil
}

// Route returns where the first attempt of a call with key goes, or what it waits
// for, load aside. Of several owners that would do, it names the first. The
// Route has no Backend if the call would fail, and then [View.Err] says why.
//
// An empty key follows onMissingKey. Where that spreads calls, each Route is a
// new random draw.
func (v *View) Route(key string) Route {
	var d routing.Decision
	fleet := v.decide(&d, key)
	return publicRoute(fleet.RouteOf(key, &d))
}

// Split yields each backend that [View.Route] gives for some of the keys, with
// their indices in ascending order. Keys with no route are under "".
func (v *View) Split(keys []string) iter.Seq2[string, []int] {
	return func(yield func(string, []int) bool) {
		state, _ := v.stateAndRule()
		// This is a counting sort, since a map of growing lists took longer than the
		// routing. Group 0 is for no route, and group n for backend n-1.
		groupOf := make([]int32, len(keys))
		next := make([]int32, len(state.Members())+1)
		for i, key := range keys {
			var d routing.Decision
			v.decide(&d, key)
			if d.Verdict != routing.Fail {
				groupOf[i] = int32(d.Backend + 1)
			}
			next[groupOf[i]]++
		}
		var start int32
		for group, size := range next {
			next[group] = start
			start += size
		}
		sorted := make([]int, len(keys))
		for i, group := range groupOf {
			sorted[next[group]] = i
			next[group]++
		}
		start = 0
		for group, end := range next {
			if end > start && !yield(state.Fleet().IDOf(group-1), sorted[start:end:end]) {
				return
			}
			start = end
		}
	}
}

// Reroute returns where a call with key goes after it has failed on each of the
// tried backends. The Route has no Backend unless retryElsewhere is set and the
// config lets the key go to one more.
func (v *View) Reroute(key string, tried []string) Route {
	state, rule := v.stateAndRule()
	fleet, call := state.Fleet(), v.call()
	call.Avoid(fleet.Layout, rule, tried)
	var d routing.Decision
	fleet.Decide(&d, rule, routing.KeyParts(key), &call)
	if !call.Reroutes(rule, &d) {
		d.Backend = routing.None
	}
	return publicRoute(fleet.RouteOf(key, &d))
}

// Err returns the status error with which a call with key would fail, or nil.
// Its text quotes the latest errors of the backends and the resolver, which may
// be newer than the view.
func (v *View) Err(key string) error {
	var d routing.Decision
	v.decide(&d, key)
	if d.Verdict != routing.Fail {
		return nil
	}
	state, rule := v.stateAndRule()
	return state.StatusOf(rule, v.shardOrNil(), &d)
}

// call describes a call that is only asked about, so that its answer depends on neither chance nor load.
func (v *View) call() routing.Call {
	call := routing.Call{InOrder: true, IgnoreLoad: true, IdleIsReady: true}
	call.Confine(v.shardOrNil())
	return call
}

// decide is for a call's first attempt.
func (v *View) decide(d *routing.Decision, key string) *routing.Fleet {
	state, rule := v.stateAndRule()
	call := v.call()
	state.Fleet().Decide(d, rule, routing.KeyParts(key), &call)
	return state.Fleet()
}

// Owners returns the key's owners, up or down. There are none if the view has no
// backends, or if the key is empty and onMissingKey is not "hash".
func (v *View) Owners(key string) []string {
	return v.appendOwners(make([]string, 0, usualOwners), key)
}

// usualOwners are few enough to stay on the stack of a caller that does not keep them.
const usualOwners = 3

func (v *View) appendOwners(ids []string, key string) []string {
	state, rule := v.stateAndRule()
	return v.appendOwnersIn(ids, state.Fleet().Layout, rule, key)
}

// NextOwners returns the key's owners as they will be once the backends that are
// joining serve, and those that are draining have left.
func (v *View) NextOwners(key string) []string {
	state, rule := v.stateAndRule()
	next := state.Fleet().Next()
	return v.appendOwnersIn(nil, next, next.ForMethod(rule.Name), key)
}

// Keepers returns the backends that must hold the key's data: its owners, and then
// its next owners that are not among them.
func (v *View) Keepers(key string) []string {
	keepers := v.Owners(key)
	if v.Changing() {
		for _, id := range v.NextOwners(key) {
			if !slices.Contains(keepers, id) {
				keepers = append(keepers, id)
			}
		}
	}
	return keepers
}

// Changing reports whether a backend is joining or draining. If none is, every
// key's next owners are its owners.
func (v *View) Changing() bool {
	state, _ := v.stateAndRule()
	return state.Fleet().Changing
}

func (v *View) appendOwnersIn(ids []string, layout *routing.Layout, rule *routing.Rule, key string) []string {
	if !v.hasOrder(rule, key) {
		return nil
	}
	var buffer routing.OwnerBuffer
	owners := layout.OwnersOf(rule, v.shardOrNil(), rule.Hash(key), &buffer)
	ids = slices.Grow(ids, len(owners))
	for _, i := range owners {
		ids = append(ids, layout.IDOf(i))
	}
	return ids
}

// Order yields the backends, up or down, in the key's order: its owners, then
// those that it would fail over to, with no regard to failoverLimit. It yields
// none that is joining, and none for a key that has no owners.
func (v *View) Order(key string) iter.Seq[string] {
	return func(yield func(string) bool) {
		state, rule := v.stateAndRule()
		if !v.hasOrder(rule, key) {
			return
		}
		for i := range state.Fleet().Order(rule, v.shardOrNil(), rule.Hash(key)) {
			if !yield(state.Fleet().IDOf(i)) {
				return
			}
		}
	}
}

// Backends returns every backend, in ascending order of ID. They are the
// caller's to keep. In a shard they are its members, and those that will be once
// the backends that are joining serve, and those that are draining have left.
func (v *View) Backends() []Backend {
	state, rule := v.stateAndRule()
	backends := []Backend{}
	for _, i := range state.Fleet().MembersNowOrNext(rule, v.shardOrNil()) {
		member := state.Members()[i]
		backendState := state.Fleet().State(i)
		backends = append(backends, Backend{
			ID:         member.ID,
			Addresses:  member.AddressTexts(),
			Weight:     member.Weight,
			Zone:       member.Zone,
			Status:     member.Status,
			Ready:      backendState.Connection() == routing.Ready,
			TakesCalls: backendState.TakesCalls(),
		})
	}
	slices.SortFunc(backends, func(a, b Backend) int { return strings.Compare(a.ID, b.ID) })
	return backends
}

// Aim is [WithBackend] for this view's channel alone: calls that are made under
// the context on other channels go by their keys. A view from [NewView] has no
// channel, so it aims the calls of all.
func (v *View) Aim(ctx context.Context, id string) context.Context {
	state, _ := v.stateAndRule()
	return rpc.WithAim(ctx, state.Channel(), id)
}

// Partial reports whether a parent policy runs other instances of this one beside
// the view's, whose backends the view lacks. It cannot know of a child that
// priority has not started, or of one that has another policy.
func (v *View) Partial() bool { return v.partial }

// Changed returns a channel that is closed once the view is out of date: the
// members, their states or the config have changed, or the policy has closed
// because the channel has closed, gone idle or changed policy.
func (v *View) Changed() <-chan struct{} {
	state, _ := v.stateAndRule()
	return state.Outdated()
}
