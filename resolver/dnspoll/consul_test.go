package dnspoll

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

// consulConfig keeps Consul on loopback, with nobody to call: it has no update
// check, recursors, peers or telemetry, and the services have no health checks.
const consulConfig = `
node_name = "agent"
bind_addr = "127.0.0.1"
advertise_addr = "127.0.0.1"
client_addr = "127.0.0.1"
disable_update_check = true
disable_anonymous_signature = true
recursors = []
connect { enabled = false }
log_level = "warn"
ports { dns = %s, http = %s, server = %s, serf_lan = %s, serf_wan = -1, grpc = -1 }
dns_config { enable_truncate = %t }
`

type consul struct{ dns, http string }

func startConsul(t *testing.T, enableTruncate bool) consul {
	t.Helper()
	testkit.Require(t, "consul", "micromamba install -c conda-forge consul")
	c := consul{dns: testkit.FreeAddress(t), http: testkit.FreeAddress(t)}
	port := func(address string) string {
		_, port, _ := net.SplitHostPort(address)
		return port
	}
	config := fmt.Sprintf(consulConfig, port(c.dns), port(c.http), port(testkit.FreeAddress(t)), port(testkit.FreeAddress(t)), enableTruncate)
	agent := testkit.Run(t, "consul", "agent", "-dev", "-config-file", testkit.WriteFile(t, "consul.hcl", config))
	agent.Await(t, func() error {
		return testkit.CheckHealth(&http.Transport{DisableKeepAlives: true}, "http://"+c.http+"/v1/status/leader")
	})
	// The agent's own record appears once it leads.
	awaitServer(t, agent, c.dns, "agent.node.consul.")
	return c
}

func (c consul) target(rest string) string { return "dnspoll://" + c.dns + "/" + rest }

// register puts service on n nodes, at port 7, and returns them as a list.
func (c consul) register(t *testing.T, service string, n int) string {
	t.Helper()
	var list []string
	for i := range n {
		node := fmt.Sprintf("node-%04d", i)
		c.put(t, fmt.Sprintf(`{"Node":%q,"Address":%q,"Service":{"Service":%q,"Port":7}}`, node, podIP(i), service))
		list = append(list, fmt.Sprintf("%s:7 name=%s.node.dc1.consul", podIP(i), node))
	}
	return strings.Join(list, ", ")
}

func (c consul) put(t *testing.T, registration string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://"+c.http+"/v1/catalog/register", strings.NewReader(registration))
	testkit.Must(t, err)
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testkit.Patience}).Do(request)
	testkit.Must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s", registration, response.Status)
	}
}

func TestConsulGivesAllRecordsByDefault(t *testing.T) {
	t.Parallel()
	const instances = 40
	c := startConsul(t, false)
	want := c.register(t, "cart", instances)
	for _, name := range []string{"cart.service.consul", "_cart._tcp.service.consul"} {
		overUDP := newPoller(t, c.target(name+"?transport=udp"))
		if list, _ := overUDP.poll(); strings.Count(list, "name=") >= instances {
			t.Fatalf("Consul gave every record of %s over UDP", name)
		}
		overUDP.wantWarningWithin(100, "remove transport=udp")
		byDefault := newPoller(t, c.target(name))
		for range 10 {
			byDefault.want(want)
		}
	}
	newPoller(t, c.target("gone.service.consul")).wantError("add a port")
}

func TestConsulNamesAServiceWithItsOwnAddressByThatAddress(t *testing.T) {
	t.Parallel()
	c := startConsul(t, false)
	c.put(t, `{"Node":"one","Address":"127.0.0.1","Service":{"Service":"cart","Address":"127.0.0.2","Port":7}}`)
	c.put(t, `{"Node":"two","Address":"127.0.0.1","Service":{"Service":"cart","Address":"::1","Port":7}}`)
	newPoller(t, c.target("cart.service.consul")).want(
		fmt.Sprintf("[::1]:7 name=%x.addr.dc1.consul, 127.0.0.2:7 name=7f000002.addr.dc1.consul", netip.IPv6Loopback().As16()))
}

func TestConsulThatSetsTheTruncationBit(t *testing.T) {
	t.Parallel()
	c := startConsul(t, true)
	want := c.register(t, "cart", 40)
	newPoller(t, c.target("cart.service.consul")).want(want)
	newPoller(t, c.target("cart.service.consul?transport=udp")).want(want)

	// What is left of a cut answer has an additional section, and must not pass for whole.
	c.register(t, "cart", 1000)
	newPoller(t, c.target("cart.service.consul")).wantError("do not fit")
}
