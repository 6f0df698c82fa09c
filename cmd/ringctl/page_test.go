package main

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ringz"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func serveText(t *testing.T, text string) string {
	return serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) })
}

// servePage returns the URL of this process's ringz page.
func servePage(t *testing.T) string { return serve(t, ringz.Handler().ServeHTTP) + "/debug/ringz" }

// A liveClient is a channel with a resolver that ringctl cannot use.
type liveClient struct {
	*consistenthash.View
	conn     *grpc.ClientConn
	resolver *manual.Resolver
	id       uint64
	url      string // of its part of the page
}

func startClient(t *testing.T, config string, endpoints ...resolver.Endpoint) liveClient {
	t.Helper()
	return startClientOn(t, "test", config, endpoints...)
}

func startClientOn(t *testing.T, scheme, config string, endpoints ...resolver.Endpoint) liveClient {
	t.Helper()
	r := manual.NewBuilderWithScheme(scheme)
	r.InitialState(resolver.State{Endpoints: endpoints})
	// So long a grace keeps a slow connection from counting as failed.
	config = `{"connectGrace":"1m"` + strings.TrimSuffix(","+config, ",") + "}"
	conn := testkit.Dial(t, scheme+":///cache", testkit.ServiceConfig(config), append(consistenthash.DialOptions(), grpc.WithResolvers(r))...)
	view, err := consistenthash.ViewOf(t.Context(), conn)
	testkit.Must(t, err)
	snapshots := consistenthash.Snapshots()
	id := snapshots[len(snapshots)-1].ID
	return liveClient{view, conn, r, id, fmt.Sprint(servePage(t), "?channel=", id)}
}

func wantFailure(t *testing.T, r result, parts ...string) {
	t.Helper()
	if r.status != statusFailed || r.stdout != "" {
		t.Errorf("got %+v, want status 1 and no output", r)
	}
	wantText(t, r.stderr, parts...)
}

func TestAPageGivesAMethodsSettingsAndFlagsWin(t *testing.T) {
	c := startClient(t, `"methods":[{"name":"/a.B/","replicas":8,"keyHash":"xxhash","owners":2}]`, testkit.NamedEndpoints(testkit.StartServers(t, 4)...)...)
	for query, view := range map[string]*consistenthash.View{
		"":                                  c.View,
		"&method=a.B/Get&key=k&format=html": c.ForMethod("/a.B/Get"),
		"&method=a.B":                       c.ForMethod("/a.B/Get"),
	} {
		r := succeed(t, strings.Join(testkit.Keys(50), "\n"), "owner", c.url+query)
		for _, row := range columns(r.stdout) {
			if want := view.Owners(row[0]); !slices.Equal(row[1:], want) {
				t.Errorf("%q: printed %q, want %q", query, row, want)
			}
		}
		if hinted := strings.Contains(r.stderr, "?method=/a.B/ in the URL"); hinted != (query == "") || strings.Contains(r.stderr, "fingerprint") {
			t.Errorf("%q: warned %q", query, r.stderr)
		}
	}
	if got, want := report[sharesReport](t, "", "shares", c.url).Fingerprint, consistenthash.Snapshots()[0].Fingerprint; got != want {
		t.Errorf("fingerprint %s, but the channel has %s", got, want)
	}
	if got := report[sharesReport](t, "", "shares", c.url, "--replicas=12", "--placement=even"); got.Replicas != 12 || got.Placement != "even" {
		t.Errorf("with flags: %+v", got.ringSummary)
	}
}

func TestAMethodWithNoSettingsOfItsOwnDrawsAWarning(t *testing.T) {
	c := startClient(t, `"methods":[{"name":"/a.B/Get","replicas":8}]`, testkit.NamedEndpoints(testkit.StartServers(t, 2)...)...)
	wantText(t, succeed(t, "", "owner", c.url+"&method=a.B.Get", "alice").stderr, `no settings for the method "/a.B.Get"`, "?method=/a.B/Get in the URL")
}

