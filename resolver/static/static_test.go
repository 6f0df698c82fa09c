package static

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/hostport"
	"github.com/grpchash/grpchash/internal/testkit"
)

func parse(target string) ([]string, error) {
	u, err := url.Parse(target)
	if err != nil {
		return nil, err
	}
	return parseTarget(resolver.Target{URL: *u})
}

var goodTargets = map[string][]string{
	"static:///127.0.0.1:1":                       {"127.0.0.1:1"},
	"static:127.0.0.1:1,Cache_1.example:2":        {"127.0.0.1:1", "Cache_1.example:2"},
	"static:/// 127.0.0.1:1 ,, [2001:db8::1]:2 ,": {"127.0.0.1:1", "[2001:db8::1]:2"},
	"static:///[fe80::1%25eth0]:1,%20[::1]:2":     {"[fe80::1%eth0]:1", "[::1]:2"},
}

var badTargets = map[string]string{
	"static:///":                              "no address",
	"static:/// , ":                           "no address",
	"static://127.0.0.1:1":                    "three slashes",
	"static:///a:1?weight=2":                  "nothing after '?'",
	"static:///a:1,b":                         `"b" is not host:port`,
	"static:///::1:50051":                     "write IPv6 as",
	"static:///a:1 b:2":                       "is not host:port",
	"static:///a:http":                        `port "http"`,
	"static:///a:0":                           "want 1 to 65535",
	"static:///a:65536":                       "want 1 to 65535",
	"static:///:1":                            `host ""`,
	"static:///a b:1":                         `host "a b"`,
	"static:///a\u200b:1":                     `\u200b`,
	"static:///[a]:1":                         "no IPv6 address",
	"static:///" + strings.Repeat("a", 1<<20): "the limit is 260",
}

func TestTargets(t *testing.T) {
	for target, want := range goodTargets {
		if got, err := parse(target); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gives %q, %v; want %q", target, got, err, want)
		}
	}
	for target, want := range badTargets {
		if _, err := parse(target); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want an error with %q", target, err, want)
		}
	}
}

func TestCallsReachEveryListedServer(t *testing.T) {
	servers := testkit.StartServers(t, 2)
	conn := testkit.Dial(t, "static:/// "+servers[0].Addr+" , "+servers[1].Addr+",", `{"loadBalancingConfig":[{"round_robin":{}}]}`)
	for _, s := range servers {
		testkit.Eventually(t, "a call to "+s.Addr, func() error {
			if got, err := testkit.Call(t.Context(), conn); got != s.Addr {
				return fmt.Errorf("reached %q, %w", got, err)
			}
			return nil
		})
	}
}

func TestBadTargetFailsCallsWithItsCause(t *testing.T) {
	_, err := testkit.Call(t.Context(), testkit.Dial(t, "static:///127.0.0.1", "{}"))
	if want := `static: address "127.0.0.1" is not host:port`; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("error = %v, want %q", err, want)
	}
}

func FuzzTarget(f *testing.F) {
	for target := range goodTargets {
		f.Add(target)
	}
	for target := range badTargets {
		f.Add(target[:min(len(target), 300)])
	}
	f.Fuzz(func(t *testing.T, target string) {
		addresses, err := parse(target)
		if (err == nil) == (len(addresses) == 0) {
			t.Fatalf("got %q and %v", addresses, err)
		}
		for _, address := range addresses {
			testkit.Must(t, hostport.Check(address))
		}
	})
}
