package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/grpchash/grpchash/examples/internal/cache"
)

const keysShown = 8

// metricsShown matches the backends by state, and the failovers that are not zero.
var metricsShown = regexp.MustCompile(`(?m)^grpc_lb_consistent_hash_(backends\{.*|picks_total\{.*reason="failover".*)\} [1-9].*$`)

// A report is what the calls showed. It never consults the ring.
type report struct {
	rounds  []round
	metrics string
}

// A round is one read of every key, in order.
type round struct {
	title string
	reads []cache.Read
}

func (r round) count(matches func(cache.Read) bool) (n int) {
	for _, read := range r.reads {
		if matches(read) {
			n++
		}
	}
	return n
}

// movesInto counts the keys that changed server in round i, by "old -> new".
func (r report) movesInto(i int) (moves map[string]int, total int) {
	moves = make(map[string]int)
	for key, read := range r.rounds[i].reads {
		if r.moved(i, key) {
			moves[r.rounds[i-1].reads[key].Server+" -> "+read.Server]++
			total++
		}
	}
	return moves, total
}

func (r report) moved(i, key int) bool {
	return i > 0 && r.rounds[i].reads[key].Server != r.rounds[i-1].reads[key].Server
}

func (r report) servers() []string {
	seen := make(map[string]bool)
	for _, round := range r.rounds {
		for _, read := range round.reads {
			seen[read.Server] = true
		}
	}
	return slices.Sorted(maps.Keys(seen))
}

func (r report) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "One client read %d keys from gRPC cache servers on loopback, %d times over.\n", keyCount, len(r.rounds))
	out.WriteString("Each column shows who answered; * marks a key that moved.\n\n")
	r.writeTable(&out)
	r.writeMoves(&out)
	out.WriteString("\nFrom the client's /metrics (a miss makes two calls, Get and Put):\n")
	for _, line := range metricsShown.FindAllString(r.metrics, -1) {
		fmt.Fprintf(&out, "  %s\n", line)
	}
	return out.String()
}

func (r report) writeTable(out *strings.Builder) {
	row := func(label string, cell func(i int) string) {
		line := fmt.Appendf(nil, "  %-18s", label)
		for i := range r.rounds {
			line = fmt.Appendf(line, "%-15s", cell(i))
		}
		fmt.Fprintln(out, strings.TrimRight(string(line), " "))
	}
	countRow := func(label string, matches func(cache.Read) bool) {
		row(label, func(i int) string { return strconv.Itoa(r.rounds[i].count(matches)) })
	}

	row("", func(i int) string { return r.rounds[i].title })
	for key := range keysShown {
		row(keyName(key), func(i int) string {
			if r.moved(i, key) {
				return r.rounds[i].reads[key].Server + " *"
			}
			return r.rounds[i].reads[key].Server
		})
	}
	out.WriteString("  ...\n")
	for _, server := range r.servers() {
		countRow("keys on "+server, func(read cache.Read) bool { return read.Server == server })
	}
	row("keys moved", func(i int) string {
		if i == 0 {
			return "-"
		}
		_, total := r.movesInto(i)
		return strconv.Itoa(total)
	})
	countRow("cache hits", func(read cache.Read) bool { return read.Hit })
}

func (r report) writeMoves(out *strings.Builder) {
	for i, round := range r.rounds {
		moves, total := r.movesInto(i)
		if total == 0 {
			continue
		}
		fmt.Fprintf(out, "\nWhen %s, %d keys move and %d stay:\n", round.title, total, keyCount-total)
		for _, path := range slices.Sorted(maps.Keys(moves)) {
			fmt.Fprintf(out, "  %s %4d\n", path, moves[path])
		}
	}
}
