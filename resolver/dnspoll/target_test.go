package dnspoll

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/resolver"
)

var goodTargets = map[string]target{
	"dnspoll:///cache:50051":                          {"", "cache", 50051, "cache:50051", 5 * time.Second},
	"dnspoll:cache.test.:1?interval=1m":               {"", "cache.test.", 1, "cache.test.:1", time.Minute},
	"dnspoll:///cache:1 ?interval=100ms ":             {"", "cache", 1, "cache:1", 100 * time.Millisecond},
	"dnspoll://192.0.2.53/cache.test:1":               {"192.0.2.53:53", "cache.test.", 1, "cache.test:1", 5 * time.Second},
	"dnspoll://[2001:db8::53]/192.0.2.1:1":            {"[2001:db8::53]:53", "192.0.2.1", 1, "192.0.2.1:1", 5 * time.Second},
	"dnspoll://ns.test:8600/[2001:db8::1]:1":          {"ns.test:8600", "2001:db8::1", 1, "[2001:db8::1]:1", 5 * time.Second},
	"dnspoll:///_grpc._tcp.cache":                     {"", "_grpc._tcp.cache", 0, "cache", 5 * time.Second},
	"dnspoll://192.0.2.53/_grpc-web._TCP.cache.test.": {"192.0.2.53:53", "_grpc-web._TCP.cache.test.", 0, "cache.test", 5 * time.Second},
}

var badTargets = map[string]string{
	"dnspoll://cache:50051":                      "no name after its third slash",
	"dnspoll:///cache":                           `"cache" is not host:port`,
	"dnspoll:///_grpc.cache":                     "is not host:port",
	"dnspoll:///cache:0":                         `port "0"`,
	"dnspoll:///a:1,b:1":                         "is not host:port",
	"dnspoll:///_grpc._tcp.cache:1":              "takes no port",
	"dnspoll://192.0.2.53:99999/cache:1":         `DNS server: address "192.0.2.53:99999" has port`,
	"dnspoll://me@192.0.2.53/cache:1":            "no user name",
	"dnspoll:///cache:1#x":                       "nothing after '#'",
	"dnspoll:///cache:1?intervall=1s":            `unknown parameter "intervall"`,
	"dnspoll:///cache:1?interval=5":              `interval is "5"; want a duration with a unit, of at least 100ms`,
	"dnspoll:///cache:1?interval=99ms":           `interval is "99ms"`,
	"dnspoll:///cache:1?interval=":               `interval is ""`,
	"dnspoll:///cache:1?interval=1s&interval=2s": "given twice",
	"dnspoll:///cache:1?interval=1s;x":           "semicolon",
}

func parseText(text string) (target, error) {
	u, err := url.Parse(text)
	if err != nil {
		return target{}, err
	}
	return parseTarget(resolver.Target{URL: *u})
}

func TestGoodTargets(t *testing.T) {
	for text, want := range goodTargets {
		if got, err := parseText(text); err != nil || got != want {
			t.Errorf("%q gave %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestBadTargets(t *testing.T) {
	for text, want := range badTargets {
		if _, err := parseText(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v; want an error with %q", text, err, want)
		}
	}
}

func FuzzTarget(f *testing.F) {
	for text := range goodTargets {
		f.Add(text)
	}
	for text := range badTargets {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parseText(text)
		if err != nil {
			return
		}
		if got.name == "" || got.authority == "" || got.interval < minInterval || got.port == 0 && !strings.HasPrefix(got.name, "_") {
			t.Fatalf("%q gave the unusable %+v", text, got)
		}
	})
}
