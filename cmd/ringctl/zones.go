package main

import (
	"cmp"
	"maps"
	"slices"

	"github.com/grpchash/grpchash/internal/membership"
)

// A zoneShare sums up the backends of one zone. Those with none count as a zone.
type zoneShare struct {
	Zone     string `json:"zone"`
	Backends int    `json:"backends"`
	portion
	// Owned is the fraction of keys with any of their several owners in the zone.
	Owned float64      `json:"owned,omitempty"`
	Keys  *keysPortion `json:"keys,omitempty"`

	fair float64
}

func (f fleet) hasZones() bool {
	return slices.ContainsFunc(f.backends, func(b membership.Backend) bool { return b.Zone != "" })
}

// zoneShares returns the zones in order of name.
func (f fleet) zoneShares() []zoneShare {
	byName := make(map[string]zoneShare)
	shares, fair := f.shares(), f.fairShares()
	for i, b := range f.backends {
		z := byName[b.Zone]
		z.Zone = b.Zone
		z.Backends++
		z.fair += fair[i]
		z.portion = newPortion(z.Share+shares[i], z.fair)
		byName[b.Zone] = z
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b zoneShare) int { return cmp.Compare(a.Zone, b.Zone) })
}

// A zoneChange is one zone in OLD and in NEW.
type zoneChange struct {
	Zone        string  `json:"zone"`
	OldBackends int     `json:"oldBackends"`
	NewBackends int     `json:"newBackends"`
	OldShare    float64 `json:"oldShare"`
	NewShare    float64 `json:"newShare"`
}

// findZoneChanges returns every zone of either fleet, or nil if neither has any.
func findZoneChanges(before, after fleet) []zoneChange {
	if !before.hasZones() && !after.hasZones() {
		return nil
	}
	byName := make(map[string]zoneChange)
	for _, z := range before.zoneShares() {
		byName[z.Zone] = zoneChange{Zone: z.Zone, OldBackends: z.Backends, OldShare: z.Share}
	}
	for _, z := range after.zoneShares() {
		c := byName[z.Zone]
		c.Zone, c.NewBackends, c.NewShare = z.Zone, z.Backends, z.Share
		byName[z.Zone] = c
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b zoneChange) int { return cmp.Compare(a.Zone, b.Zone) })
}

// movedAcrossZones returns the fraction of all keys that move to a backend in another zone.
func movedAcrossZones(before, after fleet, moves []move) (moved float64) {
	for _, m := range moves {
		if before.zoneOf(m.From) != after.zoneOf(m.To) {
			moved += m.Share
		}
	}
	return moved
}

func (f fleet) zoneOf(id string) string { return f.backends[f.layout.IndexOf(id)].Zone }
