package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/grpchash/grpchash/internal/lbconfig"
)

func (r diffReport) print(w io.Writer, all bool) {
	header := []string{"", "BACKENDS", "PLACEMENT", "REPLICAS", "PEAK OVER MEAN", "FINGERPRINT", "LIST"}
	printTable(w, header, r.Old.row("OLD"), r.New.row("NEW"))
	printList(w, r.Settings, all, []string{"SETTING", "OLD", "NEW"}, func(c lbconfig.Difference) []string {
		name := c.Setting
		if c.Method != "" {
			name += " for " + display(clip(c.Method))
		}
		return []string{name, displayOrDash(clip(c.Old)), displayOrDash(clip(c.New))}
	})
	printList(w, r.Changes, all, []string{"BACKEND", "CHANGE", "OLD SHARE", "NEW SHARE"}, func(c change) []string {
		return []string{display(c.ID), c.What, percent(c.OldShare), percent(c.NewShare)}
	})
	printList(w, r.Zones, all, []string{"ZONE", "OLD BACKENDS", "NEW BACKENDS", "OLD SHARE", "NEW SHARE"}, func(z zoneChange) []string {
		was, is := strconv.Itoa(z.OldBackends), strconv.Itoa(z.NewBackends)
		return []string{displayOrDash(z.Zone), was, is, percent(z.OldShare), percent(z.NewShare)}
	})
	keys, moved := "KEYS", percent(r.Moved)
	if r.Samples > 0 {
		keys, moved = "KEYS (SAMPLED)", fmt.Sprintf("%s, sampled from %d keys", moved, r.Samples)
	}
	printList(w, r.Moves, all, []string{"FROM", "TO", keys}, func(m move) []string {
		return []string{display(m.From), display(m.To), percent(m.Share)}
	})
	fmt.Fprintln(w)
	printTable(w, r.totals(moved)...)
}

func (r diffReport) totals(moved string) [][]string {
	rows := [][]string{{"Keys that move", moved}}
	if r.MovedAcrossZones != nil {
		rows = append(rows, []string{"To another zone", percent(*r.MovedAcrossZones)})
	}
	rows = append(rows, []string{"Theoretical minimum", percent(r.Minimum) + ", between perfectly even rings"})
	if r.OwnersChanged != nil {
		rows = append(rows, []string{"Any owner changes", r.OwnersChanged.String()})
	}
	if r.NextOwnersChanged != nil {
		rows = append(rows, []string{"Next owners differ", r.NextOwnersChanged.String()})
	}
	if r.Old.NotServing+r.New.NotServing > 0 {
		was, is := percent(r.Old.NotServing), percent(r.New.NotServing)
		rows = append(rows, []string{"Not serving", fmt.Sprintf("the first owner of %s of keys in OLD, and %s in NEW", was, is)})
	}
	if r.ofClients {
		rows = append(rows, []string{"The clients", r.verdict()})
	}
	return rows
}

func (r diffReport) verdict() string {
	var causes []string
	if len(r.Settings) > 0 {
		causes = append(causes, count(len(r.Settings), "setting"))
	}
	if len(r.Changes) > 0 {
		causes = append(causes, count(len(r.Changes), "backend"))
	}
	if causes == nil {
		return "agree on their backends and on where keys go"
	}
	return "differ in " + strings.Join(causes, " and ")
}

func (s diffSide) row(name string) []string {
	replicas := "-"
	if s.Replicas > 0 {
		replicas = strconv.Itoa(s.Replicas)
	}
	return []string{name, strconv.Itoa(s.Backends), s.Placement, replicas, ratio(s.PeakOverMean), s.Fingerprint, s.List}
}

// printList prints a table of the first items, or nothing if there are none.
func printList[T any](w io.Writer, items []T, all bool, header []string, row func(T) []string) {
	if len(items) == 0 {
		return
	}
	shown := rowsShown(len(items), all)
	rows := [][]string{header}
	for _, item := range items[:shown] {
		rows = append(rows, row(item))
	}
	fmt.Fprintln(w)
	printTable(w, rows...)
	if shown < len(items) {
		fmt.Fprintf(w, "%d more are not shown; --all lists them.\n", len(items)-shown)
	}
}
