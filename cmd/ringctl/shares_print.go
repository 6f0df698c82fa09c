package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/resolver/attr"
)

func (r sharesReport) print(w io.Writer, all bool) {
	r.printBackends(w, all)
	r.printZones(w, all)
	fmt.Fprintln(w)
	size := count(r.Points, "point")
	if r.Replicas > 0 {
		size = fmt.Sprintf("%d replicas, %s", r.Replicas, size)
	}
	summary := [][]string{
		{"Ring", count(len(r.Backends), "backend") + ", " + size},
		{"Placement", r.Placement},
		{"Fingerprint", r.Fingerprint},
		{"List", r.List},
		{"Peak over mean", ratio(r.PeakOverMean)},
	}
	if r.Keys != nil {
		summary[len(summary)-1][1] += fmt.Sprintf(" on the ring, %s for your %s", ratio(r.Keys.PeakOverMean), count(r.Keys.Count, "key"))
	}
	if r.Owners > 1 {
		meaning := fmt.Sprintf("%d; SHARE counts a key's first, and OWNS any, sampled from %d keys", r.Owners, r.OwnedSamples)
		summary = append(summary, []string{"Owners", meaning})
	}
	if r.NotServing > 0 {
		counts := r.countStatuses(attr.Down.String(), attr.Draining.String(), failed)
		summary = append(summary, []string{"Not serving", fmt.Sprintf("%s, first for %s of keys", counts, percent(r.NotServing))})
	}
	if r.NextOwnersDiffer != nil {
		counts := r.countStatuses(attr.Draining.String(), attr.Joining.String())
		summary = append(summary, []string{"Changing", fmt.Sprintf("%s; next owners differ for %v", counts, r.NextOwnersDiffer)})
	}
	if s := r.Suggestion; s != nil {
		summary = append(summary, []string{fmt.Sprint("To reach ", s.Balance), s.describe()})
		if s.Even != nil {
			others := "Dubbo"
			if r.Placement == ring.RingHash.String() {
				others = r.Placement
			}
			summary = append(summary, []string{"With even placement", s.Even.describe()},
				[]string{"", "(--placement=even; it does not agree with " + others + " clients)"})
		}
	}
	printTable(w, summary...)
}

// countStatuses returns text such as "1 down, 2 draining".
func (r sharesReport) countStatuses(statuses ...string) string {
	counts := make(map[string]int)
	for _, b := range r.Backends {
		counts[b.Status]++
	}
	var parts []string
	for _, status := range statuses {
		if counts[status] > 0 {
			parts = append(parts, fmt.Sprint(counts[status], " ", status))
		}
	}
	return strings.Join(parts, ", ")
}

func (r sharesReport) printZones(w io.Writer, all bool) {
	header := []string{"ZONE", "BACKENDS"}
	if r.Keys != nil {
		header = append(header, "RING SHARE", "KEYS")
	}
	header = append(header, "SHARE", "OVER MEAN")
	if r.Owners > 1 {
		header = append(header, "OWNS")
	}
	printList(w, r.Zones, all, header, func(z zoneShare) []string {
		row := []string{displayOrDash(z.Zone), strconv.Itoa(z.Backends)}
		load := z.portion
		if z.Keys != nil {
			row = append(row, percent(z.Share), strconv.FormatInt(z.Keys.Count, 10))
			load = z.Keys.portion
		}
		row = append(row, percent(load.Share), ratio(load.OverMean))
		if r.Owners > 1 {
			row = append(row, percent(z.Owned))
		}
		return row
	})
}

// load is what the table is sorted by and its bars show: the user's keys, if any.
func (b backendShare) load() portion {
	if b.Keys != nil {
		return b.Keys.portion
	}
	return b.portion
}

func (r sharesReport) printBackends(w io.Writer, all bool) {
	backends := slices.Clone(r.Backends)
	slices.SortStableFunc(backends, func(a, b backendShare) int { return cmp.Compare(b.load().OverMean, a.load().OverMean) })
	shown := rowsShown(len(backends), all)
	omitted := len(backends) - shown
	backends = slices.Delete(backends, shown/2, shown/2+omitted)

	var named, weighted, anyNotServing bool
	var longest float64
	for _, b := range r.Backends {
		named = named || !slices.Equal(b.Addresses, []string{b.ID})
		weighted = weighted || b.Weight != 1
		anyNotServing = anyNotServing || b.Status != serving
	}
	for _, b := range backends {
		longest = max(longest, b.load().Share)
	}
	rows := make([][]string, 1+len(backends))
	column := func(title string, cell func(backendShare) string) {
		rows[0] = append(rows[0], title)
		for i, b := range backends {
			rows[1+i] = append(rows[1+i], cell(b))
		}
	}
	column("BACKEND", func(b backendShare) string { return display(b.ID) })
	if named {
		column("ADDRESS", func(b backendShare) string { return displayOrDash(strings.Join(b.Addresses, " ")) })
	}
	if r.Zones != nil {
		column("ZONE", func(b backendShare) string { return displayOrDash(b.Zone) })
	}
	if anyNotServing {
		column("STATUS", func(b backendShare) string { return b.Status })
	}
	if weighted {
		column("WEIGHT", func(b backendShare) string { return strconv.Itoa(b.Weight) })
	}
	if r.Keys != nil {
		column("RING SHARE", func(b backendShare) string { return percent(b.Share) })
		column("KEYS", func(b backendShare) string { return strconv.FormatInt(b.Keys.Count, 10) })
	}
	column("SHARE", func(b backendShare) string { return percent(b.load().Share) })
	column("OVER MEAN", func(b backendShare) string { return ratio(b.load().OverMean) })
	if r.Owners > 1 {
		column("OWNS", func(b backendShare) string { return percent(b.Owned) })
	}
	if r.NextOwnersDiffer != nil {
		column("NEXT", func(b backendShare) string { return percent(*b.NextShare) })
	}
	column("", func(b backendShare) string { return bar(b.load().Share, longest) })

	if omitted > 0 {
		rows = slices.Insert(rows, 1+shown/2, slices.Repeat([]string{"..."}, len(rows[0])))
	}
	printTable(w, rows...)
	if omitted > 0 {
		fmt.Fprintf(w, "%d backends in between are not shown; --all lists them.\n", omitted)
	}
}
