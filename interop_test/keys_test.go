package interop

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/ringmodel"
)

func TestKeySources(t *testing.T) {
	servers := testkit.StartServers(t, 5)
	model := modelOf(servers...)
	args := testkit.WithArgs(t.Context(), "tenantA", "42")
	headers := metadata.AppendToOutgoingContext(t.Context(), "tenant", "tenantA", "tenant", "second", "user", "42")
	for name, tc := range map[string]struct {
		config string
		ctx    context.Context
		key    string
	}{
		"default":            {`{}`, args, "tenantA"},
		"second argument":    {`{"arguments":[1]}`, args, "42"},
		"reversed":           {`{"arguments":[1,0]}`, args, "42tenantA"},
		"many parts":         {`{"arguments":[1,1,1,1,1,1,1,1,1,1]}`, args, "42424242424242424242"},
		"another header":     {`{"header":"User"}`, headers, "42"},
		"ring_hash's header": {`{"requestHashHeader":"User"}`, headers, "42"},
		"all of its values":  {`{"requestHashHeader":"Tenant"}`, headers, "tenantA,second"},
		"argument headers":   {`{"argumentHeaders":["tenant","absent","user"]}`, headers, "tenantA42"},
		"one of them":        {`{"argumentHeaders":["tenant","user"],"arguments":[1]}`, headers, "42"},
		"indices header":     {`{"indicesHeader":"i"}`, metadata.AppendToOutgoingContext(args, "i", "1, 0"), "42tenantA"},
		"no indices header":  {`{"indicesHeader":"i"}`, args, "tenantA"},
		"indices header off": {`{}`, metadata.AppendToOutgoingContext(args, "i", "1"), "tenantA"},
		"WithArguments":      {`{"arguments":[1]}`, consistenthash.WithArguments(args, "a", "b"), "b"},
		"WithKey":            {`{"arguments":[1]}`, consistenthash.WithKey(consistenthash.WithArguments(args, "a", "b"), "\x00é"), "\x00é"},
		"the later wins":     {`{"arguments":[1]}`, consistenthash.WithArguments(consistenthash.WithKey(args, "k"), "a", "b"), "b"},
		"for the method":     {`{"methods":[{"name":"/grpc.testing.TestService/UnaryCall","arguments":[1]}]}`, args, "42"},
		"for another method": {`{"methods":[{"name":"/grpc.testing.TestService/EmptyCall","arguments":[1]}]}`, args, "tenantA"},
	} {
		t.Run(name, func(t *testing.T) {
			var route consistenthash.Route
			got := dial(t, tc.config, testkit.EndpointsOf(servers...), consistenthash.DialOptions()...).mustCall(tc.ctx, consistenthash.ReportRoute(&route))
			owner := model.Owner(tc.key)
			if want := (consistenthash.Route{Key: tc.key, Owner: owner, Backend: owner, Reason: consistenthash.ReasonOwner}); route != want || got != owner {
				t.Errorf("reached %s by %+v, want %+v", got, route, want)
			}
			if got := dial(t, tc.config, testkit.EndpointsOf(servers...)).mustCall(tc.ctx); got != owner {
				t.Errorf("without DialOptions it reached %s, want %s", got, owner)
			}
		})
	}
}

func TestKeyFromTheContextIsNotSent(t *testing.T) {
	server, seen := testkit.StartServer(t), make(chan metadata.MD, 2)
	server.OnCall(func(ctx context.Context) error { md, _ := metadata.FromIncomingContext(ctx); seen <- md; return nil })
	c := dial(t, `{}`, testkit.EndpointsOf(server))
	c.mustCall(t.Context())
	c.mustCall(consistenthash.WithArguments(consistenthash.WithKey(t.Context(), "secret"), "secret"))
	if without, with := <-seen, <-seen; len(with) != len(without) {
		t.Errorf("the server saw %v", with)
	}
}

func TestOneKeyReachesOneBackendOnEveryKindOfMethod(t *testing.T) {
	c := dial(t, `{}`, testkit.EndpointsOf(testkit.StartServers(t, 5)...))
	service := testpb.NewTestServiceClient(c)
	for _, key := range sampleKeys[:20] {
		ctx := testkit.WithArgs(t.Context(), key)
		want := c.mustCall(ctx)
		other, err := service.CacheableUnaryCall(ctx, &testpb.SimpleRequest{})
		testkit.Must(t, err)
		if got := [3]string{other.ServerId, c.openStream(ctx, nil), c.openDuplex(ctx)}; got != [3]string{want, want, want} {
			t.Errorf("%q reached %s and %q", key, want, got)
		}
	}
}

