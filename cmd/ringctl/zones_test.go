package main

import (
	"encoding/json"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

// unevenZones has three backends in zone a, one in b and one in none.
var unevenZones = []string{"127.0.0.1:1 name=a1 zone=a", "127.0.0.1:2 name=a2 zone=a", "127.0.0.1:3 name=a3 zone=a", "127.0.0.1:4 name=b1 zone=b", "127.0.0.1:5 name=x"}

// words takes the padding out of tables.
func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestOwnersAreOneFromEachZoneFirst(t *testing.T) {
	path := writeFile(t, unevenZones...)
	args := []string{"owner", path, "alice", "--owners=3", "--successors=9"}
	row := columns(succeed(t, "", args...).stdout)[0]
	if owners := slices.Sorted(slices.Values(row[1:4])); len(row) != 6 || !slices.Equal(owners[1:], []string{"b1", "x"}) {
		t.Errorf("printed %q", row)
	}
	var record ownerRecord
	testkit.Must(t, json.Unmarshal([]byte(succeed(t, "", append(args, "--json")...).stdout), &record))
	if *record.Key != row[0] || record.Owner != row[1] || !slices.Equal(record.Owners, row[1:4]) || !slices.Equal(record.Successors, row[4:]) {
		t.Errorf("JSON says %+v, and text says %q", record, row)
	}
	row = columns(succeed(t, "", "owner", path, "alice", "--owners=16", "--successors=1").stdout)[0]
	if !slices.Equal(slices.Sorted(slices.Values(row[1:])), []string{"a1", "a2", "a3", "b1", "x"}) {
		t.Errorf("with more owners than backends, printed %q", row)
	}
}

func TestSharesByZoneAgreeWithOwner(t *testing.T) {
	const keys = 5000
	path, input := writeFile(t, unevenZones...), strings.Join(testkit.Keys(keys), "\n")
	zoneOf := map[string]string{"a1": "a", "a2": "a", "a3": "a", "b1": "b"}
	first, inZone, owned := map[string]int64{}, map[string]float64{}, map[string]float64{}
	for _, row := range columns(succeed(t, input, "owner", path, "--owners=2").stdout) {
		first[zoneOf[row[1]]]++
		for _, id := range row[1:] {
			owned[id] += 1.0 / keys
			inZone[zoneOf[id]] += 1.0 / keys
		}
	}
	args := []string{"shares", path, "--owners=2", "--keys=-"}
	r := report[sharesReport](t, input, args...)
	if len(r.Zones) != 3 || r.Zones[1].Backends != 3 || math.Abs(r.Zones[1].OverMean-r.Zones[1].Share/0.6) > 1e-9 {
		t.Fatalf("zones: %+v", r.Zones)
	}
	for _, z := range r.Zones {
		if z.Keys.Count != first[z.Zone] || !near(z.Keys.Share, z.Share, keys) || !near(inZone[z.Zone], z.Owned, keys) {
			t.Errorf("%+v with %+v, but it is first for %d keys and owns %v", z, z.Keys, first[z.Zone], inZone[z.Zone])
		}
	}
	for _, b := range r.Backends {
		if b.Zone != zoneOf[b.ID] || !near(owned[b.ID], b.Owned, keys) {
			t.Errorf("%+v, but it owns %v of the keys", b, owned[b.ID])
		}
	}
	wantText(t, words(succeed(t, input, args...).stdout), "ZONE BACKENDS RING SHARE KEYS SHARE OVER MEAN OWNS - 1", "a 3 "+percent(r.Zones[1].Share), "sampled")

	if all := report[sharesReport](t, "", "shares", path, "--owners=5"); all.Zones[1].Owned != 1 {
		t.Errorf("a zone with three of each key's owners: %+v", all.Zones[1])
	}
}

func TestReportsNameNoZoneWhereThereIsNone(t *testing.T) {
	for _, args := range [][]string{{"shares", threeBackends}, {"diff", threeBackends, fourBackends}} {
		for _, format := range []string{"--json=false", "--json"} {
			if output := succeed(t, "", append(args, format)...).stdout; strings.Contains(strings.ToLower(output), "zone") {
				t.Errorf("printed:\n%s", output)
			}
		}
	}
}

func TestDiffByZone(t *testing.T) {
	before, after := writeFile(t, unevenZones...), writeFile(t, append(slices.Clone(unevenZones), "127.0.0.1:6 name=b2 zone=b")...)
	r := report[diffReport](t, "", "diff", before, after)
	b := r.Zones[2]
	if b.Zone != "b" || b.OldBackends != 1 || b.NewBackends != 2 || *r.MovedAcrossZones != b.NewShare-b.OldShare || *r.MovedAcrossZones >= r.Moved {
		t.Errorf("zone %+v, with %v of %v moved across zones", b, *r.MovedAcrossZones, r.Moved)
	}
	wantText(t, words(succeed(t, "", "diff", before, after).stdout), "b 1 2 "+percent(b.OldShare), "To another zone "+percent(*r.MovedAcrossZones))
}

func TestANewZoneChangesOnlyTheLaterOwners(t *testing.T) {
	const keys = 5000
	before, after := writeFile(t, unevenZones...), writeFile(t, append(unevenZones[:4:4], unevenZones[4]+" zone=a")...)
	if r := report[diffReport](t, "", "diff", before, after); r.Moved != 0 || r.OwnersChanged != nil || r.Old.Fingerprint != r.New.Fingerprint {
		t.Errorf("with one owner: %+v", r)
	}
	input, changed := strings.Join(testkit.Keys(keys), "\n"), 0.0
	later := columns(succeed(t, input, "owner", after, "--owners=2").stdout)
	for i, row := range columns(succeed(t, input, "owner", before, "--owners=2").stdout) {
		if !slices.Equal(row, later[i]) {
			changed++
		}
	}
	r := report[diffReport](t, "", "diff", before, after, "--owners=2")
	if r.Moved != 0 || r.Old.Fingerprint == r.New.Fingerprint || changed == 0 || !near(changed/keys, r.OwnersChanged.Share, keys) {
		t.Errorf("got %+v and %+v, but the owners of %v keys change", r, r.OwnersChanged, changed)
	}
}

func TestDrainingAndDownBackendsKeepTheirPlaceAndAreNamed(t *testing.T) {
	before := writeFile(t, "127.0.0.1:1 name=a", "127.0.0.1:2 name=b", "127.0.0.1:3 name=c")
	after := writeFile(t, "127.0.0.1:1 name=a", "127.0.0.1:2 name=b status=draining", "name=c status=down")

	input := strings.Join(testkit.Keys(50), "\n")
	owners := succeed(t, input, "owner", after)
	present := regexp.MustCompile("\tnext:.*").ReplaceAllString(owners.stdout, "")
	if present != succeed(t, input, "owner", before).stdout || strings.Count(owners.stderr, "\n") != 2 {
		t.Errorf("got %+v, want the same owners and two warnings", owners)
	}
	wantText(t, owners.stderr, `"b" has the status draining`, `"c" has the status down`)
	var record ownerRecord
	testkit.Must(t, json.Unmarshal([]byte(succeed(t, "", "owner", after, "alice", "--successors=2", "--json").stdout), &record))
	if !maps.Equal(record.Statuses, map[string]string{"b": "draining", "c": "down"}) {
		t.Errorf("got %+v", record)
	}

	shares := report[sharesReport](t, "", "shares", after)
	if c := shares.Backends[2]; c.Status != "down" || c.Addresses == nil || len(c.Addresses) > 0 || shares.NotServing != 1-shares.Backends[0].Share {
		t.Errorf("got %+v", shares)
	}
	wantText(t, words(succeed(t, "", "shares", after).stdout), "b 127.0.0.1:2 draining", "c - down", "1 down, 1 draining, first for "+percent(shares.NotServing))
	wantText(t, words(succeed(t, "", "diff", before, after).stdout),
		"b serving to draining", "c address 127.0.0.1:3 to -, serving to down", "Keys that move 0%", "0% of keys in OLD, and "+percent(shares.NotServing)+" in NEW")
	wantText(t, words(succeed(t, "", "diff", after, before).stdout), "c address - to 127.0.0.1:3, down to serving")
}

func TestBackendsWithNoAddressAreNotTakenForEachOther(t *testing.T) {
	before, after := writeFile(t, "name=a status=down"), writeFile(t, "name=b status=down")
	wantText(t, words(succeed(t, "", "diff", before, after).stdout), "a leaves", "b joins, down", "Keys that move 100.00%")
}
