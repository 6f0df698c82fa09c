package consistenthash

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/internal/lbconfig"
	"github.com/grpchash/grpchash/internal/policy"
)

// ViewOf tells where conn sends keys now: who owns a key, which backends there are,
// and which of them are ready. A client uses it to group or aim its calls. It is cheap
// while nothing changes, so call it for each request rather than keep a view. A view
// cannot tell a server whether a key is its own; package node does that.
//
// The view has the settings of the config's top level; see [ViewOfMethod]. ViewOf
// wakes an idle channel, counts as use of it, and waits for the resolver's first
// list until ctx ends. Its errors are status errors.
//
// # The probe
//
// gRPC has no link from a channel to its policy. So ViewOf finds the policy with a
// probe: a stream to "/grpchash.View/Find", which the policy ends with CANCELLED
// before it reaches a server. Stream interceptors and stats handlers see the probe,
// and ViewOf fails if they call it from there.
//
// It probes once for each instance of the policy, and then at most every 30 s, if the
// channel has made no calls or nobody has asked for a minute. So if a parent leaves
// a ready instance for another policy, ViewOf can take a minute to say so. On an xds
// target, and under a parent that runs several instances, it probes each time.
//
// If an interceptor or an injected fault ends the probe, ViewOf tries up to five
// times. If they all end so, it uses the instance that it found in the last minute,
// provided that the channel has no other and, on an xds target, the headers are the same.
func ViewOf(ctx context.Context, conn *grpc.ClientConn) (*View, error) {
	view, _, err := findView(ctx, conn, "")
	return view, err
}

// ViewOfMethod is [ViewOf] for the calls of one method, such as "/pkg.Service/Method".
// It has that method's settings, and on an xds target it follows the method's
// route, by probing with that method's name.
//
// Like such a call, it fails with UNAVAILABLE if the resolver fails before its
// first list, unless the service config makes the method wait for ready. It also
// fails under a parent that gives each call to any of its children, as
// weighted_target does, since no view is true there.
func ViewOfMethod(ctx context.Context, conn *grpc.ClientConn, fullMethod string) (*View, error) {
	if err := lbconfig.CheckMethodName(fullMethod); err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "consistenthash: the method is %.80q; %v", fullMethod, err)
	}
	view, instance, err := findView(ctx, conn, fullMethod)
	if err != nil {
		return nil, err
	}
	if instance.IsSplit() {
		return nil, status.Error(codes.FailedPrecondition, "consistenthash: "+policy.SplitWarning)
	}
	return view.ForMethod(fullMethod), nil
}

func findView(ctx context.Context, conn *grpc.ClientConn, fullMethod string) (*View, *policy.Balancer, error) {
	if conn == nil {
		return nil, nil, status.Error(codes.InvalidArgument, "consistenthash.ViewOf: the channel is nil")
	}
	// If the instance closes meanwhile, another takes its place, or the next probe says why not.
	for {
		found, err := findInstance(ctx, conn, fullMethod)
		if err != nil {
			return nil, nil, err
		}
		if found == nil {
			continue
		}
		if view := found.view(); view != nil {
			return view, found.instance, nil
		}
	}
}