func TestSuccessorsPastTheFailoverLimitDrawAWarning(t *testing.T) {
	endpoints := testkit.NamedEndpoints(testkit.StartServers(t, 4)...)
	for config, want := range map[string]string{
		`"failover":"none"`:            "calls reach only the first 1 of",
		`"owners":2,"failoverLimit":1`: "calls reach only the first 3 of",
		`"failoverLimit":2`:            "",
		``:                             "",
	} {
		r := succeed(t, "", "owner", startClient(t, config, endpoints...).url, "--successors=2", "alice", "bob")
		if want == "" && r.stderr != "" || want != "" && strings.Count(r.stderr, want) != 1 {
			t.Errorf("%s: warned %q; want %q", config, r.stderr, want)
		}
	}
}

func TestAPageWithSeveralChannelsListsThem(t *testing.T) {
	endpoints := testkit.NamedEndpoints(testkit.StartServers(t, 2)...)
	first, second := startClient(t, "", endpoints[0]), startClient(t, "", endpoints[1])
	r := ringctl("", "diff", first.url, servePage(t))
	wantFailure(t, r, "NEW: ringz: the page has 2 channels; choose one with ?channel=ID", "test:///cache",
		fmt.Sprintf("\n%d ", first.id), fmt.Sprintf("\n%d ", second.id), fingerprint(t, second.url))
	wantText(t, succeed(t, "", "owner", second.url, "alice").stdout, "alice\tcache-1\n")
	wantFailure(t, ringctl("", "shares", servePage(t)+"?channel=999999999"), "404 Not Found", "there is no channel 999999999")
}

func TestAClientWithNoBackendsSaysWhy(t *testing.T) {
	wantFailure(t, ringctl("", "shares", servePage(t)), "the page has no channel")
	conn := testkit.Dial(t, "file:"+filepath.Join(t.TempDir(), "missing.txt"), testkit.ServiceConfig(`{}`))
	if _, err := testkit.Call(t.Context(), conn); err == nil {
		t.Fatal("a call succeeded with no backend file")
	}
	wantFailure(t, ringctl("", "shares", servePage(t)), "the client has no backends: file: open")
}

func TestDiffShowsWhyTwoClientsDisagree(t *testing.T) {
	servers := testkit.StartServers(t, 4)
	e := testkit.NamedEndpoints(servers...)
	usual, spare := startClient(t, "", e...), testkit.StartServer(t).Addr
	for name, c := range map[string]struct {
		other liveClient
		want  []string
	}{
		"nothing":       {startClient(t, `"zone":"a"`, e...), []string{"Keys that move 0%", "The clients agree"}},
		"a stale list":  {startClient(t, "", e[:3]...), []string{"cache-3 leaves", "differ in 1 backend"}},
		"the ring":      {startClient(t, `"replicas":8,"placement":"even"`, e...), []string{"placement dubbo even", "replicas 160 8", "differ in 2 settings"}},
		"the key hash":  {startClient(t, `"keyHash":"xxhash"`, e...), []string{"keyHash md5 xxhash", "sampled"}},
		"the key":       {startClient(t, `"header":"x-user","methods":[{"name":"/a.B/","arguments":[1]}]`, e...), []string{"header x-hash-arg x-user", "arguments for /a.B/ [0] [1]", "differ in 2 settings"}},
		"the owners":    {startClient(t, `"owners":2`, e...), []string{"owners 1 2", "Any owner changes 100.00%"}},
		"an address":    {startClient(t, "", e[0], e[1], e[2], testkit.NamedAt("cache-3", spare)), []string{"cache-3 address " + servers[3].Addr + " to " + spare, "differ in 1 backend"}},
		"a newcomer":    {startClient(t, "", append(e[:4:4], joining(testkit.NamedAt("new", spare)))...), []string{"new listed as joining", "Next owners differ", "differ in 1 backend"}},
		"a late join":   {startClient(t, "", joining(e[0]), e[1], e[2], e[3]), []string{"cache-0 serving to joining", "Next owners differ 0% of", "differ in 1 backend"}},
		"ring_hash":     {startClient(t, `"placement":"ring_hash"`, e...), []string{"placement dubbo ring_hash", "minRingSize"}},
		"zones, status": {startClient(t, "", attr.SetZone(e[0], "a"), attr.SetStatus(e[1], attr.Draining), e[2], e[3]), []string{"cache-0 zone - to a", "cache-1 serving to draining"}},
	} {
		t.Run(name, func(t *testing.T) {
			wantText(t, words(succeed(t, "", "diff", usual.url, c.other.url).stdout), c.want...)
			const keys = 4000
			differ := 0.0
			for _, key := range testkit.Keys(keys) {
				if usual.Owners(key)[0] != c.other.Owners(key)[0] {
					differ++
				}
			}
			if moved := report[diffReport](t, "", "diff", usual.url, c.other.url).Moved; !near(differ/keys, moved, keys) {
				t.Errorf("reported %v, but the channels differ for %v of keys", moved, differ/keys)
			}
		})
	}

	gone := testkit.StartServer(t)
	gone.Kill()
	cutOff := startClient(t, "", e[0], e[1], e[2], testkit.NamedAt("cache-3", gone.Addr))
	cutOff.resolver.CC().ReportError(io.ErrUnexpectedEOF)
	testkit.Eventually(t, "the client's troubles", func() error {
		r := succeed(t, "", "diff", usual.url, cutOff.url)
		if !strings.Contains(r.stdout, "serving to failed") || !strings.Contains(r.stderr, "NEW: the client's list may be stale, since its resolver is failing: unexpected EOF") {
			return fmt.Errorf("%+v", r)
		}
		return nil
	})
}

