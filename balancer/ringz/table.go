package ringz

import (
	"math"
	"slices"
	"strings"
)

const rowsPerPage = 25

// conditions are the words for a backend's state.
var conditions = []string{"ready", "resting", "connecting", "idle", "joining", "draining", "down"}

// A table is one page of a channel's backends.
type table struct {
	Rows                 []row
	Find                 text
	State                string
	ByName               bool
	First, Last, Matches int
	// Paged says that the channel has too many backends for one page.
	Paged bool
	// These are links.
	Previous, Next, OtherOrder, AnyState string
}

type row struct {
	backend
	Color string
	// Lengths are percentages of the longest bar on any page.
	RingBar, TrafficBar, OwnBar, FairMark float64
}

func newTable(c *channel, q query) table {
	longest := math.SmallestNonzeroFloat64
	for _, b := range c.Backends {
		longest = max(longest, b.RingShare, b.TrafficShare, b.FairShare)
	}
	find := strings.ToLower(string(q.find))
	matches := c.backendsThat(func(b backend) bool {
		return b.mentions(find) && (q.state == "" || slices.Contains(b.Conditions(), q.state))
	})
	slices.SortStableFunc(matches, func(a, b backend) int { return compareNames(a.ID, b.ID) })
	if !q.byName {
		matches = busiestFirst(matches)
	}

	linkWith := func(change func(*query)) string { return q.linkWith(change) + q.tableAnchor() }
	pages := max(1, (len(matches)+rowsPerPage-1)/rowsPerPage)
	page := min(q.page, pages)
	start, end := (page-1)*rowsPerPage, min(page*rowsPerPage, len(matches))
	t := table{
		Find: q.find, State: q.state, ByName: q.byName,
		First: start + 1, Last: end, Matches: len(matches), Paged: len(c.Backends) > rowsPerPage,
		OtherOrder: linkWith(func(q *query) { q.byName, q.page = !q.byName, 1 }),
		AnyState:   linkWith(func(q *query) { q.state, q.page = "", 1 }),
	}
	if page > 1 {
		t.Previous = linkWith(func(q *query) { q.page = page - 1 })
	}
	if page < pages {
		t.Next = linkWith(func(q *query) { q.page = page + 1 })
	}
	for _, b := range matches[start:end] {
		t.Rows = append(t.Rows, row{
			backend:    b,
			Color:      colorOf(b),
			RingBar:    100 * b.RingShare / longest,
			TrafficBar: 100 * b.TrafficShare / longest,
			OwnBar:     100 * fraction(b.RecentPicks.Owner, c.RecentPicks.routed()) / longest,
			FairMark:   100 * b.FairShare / longest,
		})
	}
	return t
}

// Conditions returns the backend's state in a word, or in two if it is down while it
// joins or drains. A draining one may be stopped at any time, so it is not called down.
func (b backend) Conditions() []string {
	switch {
	case b.isDraining() && b.Down:
		return []string{"draining", "stopped"}
	case b.isDraining():
		return []string{"draining"}
	case b.Down && b.isJoining():
		return []string{"down", "joining"}
	case b.Down:
		return []string{"down"}
	case b.isJoining():
		return []string{"joining"}
	case b.Resting:
		return []string{"resting"}
	default:
		return []string{strings.ToLower(b.State)}
	}
}

// Tone is the class that colors the backend's state.
func (b backend) Tone() string {
	switch b.Conditions()[0] {
	case "ready":
		return "good"
	case "connecting", "resting":
		return "warn"
	case "down":
		return "bad"
	default:
		return "quiet"
	}
}

func (b backend) mentions(lowerCase string) bool {
	has := func(t text) bool { return strings.Contains(strings.ToLower(string(t)), lowerCase) }
	return has(b.ID) || has(b.Zone) || slices.ContainsFunc(b.Addresses, has) || slices.Contains(b.Conditions(), lowerCase)
}

// Location is the backend's addresses, unless its ID says as much.
func (b backend) Location() text {
	var all []string
	for _, address := range b.Addresses {
		all = append(all, string(address))
	}
	if location := text(strings.Join(all, " ")); location != b.ID {
		return location
	}
	return ""
}
