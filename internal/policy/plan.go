package policy

import (
	"slices"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/membership"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
)

// A plan is what a config and a resolver's list mean, before any connection. It
// never changes.
type plan struct {
	config  *lbconfig.Config     // with every default and inherited setting filled in
	members []membership.Backend // indexed like the layout's
	layout  *routing.Layout

	configWarnings, listWarnings []string
}

// newPlan takes the config as the user wrote it. It reuses what it can of the rings of previous, which may be nil.
func newPlan(target string, written *lbconfig.Config, state resolver.State, previous *routing.Layout) (plan, error) {
	members, listWarnings, err := membership.FromEndpoints(state.Endpoints)
	if err != nil {
		return plan{}, err
	}
	info := resolverinfo.Get(state)
	config := written.Effective(info)
	rules := config.Rules(target)
	layout, err := routing.NewLayout(membership.Places(members), rules, previous)
	if err != nil {
		return plan{}, err
	}
	ineffective := written.IneffectiveSettings(rules, info)
	return plan{
		config:         config,
		members:        members,
		layout:         layout,
		configWarnings: slices.Concat(written.Warnings, ineffective, membership.Hazards(state.Endpoints, layout)),
		listWarnings:   slices.Concat(listWarnings, membership.Mistakes(members, layout)),
	}, nil
}

func emptyPlan() plan {
	empty, _ := newPlan("", new(lbconfig.Config), resolver.State{}, nil) // An empty list cannot exceed a limit.
	return empty
}

// routesLike reports whether two plans send keys to the same servers.
func (p *plan) routesLike(other *plan) bool {
	return p.config.Equal(other.config) && slices.EqualFunc(p.members, other.members, func(a, b membership.Backend) bool {
		return a.Member == b.Member && a.Zone == b.Zone && a.Status == b.Status && a.AddressSet == b.AddressSet
	})
}

func (p *plan) isLazy() bool { return p.layout.Default.IsLazy() }
