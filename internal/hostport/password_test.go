package hostport

import (
	"strings"
	"testing"
)

func TestCheckPlaintextPassword(t *testing.T) {
	if err := CheckPlaintextPassword("127.0.0.1:1", "127.8.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "LocalHost.:1"); err != nil {
		t.Errorf("loopback addresses: %v", err)
	}
	const remedy = "encrypt the connection with WithTLS, or accept the risk with WithPlaintextCredentials()"
	for _, address := range []string{"192.0.2.1:1", "[2001:db8::1]:1", "0.0.0.0:1", "localhost.example:1", "127.0.0.1.example:1", ""} {
		err := CheckPlaintextPassword("127.0.0.1:1", address)
		if err == nil || !strings.Contains(err.Error(), address) || !strings.HasSuffix(err.Error(), remedy) {
			t.Errorf("%q: got %v, want a refusal that names it and the remedy", address, err)
		}
	}
}
