package ringz

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/resolver/attr"
)

const maxDifferences = 10

func disagreement(c *channel) *finding {
	if len(c.DisagreesWith) == 0 {
		return nil
	}
	return warning(causeDisagreement, 0,
		fmt.Sprintf("This channel and channel %d have one target, but can send one key to different servers.", c.DisagreesWith[0]),
		"Give them the same list and settings, unless they are meant to differ.")
}

// differences lists, in words, the settings and then the members in which two
// channels differ.
func (c *channel) differences(there policy.Report) []string {
	here := c.report
	ours, theirs := here.Fleet.Layout, there.Fleet.Layout
	found := settingDifferences(ours, theirs)

	listedHere, listedThere := backendsByID(here), backendsByID(there)
	missing := slices.Concat(listedOnly(here, listedThere, "here"), listedOnly(there, listedHere, "there"))
	found = append(found, missing...)

	zonesMatter := readsZones(ours) || readsZones(theirs)
	// xDS scales every weight again when one member comes or goes.
	weightsMatter := !ours.Default.XDS || len(missing) == 0
	for _, b := range here.Backends {
		if other, listed := listedThere[b.ID]; listed {
			found = append(found, memberDifferences(b, *other, zonesMatter, weightsMatter)...)
		}
	}
	if more := len(found) - maxDifferences; more > 0 {
		return append(found[:maxDifferences:maxDifferences], "and "+commas(more)+" more, which ringctl diff lists")
	}
	return found
}

func settingDifferences(ours, theirs *routing.Layout) (found []string) {
	for _, d := range lbconfig.Compare(ours, theirs) {
		setting := d.Setting
		if d.Method != "" {
			setting += " for " + text(d.Method).Short()
		}
		found = append(found, contrast(setting+" is", cmp.Or(d.Old, "unset"), cmp.Or(d.New, "unset")))
	}
	return found
}

func listedOnly(s policy.Report, others map[string]*policy.BackendReport, where string) (found []string) {
	for _, b := range s.Backends {
		if others[b.ID] == nil {
			found = append(found, text(b.ID).Short()+" is listed only "+where)
		}
	}
	return found
}

func memberDifferences(here, there policy.BackendReport, zonesMatter, weightsMatter bool) (found []string) {
	note := func(verb, ours, theirs string) {
		if ours != theirs {
			found = append(found, contrast(text(here.ID).Short()+" "+verb, ours, theirs))
		}
	}
	note("is", here.Status.String(), there.Status.String())
	if weightsMatter {
		note("has weight", commas(here.Weight), commas(there.Weight))
	}
	if zonesMatter {
		note("is in zone", `"`+here.Zone+`"`, `"`+there.Zone+`"`)
	}
	if here.Status != attr.Down && there.Status != attr.Down {
		note("is at", serverOf(here), serverOf(there))
	}
	return found
}

// readsZones reports whether zones can decide where a call goes. They choose a key's
// owners, and with even one owner they choose a tenant's shard.
func readsZones(l *routing.Layout) bool { return !l.Default.IsRingHash() || l.MostOwners > 1 }

func contrast(what, here, there string) string {
	return fmt.Sprintf("%s %s here and %s there", what, text(here).Short(), text(there).Short())
}

// serverOf names the server that gets a backend's calls. One that is marked down
// has none, whatever address is left on it.
func serverOf(b policy.BackendReport) string {
	if b.Status == attr.Down {
		return ""
	}
	return b.AddressSet
}

func backendsByID(s policy.Report) map[string]*policy.BackendReport {
	byID := make(map[string]*policy.BackendReport, len(s.Backends))
	for i, b := range s.Backends {
		byID[b.ID] = &s.Backends[i]
	}
	return byID
}

// closestFirst moves to the front a channel that shares a backend with s. Under
// a parent policy, that is the child which stands for the same cluster.
func closestFirst(s policy.Report, ids []uint64, byID map[uint64]policy.Report) []uint64 {
	if len(ids) == 0 {
		return []uint64{}
	}
	ours := backendsByID(s)
	closest := slices.IndexFunc(ids, func(id uint64) bool {
		return slices.ContainsFunc(byID[id].Backends, func(b policy.BackendReport) bool { return ours[b.ID] != nil })
	})
	if closest <= 0 {
		return ids
	}
	return slices.Concat(ids[closest:closest+1], ids[:closest], ids[closest+1:])
}