func TestXXHashAndMethodRings(t *testing.T) {
	s := testkit.StartServers(t, 2)
	c := dial(t, `{"methods":[{"name":"/grpc.testing.TestService/","replicas":8,"keyHash":"xxhash"}]}`, testkit.EndpointsOf(s...))
	model := ringmodel.New(map[string]int{s[0].Addr: 1, s[1].Addr: 1}, 8)
	for key, got := range c.routes() {
		if want := model.OwnerOfHash(ring.XXHash(key)); got != want {
			t.Fatalf("%q reached %s, want %s", key, got, want)
		}
	}
}

func TestMissingAndEmptyKeys(t *testing.T) {
	servers := testkit.StartServers(t, 4)
	keyless := []context.Context{
		t.Context(),
		testkit.WithArgs(t.Context(), "", "unused"),
		consistenthash.WithKey(testkit.WithArgs(t.Context(), "unused"), ""),
		consistenthash.WithArguments(t.Context()),
	}
	reached := func(c *client, calls int) map[string]int {
		counts := map[string]int{}
		for i := range calls {
			counts[c.mustCall(keyless[i%len(keyless)])]++
		}
		if got, want := c.picks(), (consistenthash.Picks{NoKey: uint64(calls)}); got != want {
			t.Errorf("picks = %+v, want %+v", got, want)
		}
		return counts
	}

	t.Run("hash", func(t *testing.T) {
		counts := reached(dial(t, `{"onMissingKey":"hash"}`, testkit.EndpointsOf(servers...)), 20)
		if counts[modelOf(servers...).Owner("")] != 20 {
			t.Errorf("calls reached %v, want the owner of the empty key", counts)
		}
	})
	t.Run("fail", func(t *testing.T) {
		c := dial(t, `{"onMissingKey":"fail"}`, testkit.EndpointsOf(servers...))
		for _, ctx := range keyless {
			_, err := testkit.Call(ctx, c.ClientConn, grpc.WaitForReady(true))
			wantError(t, err, codes.Internal, "no key", `header "x-hash-arg"`)
		}
		if got := c.snapshot().FailedPicks; got != (consistenthash.FailedPicks{MissingKey: 4}) {
			t.Errorf("failed picks = %+v", got)
		}
	})
	t.Run("spread by weight over ready backends, whatever the ring", func(t *testing.T) {
		list := testkit.EndpointsOf(servers...)
		list[0] = weighted(list[0], 2)
		servers[3].Kill()
		counts := reached(dialWith(t, serviceConfig(`{"replicas":4}`, 1), list).awaitReady(3), 800)
		for i, want := range []int{400, 200, 200, 0} {
			// Over five standard deviations.
			if got := counts[servers[i].Addr]; got < want-80 || got > want+80 {
				t.Errorf("server %d got %d calls, want about %d", i, got, want)
			}
		}
	})
}

func TestMalformedIndicesHeaderFailsThatCall(t *testing.T) {
	c := dial(t, `{"indicesHeader":"x-indices"}`, testkit.EndpointsOf(testkit.StartServer(t)))
	for want, values := range map[string][]string{
		`header "x-indices" is "0;1"; want argument indices`: {"0;1"},
		`is "99999999999"`: {"99999999999"},
		"several values":   {"0", "1"},
	} {
		_, err := testkit.Call(metadata.NewOutgoingContext(t.Context(), metadata.MD{"x-indices": values}), c.ClientConn)
		wantError(t, err, codes.Internal, want)
	}
	c.mustCall(testkit.WithArgs(t.Context(), "key"))
	if got := c.snapshot().FailedPicks.BadKey; got != 3 {
		t.Errorf("%d bad keys are counted, want 3", got)
	}
}

func init() { balancer.Register(consistenthash.NewBuilder("other_name")) }

func TestOtherWaysToSelectThePolicy(t *testing.T) {
	servers := testkit.StartServers(t, 3)
	for _, config := range []string{`{"loadBalancingConfig":[{"other_name":{}}]}`, `{"loadBalancingPolicy":"consistent_hash"}`} {
		dialWith(t, config, testkit.EndpointsOf(servers...)).awaitReady(3).wantOwners(modelOf(servers...))
	}
}
