package ringz

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/routing"
)

// maxDisagreements keeps a report linear in the number of channels.
const maxDisagreements = 20

// A ringSet is the rings of one gRPC channel, which has several under a parent
// such as priority or with several xDS clusters. A ring is named by all that decides
// which server gets a key, and leads to the IDs of the reports that have it.
// Channels with the same rings share one set.
type ringSet map[string][]uint64

// findDisagreements maps a report's ID to some of those that have its target
// and can send a key to another server.
func findDisagreements(all []policy.Report) map[uint64][]uint64 {
	found := make(map[uint64][]uint64)
	for _, sets := range ringSetsByTarget(all) {
		for _, ours := range sets {
			conflicts := 0
			for _, theirs := range sets {
				if ours.noteConflicts(theirs, found) {
					conflicts++
				}
				if conflicts == maxDisagreements {
					break
				}
			}
		}
	}
	for _, ids := range found {
		slices.Sort(ids)
	}
	return found
}

// noteConflicts finds a conflict only if each set has a ring that the other
// lacks, because priority starts a child only when it needs it.
func (set ringSet) noteConflicts(other ringSet, found map[uint64][]uint64) bool {
	ours, theirs := set.ringsOutside(other), other.ringsOutside(set)
	if len(ours) == 0 || len(theirs) == 0 {
		return false
	}
	var others []uint64
	for _, ring := range theirs {
		others = appendUpToMax(others, other[ring])
	}
	for _, ring := range ours {
		for _, id := range set[ring] {
			found[id] = appendUpToMax(found[id], others)
		}
	}
	return true
}

func (set ringSet) ringsOutside(other ringSet) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(set)), func(ring string) bool { return other[ring] != nil })
}

func appendUpToMax(ids, more []uint64) []uint64 {
	return append(ids, more[:min(len(more), maxDisagreements-len(ids))]...)
}

func ringSetsByTarget(all []policy.Report) map[string][]ringSet {
	var firsts []*policy.Report
	byGroup := make(map[uint64]ringSet)
	kinds := settingKinds{byConfig: make(map[string]int)}
	for i, s := range all {
		if s.Fleet == nil || s.Fleet.Default.Ring() == nil {
			continue
		}
		if byGroup[s.Group] == nil {
			byGroup[s.Group] = make(ringSet)
			firsts = append(firsts, &all[i])
		}
		ring := fmt.Sprintf("%s/%d/%x", s.Fleet.Fingerprint(), kinds.of(s), digestOfServers(s))
		byGroup[s.Group][ring] = append(byGroup[s.Group][ring], s.ID)
	}

	type identity struct{ target, rings string }
	shared, byTarget := make(map[identity]ringSet), make(map[string][]ringSet)
	for _, s := range firsts {
		set := byGroup[s.Group]
		id := identity{s.Target, strings.Join(slices.Sorted(maps.Keys(set)), " ")}
		if shared[id] == nil {
			shared[id] = set
			byTarget[s.Target] = append(byTarget[s.Target], set)
			continue
		}
		for ring, ids := range set {
			shared[id][ring] = append(shared[id][ring], ids...)
		}
	}
	return byTarget
}

// digestOfServers covers what a fingerprint leaves out of the members.
func digestOfServers(s policy.Report) uint64 {
	digest := xxhash.New()
	for _, b := range s.Backends {
		_, _ = fmt.Fprintf(digest, "%s %q\n", b.Status, serverOf(b))
		if readsZones(s.Fleet.Layout) {
			_, _ = fmt.Fprintf(digest, "%q\n", b.Zone)
		}
	}
	return digest.Sum64()
}

// settingKinds gives one number to configs that differ in nothing on which
// clients must agree.
type settingKinds struct {
	byConfig map[string]int
	examples []*routing.Layout
}

func (k *settingKinds) of(s policy.Report) int {
	config := string(configText(s))
	if kind, known := k.byConfig[config]; known {
		return kind
	}
	settings := s.Fleet.Layout
	kind := slices.IndexFunc(k.examples, func(example *routing.Layout) bool { return len(lbconfig.Compare(example, settings)) == 0 })
	if kind < 0 {
		kind = len(k.examples)
		k.examples = append(k.examples, settings)
	}
	k.byConfig[config] = kind
	return kind
}
