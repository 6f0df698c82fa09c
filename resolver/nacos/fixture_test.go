package nacos

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A registry is an rnacos on loopback: a server in Rust that speaks Nacos's protocols.
type registry struct {
	t       *testing.T
	addr    string
	env     []string
	process *testkit.Process
	// login signs the registry's own requests.
	login login
}

func requireRnacos(t *testing.T) {
	t.Helper()
	testkit.Require(t, "rnacos", "cargo install --locked rnacos")
}

func startRegistry(t *testing.T, env ...string) *registry {
	t.Helper()
	requireRnacos(t)
	port := freePorts(t)
	r := &registry{t: t, addr: fmt.Sprint("127.0.0.1:", port), env: append([]string{
		"RNACOS_SDK_HOST=127.0.0.1", fmt.Sprint("RNACOS_HTTP_PORT=", port), "RNACOS_HTTP_WORKERS=1", "RUST_LOG=error",
		"RNACOS_HTTP_CONSOLE_PORT=0", "RNACOS_ENABLE_METRICS=false", "RNACOS_NAMING_PERPETUAL_INSTANCE_PROBE_INTERVAL_SECOND=0",
		// The tests' instances send no heartbeats.
		"RNACOS_NAMING_HEALTH_TIMEOUT_SECOND=3600",
		// The user is made a while after the start, and the test signs in until it is there.
		"RNACOS_API_LOGIN_ONE_MINUTE_LIMIT=10000",
		"RNACOS_INIT_ADMIN_USERNAME=admin", "RNACOS_INIT_ADMIN_PASSWORD=" + password,
	}, env...)}
	r.start()
	return r
}

const password = "s3cret+1"

// portsTaken counts on from a random start, so that no test is given the ports
// of another whose server is starting or stopped.
var (
	firstPort  = rand.N(5000)
	portsTaken atomic.Int32
)

// freePorts returns a port that is free, as is its gRPC port. Both are below
// those that Linux gives to outgoing connections.
func freePorts(t *testing.T) (port int) {
	t.Helper()
	testkit.Eventually(t, "finding two ports", func() error {
		// Even thousands, so that one test's gRPC port is not another's HTTP port.
		n := (firstPort + int(portsTaken.Add(1))) % 5000
		port = 10_000 + n/1000*2000 + n%1000
		for _, p := range []int{port, port + 1000} {
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", p))
			if err != nil {
				return err
			}
			listener.Close()
		}
		return nil
	})
	return port
}

// start runs the server with no data, until it is killed or the test ends.
func (r *registry) start() {
	r.t.Helper()
	// Now and then a thread of rnacos panics as it starts, and it then takes no writes.
	testkit.Eventually(r.t, "starting rnacos", func() error {
		cmd := exec.Command("rnacos")
		cmd.Dir = r.t.TempDir()
		cmd.Env = append(r.env, "RNACOS_DATA_DIR="+cmd.Dir, "HOME="+cmd.Dir)
		r.process = testkit.Start(r.t, cmd)
		err := r.awaitWrites()
		if err != nil {
			r.process.Kill()
		}
		return err
	})
}

// awaitWrites reads a config back, since rnacos says "true" to a write that fails.
func (r *registry) awaitWrites() (err error) {
	const config = "dataId=started&group=test&content=yes"
	deadline := time.Now().Add(testkit.Patience / 2)
	for now := range time.Tick(50 * time.Millisecond) {
		r.login = login{server: r.addr, settings: settings{user: "admin", password: password}}
		if err = r.request(http.MethodPost, "cs/configs", config); err == nil {
			err = r.request(http.MethodGet, "cs/configs", config)
		}
		if strings.Contains(r.process.Output(), "panicked") {
			return errors.New("a thread panicked")
		}
		if err == nil || now.After(deadline) {
			break
		}
	}
	return err
}

func (r *registry) request(method, path, query string) error {
	if slices.Contains(r.env, needsLogin) {
		query += "&accessToken=" + r.login.currentToken(r.t.Context())
	}
	request, err := http.NewRequestWithContext(r.t.Context(), method, "http://"+r.addr+"/nacos/v1/"+path+"?"+query, nil)
	testkit.Must(r.t, err)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return errors.Join(fmt.Errorf("%s %s: %s: %s", method, path, response.Status, body), r.login.failure)
	}
	return nil
}

const needsLogin = "RNACOS_ENABLE_OPEN_API_AUTH=true"

func instanceQuery(service, address string) string {
	host, port, _ := net.SplitHostPort(address)
	return url.Values{"serviceName": {service}, "ip": {host}, "port": {port}}.Encode()
}

// put registers or changes an instance. settings are those of Nacos's HTTP API.
func (r *registry) put(service, address, settings string) {
	r.t.Helper()
	testkit.Must(r.t, r.request(http.MethodPost, "ns/instance", instanceQuery(service, address)+"&"+settings))
}

func withMetadata(json string) string { return "metadata=" + url.QueryEscape(json) }

func (r *registry) remove(service, address string) {
	r.t.Helper()
	testkit.Must(r.t, r.request(http.MethodDelete, "ns/instance", instanceQuery(service, address)))
}

func (r *registry) putConfig(group, dataID, content string) {
	r.t.Helper()
	testkit.Must(r.t, r.request(http.MethodPost, "cs/configs", url.Values{"group": {group}, "dataId": {dataID}, "content": {content}}.Encode()))
}