func TestAPlanTakesTheSettingsOfTheClient(t *testing.T) {
	servers := testkit.StartServers(t, 2)
	c := startClient(t, `"replicas":40,"placement":"even","keyHash":"xxhash"`, testkit.NamedEndpoints(servers...)...)
	plan := writeFile(t, servers[0].Addr+" name=cache-0", servers[1].Addr+" name=cache-1")
	for _, sides := range [][2]string{{c.url, plan}, {plan, c.url}} {
		if r := report[diffReport](t, "", "diff", sides[0], sides[1]); r.Moved != 0 || r.Old != r.New {
			t.Errorf("got %+v", r)
		}
	}
}

func TestOddNamesSurviveThePageAndAreHarmless(t *testing.T) {
	var endpoints, elsewhere []resolver.Endpoint
	for _, text := range hostileTexts {
		elsewhere = append(elsewhere, attr.SetStatus(testkit.NamedAt(text, "now at"+text), attr.Down))
		endpoints = append(endpoints, attr.SetStatus(attr.SetZone(testkit.NamedAt(text, "at"+text), text), attr.Down))
	}
	c := startClient(t, `"owners":2`, endpoints...)
	other := startClient(t, `"methods":[{"name":"/a\u001b[2J/","fields":["user.id"]}]`, elsewhere[1:]...)
	c.resolver.CC().ReportError(fmt.Errorf("%s", strings.Join(hostileTexts, "")))

	if got, want := fingerprint(t, c.url), consistenthash.Snapshots()[0].Fingerprint; got != want {
		t.Errorf("fingerprint %s, but the channel has %s", got, want)
	}
	for _, args := range [][]string{{"owner", c.url, "alice", "--successors=99"}, {"shares", c.url}, {"diff", c.url, other.url}} {
		for _, format := range []string{"--json=false", "--json"} {
			r := succeed(t, "", append(args, format)...)
			wantPlainASCII(t, r.stdout+r.stderr)
		}
	}
	for _, args := range [][]string{{"shares", c.url}, {"diff", c.url, other.url}} {
		tables := succeed(t, "", append(args, "--all")...).stdout
		for _, text := range hostileTexts {
			wantText(t, tables, "\n"+strconv.QuoteToASCII(text)+"  ")
		}
	}
}

const usableChannel = `{"id":1,"fingerprint":"0","config":{"replicas":160,"keyHash":"md5"},"backends":[{"id":"a","addresses":["127.0.0.1:1"],"weight":1,"status":"serving"}]}`

// pageWith returns a page whose channel has one text replaced.
func pageWith(old, replacement string) string {
	return `{"channels":[` + strings.Replace(usableChannel, old, replacement, 1) + `]}`
}

