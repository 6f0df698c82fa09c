// Package dubbo compares this library with a live Apache Dubbo: the providers
// and consumers of the Maven project in peer, registered in a real ZooKeeper.
package dubbo

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/dubbotest"
	"github.com/grpchash/grpchash/internal/testkit/zktest"
	"github.com/grpchash/grpchash/resolver/zookeeper"
)

func TestLiveDubbo(t *testing.T) {
	zktest.Require(t)
	dubbotest.Isolate(t, "peer", func(t *testing.T) {
		// The JVMs come first, to start while ZooKeeper does.
		shared := world{providers: dubbotest.StartJVM(t), consumers: dubbotest.StartJVM(t), zookeeper: zktest.Start(t)}
		for i, scenario := range []struct {
			name string
			run  func(world)
		}{
			{"defaults", testDefaults},
			{"hash settings", testHashSettings},
			{"group and version", testGroupAndVersion},
			{"register modes", testRegisterModes},
			{"tags", testTags},
			{"rules", testRules},
			{"protocols", testProtocols},
			{"migration", testMigration},
			{"tokens", testTokens},
			{"registry parameters", testRegistryParameters},
			{"Go providers", testGoProviders},
			{"dubbo-go method settings", testDubboGoMethodSettings},
			{"idle pings", testIdlePings},
			{"kinds of call", testKindsOfCall},
			{"failure recipe", testFailureRecipe},
			{"watchdog", testWatchdog},
		} {
			t.Run(scenario.name, func(t *testing.T) {
				w := shared
				w.t = t
				if i > 0 {
					w.root = fmt.Sprint("scenario-", i)
				}
				scenario.run(w)
			})
		}
	})
}

// A world is one scenario's part of the registry, and the processes that all share.
type world struct {
	t                    *testing.T
	providers, consumers *dubbotest.JVM
	zookeeper            *zktest.Server
	root                 string // empty for Dubbo's default
}

// The settings of Java's two sides.
type (
	provider = dubbotest.ProviderSettings
	consumer = dubbotest.ConsumerSettings
)

// run runs a subtest that has a part of the registry to itself.
func (w world) run(name string, test func(world)) {
	w.t.Run(name, func(t *testing.T) {
		w.t, w.root = t, w.root+"-"+strings.ReplaceAll(name, " ", "-")
		test(w)
	})
}

// registry returns the registry's address as Dubbo takes it. Sessions are
// short, so that a killed provider soon goes.
func (w world) registry() string {
	address := "zookeeper://" + w.zookeeper.Addr + "?session=10000"
	if w.root != "" {
		address += "&group=" + w.root
	}
	return address
}

func (w world) target(query string) string {
	return "zookeeper://" + w.zookeeper.Addr + "/" + dubbotest.Service + "?root=" + w.root + "&" + query
}

func (w world) provide(n int, settings provider) []string {
	w.t.Helper()
	settings.Registry = w.registry()
	return w.providers.ProvideMany(w.t, n, settings)
}

func (w world) java(settings consumer) dubbotest.Caller {
	w.t.Helper()
	settings.Registry = w.registry()
	return w.consumers.Consume(w.t, settings)
}

func (w world) dial(query string) *grpc.ClientConn {
	w.t.Helper()
	return testkit.Dial(w.t, w.target(query), testkit.ServiceConfig(`{}`), zookeeper.DialOptions()...)
}

func (w world) golang(query string) dubbotest.Caller {
	w.t.Helper()
	return dubbotest.Channel(w.t, w.dial(query))
}

// golangWith returns a channel that has a config of its own.
func (w world) golangWith(config string) dubbotest.Caller {
	w.t.Helper()
	return dubbotest.Channel(w.t, testkit.Dial(w.t, w.target(""), testkit.ServiceConfig(config)))
}

// agree compares a new Java consumer with a new channel.
func (w world) agree(settings consumer, query string, providers ...string) {
	w.t.Helper()
	dubbotest.Agree(w.t, w.java(settings), w.golang(query), dubbotest.Get, providers...)
}

// awaitWarning waits for the snapshot of conn to have warnings with all the texts.
func (w world) awaitWarning(conn *grpc.ClientConn, texts ...string) {
	w.t.Helper()
	testkit.Eventually(w.t, "a warning", func() error {
		var warnings []string
		for _, snapshot := range consistenthash.Snapshots() {
			if snapshot.Target == conn.Target() {
				warnings = append(warnings, snapshot.Warnings...)
			}
		}
		return testkit.ContainsAll(strings.Join(warnings, "\n"), texts...)
	})
}
