package ringz

import (
	"cmp"
	"encoding/json"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/traffic"
)

const (
	markup        = `"'><img src=x onerror=f()></code>`
	hostile       = markup + "\x1b[2J\r\n\x00\x7f\u009b\u202e\u2066\xff"
	hostileAsText = markup + `\x1b[2J\r\n\x00\x7f\u009b\u202e\u2066\xff`
)

func TestTextEscapes(t *testing.T) {
	for raw, want := range map[text]string{
		hostile:        hostileAsText,
		`desc = "eof"`: `desc = "eof"`,
		`a\x1b\"`:      `a\\x1b\\"`,
		"ключ 键 é":     "ключ 键 é",
	} {
		if got := raw.String(); got != want {
			t.Errorf("text(%q) prints as %s, want %s", string(raw), got, want)
		}
	}
}

func TestPercent(t *testing.T) {
	for share, want := range map[float64]string{0: "0%", 0.00005: "0.0050%", 0.0251: "2.5%", 0.0999: "10%", 0.26: "26%", 0.996: "99.6%", 0.99999: "99.9%", 1: "100%"} {
		if got := percent(share); got != want {
			t.Errorf("percent(%v) is %s, want %s", share, got, want)
		}
	}
}

func wantPrintable(t *testing.T, where, s string) {
	t.Helper()
	if i := strings.IndexFunc(s, func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }); i >= 0 {
		t.Errorf("%s holds %q", where, s[max(0, i-40):min(len(s), i+10)])
	}
}

func TestHostileTextIsHarmless(t *testing.T) {
	members := caches(4)
	for i := range members {
		members[i].ID = hostile + members[i].ID
	}
	const inJSON = `<img src=x>\u001b\u009b\u202e`
	f := startFleet(t, `{"hotKeys":true,"`+inJSON+`":1}`, members)
	f.pick(t, 600, func(i int) string {
		if i%4 == 0 {
			return distinctKeys(i)
		}
		return hostile
	})
	wantCause(t, causeHotKey, `One hot key, "`+hostileAsText+`"`, hostileAsText+"cache-")
	wantPrintable(t, "the page", strings.ReplaceAll(get(t, Handler(), ""), "\n", ""))

	// These come from resolvers, servers and whoever writes the service config.
	// A config is JSON, and so UTF-8. A method's name can hold anything but these.
	inConfig := strings.ToValidUTF8(hostile, "")
	name := "/" + regexp.MustCompile(`[/\s*]`).ReplaceAllString(inConfig, "") + "/"
	config, err := json.Marshal(consistenthash.Config{Owners: 2, Zone: inConfig, Methods: []consistenthash.MethodConfig{{Name: name}}})
	testkit.Must(t, err)
	testkit.Must(t, f.conn.Close())
	m := newModelWith(t, string(config[1:len(config)-1]), inZones(endpointsOf(members), hostile))
	m.Target, m.ResolverError, m.Refusal, m.Warnings = hostile, hostile, hostile, []string{hostile}
	m.Recent.Failures.BadKey, m.LastBadKey = 100, hostile
	m.HotKeys, m.DistinctKeys = []traffic.HotKey{{Key: hostile, Use: traffic.Use{Shard: routing.Shard{Tenant: hostile, Size: 2}}}}, 1
	m.Backends[0].Addresses, m.Backends[0].LastError = []resolver.Address{{Addr: hostile}}, hostile
	m.setState(routing.Failed, 0)
	everywhere := serving(m.report(), m.report())
	for _, typed := range []string{markup, hostile} {
		query := "?" + url.Values{"key": {typed}, "method": {typed}, "find": {typed}}.Encode()

		wantPrintable(t, "the page", strings.ReplaceAll(get(t, everywhere, query), "\n", ""))
		page := getPage(t, everywhere, query)
		if len(elements(page, "img")) > 0 {
			t.Error("text became an element")
		}
		wantText(t, page, " ago: "+hostileAsText, "is failing: "+hostileAsText, "not in use: "+hostileAsText, `Key "`+markup)

		// As jq -r would print them.
		decoder := json.NewDecoder(strings.NewReader(get(t, everywhere, query+"&format=json")))
		shown := 0
		for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
			if s, ok := token.(string); ok {
				wantPrintable(t, "the JSON", s)
				shown += strings.Count(s, hostileAsText)
			}
		}
		if shown == 0 {
			t.Error("the JSON does not show the text at all")
		}
	}
}

func TestAHotKeyLinksToItsOwnBytes(t *testing.T) {
	f := startFleet(t, `{"hotKeys":true}`, caches(5))
	f.pick(t, 400, func(int) string { return hostile })
	var route consistenthash.Route
	if _, err := testkit.Call(consistenthash.WithKey(t.Context(), hostile), f.conn, consistenthash.ReportRoute(&route)); err != nil {
		t.Fatal(err)
	}
	page := getPage(t, Handler(), linkNamed(t, getPage(t, Handler(), ""), hostileAsText))
	wantText(t, page, `Key "`+hostileAsText+`"`, "Its owner is "+route.Owner)
}

func TestNamesAreOrderedAsPeopleWould(t *testing.T) {
	ordered := []text{"", "9", "10.0.0.9:80", "10.0.0.10:80", "cache", "cache-8", "cache-8a", "cache-009", "cache-199",
		"cache-99999999999999999999999", "cache-a"}
	for i, a := range ordered {
		for j, b := range ordered {
			if got := compareNames(a, b); got != cmp.Compare(i, j) {
				t.Errorf("compareNames(%q, %q) is %d", a, b, got)
			}
		}
	}
}
