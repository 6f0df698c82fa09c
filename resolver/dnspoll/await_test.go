package dnspoll

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/watchtest"
)

// impatient notices a silent server quickly. On a busy machine it may also
// give up on one that is only slow, which tests that use it must allow.
var impatient = builder{timeout: 300 * time.Millisecond}

func awaitList(t *testing.T, cc *watchtest.Recorder, want string) {
	t.Helper()
	cc.AwaitLast(t, "the list "+want, func(last resolver.State) bool { return watchtest.Describe(last) == want })
}

func awaitQueries(t *testing.T, dns *dnsServer, qtype dnsmessage.Type, n int) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint(n, " queries"), func() error {
		if dns.asked(qtype) < n {
			return errors.New("too few")
		}
		return nil
	})
}

func warningsOf(state resolver.State) string {
	return strings.Join(resolverinfo.Get(state).Warnings, "\n")
}

// A poller makes a resolver's lookups one at a time, so that a test can change
// DNS and count queries between them.
type poller struct {
	t      *testing.T
	finder *finder
}

func newPoller(t *testing.T, text string) poller {
	t.Helper()
	target, err := parseText(text)
	testkit.Must(t, err)
	f := newFinder(target, testkit.Patience)
	f.dns.transport.tcpPatience = testkit.Patience // A busy machine is no reason to fall back.
	return poller{t, f}
}

func (p poller) poll() (list, warnings string) {
	p.t.Helper()
	state, err := p.finder.lookup(p.t.Context())
	testkit.Must(p.t, err)
	return watchtest.Describe(state), warningsOf(state)
}

// want polls, and expects this list and no warning.
func (p poller) want(want string) {
	p.t.Helper()
	if list, warnings := p.poll(); list != want || warnings != "" {
		p.t.Fatalf("got %d backends, %.300q, and warnings %q; want %d, %.300q, and none",
			strings.Count(list, ",")+1, list, warnings, strings.Count(want, ",")+1, want)
	}
}

// wantError polls, and expects an error that contains cause.
func (p poller) wantError(cause string) {
	p.t.Helper()
	if state, err := p.finder.lookup(p.t.Context()); err == nil || !strings.Contains(err.Error(), cause) {
		p.t.Fatalf("got %d backends and the error %v; want an error with %q", len(state.Endpoints), err, cause)
	}
}

// wantWarningWithin polls at most n times, until a warning contains text.
func (p poller) wantWarningWithin(n int, text string) {
	p.t.Helper()
	for range n {
		if _, warnings := p.poll(); strings.Contains(warnings, text) {
			return
		}
	}
	p.t.Fatalf("no warning with %q in %d polls", text, n)
}
