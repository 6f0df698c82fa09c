package kubernetes

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"google.golang.org/grpc/resolver"
)

var goodTargets = map[string]service{
	"kubernetes:///cart.shop:grpc":                    {"cart.shop", "cart", "shop", port{name: "grpc"}},
	"kubernetes:///cart.shop:50051":                   {"cart.shop", "cart", "shop", port{number: 50051}},
	"kubernetes:///cart:65535":                        {"cart", "cart", "", port{number: 65535}},
	"kubernetes:cart.shop:9-web":                      {"cart.shop", "cart", "shop", port{name: "9-web"}},
	"kubernetes:/// Cart.SHOP : GRPC ":                {"cart.shop", "cart", "shop", port{name: "grpc"}},
	"kubernetes:///cart.shop.svc:grpc":                {"cart.shop.svc", "cart", "shop", port{name: "grpc"}},
	"kubernetes:///cart.shop.svc.cluster.local.:grpc": {"cart.shop.svc.cluster.local", "cart", "shop", port{name: "grpc"}},
}

// badTargets maps a target to a part of its error.
var badTargets = map[string]string{
	"kubernetes://cart.shop:50051":                     "three slashes",
	"kubernetes:///cart.shop:grpc?zone=a":              "nothing after",
	"kubernetes:///":                                   `the part ""`,
	"kubernetes:///cart..shop:grpc":                    `the part ""`,
	"kubernetes:///shop/cart:grpc":                     `the part "shop/cart"`,
	"kubernetes:///cart,app=x:grpc":                    `the part "cart,app=x"`,
	"kubernetes:///cart%0A%1B.shop:grpc":               `the part "cart\n\x1b"`,
	"kubernetes:///cart-0.cart.shop.svc:grpc":          `"shop" after the namespace`,
	"kubernetes:///cart.shop":                          "no port",
	"kubernetes:///cart.shop:":                         "no port",
	"kubernetes:///cart.shop:0":                        "1 to 65535",
	"kubernetes:///cart.shop:65536":                    "1 to 65535",
	"kubernetes:///cart.shop:-1":                       "neither a number nor a name",
	"kubernetes:///cart.shop:80:81":                    "neither a number nor a name",
	"kubernetes:///" + strings.Repeat("a", 254) + ":1": "the limit is 253",
}

func parseText(text string) (service, error) {
	u, err := url.Parse(text)
	if err != nil {
		return service{}, err
	}
	return parseTarget(resolver.Target{URL: *u})
}

func TestGoodTargets(t *testing.T) {
	for text, want := range goodTargets {
		if got, err := parseText(text); err != nil || got != want {
			t.Errorf("%q gives %#v, %v; want %#v", text, got, err, want)
		}
	}
}

func TestBadTargetsNameTheirFault(t *testing.T) {
	for text, want := range badTargets {
		if _, err := parseText(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives error %v, want one with %q", text, err, want)
		}
	}
}

func FuzzParseTarget(f *testing.F) {
	for text := range goodTargets {
		f.Add(text)
	}
	for text := range badTargets {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := parseText(text)
		if err != nil {
			return
		}
		// These go into a URL path, a label selector and the authority.
		if all := s.host + s.name + s.namespace; s.name == "" || strings.Trim(all, "abcdefghijklmnopqrstuvwxyz0123456789-.") != "" {
			t.Errorf("%q gives unsafe names: %#v", text, s)
		}
		if (s.port.name == "") == (s.port.number == 0) {
			t.Errorf("%q gives %#v, want either a port name or a number", text, s.port)
		}
		clean := fmt.Sprintf("kubernetes:///%s:%s", s.host, strings.Trim(s.port.String(), `"`))
		if again, err := parseText(clean); err != nil || again != s {
			t.Errorf("%q gives %#v, but its clean form %q gives %#v, %v", text, s, clean, again, err)
		}
	})
}
