package ringz

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/memnet"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A simulation is a real channel to real servers in a synctest bubble, where it
// can be told exactly whether a call waits. Calls stay open, and so build load.
type simulation struct {
	config  consistenthash.Config
	network memnet.Net
	conn    *grpc.ClientConn
	arrived chan string   // the ID of each server that gets a call
	connect chan struct{} // lets one dial finish
}

func randomConfig(random *rand.Rand) consistenthash.Config {
	bound := func() *consistenthash.BoundedLoad {
		return oneOf(random, nil, &consistenthash.BoundedLoad{Factor: 1, MinInFlight: 1}, &consistenthash.BoundedLoad{Factor: oneOf(random, 1, 1.5), MinInFlight: 1 + random.IntN(2)})
	}
	c := consistenthash.Config{
		Replicas:     oneOf(random, 4, 160),
		Placement:    oneOf(random, "dubbo", "even"),
		KeyHash:      oneOf(random, "md5", "xxhash"),
		OnMissingKey: oneOf(random, "spread", "hash", "fail"),
		Owners:       oneOf(random, 1, 1, 2, 3),
		Zone:         oneOf(random, "", "a", "b"),
		Connect:      oneOf(random, "eager", "eager", "lazy"),
		ConnectGrace: oneOf(random, -1, time.Hour),
		BoundedLoad:  bound(),
	}
	c.Failover = oneOf(random, "next", "next", "none")
	if c.Failover == "next" {
		c.FailoverLimit = oneOf(random, nil, nil, new(0), new(1), new(3))
	}
	for _, name := range []string{"/s.Service/", "/s.Service/Get"} {
		if random.IntN(2) == 0 {
			c.Methods = append(c.Methods, consistenthash.MethodConfig{
				Name: name, Replicas: oneOf(random, 0, 8), KeyHash: oneOf(random, "", "xxhash"), OnMissingKey: oneOf(random, "", "hash"),
				Owners: random.IntN(4), FailoverLimit: oneOf(random, nil, new(0), new(2)), BoundedLoad: bound(),
			})
		}
	}
	return c
}

func newSimulation(t *testing.T, random *rand.Rand) *simulation {
	s := &simulation{config: randomConfig(random), arrived: make(chan string, 1), connect: make(chan struct{})}
	var endpoints []resolver.Endpoint
	dialers := make(map[string]func(context.Context) (net.Conn, error))
	for _, m := range randomFleet(random, 1+random.IntN(8), 3) {
		e := attr.SetZone(endpoint(m, m.ID+":1"), oneOf(random, "", "a", "b", "c"))
		endpoints = append(endpoints, attr.SetStatus(e, oneOf(random, attr.Serving, attr.Serving, attr.Serving, attr.Serving, attr.Joining, attr.Draining, attr.Down)))
		up := s.serve(t, m.ID)
		dialers[m.ID+":1"] = oneOf(random, up, up, up, refuse, hang)
	}
	s.conn, _ = dial(t, "cache", s.config.ServiceConfigJSON(), endpoints, grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		select {
		case <-s.connect:
			return dialers[address](ctx)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}))
	s.finishDials()
	return s
}

func refuse(context.Context) (net.Conn, error) { return nil, errors.New("refused") }

func hang(ctx context.Context) (net.Conn, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func (s *simulation) serve(t *testing.T, id string) func(context.Context) (net.Conn, error) {
	listener := s.network.Listen(t, id)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		s.arrived <- id
		<-stream.Context().Done()
		return nil
	}))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return func(ctx context.Context) (net.Conn, error) { return s.network.Dial(ctx, id) }
}

// finishDials is the only time when states change, so that none does between a
// lookup and its call.
func (s *simulation) finishDials() {
	for {
		synctest.Wait()
		select {
		case s.connect <- struct{}{}:
		default:
			return
		}
	}
}

