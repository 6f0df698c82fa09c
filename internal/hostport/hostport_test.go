package hostport

import (
	"fmt"
	"testing"
)

func TestHintNamesOnlyWhatIsEvident(t *testing.T) {
	const ipv6 = " (write IPv6 as [::1]:50051)"
	for address, hint := range map[string]string{
		"cache":                 " (it has no port)",
		"10.0.0.1:50051:2":      ` (it has ":2" after its port)`,
		"cache:50051:":          ` (it has ":" after its port)`,
		"[2001:db8::1]:50051:2": ` (it has ":2" after its port)`,
		"2001:db8::1":           ipv6,
		"2001:db8::1:50051":     ipv6,
		"[2001:db8::1]":         ipv6,
		"[2001:db8::1:50051":    ipv6,
		"http://cache:50051":    "",
		"cache::50051":          "",
	} {
		want := fmt.Sprintf("address %q is not host:port%s", address, hint)
		if err := Check(address); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
