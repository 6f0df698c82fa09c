package ringz

import (
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func serving(reports ...policy.Report) handler {
	return handler{func() []policy.Report { return reports }}
}

func TestSizeIsBounded(t *testing.T) {
	m := newModel(t, caches(ring.MaxMembers), 4)
	m.sendKeys(rand.New(rand.NewPCG(1, 1)), 100_000, 1)
	long := strings.Repeat("10.0.0.1:50051,", 20_000)
	m.Target, m.ResolverError = "static:///"+long, long
	var down []int
	for i := range m.Backends {
		m.Backends[i].LastError = long
		m.Warnings = append(m.Warnings, long)
		if i%2 == 0 {
			down = append(down, i)
		}
	}
	m.setState(routing.Failed, down...)
	query := "?key=" + long[:maxParameterBytes]
	if size := len(get(t, m, query)); size > 100_000 {
		t.Errorf("the page takes %d bytes", size)
	}
	wantText(t, getPage(t, m, query), "1 to 25 of 20,000", "10,000 of 20,000 backends", "All 20,000 warnings")
}

func TestEveryBackendCanBeReached(t *testing.T) {
	m := newModel(t, caches(60), 160)
	busiest := m.send(0, 1000).ID
	m.setState(routing.Failed, 59)
	h := m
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
	var all []policy.Report
	s := newModel(t, caches(2), 160).Report
	for id := range uint64(40) {
		s.ID, s.Group = id+1, id+1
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
	circles := elements(getPage(t, m, ""), "circle")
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

func TestPictureOfTheEvenPlacementSaysItIsSampled(t *testing.T) {
	m := newModelWith(t, `"placement":"even"`, endpointsOf(caches(3)))
	wantText(t, getPage(t, m, ""), "no backend owns an arc", "1,440 sampled hashes")
	if shown := textOf(getPage(t, serving(newModel(t, caches(3), 160).Report), "")); strings.Contains(shown, "sampled") {
		t.Errorf("a small ring of arcs is said to be sampled: %s", shown)
	}
}

func TestLookupAndTableKeepEachOther(t *testing.T) {
	h := serving(newModelWith(t, `"methods":[{"name":"/shop.Cart/","replicas":8}]`, endpointsOf(caches(200))).Report)
	const lookedUp = `Key "a&b " has md5 hash`
	page := getPage(t, h, "?method=/shop.Cart/Get&key=a%26b+")
	for _, step := range []struct{ link, field, typed, want string }{
		{link: "Next", want: "26 to 50 of 200"},
		{field: "find", typed: "cache-1", want: "1 to 25 of 111"},
		{link: "Sort by name", want: "by name"},
		{link: "Next", want: "26 to 50 of 111"},
	} {
		if step.link != "" {
			page = getPage(t, h, linkNamed(t, page, step.link))
		} else {
			page = getPage(t, h, submit(t, page, step.field, step.typed))
		}
		wantText(t, page, lookedUp, "under the settings of /shop.Cart/", step.want)
	}
	wantText(t, getPage(t, h, submit(t, page, "key", "other")), `Key "other"`, "by name", "26 to 50 of 111")
}

func TestOrderByNameIsStableUnderTraffic(t *testing.T) {
	m, random := newModel(t, caches(200), 160), rand.New(rand.NewPCG(1, 2))
	h := m
	page := getPage(t, h, linkNamed(t, getPage(t, h, ""), "Sort by name"))
	ids := listed(page)
	for range 7 {
		m.sendKeys(random, 1000, 1)
		page = getPage(t, h, linkNamed(t, page, "Next"))
		ids = append(ids, listed(page)...)
	}
	if !slices.EqualFunc(ids, caches(200), func(id string, m ring.Member) bool { return id == m.ID }) {
		t.Errorf("eight pages list %v, want each backend once, and cache-8 before cache-199", ids)
	}
}

func TestStateLinksListOnlyThatState(t *testing.T) {
	members := caches(5)
	members[0].ID, members[4].ID = "download-1", "draining-board"
	endpoints := withStatus(withStatus(endpointsOf(members), attr.Down, 1), attr.Draining, 2, 3)
	startOnOneServer(t, `{}`, inZones(endpoints, "north", "south"))
	page := getPage(t, Handler(), "?find=board")
	for query, want := range map[string][]string{
		linkNamed(t, page, "1 of 5 backends"): {"cache-1"},
		linkNamed(t, page, "2 of 5 backends"): {"cache-2", "cache-3"},
		"?state=READY":                        {"download-1", "draining-board"},
		"?find=south":                         {"cache-1", "cache-3"},
	} {
		if got := listed(getPage(t, Handler(), query)); !slices.Equal(got, want) {
			t.Errorf("%s lists %v, want %v", query, got, want)
		}
	}
	wantText(t, getPage(t, Handler(), ""), "zone north draining", "zone south down", "The resolver has marked it down")
	if b := getChannel(t, "").Backends[1]; b.Zone != "north" || b.Status != "draining" || b.Down {
		t.Errorf("the JSON has %+v, want a backend that is draining in the north", b)
	}
}

func TestABackendThatWasNeverDialledIsIdle(t *testing.T) {
	conn, _ := dial(t, "cache", testkit.ServiceConfig(`{"connect":"lazy"}`), endpointsOf(caches(4)), dialOnly(testkit.StartServer(t)))
	fleet{conn: conn}.call(t, 1, distinctKeys)
	idle := listed(getPage(t, Handler(), "?state=idle"))
	if down := listed(getPage(t, Handler(), "?state=down")); len(idle) < 2 || len(down) > 0 {
		t.Fatalf("%v are idle and %v are down, want at least two idle and none down", idle, down)
	}
	wantCause(t, causeTooFewCalls)
	key := keyOwnedBy(t, idle[0])
	wantText(t, getPage(t, Handler(), "?key="+key), "would now connect to "+idle[0]+", which is idle")
}

func TestTheKeyIsKeptFromOneChannelToTheNext(t *testing.T) {
	first, second := newModel(t, caches(2), 160).Report, newModel(t, caches(3), 160).Report
	first.ID, second.ID = 1, 2
	h := serving(first, second)
	page := getPage(t, h, "?channel=1&key=a%26b")
	for _, link := range []string{"channel 2", "All channels", "Channel 1"} {
		page = getPage(t, h, linkNamed(t, page, link))
		wantText(t, page, `Key "a&b"`)
	}
}

func TestAStaleChannelLinksBack(t *testing.T) {
	h := serving(newModel(t, caches(2), 160).Report)
	response := request(h, http.MethodGet, "/?channel=999999&key=k")
	page, err := html.Parse(response.Body)
	if err != nil || response.Code != http.StatusNotFound {
		t.Fatalf("got %d, %v", response.Code, err)
	}
	wantText(t, getPage(t, h, linkNamed(t, page, "See the channels that there are")), "fleet:///model", `Key "k"`)
}

func TestPagingIsAboveAndBelowTheTableAndInputsHaveLabels(t *testing.T) {
	page := getPage(t, serving(newModelWith(t, `"methods":[{"name":"/a.B/"}]`, endpointsOf(caches(60))).Report), "?page=2")
	if around := strings.Split(textOf(page), "26 to 50 of 60 Previous Next"); len(around) != 3 || !strings.Contains(around[1], "cache-30") {
		t.Errorf("want the rows between two sets of links: %q", around)
	}
	for _, input := range slices.Concat(elements(page, "input"), elements(page, "select")) {
		if attribute(input, "type") != "hidden" && (input.Parent.Data != "label" || textOf(input.Parent) == "") {
			t.Errorf("the field %q has no visible label", attribute(input, "name"))
		}
	}
}

func TestLookUpFindAndNextLandOnTheirResult(t *testing.T) {
	page := getPage(t, newModel(t, caches(60), 160), "?key=k&page=2")
	holders := make(map[string]string)
	for n := range page.Descendants() {
		if id := attribute(n, "id"); id != "" {
			holders[id] = textOf(n)
		}
	}
	forms := elements(page, "form")
	for link, want := range map[string]string{
		attribute(forms[0], "action"):      "Who owns this key?",
		attribute(forms[1], "action"):      "Backends",
		linkNamed(t, page, "Next"):         "Backends",
		linkNamed(t, page, "Previous"):     "Backends",
		linkNamed(t, page, "Sort by name"): "Backends",
	} {
		if _, id, _ := strings.Cut(link, "#"); !strings.HasPrefix(holders[id], want) {
			t.Errorf("%q lands on %q, want %q", link, holders[id], want)
		}
	}
}
