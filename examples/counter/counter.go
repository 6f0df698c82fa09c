package main

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/balancer/node"
	"github.com/grpchash/grpchash/examples/internal/counterpb"
)

// A counter keeps its own users' counts in memory, so that an increment takes one write and no read.
type counter struct {
	counterpb.UnimplementedCounterServer
	node    *node.Node
	address string
	storage counterpb.StorageClient

	mu    sync.Mutex
	users map[string]*user
}

// A user is what the server knows of one user, for as long as it holds that key.
type user struct {
	held context.Context

	mu  sync.Mutex
	row *counterpb.Row // nil until it is loaded
}

// lookUp returns a user that is kept only while the server holds it, which may be not at all.
func (c *counter) lookUp(name string) *user {
	c.mu.Lock()
	defer c.mu.Unlock()
	if u := c.users[name]; u != nil && u.held.Err() == nil {
		return u
	}
	held, release := c.node.Hold(context.Background(), counterpb.Counter_Increment_FullMethodName, name)
	u := &user{held: held}
	c.users[name] = u
	context.AfterFunc(held, func() {
		release()
		c.forget(name, u)
	})
	return u
}

func (c *counter) forget(name string, u *user) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users[name] == u {
		delete(c.users, name)
	}
}

// Increment relies on the version check, and not on the hold, to lose no count. For
// a moment after a change or a failure, another server may be writing the same row.
func (c *counter) Increment(ctx context.Context, request *counterpb.User) (*counterpb.IncrementResponse, error) {
	u := c.lookUp(request.GetName())
	u.mu.Lock()
	defer u.mu.Unlock()
	for {
		var err error
		if u.row == nil {
			if u.row, err = c.storage.Load(ctx, request); err != nil {
				return nil, err
			}
		}
		// After any error the row is nil, and so is loaded again.
		u.row, err = c.storage.Save(ctx, &counterpb.Row{User: request.GetName(), Count: u.row.GetCount() + 1, Version: u.row.GetVersion()})
		if err == nil {
			return &counterpb.IncrementResponse{Count: u.row.GetCount(), Server: c.address}, nil
		} else if status.Code(err) != codes.Aborted {
			return nil, err
		}
	}
}
