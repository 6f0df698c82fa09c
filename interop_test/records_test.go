package interop

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

func TestCallOptionsSayThatTheyNeedDialOptions(t *testing.T) {
	c := dial(t, `{}`, testkit.EndpointsOf(testkit.StartServer(t)))
	_, err := c.call("key", consistenthash.ReportRoute(new(consistenthash.Route)))
	wantError(t, err, codes.Internal, "ReportRoute needs consistenthash.DialOptions()")
	_, err = testpb.NewTestServiceClient(c).FullDuplexCall(t.Context(), consistenthash.OnMove(func(consistenthash.Route) {}))
	wantError(t, err, codes.Internal, "OnMove needs consistenthash.DialOptions()")
}

type emptyCredentials struct{}

func (emptyCredentials) RequireTransportSecurity() bool { return false }
func (emptyCredentials) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return nil, nil
}

// The doc comments of ReportRoute and OnMove state this limit.
func TestOnlyLaterCredentialsReplaceTheCheckForDialOptions(t *testing.T) {
	list, credentials := testkit.EndpointsOf(testkit.StartServer(t)), grpc.PerRPCCredentials(emptyCredentials{})
	var route consistenthash.Route
	c := dial(t, `{}`, list, grpc.WithPerRPCCredentials(emptyCredentials{}))
	_, err := c.call("key", credentials, consistenthash.ReportRoute(&route))
	wantError(t, err, codes.Internal, "ReportRoute needs")
	if _, err := c.call("key", consistenthash.ReportRoute(&route), credentials); err != nil || route.Key != "" {
		t.Errorf("without DialOptions: %+v, %v", route, err)
	}
	c = dial(t, `{}`, list, consistenthash.DialOptions()...)
	if _, err := c.call("key", consistenthash.ReportRoute(&route), credentials); err != nil || route.Key != "key" {
		t.Errorf("with DialOptions: %+v, %v", route, err)
	}
}

func TestCallRecordBelongsToItsOwnChannel(t *testing.T) {
	for name, tc := range map[string]struct{ sameTarget, mirrorFirst bool }{
		"another target, mirrored first": {mirrorFirst: true},
		"another target":                 {},
		"the same target":                {sameTarget: true},
	} {
		t.Run(name, func(t *testing.T) {
			own, other := testkit.StartServer(t), testkit.StartServer(t)
			var second *grpc.ClientConn
			mirror := func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				copyCall := func() {
					if server, err := testkit.Call(ctx, second); server != other.Addr {
						t.Errorf("the copy reached %q: %v", server, err)
					}
				}
				if tc.mirrorFirst {
					copyCall()
				} else {
					defer copyCall()
				}
				return invoke(ctx, method, request, reply, cc, opts...)
			}
			first := dial(t, `{}`, testkit.EndpointsOf(own), append(consistenthash.DialOptions(), grpc.WithChainUnaryInterceptor(mirror))...)
			target, r := "test:///second", manual.NewBuilderWithScheme("test")
			if tc.sameTarget {
				target = first.Target()
			}
			r.InitialState(resolver.State{Endpoints: testkit.EndpointsOf(other)})
			second = testkit.Dial(t, target, serviceConfig(`{}`, 1), grpc.WithResolvers(r))

			var route consistenthash.Route
			if _, err := first.call("key", consistenthash.ReportRoute(&route)); err != nil || route.Backend != own.Addr {
				t.Errorf("route = %+v, %v; want backend %s", route, err, own.Addr)
			}
		})
	}
}

func TestWarningOfDialOptionsGoesWithRetryElsewhere(t *testing.T) {
	list := testkit.EndpointsOf(testkit.StartServer(t))
	c := dial(t, `{"retryElsewhere":true}`, list)
	warned := func() bool {
		c.mustCall(t.Context())
		return slices.ContainsFunc(c.snapshot().Warnings, func(w string) bool { return strings.Contains(w, "DialOptions") })
	}
	if !warned() {
		t.Fatal("there is no warning")
	}
	if err := c.reconfigure(`{}`, list); err != nil || warned() {
		t.Errorf("got %v and the warnings %q", err, c.snapshot().Warnings)
	}
}

func TestViewOfAmongOtherStreamInterceptors(t *testing.T) {
	list := testkit.EndpointsOf(testkit.StartServer(t))
	viewBehind := func(check func(context.Context, *grpc.StreamDesc, *grpc.ClientConn) error) error {
		before := grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			if err := check(ctx, desc, cc); err != nil {
				return nil, err
			}
			return open(ctx, desc, cc, method, opts...)
		})
		_, err := consistenthash.ViewOf(t.Context(), dial(t, `{}`, list, append([]grpc.DialOption{before}, consistenthash.DialOptions()...)...).ClientConn)
		return err
	}
	// Retrying interceptors refuse client streams.
	if err := viewBehind(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn) error {
		if _, err := consistenthash.ViewOf(ctx, cc); err == nil || desc.ClientStreams {
			return errors.New("want a server stream, and no recursion")
		}
		return nil
	}); err != nil {
		t.Error(err)
	}
	err := viewBehind(func(context.Context, *grpc.StreamDesc, *grpc.ClientConn) error { return errors.New("no token") })
	wantError(t, err, codes.FailedPrecondition, "an interceptor", "no token")
}

func TestRetryingInterceptorIsSteeredOnlyAfterOurs(t *testing.T) {
	servers := inRingOrder(t, "key", testkit.StartServers(t, 2))
	refuse(servers, 1)
	twice := grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if invoke(ctx, method, request, reply, cc, opts...) == nil {
			return nil
		}
		return invoke(ctx, method, request, reply, cc, opts...)
	})
	const config = `{"retryElsewhere":true}`
	_, err := dial(t, config, testkit.EndpointsOf(servers...), append([]grpc.DialOption{twice}, consistenthash.DialOptions()...)...).call("key")
	wantError(t, err, codes.Unavailable)
	if got, err := dial(t, config, testkit.EndpointsOf(servers...), append(consistenthash.DialOptions(), twice)...).call("key"); got != servers[1].Addr {
		t.Errorf("after ours, the second try reached %q: %v", got, err)
	}
}