func TestBadRepliesNameTheirCause(t *testing.T) {
	for reply, want := range map[string]string{
		"<html>\x1b[2J":                          "not a ringz page's JSON",
		`{"status":"ok"}`:                        `it has no "channels"`,
		`{"channels":[` + usableChannel:          "unexpected end",
		pageWith(`"a"`, `"\u001b\\q"`):           "is not escaped as the page would",
		pageWith(`"a"`, `""`):                    "it needs an id",
		pageWith(`"127.0.0.1:1"`, `""`):          "an address",
		pageWith(`160`, `1000000000`):            "replicas is 1000000000; want a whole number from 4 to 65536",
		pageWith(`160`, `160,"owners":99`):       "owners is 99; want a whole number from 1 to 16",
		pageWith(`160`, `160,"methods":[{}]`):    "name is missing",
		pageWith(`160`, `160,"placement":"new"`): `placement is "new"`,
		pageWith(`160`, `160,"new\u009b":1`):     `as new as the client: unknown config field "new\u009b"`,
		pageWith(`md5`, `sha\u009b`):             `keyHash is "sha\u009b"`,
		pageWith(`"weight":1`, `"weight":1001`):  "the limit is 1000",
		pageWith(`serving`, `new`):               `its status is "new"`,

		pageWith(`160`, `160,"boundedLoad":{"new":1}`):                    `unknown config field "boundedLoad.new"`,
		pageWith(`160`, `160,"methods":[{"name":"/a.B/","new":1}]`):       `unknown config field "methods[0].new"`,
		`{"channels":[{"target":"\u001b[2J","fingerprint":"\u202e"},{}]}`: `"\x1b[2J"`,
	} {
		r := ringctl("", "shares", serveText(t, reply))
		wantFailure(t, r, want)
		wantPlainASCII(t, r.stderr)
	}
	wantText(t, succeed(t, "", "shares", serveText(t, pageWith("", ""))).stderr, `warning: the client reports the fingerprint "0"`)
}

func TestAFailedRequestNamesItsCauseButNoPassword(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			http.Error(w, "\x1b[2Jwho are you?"+strings.Repeat(".", 9999), http.StatusUnauthorized)
			return
		}
		_, _ = io.WriteString(w, pageWith("", ""))
	})
	withPassword := func(url, password string) string { return strings.Replace(url, "//", "//me:"+password+"@", 1) }
	succeed(t, "", "shares", withPassword(url, "secret"))

	closed := httptest.NewServer(nil)
	closed.Close()
	for url, want := range map[string]string{
		withPassword(url, "old-secret"):                     `401 Unauthorized: "\x1b[2Jwho are you?`,
		withPassword(closed.URL, "secret"):                  "ringz: dial tcp",
		withPassword(url+"x", "secret"):                     "invalid port",
		withPassword(url, "secret/1"):                       "%2F",
		withPassword(url, "secret#1"):                       "%23",
		strings.TrimPrefix(url, "http://") + "/debug/ringz": "needs http://",
		withPassword(url+"?a=%zz", "secret"):                "the URL's query",
	} {
		r := ringctl("", "shares", url)
		wantFailure(t, r, want)
		if strings.Contains(r.stderr, "secret") || len(r.stderr) > 2*maxQuoted {
			t.Errorf("said %q", r.stderr)
		}
	}
}

func TestRedirectsStayOnTheServer(t *testing.T) {
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("another server was asked") })
	mux := http.NewServeMux()
	mux.HandleFunc("/ringz/", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, pageWith("", "")) })
	mux.Handle("/away", http.RedirectHandler(elsewhere, http.StatusFound))
	mux.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	url := serve(t, mux.ServeHTTP)

	succeed(t, "", "shares", url+"/ringz")
	wantFailure(t, ringctl("", "shares", url+"/away"), "redirects to "+elsewhere)
	wantFailure(t, ringctl("", "shares", url+"/loop"), "keeps redirecting")
}

func TestAReplyIsBoundedInTime(t *testing.T) {
	for _, start := range []string{"", `{"channels":[`} {
		url := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if start != "" {
				_, _ = io.WriteString(w, start)
				w.(http.Flusher).Flush()
			}
			<-r.Context().Done()
		})
		wantFailure(t, ringctl("", "shares", url, "--timeout=100ms"), "no whole answer within 100ms")
	}
}

func TestAReplyIsBoundedInSizeOnceUnpacked(t *testing.T) {
	var packed strings.Builder
	packer := gzip.NewWriter(&packed)
	if _, err := packer.Write(make([]byte, 1<<20)); err != nil || packer.Close() != nil {
		t.Fatal("cannot compress", err)
	}
	url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, packed.String())
		}
	})
	wantFailure(t, ringctl("", "shares", url, "--timeout=1h"), "over the limit of "+strconv.Itoa(maxPageSize>>20)+" MiB")
}
