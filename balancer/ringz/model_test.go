package ringz

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/traffic"
)

// A model is a real channel's report, with every backend made ready and the
// counts filled in by the test, for fleets too many or large to start.
type model struct{ policy.Report }

func newModel(t testing.TB, members []ring.Member, replicas int) *model {
	t.Helper()
	return newModelWith(t, fmt.Sprintf(`"replicas":%d`, replicas), endpointsOf(members))
}

func newModelWith(t testing.TB, configFields string, endpoints []resolver.Endpoint) *model {
	t.Helper()
	neverConnects := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return hang(ctx) })
	conn, _ := dial(t, "model", testkit.ServiceConfig(`{"connect":"lazy",`+configFields+`}`), endpoints, neverConnects)
	defer conn.Close()
	if _, err := consistenthash.ViewOf(t.Context(), conn); err != nil {
		t.Fatal(err)
	}
	m := &model{policy.Reports()[0]}
	var all []int
	for i := range m.Backends {
		all = append(all, i)
	}
	m.setState(routing.Ready, all...)
	return m
}

// setState gives some backends' connections a state.
func (m *model) setState(state routing.State, backends ...int) {
	for _, i := range backends {
		m.Backends[i].State = m.Fleet.StateOf(i, state)
	}
	var states []routing.State
	for _, b := range m.Backends {
		states = append(states, b.State)
	}
	m.Fleet = new(routing.NewFleet(m.Fleet.Layout, states, routing.FixedLoad{}))
}

// send counts calls with one key, and returns the backend that got them.
func (m *model) send(hash uint32, calls int) *policy.BackendReport {
	d := m.Fleet.DecideHash(m.Fleet.Default, hash, &routing.Call{})
	b := &m.Backends[d.Backend]
	if d.Reason == routing.ReasonOwner {
		b.Recent.Picks.Owner += uint64(calls)
	} else {
		b.Recent.Picks.Failover += uint64(calls)
	}
	return b
}

func (m *model) sendKeys(random *rand.Rand, keys, callsEach int) {
	for range keys {
		m.send(random.Uint32(), callsEach)
	}
	m.DistinctKeys += keys
}

func (m *model) sendHotKey(key string, calls, outOf int) {
	owner := m.send(ring.MD5(key), calls)
	m.HotKeys = append(m.HotKeys, traffic.HotKey{Key: key, Use: traffic.Use{Owner: owner.ID}, Share: float64(calls) / float64(outOf)})
	m.DistinctKeys++
}

// report adds up the backends' picks for the channel, as the policy would.
func (m *model) report() policy.Report {
	r := m.Report
	for _, b := range r.Backends {
		r.Recent.Picks = r.Recent.Picks.Plus(b.Recent.Picks)
		r.Recent.FailedAttempts += b.Recent.Failed.Total()
	}
	return r
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	serving(m.report()).ServeHTTP(w, r)
}

func (m *model) channel() *channel { return newChannel(m.report(), time.Now()) }

func (m *model) diagnose() diagnosis { return newDiagnosis(findAll(m.channel())) }
