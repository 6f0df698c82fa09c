package interop

import (
	"testing"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestUnnamedBackendsOfBothFamiliesAreLoggedOnceWithSeveralOwners(t *testing.T) {
	const v4, v6, several = "127.0.0.1:7", "[::1]:7", `{"owners":3}`
	both := []resolver.Endpoint{testkit.EndpointAt(v4), testkit.EndpointAt(v6)}
	for name, tt := range map[string]struct {
		config string
		added  []resolver.Endpoint
		want   []string
	}{
		"several owners":     {several, both, []string{"both IPv4 and IPv6"}},
		"for one service":    {`{"methods":[{"name":"/a.B/","owners":2}]}`, both, []string{"?family=ipv4"}},
		"one owner":          {`{}`, both, nil},
		"one family":         {several, both[:1], nil},
		"named backends":     {several, []resolver.Endpoint{both[0], testkit.NamedAt("b", v6)}, nil},
		"dual-stack backend": {several, []resolver.Endpoint{testkit.EndpointAt(v6, v4)}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			withFaults(t, 3, func(_ *testing.T, f *faultyFleet) {
				c := f.open(testkit.ServiceConfig(tt.config))
				c.routes()
				c.mustUpdate(append(testkit.EndpointsOf(f.servers...), tt.added...)...)
				c.mustUpdate(append(testkit.EndpointsOf(f.servers[:2]...), tt.added...)...)
				c.wantErrorsLogged(tt.want...)
			})
		})
	}
}