// call returns what became of a call, and the server that it reached.
func (s *simulation) call(t *testing.T, key, method string) (outcome, consistenthash.Route) {
	ctx, cancel := context.WithCancel(consistenthash.WithKey(t.Context(), key))
	t.Cleanup(cancel)
	var route consistenthash.Route
	opened := make(chan error, 1)
	go func() {
		_, err := s.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method, consistenthash.ReportRoute(&route))
		opened <- err
	}()
	synctest.Wait()
	if len(opened) == 0 {
		cancel()
		synctest.Wait()
		return outcomeWait, route
	}
	if <-opened != nil {
		return outcomeFail, route
	}
	if reached := <-s.arrived; reached != route.Backend {
		t.Fatalf("the call reached %s, and reports %+v", reached, route)
	}
	if route.Owner == "" {
		return outcomeSpread, route
	}
	return outcome(route.Reason.String()), route
}

func (s *simulation) wantViewToAgree(t *testing.T, l *lookup, key, method string) {
	view, err := consistenthash.ViewOf(t.Context(), s.conn)
	testkit.Must(t, err)
	view = view.ForMethod(method)
	order, shown := texts(slices.Collect(view.Order(key))), slices.Concat(l.Owners, l.Successors)
	if !slices.Equal(texts(view.Owners(key)), l.Owners) || !slices.Equal(order[:len(shown)], shown) {
		t.Errorf("the view has owners %v and order %v, and the page %+v", view.Owners(key), order, l)
	}
	if !slices.Equal(texts(view.NextOwners(key)), l.NextOwners) {
		t.Errorf("the view has the next owners %v, and the page %+v", view.NextOwners(key), l)
	}
	if err := view.Err(key); (err != nil) != (l.Outcome == outcomeFail) {
		t.Errorf("the view's error is %v, and the page has %+v", err, l)
	}
	// A view sets load aside, and takes an idle backend to be ready.
	if l.Backend == "" || consistenthash.Snapshots()[0].InFlight > 0 || len(idleBackends()) > 0 {
		return
	}
	if route := view.Route(key); text(route.Backend) != l.Backend {
		t.Errorf("the view's route is %+v, and the page has %+v", route, l)
	}
}

func (s *simulation) wantCallToAgree(t *testing.T, l *lookup, key, method string) consistenthash.Route {
	wasIdle := slices.Contains(idleBackends(), l.Backend)
	got, route := s.call(t, key, method)
	if wasIdle && slices.Contains(idleBackends(), l.Backend) {
		t.Errorf("the call did not dial, and the page has %+v", l)
	}
	if wasIdle && s.config.ConnectGrace < 0 {
		return route // Its wait ended at once, and it was picked again.
	}
	wentByKey := route.Backend != "" && got != outcomeSpread
	// An empty key that is hashed has the reason no_key, wherever it goes.
	sameOutcome := got == l.Outcome || wentByKey && key == "" && l.Outcome != outcomeWait
	if !sameOutcome || wentByKey && (text(route.Owner) != l.Owner || !slices.Contains(l.Backends, text(route.Backend))) {
		t.Errorf("the call had the outcome %s and took %+v, and the page has %+v", got, route, l)
	}
	return route
}

func idleBackends() (ids []text) {
	for _, b := range consistenthash.Snapshots()[0].Backends {
		if b.State == connectivity.Idle {
			ids = append(ids, text(b.ID))
		}
	}
	return ids
}

func TestPageViewAndPickAgree(t *testing.T) {
	seen := make(map[string]int)
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			s := newSimulation(t, random)
			for range 20 {
				key := oneOf(random, "", "hot", "hot", distinctKeys(random.IntN(1000)), distinctKeys(random.IntN(1000)))
				method := oneOf(random, "/s.Service/Get", "/s.Service/Put", "/t.Other/Get")
				l := getLookup(t, key, method)
				s.wantViewToAgree(t, l, key, method)

				route := s.wantCallToAgree(t, l, key, method)
				if t.Failed() {
					t.Fatalf("seed %d, key %q, method %s, %s", seed, key, method, s.config.ServiceConfigJSON())
				}
				seen[string(l.Outcome)]++
				if len(l.Backends) > 1 && text(route.Backend) != l.Backend {
					seen["another owner"]++
				}
				s.finishDials()
			}
		})
	}
	if got := strings.Join(slices.Sorted(maps.Keys(seen)), ", "); got != "another owner, fail, failover, overflow, owner, spread, wait" {
		t.Errorf("the fleets gave only %v", seen)
	}
	t.Log(seen)
}
