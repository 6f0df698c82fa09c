package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/resolver/attr"
)

type diffCommand struct {
	Old            string  `arg:"" help:"The backends now: a target, the path of a backend file, or the URL of a ringz page."`
	New            string  `arg:"" help:"The backends after the change."`
	NewPlacement   *string `placeholder:"NAME" help:"Placement for NEW alone, in place of --placement."`
	NewReplicas    *int    `placeholder:"N" help:"Replicas for NEW alone, in place of --replicas."`
	NewMinRingSize *int    `placeholder:"N" help:"For NEW alone, in place of --min-ring-size."`
	NewMaxRingSize *int    `placeholder:"N" help:"For NEW alone, in place of --max-ring-size."`
	All            bool    `help:"List every backend and move, not only the largest."`
}

func (*diffCommand) Help() string {
	return `Fractions are exact, over all hashes, if both sides have the dubbo placement and one key hash. Otherwise
moves are sampled from a million keys. The theoretical minimum is what would move if every backend held exactly its
fair share before and after. A real ring is not that even, so it can move a little less.

Backends are matched by name, or else by address. Keys that stay with a matched backend have not moved, even if it
is draining or down. Moves are those of a key's first owner, so a joining backend moves none until it serves; the
report says for how many keys the next owners differ.

If just one side has the ring_hash placement, the ring sizes are for that side, and --replicas and --key-hash for
the other.

With two ringz pages the report also lists the settings that the clients have differently. With one, both sides take
that client's settings.

Examples:

    ringctl diff backends.txt planned.txt
    ringctl diff dnspoll:///cache.example:50051 planned.txt --json
    ringctl diff http://10.0.1.1:6060/debug/ringz http://10.0.1.2:6060/debug/ringz
    ringctl diff backends.txt backends.txt --new-replicas=640
    ringctl diff backends.txt backends.txt --placement=ring_hash --new-placement=even`
}

func (c *diffCommand) newSettings() settings {
	return settings{Placement: c.NewPlacement, Replicas: c.NewReplicas, MinRingSize: c.NewMinRingSize, MaxRingSize: c.NewMaxRingSize}
}

func (c *diffCommand) Validate() error { return c.newSettings().check() }

type diffReport struct {
	Old   diffSide `json:"old"`
	New   diffSide `json:"new"`
	Moved float64  `json:"moved"`
	// Samples is how many keys Moved and Moves were counted over, unless they are exact.
	Samples int     `json:"samples,omitempty"`
	Minimum float64 `json:"minimum"`
	Moves   []move  `json:"moves"`
	// MovedAcrossZones is the part of Moved that goes to another zone, if both sides have zones.
	MovedAcrossZones *float64 `json:"movedAcrossZones,omitempty"`
	// OwnersChanged is set if a side has several owners.
	OwnersChanged *sampledShare `json:"ownersChanged,omitempty"`
	// NextOwnersChanged is set if a side has a backend that is joining or draining.
	NextOwnersChanged *sampledShare         `json:"nextOwnersChanged,omitempty"`
	Changes           []change              `json:"changes,omitempty"`
	Zones             []zoneChange          `json:"zones,omitempty"`
	Settings          []lbconfig.Difference `json:"settings,omitempty"`

	ofClients bool // both sides are running clients
}

type diffSide struct {
	Backends int `json:"backends"`
	ringSummary
}

// A move is the fraction of all keys that go from one backend to another.
type move struct {
	From  string  `json:"from"`
	To    string  `json:"to"`
	Share float64 `json:"share"`
}

// warnerFor starts each warning with its side, OLD or NEW.
func (c *console) warnerFor(side string) func(string) {
	return func(warning string) { c.warn(side + ": " + warning) }
}

func (c *diffCommand) load(o *options, con *console) (before, after fleet, err error) {
	sides, targets := [2]string{"OLD", "NEW"}, [2]string{c.Old, c.New}
	var sources [2]source
	for i, side := range sides {
		if sources[i], err = readSource(targets[i], o.Timeout, con.warnerFor(side)); err != nil {
			return fleet{}, fleet{}, fmt.Errorf("%s: %w", side, err)
		}
	}
	for i := range sources {
		s, other := &sources[i], sources[1-i]
		// A list that is compared with a client is a plan for that client.
		if s.client == nil {
			s.config, s.target = other.config, other.target
		}
		s.method = cmp.Or(s.method, other.method)
	}
	flags := c.flagsFor(o.settings, sources)
	var fleets [2]fleet
	for i, side := range sides {
		if fleets[i], err = newFleet(sources[i], flags[i], con.warnerFor(side)); err != nil {
			return fleet{}, fleet{}, fmt.Errorf("%s: %w", side, err)
		}
	}
	return fleets[0], fleets[1], nil
}

