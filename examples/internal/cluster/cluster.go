// Package cluster runs nodes that are each other's clients, on loopback, and plays
// their operator.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
	"github.com/grpchash/grpchash/resolver/attr"
)

const (
	// Owners is the number of nodes that hold each key.
	Owners = 3
	// Majority is enough of them for any two quorums to meet.
	Majority = Owners/2 + 1
)

// A Cluster is nodes, which are known by their numbers, and their list of members.
type Cluster struct {
	// Serve makes the service of a new node.
	Serve func(*Replica) cachepb.PeerServer
	// SkipHandOver leaves out the copying, to show what that costs.
	SkipHandOver bool
	// Zones take the nodes in turn.
	Zones []string

	members map[string]resolver.Endpoint
	running map[string]*process
	calls   sync.RWMutex  // read-locked for each call of the load
	ended   chan struct{} // signals that such a call has ended; nil while there is no load
}

type process struct {
	*Replica
	resolver *manual.Resolver // stands in for a file, DNS or a registry
	server   *grpc.Server
}

// Name returns a node's identity, by which it gets the same keys on any port.
func Name(node int) string { return fmt.Sprint("node-", node) }

// Node returns a node that is running.
func (c *Cluster) Node(node int) *Replica { return c.running[Name(node)].Replica }

// Change adds some nodes and removes others, dead or alive, and loses nothing. One edit of
// the list starts the joins and drains, and another finishes them: no edit may do both.
func (c *Cluster) Change(ctx context.Context, joining, leaving []int) error {
	// A node runs before it is listed, since quorums count on it at once.
	for _, node := range joining {
		if err := c.start(node); err != nil {
			return err
		}
	}
	c.mark(joining, attr.Joining)
	c.mark(leaving, attr.Draining)
	if err := c.applyEdit(ctx); err != nil {
		return err
	}

	c.mark(joining, attr.Serving)
	for _, node := range leaving {
		delete(c.members, Name(node))
		defer c.Kill(node)
	}
	return c.applyEdit(ctx)
}

// applyEdit takes the steps that follow every edit of the list.
func (c *Cluster) applyEdit(ctx context.Context) error {
	if err := c.publish(ctx); err != nil {
		return err
	}
	if !c.SkipHandOver {
		if err := c.onEachMember(ctx, (*Replica).HandOver); err != nil {
			return err
		}
	}
	return c.onEachMember(ctx, (*Replica).prune)
}

// onEachMember has each node that is both running and listed do some work.
func (c *Cluster) onEachMember(ctx context.Context, work func(*Replica, context.Context) error) error {
	for name := range c.members {
		if p := c.running[name]; p != nil {
			if err := work(p.Replica, ctx); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

func (c *Cluster) mark(nodes []int, status attr.Status) {
	for _, node := range nodes {
		c.members[Name(node)] = attr.SetStatus(c.members[Name(node)], status)
	}
}

// publish gives the list to one node after another, as a real resolver would. It
// returns when all have it, and the calls that began before then have ended.
func (c *Cluster) publish(ctx context.Context) error {
	for _, p := range c.running {
		p.resolver.UpdateState(resolver.State{Endpoints: slices.Collect(maps.Values(c.members))})
		if err := c.awaitConnections(ctx, p.Conn); err != nil {
			return err
		}
		c.letLoadRun()
	}
	c.calls.Lock()
	defer c.calls.Unlock()
	return nil
}

func (c *Cluster) awaitConnections(ctx context.Context, conn *grpc.ClientConn) error {
	isConnecting := func(b consistenthash.Backend) bool { return !b.Ready && c.running[b.ID] != nil }
	for {
		view, err := consistenthash.ViewOf(ctx, conn)
		if err != nil || !slices.ContainsFunc(view.Backends(), isConnecting) {
			return err
		}
		select {
		case <-view.Changed():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *Cluster) start(node int) error {
	r := manual.NewBuilderWithScheme("cluster")
	// The long timeout is here only to make a busy machine count the same.
	config := consistenthash.Config{Owners: Owners, SilenceTimeout: time.Minute}
	conn, err := grpc.NewClient("cluster:///", grpc.WithResolvers(r),
		grpc.WithDefaultServiceConfig(config.ServiceConfigJSON()),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	replica := &Replica{Name: Name(node), Conn: conn, Peers: cachepb.NewPeerClient(conn), entries: map[string]*cachepb.Entry{}}
	server := grpc.NewServer()
	cachepb.RegisterPeerServer(server, c.Serve(replica))
	go func() { _ = server.Serve(listener) }()

	if c.running == nil {
		c.running, c.members = map[string]*process{}, map[string]resolver.Endpoint{}
	}
	c.running[replica.Name] = &process{replica, r, server}
	endpoint := resolver.Endpoint{Addresses: []resolver.Address{{Addr: listener.Addr().String()}}}
	c.members[replica.Name] = attr.SetZone(ringhash.SetHashKey(endpoint, replica.Name), c.Zones[node%len(c.Zones)])
	return nil
}

// Kill stops a node if it is running, and tells nobody.
func (c *Cluster) Kill(node int) {
	if p := c.running[Name(node)]; p != nil {
		p.stop()
		delete(c.running, Name(node))
	}
}

// Close stops all the nodes.
func (c *Cluster) Close() {
	for _, p := range c.running {
		p.stop()
	}
}

func (p *process) stop() {
	p.server.Stop()
	_ = p.Conn.Close()
}
