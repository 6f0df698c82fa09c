package ringz

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"github.com/grpchash/grpchash/internal/testkit"
)

func request(h http.Handler, method, url string) *httptest.ResponseRecorder {
	url, _, _ = strings.Cut(url, "#") // A browser keeps the fragment to itself.
	response := httptest.NewRecorder()
	h.ServeHTTP(response, httptest.NewRequest(method, url, nil))
	return response
}

func get(t *testing.T, h http.Handler, query string) string {
	t.Helper()
	response := request(h, http.MethodGet, "/"+query)
	if response.Code != http.StatusOK {
		t.Fatalf("GET %s: %d %s", query, response.Code, response.Body)
	}
	return response.Body.String()
}

// getPage also checks that the template ran to its end.
func getPage(t *testing.T, h http.Handler, query string) *html.Node {
	t.Helper()
	body := get(t, h, query)
	if !strings.HasSuffix(strings.TrimSpace(body), "</html>") {
		t.Fatalf("GET %s stops early, at: %s", query, body[max(0, len(body)-300):])
	}
	page, err := html.Parse(strings.NewReader(body))
	testkit.Must(t, err)
	return page
}

func elements(root *html.Node, tag string) (found []*html.Node) {
	for n := range root.Descendants() {
		if n.Type == html.ElementNode && n.Data == tag {
			found = append(found, n)
		}
	}
	return found
}

func attribute(n *html.Node, name string) string {
	for _, a := range n.Attr {
		if a.Key == name {
			return a.Val
		}
	}
	return ""
}

func textOf(root *html.Node) string {
	var all strings.Builder
	for n := range root.Descendants() {
		if n.Type == html.TextNode && n.Parent.Data != "style" {
			all.WriteString(n.Data)
		}
	}
	return strings.Join(strings.Fields(all.String()), " ")
}

func wantText(t *testing.T, page *html.Node, phrases ...string) {
	t.Helper()
	shown := textOf(page)
	for _, phrase := range phrases {
		if !strings.Contains(shown, phrase) {
			t.Errorf("the page lacks %q:\n%s", phrase, clip(shown, 3000))
		}
	}
}

// A channelJSON is what tests read of a channel. Its texts are still escaped.
type channelJSON struct {
	ID, Group     uint64
	ResolverError string
	Findings      []finding
	Diagnosis     diagnosis
	Lookup        *lookup
	DisagreesWith []uint64
	Differences   []string
	RecentPicks   map[string]uint64
	FailedPicks   map[string]uint64
	Events        map[string]uint64
	HotKeys       []hotKey
	Backends      []struct {
		ID, Zone, Status, State                           string
		Down                                              bool
		Load                                              float64
		Silences                                          int
		RecentPicks, FailedAttempts, RecentFailedAttempts map[string]uint64
	}
}

func getChannels(t *testing.T, h http.Handler, query string) []channelJSON {
	t.Helper()
	var rep struct{ Channels []channelJSON }
	testkit.Must(t, json.Unmarshal([]byte(get(t, h, "?format=json&"+query)), &rep))
	return rep.Channels
}

// getChannel returns the only channel.
func getChannel(t *testing.T, query string) channelJSON {
	t.Helper()
	all := getChannels(t, Handler(), query)
	if len(all) != 1 {
		t.Fatalf("got %d channels, want 1", len(all))
	}
	return all[0]
}

// shownFindings returns the paragraphs of the only channel's findings.
func shownFindings(t *testing.T) []*html.Node {
	t.Helper()
	return slices.DeleteFunc(elements(getPage(t, Handler(), ""), "p"), func(p *html.Node) bool {
		return !strings.HasPrefix(attribute(p, "class"), "finding")
	})
}

// wantCause checks the first finding.
func wantCause(t *testing.T, want cause, phrases ...string) {
	t.Helper()
	if got := getChannel(t, ""); got.Diagnosis.Cause != want || got.Diagnosis.finding != got.Findings[0] {
		t.Errorf("diagnosis is %+v, want the cause %s and the first of %+v", got.Diagnosis, want, got.Findings)
	}
	wantText(t, shownFindings(t)[0], phrases...)
}

// wantFindings checks every finding's cause and color, in order, each written as "hotKey warn".
func wantFindings(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	findings := getChannel(t, "").Findings
	for i, p := range shownFindings(t) {
		got = append(got, string(findings[i].Cause)+strings.TrimPrefix(attribute(p, "class"), "finding"))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the findings are %q, want %q: %+v", got, want, findings)
	}
}

func awaitCause(t *testing.T, want cause) {
	t.Helper()
	testkit.Eventually(t, "the cause "+string(want), func() error {
		if got := getChannel(t, "").Diagnosis; got.Cause != want {
			return fmt.Errorf("diagnosis is %+v", got)
		}
		return nil
	})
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

// submit returns the query that a browser sends after typing in a form's field.
func submit(t *testing.T, page *html.Node, name, typed string) string {
	t.Helper()
	for _, form := range elements(page, "form") {
		values, hasField := url.Values{}, false
		for _, input := range elements(form, "input") {
			values.Add(attribute(input, "name"), attribute(input, "value"))
			hasField = hasField || attribute(input, "name") == name && attribute(input, "type") != "hidden"
		}
		if hasField {
			values.Set(name, typed)
			return "?" + values.Encode()
		}
	}
	t.Fatalf("the page has no field %q", name)
	return ""
}

// listed returns the IDs in the table of backends.
func listed(page *html.Node) (ids []string) {
	for _, table := range elements(page, "table") {
		if attribute(table, "class") == "backends" {
			for _, name := range elements(table, "code") {
				ids = append(ids, textOf(name))
			}
		}
	}
	return ids
}
