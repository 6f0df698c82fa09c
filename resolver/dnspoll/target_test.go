package dnspoll

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/resolver"
)

var defaults = options{interval: 5 * time.Second}

var goodTargets = map[string]target{
	"dnspoll:///cache:50051":                          {"", "cache", 50051, "cache:50051", defaults},
	"dnspoll:cache.test.:1?interval=1m":               {"", "cache.test.", 1, "cache.test.:1", options{interval: time.Minute}},
	"dnspoll:///cache:1 ?interval=100ms ":             {"", "cache", 1, "cache:1", options{interval: 100 * time.Millisecond}},
	"dnspoll://192.0.2.53/cache.test:1":               {"192.0.2.53:53", "cache.test.", 1, "cache.test:1", defaults},
	"dnspoll://[2001:db8::53]/192.0.2.1:1":            {"[2001:db8::53]:53", "192.0.2.1", 1, "192.0.2.1:1", defaults},
	"dnspoll://ns.test:8600/[2001:db8::1]:1":          {"ns.test:8600", "2001:db8::1", 1, "[2001:db8::1]:1", defaults},
	"dnspoll:///_grpc._tcp.cache":                     {"", "_grpc._tcp.cache", 0, "cache", defaults},
	"dnspoll://192.0.2.53/_grpc-web._TCP.cache.test.": {"192.0.2.53:53", "_grpc-web._TCP.cache.test.", 0, "cache.test", defaults},
	"dnspoll:///cache":                                {"", "cache", 0, "cache", defaults},
	"dnspoll:///_grpc.cache.":                         {"", "_grpc.cache.", 0, "_grpc.cache", defaults},
	"dnspoll:///cache?identity=host&transport=udp":    {"", "cache", 0, "cache", options{5 * time.Second, byHost, udpFirst, anyFamily}},
	"dnspoll:///cache?identity=HostPort ":             {"", "cache", 0, "cache", options{5 * time.Second, byHostPort, tcpFirst, anyFamily}},
	"dnspoll:///cache?identity=label&transport=TCP":   {"", "cache", 0, "cache", options{5 * time.Second, byLabel, tcpOnly, anyFamily}},
	"dnspoll:///cache:1?family=IPv6":                  {"", "cache", 1, "cache:1", options{interval: 5 * time.Second, family: ipv6Only}},
}

var badTargets = map[string]string{
	"dnspoll://cache:50051":                        "no name after its third slash",
	"dnspoll:///192.0.2.1":                         `"192.0.2.1" is not host:port`,
	"dnspoll:///[2001:db8::1]":                     "is not host:port",
	"dnspoll:///2001:db8::1":                       "is not host:port",
	"dnspoll:///50051":                             "is not host:port",
	"dnspoll:///a,b":                               "is not host:port",
	"dnspoll:///cache:":                            `port ""`,
	"dnspoll:///cache?identity=pod":                `identity is "pod"; want host, hostport or label`,
	"dnspoll:///cache:1?identity=label":            "identity is for SRV records",
	"dnspoll:///cache:1?family=4":                  `family is "4"; want ipv4 or ipv6`,
	"dnspoll:///cache?family=ipv4":                 "family is for A and AAAA records",
	"dnspoll:///cache?transport=":                  `transport is ""; want udp or tcp`,
	"dnspoll:///cache?transport=tcp&transport=udp": "transport is given twice",
	"dnspoll:///cache:0":                           `port "0"`,
	"dnspoll:///a:1,b:1":                           "is not host:port",
	"dnspoll:///_grpc._tcp.cache:1":                "takes no port",
	"dnspoll://192.0.2.53:99999/cache:1":           `DNS server: address "192.0.2.53:99999" has port`,
	"dnspoll://me@192.0.2.53/cache:1":              "no user name",
	"dnspoll:///cache:1#x":                         "nothing after '#'",
	"dnspoll:///cache:1?intervall=1s":              `unknown parameter "intervall"`,
	"dnspoll:///cache:1?interval=5":                `interval is "5"; want a duration with a unit, of at least 100ms`,
	"dnspoll:///cache:1?interval=99ms":             `interval is "99ms"`,
	"dnspoll:///cache:1?interval=":                 `interval is ""`,
	"dnspoll:///cache:1?interval=1s&interval=2s":   "given twice",
	"dnspoll:///cache:1?interval=1s;x":             "semicolon",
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
		if got.name == "" || got.authority == "" || got.interval < minInterval || got.port == 0 && strings.Contains(got.name, ":") {
			t.Fatalf("%q gave the unusable %+v", text, got)
		}
	})
}
