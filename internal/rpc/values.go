// Package rpc is what the policy knows of one call: what its context says, its
// key, and the record of its attempts. It names channels and servers by value,
// so a context holds on to no part of a policy.
package rpc

import (
	"context"

	"google.golang.org/grpc/channelz"

	"github.com/grpchash/grpchash/internal/routing"
)

// Values is everything that a context tells the picker. It is one value so that
// a pick searches the context once. It does not change once attached.
type Values struct {
	Key             string // from WithKey
	HasKey, HasArgs bool
	Shard           *routing.Shard // from WithShard
	Aim             *Aim           // the backend that the call names, as with WithBackend
	Record          *Record        // set by the interceptors
	Probe           *Probe         // set if the call only looks for the policy, as ViewOf's does
	Forward         *Forward       // set if a server is passing the call on
	Args            []string       // from WithArguments
}

type valuesKey struct{}

var noValues Values

// ValuesFrom returns the values of ctx, which must not be changed.
func ValuesFrom(ctx context.Context) *Values {
	if v, ok := ctx.Value(valuesKey{}).(*Values); ok {
		return v
	}
	return &noValues
}

// Attach returns ctx with v in place of its values.
func (v *Values) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, valuesKey{}, v)
}

// A Channel names a grpc.ClientConn by the two things that gRPC tells a policy of it.
type Channel struct {
	Target string
	// ID outlasts the channel's idle periods.
	ID channelz.Identifier
	// Instance is the ID of the policy instance that holds this value. It plays no part in telling channels apart.
	Instance uint64
}
