package ringz

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/testkit"
)

func TestRefusesBadRequests(t *testing.T) {
	for _, test := range []struct {
		method, query string
		status        int
		says          string
	}{
		{"POST", "", 405, "read-only"},
		{"DELETE", "", 405, "read-only"},
		{"GET", "?format=xml%1b", 400, `format is "xml\x1b", and must be "html" or "json"`},
		{"GET", "?channel=first", 400, "a channel's ID"},
		{"GET", "?sort=size", 400, `must be "load" or "name"`},
		{"GET", "?state=up", 400, "one of ready, resting, connecting, idle, joining, draining, down"},
		{"GET", "?tenant=acme&size=few", 400, "the number of backends in the tenant's shard"},
		{"GET", "?page=0", 400, "a number from 1"},
		{"GET", "?key=100%", 400, "percent-encoded"},
		{"GET", "?key=" + strings.Repeat("k", 4097), 400, "at most 4,096 bytes"},
		{"GET", "?channel=999999", 404, "There is no channel 999999"},
		{"GET", "?channel=999999&format=json", 404, "there is no channel 999999"},
	} {
		response := request(Handler(), test.method, "/"+test.query)
		if response.Code != test.status || !strings.Contains(response.Body.String(), test.says) {
			t.Errorf("%s %s gave %d %q, want %d %q", test.method, test.query, response.Code, response.Body, test.status, test.says)
		}
	}
}

func TestWithNoChannel(t *testing.T) {
	wantText(t, getPage(t, Handler(), "?key=k"), "No channel is using the policy")
	if body := get(t, Handler(), "?format=JSON"); !strings.Contains(body, `"channels": []`) {
		t.Errorf("the JSON is %s, want an empty list of channels", body)
	}
}

func TestIsSelfContainedUnderAnyPrefix(t *testing.T) {
	startFleet(t, `{}`, caches(3)).kill(t, "cache-1")
	mux := http.NewServeMux()
	mux.Handle("/admin/debug/ringz", Handler())
	server := httptest.NewServer(mux)
	defer server.Close()
	fetch := func(method, query string) (http.Header, string) {
		request, _ := http.NewRequestWithContext(t.Context(), method, server.URL+"/admin/debug/ringz"+query, nil)
		response, err := server.Client().Do(request)
		testkit.Must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("%s %s: %s, %v", method, query, response.Status, err)
		}
		return response.Header, string(body)
	}

	header, _ := fetch(http.MethodHead, "")
	_, body := fetch(http.MethodGet, fmt.Sprint("?key=k&channel=", getChannel(t, "").ID))
	page, err := html.Parse(strings.NewReader(body))
	testkit.Must(t, err)
	style := sha256.Sum256([]byte(elements(page, "style")[0].FirstChild.Data))
	want := "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(style[:]) + "';"
	if got := header.Get("Content-Security-Policy"); !strings.HasPrefix(got, want) {
		t.Errorf("the policy is %q, want it to start %q", got, want)
	}
	if len(elements(page, "script")) > 0 || len(elements(page, "a")) < 3 {
		t.Errorf("want links and no script:\n%s", body)
	}
	for n := range page.Descendants() {
		if action := attribute(n, "action"); attribute(n, "src")+attribute(n, "style") != "" || action != "" && action[0] != '#' {
			t.Errorf("<%s> has %v", n.Data, n.Attr)
		}
		if link := attribute(n, "href"); strings.HasPrefix(link, "?") {
			fetch(http.MethodGet, link)
		} else if link != "" {
			t.Errorf("the link %q is more than a query", link)
		}
	}
}

func TestShowsAChannel(t *testing.T) {
	f := startFleet(t, `{"replicas":200,"replicsa":1}`, caches(3))
	f.kill(t, "cache-1")
	f.call(t, 200, distinctKeys)
	s := policy.Reports()[0]
	first := s.Backends[0]
	wantText(t, getPage(t, Handler(), ""),
		"fleet:///cache", s.Fleet.Rings[200].Fingerprint(), `"replicas": 200`, "replicsa", "600 points", "1 of 3 backends",
		"Last error, ", f.servers["cache-1"].Addr,
		percent(first.Share)+" "+percent(float64(first.Recent.Picks.Total())/200),
		fmt.Sprint(first.Recent.Picks.Failover+s.Backends[2].Recent.Picks.Failover, " failover"))
}

func TestEveryReasonCauseAndEventIsShown(t *testing.T) {
	m := newModel(t, caches(1), 160)
	for _, counts := range []reflect.Value{reflect.ValueOf(&m.Backends[0].Recent.Picks).Elem(), reflect.ValueOf(&m.Failures).Elem()} {
		for i := range counts.NumField() {
			counts.Field(i).SetUint(uint64(100 + i))
		}
	}
	for i := range m.Events {
		m.Events[i] = uint64(200 + i)
	}
	page, c := getPage(t, m, ""), getChannels(t, m, "")[0]
	want := func(inJSON map[string]uint64, name string, n uint64) {
		wantText(t, page, fmt.Sprint(n, " ", strings.ReplaceAll(name, "_", " ")))
		for field, got := range inJSON {
			if strings.EqualFold(field, strings.ReplaceAll(name, "_", "")) && got == n {
				return
			}
		}
		t.Errorf("the JSON has %v, want %d for %s", inJSON, n, name)
	}
	for reason, n := range m.Backends[0].Recent.Picks.All() {
		want(c.RecentPicks, reason.String(), n)
	}
	for cause, n := range m.Failures.All() {
		want(c.FailedPicks, cause, n)
	}
	for event, n := range m.Events.All() {
		want(c.Events, event.String(), n)
	}
}

func TestJSONNamesAreStable(t *testing.T) {
	startFleet(t, `{"hotKeys":true}`, caches(2)).call(t, 400, func(int) string { return "k" })
	var top json.RawMessage = []byte(get(t, Handler(), "?format=json&key=k"))
	for path, want := range map[string]string{
		"": "channels time",
		"channels": "backends config diagnosis differences disagreesWith distinctKeys events failedPicks findings fingerprint group hotKeys id list lookup " +
			"recentPicks recentSince refusal resolverError rings state target warnings",
		"channels backends": "addresses down failedAttempts fairShare id inFlight lastError load picks recentFailedAttempts recentPicks " +
			"resting ringShare silences state status trafficShare weight zone",
		"channels backends picks": "direct failover noKey overflow owner retry total",
		"channels diagnosis":      "cause remedy summary",
		"channels findings":       "cause over remedy share summary",
		"channels failedPicks":    "allDown backendDown badKey failoverLimit missingKey noBackends ownerDown shardDown unknownBackend",
		"channels hotKeys":        "key method owner shardSize share stopped tenant truncated",
		"channels lookup":         "backend backends hash key keyHash method nextOwners outcome owner owners replicas shard successors summary tenant",
		"channels rings":          "fingerprint points replicas",
	} {
		object := firstObject(t, top)
		for name := range strings.FieldsSeq(path) {
			object = firstObject(t, object[name])
		}
		for name := range strings.FieldsSeq(want) {
			if object[name] == nil {
				t.Errorf("%q has %v, want %s among them", path, slices.Sorted(maps.Keys(object)), name)
			}
		}
	}
}

// firstObject decodes an object, or the first of a list of them.
func firstObject(t *testing.T, raw json.RawMessage) (object map[string]json.RawMessage) {
	t.Helper()
	if err := json.NewDecoder(strings.NewReader(strings.TrimPrefix(string(raw), "["))).Decode(&object); err != nil {
		t.Fatalf("%v in %s", err, raw)
	}
	return object
}
