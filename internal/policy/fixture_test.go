package policy

import (
	"context"
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/serviceconfig"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/rpc"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/fakechannel"
)

const testPolicy = "policy_under_test"

type testBuilder struct{}

func init() { balancer.Register(testBuilder{}) }

func (testBuilder) Name() string { return testPolicy }

func (testBuilder) Build(cc balancer.ClientConn, opts balancer.BuildOptions) balancer.Balancer {
	return New(testPolicy, cc, opts)
}

func (testBuilder) ParseConfig(text json.RawMessage) (serviceconfig.LoadBalancingConfig, error) {
	return lbconfig.Parse(text)
}

// A fixture is one instance on a synctest clock, whose connections are fakes. The tests
// in interop_test use real ones.
type fixture struct {
	*fakechannel.Channel
	t        *testing.T
	balancer *Balancer
}

func withFixture(t *testing.T, config string, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Channel: fakechannel.New(t, testPolicy, config), t: t}
		instances := liveInstances()
		f.balancer = instances[len(instances)-1]
		defer f.Close()
		test(t, f)
	})
}

func (f *fixture) list(addresses ...string) {
	f.t.Helper()
	testkit.Must(f.t, f.Update(fakechannel.List(addresses...)))
	f.pass(0)
}

// pass lets time pass, and delivers the events of connections until there are no more.
func (f *fixture) pass(d time.Duration) {
	time.Sleep(d)
	for range 20 {
		synctest.Wait()
		f.Settle()
	}
}

// orderOf returns the listed addresses in a key's order.
func (f *fixture) orderOf(key string) (order []string) {
	fleet := f.balancer.ViewState().Fleet()
	for i := range fleet.Order(fleet.Default, nil, fleet.Default.Hash(key)) {
		order = append(order, fleet.IDOf(i))
	}
	return order
}

func withKey(ctx context.Context, key string) context.Context {
	return (&rpc.Values{Key: key, HasKey: true}).Attach(ctx)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
