package interop

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// Faults, lists and configs change at random under calls. No order of them may
// leave a connection stuck, or a goroutine behind.
func TestEveryKeyComesHomeAfterAnyMixOfFaults(t *testing.T) {
	// None turns the watchdog off, since a connection made then is never watched.
	configs := []string{`{}`, lazyConfig, `{"silenceTimeout":"50s","redialInterval":"0s"}`, `{"silenceTimeout":"60ms","redialInterval":"50ms"}`}
	// A server that is stopped waits for its handshakes, which a freeze holds up.
	briefHandshakes := grpc.ConnectionTimeout(100 * time.Millisecond)
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			// More than 20, so that redials are paced and a lazy channel leaves some idle.
			withFaults(t, 24, func(t *testing.T, f *faultyFleet) {
				random := rand.New(rand.NewPCG(seed, 0))
				c := f.open(defaults)
				configure := func(config string, servers []*testkit.Server) {
					cc := c.resolver.CC()
					state := resolver.State{Endpoints: testkit.EndpointsOf(servers...), ServiceConfig: cc.ParseServiceConfig(testkit.ServiceConfig(config))}
					testkit.Must(t, cc.UpdateState(state))
				}
				restart := func(i int) {
					f.servers[i].Kill()
					f.servers[i] = f.Serve(t, f.servers[i].Addr, briefHandshakes)
				}
				thaws := map[int]func(){}
				for range 80 {
					i := random.IntN(len(f.servers))
					switch random.IntN(8) {
					case 0, 1:
						if thaws[i] == nil {
							thaws[i] = f.Freeze(f.servers[i].Addr)
						} else {
							thaws[i]()
							delete(thaws, i)
						}
					case 2:
						f.Forget(f.servers[i].Addr)
					case 3:
						for _, server := range f.servers[i/4:] {
							server.Kill()
						}
					case 4, 5:
						for j := range i + 1 {
							restart(j)
						}
					default:
						configure(configs[random.IntN(len(configs))], f.servers[i/2:])
					}
					f.offer(c, workload{perSecond: 100, lasts: 30 * time.Millisecond, deadline: 10 * time.Millisecond, keys: sampleKeys[i*4:]})
					time.Sleep(time.Duration(random.IntN(3)) * time.Duration(random.IntN(500)) * time.Millisecond)
				}

				configure(configs[seed%2], f.servers)
				for _, thaw := range thaws {
					thaw()
				}
				for i := range f.servers {
					restart(i)
				}
				// A forgotten connection hears of no restart, so each backend needs a call.
				for range 2 {
					for _, server := range f.servers {
						_, _ = callWithin(consistenthash.WithBackend(t.Context(), server.Addr), c.ClientConn, time.Second)
					}
					pass(2 * time.Minute)
				}
				c.wantState(connectivity.Ready)
				c.wantOwners(modelOf(f.servers...))
				for _, b := range c.snapshot().Backends {
					if b.State != connectivity.Ready {
						t.Errorf("the backend is %+v", b)
					}
				}
			}, briefHandshakes)
		})
	}
}
