package interop

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/internal/testkit"
)

var loggedErrors = testkit.KeepErrors()

// wantErrorsLogged checks that the channel has logged one error for each fragment, and no other.
func (c *client) wantErrorsLogged(fragments ...string) {
	c.t.Helper()
	pass(time.Second)
	own := loggedErrors.Of(c.Target())
	if len(own) != len(fragments) {
		c.t.Fatalf("logged %q, want %q", own, fragments)
	}
	for i, fragment := range fragments {
		if !strings.Contains(own[i], fragment) {
			c.t.Errorf("logged %q, want %q", own[i], fragment)
		}
	}
}

func TestSettingThatDoesNothingIsLoggedOnceAsAnError(t *testing.T) {
	for config, want := range map[string][]string{
		`{}`:                         nil,
		`{"connectGrace":"60s"}`:     nil,
		`{"owner":3}`:                {`unknown config field "owner"`},
		`{"retryElsewhere":true}`:    {"consistenthash.DialOptions()"},
		`{"connectGrace":"500m"}`:    {"over a minute"},
		`{"silenceTimeout":"1500m"}`: {"over a minute"},
		`{"redialInterval":"500m"}`:  {"over a minute"},
	} {
		t.Run(config, func(t *testing.T) {
			withFaults(t, 3, func(_ *testing.T, f *faultyFleet) {
				c := f.open(testkit.ServiceConfig(config))
				c.routes()
				c.mustUpdate(testkit.EndpointsOf(f.servers[:2]...)...)
				c.routes()
				c.wantErrorsLogged(want...)
			})
		})
	}
}

func TestMisspeltHeaderIsLoggedOnceAfter100Calls(t *testing.T) {
	withFaults(t, 3, func(t *testing.T, f *faultyFleet) {
		c := f.open(testkit.ServiceConfig(`{"requestHashHeader":"x-usr"}`))
		call := func(times int) {
			for range times {
				c.mustCall(metadata.AppendToOutgoingContext(t.Context(), "x-user", "alice"))
			}
		}
		call(99)
		c.wantErrorsLogged()
		call(1)
		c.wantErrorsLogged(`"x-usr"`)
		call(200)
		c.wantErrorsLogged(`"x-usr"`)
	})
}

func TestCallsWithNoKeyAreNotLoggedIfOneHadAKey(t *testing.T) {
	withFaults(t, 3, func(t *testing.T, f *faultyFleet) {
		c := f.open(defaults)
		c.wantServer(f.victim)
		for range 200 {
			c.mustCall(t.Context())
		}
		c.wantErrorsLogged()
	})
}
