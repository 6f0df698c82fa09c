package rpc

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A Forward marks a call that a server is passing on. It is routed by its key like
// any other, but it comes back unsent if the server had better serve it itself.
type Forward struct {
	Target, Method string
	// Self is the identity of the server that forwards, or "" if it is not listed.
	Self string

	committed, returned atomic.Bool
	attempt             atomic.Pointer[context.Context]
}

// It is a status error, so that gRPC neither waits nor retries.
var errReturned = status.Error(codes.Canceled, "the call was not forwarded, so the server that has it will serve it")

// IsFor reports false if a pick belongs to another call, which only inherited this
// one's context. A nil Forward is for none.
func (f *Forward) IsFor(channel *Channel, method string) bool {
	return f != nil && f.Method == method && f.Target == channel.Target
}

// Commit says that the server can no longer serve the call itself.
func (f *Forward) Commit() { f.committed.Store(true) }

// Settle is called at each pick. hasNoOther says that the pick found no other backend for the call.
// If so, and the server can still serve the call itself, Settle returns the error that ends it unsent.
func (f *Forward) Settle(attempt context.Context, hasNoOther bool) error {
	f.attempt.Store(&attempt)
	returned := hasNoOther && !f.committed.Load()
	f.returned.Store(returned)
	if returned {
		return errReturned
	}
	return nil
}

// Returned reports whether the latest pick sent the call back. gRPC picks again
// only for a call that is safe to send again, so it is then safe to serve.
func (f *Forward) Returned() bool { return f.returned.Load() }

// Context returns the context of the latest pick, in which gRPC keeps the call's codec.
func (f *Forward) Context() context.Context {
	if attempt := f.attempt.Load(); attempt != nil {
		return *attempt
	}
	return context.Background()
}
