package ringz

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/limit"
)

func serving(snapshots ...consistenthash.Snapshot) handler {
	return handler{func() []consistenthash.Snapshot { return snapshots }}
}

func linkNamed(t *testing.T, page *html.Node, name string) string {
	t.Helper()
	for _, a := range elements(page, "a") {
		if textOf(a) == name {
			return attribute(a, "href")
		}
	}
	t.Fatalf("the page has no link %q", name)
	return ""
}

func TestSizeIsBounded(t *testing.T) {
	m := newModel(t, caches(limit.MaxMembers), 4)
	m.sendKeys(rand.New(rand.NewPCG(1, 1)), 100_000, 1)
	long := strings.Repeat("10.0.0.1:50051,", 20_000)
	m.Target, m.ResolverError = "static:///"+long, long
	for i := range m.Backends {
		m.Backends[i].LastError, m.Backends[i].Down = long, i%2 == 0
		m.Warnings = append(m.Warnings, long)
	}
	query := "?key=" + long[:maxParameterBytes]
	if size := len(get(t, serving(m.Snapshot), query)); size > 80_000 {
		t.Errorf("the page takes %d bytes", size)
	}
	wantText(t, getPage(t, serving(m.Snapshot), query), "1 to 25 of 20,000", "10,000 of 20,000 backends", "All 20,000 warnings")
}

func TestEveryBackendCanBeReached(t *testing.T) {
	m := newModel(t, caches(60), 160)
	busiest := m.send(0, 1000).ID
	m.Backends[59].Down = true
	h := serving(m.Snapshot)
	listed := func(page *html.Node) (ids []string) {
		for _, tr := range elements(page, "tr") {
			if names := elements(tr, "code"); len(names) > 0 {
				ids = append(ids, textOf(names[0]))
			}
		}
		return ids
	}

	page := getPage(t, h, "")
	ids := listed(page)
	if down := listed(getPage(t, h, linkNamed(t, page, "1 of 60 backends"))); len(down) != 1 || down[0] != m.Backends[59].ID {
		t.Errorf("the backends that are down are %v, want %s", down, m.Backends[59].ID)
	}
	for range 2 {
		page = getPage(t, h, linkNamed(t, page, "Next"))
		ids = append(ids, listed(page)...)
	}
	seen := make(map[string]bool)
	for _, id := range ids {
		seen[id] = true
	}
	if len(ids) != 60 || len(seen) != 60 || ids[0] != busiest {
		t.Errorf("three pages list %v, want all 60 from %s", ids, busiest)
	}
	wantText(t, getPage(t, h, linkNamed(t, page, "Previous")), "26 to 50 of 60")
	wantText(t, getPage(t, h, "?page=2000000000"), "51 to 60 of 60")
	wantText(t, getPage(t, h, "?find=+CACHE-1+"), "1 to 11 of 11")
	wantText(t, getPage(t, h, "?find=nobody"), "None match")
}

func TestEveryChannelCanBeReached(t *testing.T) {
	var all []consistenthash.Snapshot
	for id := range uint64(40) {
		s := newModel(t, caches(2), 160).Snapshot
		s.ID = id + 1
		all = append(all, s)
	}
	page := getPage(t, serving(all...), "")
	if got := len(elements(page, "h2")); got != maxSections {
		t.Errorf("the page has %d channels in full, want %d", got, maxSections)
	}
	wantText(t, getPage(t, serving(all...), linkNamed(t, page, "Channel 40")), "channel 40 ·")
}

func TestPictureGivesEachBackendItsShare(t *testing.T) {
	m := newModel(t, caches(3), 4)
	circles := elements(getPage(t, serving(m.Snapshot), ""), "circle")
	if len(circles) != 3 {
		t.Fatalf("the picture has %d circles, want 3", len(circles))
	}
	for i, c := range circles {
		drawn := 0.0
		for j, field := range strings.Fields(attribute(c, "stroke-dasharray")) {
			if length, _ := strconv.ParseFloat(field, 64); j%2 == 0 {
				drawn += length
			}
		}
		whole, _ := strconv.ParseFloat(attribute(c, "pathLength"), 64)
		if want := m.Backends[i].Share; math.Abs(drawn/whole-want) > 0.005 {
			t.Errorf("%s is drawn on %.3f of the ring, and owns %.3f", m.Backends[i].ID, drawn/whole, want)
		}
	}
}
