package main

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/resolver/attr"
)

// An operator waits for clients to report the list that ringctl prints for a file,
// and need not repeat the clients' settings to get it.
func TestEveryEditChangesTheListAndClientsReportIt(t *testing.T) {
	servers := testkit.StartServers(t, 2)
	plain := testkit.NamedEndpoints(servers...)
	c := startClient(t, `"owners":2,"placement":"even"`, plain...)
	seen := make(map[string]bool)
	for edit, edited := range map[string]resolver.Endpoint{
		"":                plain[1],
		"status=draining": attr.SetStatus(plain[1], attr.Draining),
		"status=joining":  attr.SetStatus(plain[1], attr.Joining),
		"status=down":     attr.SetStatus(plain[1], attr.Down),
		"zone=east":       attr.SetZone(plain[1], "east"),
	} {
		file := writeFile(t, servers[0].Addr+" name=cache-0", servers[1].Addr+" name=cache-1 "+edit)
		planned := report[diffReport](t, "", "diff", file, file).New.List
		if seen[planned] {
			t.Errorf("%q gives the list %s, as another edit did", edit, planned)
		}
		seen[planned] = true
		wantText(t, succeed(t, "", "diff", c.url, file).stdout, planned)
		wantText(t, succeed(t, "", "shares", file).stdout, planned)

		c.resolver.UpdateState(resolver.State{Endpoints: []resolver.Endpoint{plain[0], edited}})
		testkit.Eventually(t, "the client to report the list", func() error {
			if got := consistenthash.Snapshots()[0].ListDigest; got != planned {
				return fmt.Errorf("after %q it has %s, and ringctl printed %s", edit, got, planned)
			}
			return nil
		})
		if got := report[sharesReport](t, "", "shares", c.url).List; got != planned {
			t.Errorf("after %q the client's page gives the list %s, want %s", edit, got, planned)
		}
	}
}