// flagsFor returns the flags of OLD and of NEW. If just one has the ring_hash
// placement, each takes those of the common flags that it can.
func (c *diffCommand) flagsFor(common settings, sources [2]source) [2]settings {
	own := c.newSettings()
	wasRingHash := common.isRingHash(sources[0].config)
	isRingHash := common.overriddenBy(own).isRingHash(sources[1].config)
	if wasRingHash == isRingHash {
		return [2]settings{common, common.overriddenBy(own)}
	}
	return [2]settings{common.suitedTo(wasRingHash), common.suitedTo(isRingHash).overriddenBy(own)}
}

func (c *diffCommand) Run(o *options, con *console) error {
	before, after, err := c.load(o, con)
	if err != nil {
		return err
	}
	if before.client != nil && after.client != nil {
		if was, is := before.target, after.target; was != is {
			con.warn(fmt.Sprintf("the clients have different targets, %q and %q", clip(was), clip(is)))
		}
	} else if was, is := before.rule.Replicas, after.rule.Replicas; was != is && min(was, is) > 0 && c.NewReplicas == nil {
		// A plan in a file does not inherit the hash.nodes of the registry that it is compared with.
		con.warn(fmt.Sprintf("OLD has %d replicas and NEW has %d; --replicas sets both", was, is))
	}
	report := newDiffReport(before, after)
	if o.JSON {
		return writeJSON(con.out, report, true)
	}
	report.print(con.out, c.All)
	return nil
}

func newDiffReport(before, after fleet) diffReport {
	heirs := matchBackends(before, after)
	report := diffReport{
		Old:       diffSide{len(before.backends), before.summary()},
		New:       diffSide{len(after.backends), after.summary()},
		Minimum:   minimumMoved(before, after, heirs),
		Changes:   findChanges(before, after, heirs),
		Zones:     findZoneChanges(before, after),
		ofClients: before.client != nil && after.client != nil,
	}
	report.Moves, report.Samples = findMoves(before, after, heirs)
	for _, m := range report.Moves {
		report.Moved += m.Share
	}
	if before.hasZones() && after.hasZones() {
		report.MovedAcrossZones = new(movedAcrossZones(before, after, report.Moves))
	}
	if before.rule.Owners > 1 || after.rule.Owners > 1 {
		report.OwnersChanged = ownersChanged(before, after)
	}
	if before.layout.Changing || after.layout.Changing {
		report.NextOwnersChanged = ownersChanged(before.next(), after.next())
	}
	if report.ofClients {
		report.Settings = lbconfig.Compare(before.layout, after.layout)
	}
	return report
}

// gone is the heir of a backend that leaves.
const gone = routing.None

// matchBackends returns the heir of each backend of before: the index of the
// same backend in after. That has the same ID or, when a backend is only given
// another name, the same addresses.
func matchBackends(before, after fleet) (heirs []int) {
	heirs = make([]int, len(before.backends))
	matched := make([]bool, len(after.backends))
	for i, b := range before.backends {
		heirs[i] = after.layout.IndexOf(b.ID)
		if heirs[i] != gone {
			matched[heirs[i]] = true
		}
	}
	// A backend that is down may have no address, or one that has passed to another.
	unmatched := make(map[string]int)
	for i, b := range after.backends {
		if !matched[i] && b.Status != attr.Down {
			unmatched[b.AddressSet] = i
		}
	}
	for i, b := range before.backends {
		if heir, ok := unmatched[b.AddressSet]; ok && heirs[i] == gone && b.Status != attr.Down {
			heirs[i] = heir
		}
	}
	return heirs
}

// minimumMoved returns the keys that backends must give up to go from one set
// of fair shares to the other.
func minimumMoved(before, after fleet, heirs []int) float64 {
	var moved float64
	fairAfter := after.fairShares()
	for i, fair := range before.fairShares() {
		if heirs[i] != gone {
			fair = max(fair-fairAfter[heirs[i]], 0)
		}
		moved += fair
	}
	return min(moved, 1)
}

// findMoves returns the moves, largest first, and [compare]'s samples.
func findMoves(before, after fleet, heirs []int) ([]move, int) {
	parts, samples := compare(before, after)
	shares := make(map[pair]float64)
	for owners, share := range parts {
		if heirs[owners.first] != int(owners.second) {
			shares[owners] += share
		}
	}
	moves := make([]move, 0, len(shares))
	for owners, share := range shares {
		moves = append(moves, move{before.backends[owners.first].ID, after.backends[owners.second].ID, share})
	}
	slices.SortFunc(moves, func(a, b move) int {
		return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To))
	})
	return moves, samples
}
