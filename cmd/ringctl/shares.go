package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/routing"
)

type sharesCommand struct {
	Target  string   `arg:"" help:"A target, the path of a backend file, or the URL of a ringz page."`
	Keys    *string  `placeholder:"FILE" help:"Also count the keys in FILE, one a line, or in standard input for -. A repeated key counts each time."`
	Balance *float64 `placeholder:"RATIO" help:"Find replicas that bring peak over mean down to RATIO, such as 1.1, and what the even placement would need."`
	All     bool     `help:"List every backend of a large fleet, not only the busiest and the idlest."`
}

func (*sharesCommand) Help() string {
	return `A share is the fraction of all hashes that a backend owns: the expected one with the even placement, and
otherwise exact. Over mean divides it by the backend's fair share, which follows its weight. Clients with equal
fingerprints have the same ring.

With several owners a share counts the first owner, and OWNS, which is sampled, counts any of them. Where backends
have zones, a second table sums them up by zone. A joining backend owns nothing yet: NEXT is each share once those
joining serve and those draining have left.

Examples:

    ringctl shares dnspoll:///cache.example:50051
    ringctl shares backends.txt --balance=1.1
    ringctl shares backends.txt --placement=even
    ringctl shares backends.txt --keys=keys.txt --json`
}

func (c *sharesCommand) Validate() error {
	if b := c.Balance; b != nil && (*b <= 1 || math.IsNaN(*b) || math.IsInf(*b, 0)) {
		return fmt.Errorf("--balance is %v; want a ratio above 1, such as 1.1 for 10%% over the mean", *b)
	}
	return nil
}

type sharesReport struct {
	ringSummary
	Keys         *keysSummary   `json:"keys,omitempty"`
	Suggestion   *suggestion    `json:"suggestion,omitempty"`
	SharedPoints []overlap      `json:"sharedPoints"`
	Backends     []backendShare `json:"backends"`
	Zones        []zoneShare    `json:"zones,omitempty"`
	// NextOwnersDiffer is set if a backend is joining or draining.
	NextOwnersDiffer *sampledShare `json:"nextOwnersDiffer,omitempty"`
	// OwnedSamples is how many keys the fractions named Owned were counted over.
	OwnedSamples int `json:"ownedSamples,omitempty"`
}

type keysSummary struct {
	Count        int64   `json:"count"`
	PeakOverMean float64 `json:"peakOverMean"`
}

type backendShare struct {
	ID        string   `json:"id"`
	Addresses []string `json:"addresses"`
	Weight    int      `json:"weight"`
	Zone      string   `json:"zone,omitempty"`
	Status    string   `json:"status"`
	portion
	// Owned is the fraction of keys that have it among their several owners.
	Owned float64 `json:"owned,omitempty"`
	// NextShare is its share once joining backends serve and draining ones have left.
	NextShare *float64     `json:"nextShare,omitempty"`
	Keys      *keysPortion `json:"keys,omitempty"`
}

type keysPortion struct {
	Count int64 `json:"count"`
	portion
}

func (c *sharesCommand) Run(o *options, con *console) error {
	f, err := loadFleet(c.Target, o.settings, o.Timeout, con.warn)
	if err != nil {
		return err
	}
	report := newSharesReport(f)
	for _, warning := range overlapWarnings(report.SharedPoints) {
		con.warn(warning)
	}
	if n := withoutPoints(f.ring); n > 0 {
		con.warn(fmt.Sprintf("a ring of %s leaves %s with no point, and so with no keys",
			count(f.ring.Size(), "point"), count(n, "backend")))
	}
	if c.Keys != nil {
		counts, err := countKeys(*c.Keys, f, con)
		if err != nil {
			return fmt.Errorf("--keys: %w", err)
		}
		report.addKeys(counts, f.fairShares())
	}
	if c.Balance != nil {
		if report.Suggestion, err = suggest(f, *c.Balance); err != nil {
			return err
		}
	}
	if o.JSON {
		return writeJSON(con.out, report, true)
	}
	report.print(con.out, c.All)
	return nil
}

// withoutPoints counts the members to which ring_hash has given no point.
func withoutPoints(r *ring.Ring) int {
	placed := make([]bool, len(r.Members()))
	without := len(placed)
	for _, member := range r.Points(0) {
		if !placed[member] {
			placed[member] = true
			without--
		}
	}
	return without
}

func newSharesReport(f fleet) sharesReport {
	report := sharesReport{ringSummary: f.summary(), SharedPoints: findOverlaps(f)}
	shares, fair := f.shares(), f.fairShares()
	for i, b := range f.backends {
		row := backendShare{ID: b.ID, Addresses: []string{}, Weight: b.Weight, Zone: b.Zone, Status: f.status(i)}
		row.portion = newPortion(shares[i], fair[i])
		for _, address := range b.Addresses {
			row.Addresses = append(row.Addresses, address.Addr)
		}
		report.Backends = append(report.Backends, row)
	}
	if f.hasZones() {
		report.Zones = f.zoneShares()
	}
	if f.rule.Owners > 1 {
		report.addOwned(f)
	}
	if f.layout.Changing {
		report.addNext(f, f.next())
	}
	return report
}

func (r *sharesReport) addNext(f, next fleet) {
	r.NextOwnersDiffer = ownersChanged(f, next)
	shares := next.shares()
	for i, b := range f.backends {
		r.Backends[i].NextShare = new(0.0)
		if n := next.layout.IndexOf(b.ID); n != routing.None {
			r.Backends[i].NextShare = &shares[n]
		}
	}
}

// addOwned samples, since arcs decide only a key's first owner.
func (r *sharesReport) addOwned(f fleet) {
	r.OwnedSamples = sampleSize
	part := 1 / float64(sampleSize)
	byZone := make(map[string]float64)
	var buffer routing.OwnerBuffer
	for key := range sampledKeys {
		owners := f.owners(key, nil, &buffer)
		for place, i := range owners {
			r.Backends[i].Owned += part
			zone := f.backends[i].Zone
			if !slices.ContainsFunc(owners[:place], func(earlier int) bool { return f.backends[earlier].Zone == zone }) {
				byZone[zone] += part
			}
		}
	}
	for i, z := range r.Zones {
		r.Zones[i].Owned = byZone[z.Zone]
	}
}

func (r *sharesReport) addKeys(counts []int64, fair []float64) {
	r.Keys = &keysSummary{}
	byZone := make(map[string]int64)
	for i, n := range counts {
		r.Keys.Count += n
		byZone[r.Backends[i].Zone] += n
	}
	for i, z := range r.Zones {
		share := float64(byZone[z.Zone]) / float64(r.Keys.Count)
		r.Zones[i].Keys = &keysPortion{byZone[z.Zone], newPortion(share, z.fair)}
	}
	for i, n := range counts {
		share := float64(n) / float64(r.Keys.Count)
		r.Backends[i].Keys = &keysPortion{n, newPortion(share, fair[i])}
		r.Keys.PeakOverMean = max(r.Keys.PeakOverMean, r.Backends[i].Keys.OverMean)
	}
}

// countKeys returns how many lines of the file at path each backend owns.
func countKeys(path string, f fleet, con *console) ([]int64, error) {
	in := con.in
	if path != standardInput {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	counts := make([]int64, len(f.backends))
	err := con.eachKey(in, func(key string) error {
		counts[f.firstOwner(key)]++
		return nil
	})
	if err == nil && slices.Max(counts) == 0 {
		err = errors.New("there are no keys to count")
	}
	return counts, err
}
