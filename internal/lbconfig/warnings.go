package lbconfig

import (
	"cmp"
	"slices"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
)

// IneffectiveSettings returns a warning for each setting of c that has no effect. rules must be those that c gives.
func (c *Config) IneffectiveSettings(rules []routing.Rule, info resolverinfo.Info) []string {
	var found problems
	_, overridden := c.withoutOverridden(info)
	for _, warning := range overridden {
		found.warnf("%s", warning)
	}
	owners := map[string]int{}
	hasOneBackend := map[string]bool{}
	mostOwners := 0
	for _, r := range rules {
		owners[r.Name] = r.Owners
		hasOneBackend[r.Name] = r.Owners == 1 && (r.Failover == routing.FailoverNone || r.FailoverLimit != nil && *r.FailoverLimit == 0)
		mostOwners = max(mostOwners, r.Owners)
		listed := max(len(r.ArgumentHeaders), len(r.Fields))
		selectsNothing := func(index int) bool { return index < 0 || listed > 0 && index >= listed }
		if i := slices.IndexFunc(r.Arguments, selectsNothing); i >= 0 {
			found.warnf("argument index %d for %s selects nothing", r.Arguments[i], cmp.Or(r.Name, "the channel"))
		}
	}
	for _, m := range append([]Method{{MethodSettings: c.Top.MethodSettings}}, c.Methods...) {
		if orZero(m.Hedge).On && hasOneBackend[m.Name] {
			found.warnf("hedge has no effect for %s, whose keys have one owner and no failover", cmp.Or(m.Name, "the channel"))
		}
		goesElsewhere := orZero(m.RetryElsewhere) || orZero(m.BoundedLoad).On
		if orZero(m.Failover) == routing.FailoverNone && owners[m.Name] == 1 && goesElsewhere {
			found.warnf(`failover is "none" for %s, so retryElsewhere and boundedLoad have no effect`, cmp.Or(m.Name, "the channel"))
		}
	}

	top := rules[0]
	if len(top.Arguments) == 0 && top.IndicesHeader == "" && top.RequestHashHeader == "" {
		found.warnf("arguments is empty, so only calls with WithKey have a key")
	}
	if top.Zone != "" && mostOwners == 1 {
		found.warnf("zone has no effect while owners is 1: it chooses among a key's owners")
	}
	if top.Connect == routing.ConnectLazy && top.ConnectGrace == 0 {
		found.warnf(`connect is "lazy" and connectGrace is 0, so the first calls to each backend pass it and dial others`)
	}
	if info.Dubbo && top.Placement != ring.Dubbo.String() {
		found.warnf("placement is %q, so Dubbo's Java consumers of these providers will not agree with this client", top.Placement)
	}
	return found.allWarnings()
}
