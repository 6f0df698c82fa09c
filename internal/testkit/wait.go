package testkit

import (
	"context"
	"os"
	"testing"
	"time"
)

// Patience is how long a test waits for something that must happen. It is
// generous so that a busy machine does not fail a test.
const Patience = 30 * time.Second

// Within returns a context that ends after limit, or with the test.
func Within(t testing.TB, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits until check returns nil, and fails the test with its last
// error if that takes longer than [Patience].
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	tick := time.NewTicker(5 * time.Millisecond)
	defer tick.Stop()
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up on %s: %v", what, err)
		}
		<-tick.C
	}
}

// Missing skips a test that needs a program that is not installed, saying how
// to get it. With GRPCHASH_REQUIRE_PROGRAMS set, as in CI, it fails the test.
func Missing(t testing.TB, program, howToInstall string) {
	t.Helper()
	stop := t.Skipf
	if os.Getenv("GRPCHASH_REQUIRE_PROGRAMS") != "" {
		stop = t.Fatalf
	}
	stop("%s is not installed: %s", program, howToInstall)
}
