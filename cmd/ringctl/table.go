package main

import (
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
)

const (
	// maxRows is the length of a table that is cut short. One that is only a
	// little longer is printed whole.
	maxRows  = 20
	barWidth = 24
)

// rowsShown returns how many of a table's rows to print.
func rowsShown(rows int, all bool) int {
	if all || rows <= maxRows+maxRows/2 {
		return rows
	}
	return maxRows
}

// printTable aligns rows, which may be of different lengths.
func printTable(w io.Writer, rows ...[]string) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.TrimRight(strings.Join(row, "\t"), "\t"))
	}
	_ = table.Flush() // The console remembers a failure.
}

// percent shows at least three digits, so that a small share is never "0.00%".
func percent(fraction float64) string {
	if fraction == 0 {
		return "0%"
	}
	decimals := max(2, -int(math.Floor(math.Log10(fraction))))
	return fmt.Sprintf("%.*f%%", decimals, 100*fraction)
}

func ratio(r float64) string { return fmt.Sprintf("%.3f", r) }

func bar(value, longest float64) string {
	return strings.Repeat("#", int(math.Round(barWidth*value/longest)))
}

func count[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
