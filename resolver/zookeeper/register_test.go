package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/zktest"
)

func register(t *testing.T, target string, p Provider, options ...Option) *Registration {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	registration, err := Register(ctx, target, p, options...)
	testkit.Must(t, err)
	t.Cleanup(registration.Close)
	return registration
}

// awaitNewOwner waits for the one provider node to belong to a session other than old.
func awaitNewOwner(t *testing.T, registry zktest.Client, old int64) (path string, owner int64) {
	t.Helper()
	testkit.Eventually(t, "the provider's node", func() error {
		names, _, err := registry.Children(providersAt)
		if err != nil || len(names) != 1 {
			return errors.Join(err, fmt.Errorf("the providers are %q", names))
		}
		path = providersAt + "/" + names[0]
		_, stat, err := registry.Get(path)
		if err != nil {
			return err
		}
		if owner = stat.EphemeralOwner; owner == old || owner == 0 {
			return fmt.Errorf("its owner is %d", owner)
		}
		return nil
	})
	return path, owner
}

func TestRegisteredServersAreCalledUntilClosed(t *testing.T) {
	t.Parallel()
	server := zktest.Start(t)
	target := targetAt(server.Addr, "group=blue&version=1.0.0&root=/a/b")
	settings := map[string]string{"hash.nodes": "8", "sayHello.hash.arguments": "1"}
	first := register(t, target, Provider{Address: a, Parameters: settings})
	register(t, target, Provider{Address: "[2001:db8::1]:20051", Parameters: settings})
	client := startFleet(t, a, "[2001:db8::1]:20051").dial(t, target, `{}`)
	client.awaitRoutes(hashing{"SayHello", 8, []int{1}}, a, "[2001:db8::1]:20051")

	first.Close()
	client.awaitBackends("[2001:db8::1]:20051")
}

func TestRegistrationSurvives(t *testing.T) {
	t.Parallel()
	server := zktest.Start(t)
	registry := server.Connect(t)
	network := startProxy(t, server.Addr)

	t.Run("a lost connection, unseen by clients", func(t *testing.T) {
		register(t, targetAt(network.addr, ""), Provider{Address: a})
		path, owner := awaitNewOwner(t, registry, 0)
		network.reset()
		testkit.Eventually(t, "a new session to own the node", func() error {
			_, stat, err := registry.Get(path)
			testkit.Must(t, err)
			if stat.EphemeralOwner == owner {
				return errors.New("the old one has it")
			}
			return nil
		})
	})

	register(t, targetAt(network.addr, ""), Provider{Address: a}, WithSessionTimeout(2*time.Second))
	path, owner := awaitNewOwner(t, registry, 0)

	t.Run("session expiry", func(t *testing.T) {
		network.silent.Store(true)
		testkit.Eventually(t, "the session to expire", func() error {
			if _, _, err := registry.Get(path); !errors.Is(err, zk.ErrNoNode) {
				return errors.Join(err, errors.New("the node is not gone"))
			}
			return nil
		})
		network.silent.Store(false)
		network.reset()
		awaitNewOwner(t, registry, owner)
	})
	t.Run("deletion", func(t *testing.T) {
		registry.Remove(path)
		awaitNewOwner(t, registry, 0)
	})
	registry.Close()
	server.Wipe(t)
	server.Restart(t)
	t.Run("lost data", func(t *testing.T) { awaitNewOwner(t, server.Connect(t), 0) })
}

func TestCloseRemovesTheNodeOfALostSession(t *testing.T) {
	t.Parallel()
	server := zktest.Start(t)
	registry := server.Connect(t)
	for _, silent := range []bool{false, true} {
		network := startProxy(t, server.Addr)
		spare := startProxy(t, server.Addr)
		spare.refusing.Store(true)
		registration := register(t, targetAt(network.addr+","+spare.addr, ""), Provider{Address: a}, WithSessionTimeout(time.Minute))
		path, _ := awaitNewOwner(t, registry, 0)
		if silent {
			network.silent.Store(true)
		} else {
			// As when the servers restart: several tries fail, so the next is a while off.
			network.refusing.Store(true)
			tries := network.accepted.Load() + 4
			network.reset()
			testkit.Eventually(t, "the registration backing off", func() error {
				if n := network.accepted.Load(); n < tries {
					return fmt.Errorf("it has made %d connections", n)
				}
				return nil
			})
		}
		spare.refusing.Store(false)
		registration.Close()
		if _, _, err := registry.Get(path); !errors.Is(err, zk.ErrNoNode) {
			t.Fatalf("with silent=%v, reading the node after Close gave %v, want %v", silent, err, zk.ErrNoNode)
		}
	}
}

func TestRegisterGivesUpWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	silent := testkit.Listen(t, "127.0.0.1:0").Addr().String()
	if _, err := Register(ctx, targetAt(silent, ""), Provider{Address: a}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Register: %v, want %v", err, context.DeadlineExceeded)
	}
}

func TestNodePathsAreDubbos(t *testing.T) {
	for _, n := range dump(t, providersAt+"/tri") {
		java := parseProviders([]string{strings.TrimPrefix(n.Path, providersAt+"/")}, nil)[0]
		target, err := parseTarget(targetAt("zk", "group="+java.Params["group"]+"&version="+java.Params["version"]))
		testkit.Must(t, err)
		var milliseconds int64
		_, err = fmt.Sscan(java.Params["timestamp"], &milliseconds)
		testkit.Must(t, err)
		for _, key := range []string{"interface", "group", "version", "side", "dynamic", "timestamp"} {
			delete(java.Params, key)
		}
		got, err := Provider{java.Address, java.Params}.nodePath(target, time.UnixMilli(milliseconds))
		if err != nil || got != n.Path {
			t.Errorf("got %q, %v\nwant %q", got, err, n.Path)
		}
	}
}

func TestRegisterRefuses(t *testing.T) {
	silent := testkit.Listen(t, "127.0.0.1:0").Addr().String()
	with := func(key, value string) Provider { return Provider{a, map[string]string{key: value}} }
	for _, tc := range []struct {
		query    string
		provider Provider
		want     string
	}{
		{"", Provider{}, "not host:port"},
		{"", Provider{Address: "[::]:50051"}, "names no host"},
		{"", Provider{Address: "0.0.0.0:50051"}, "names no host"},
		{"group=*", Provider{Address: a}, "one group and one version"},
		{"version=1,2", Provider{Address: a}, "one group and one version"},
		{"group=a%26b", Provider{Address: a}, "no '&'"},
		{"colour=red", Provider{Address: a}, `"colour"`},
		{"", with("group", "blue"), "set by Register"},
		{"tag=gray", with("dubbo.tag", "red"), "set by Register"},
		{"", with("owner", "me&enabled=false"), "no '&'"},
		{"", with("", "x"), "needs a name"},
		{"", with("hash.nodes", "3"), "want 4 to 65536"},
		{"", with("sayHello.hash.arguments", "first"), "want argument indices"},
		{"", with("owner", strings.Repeat("x", maxPathLength)), "the limit is"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		_, err := Register(ctx, targetAt(silent, tc.query), tc.provider)
		cancel()
		if problem := testkit.ContainsAll(fmt.Sprint(err), tc.want); problem != nil {
			t.Error(problem)
		}
	}
}
