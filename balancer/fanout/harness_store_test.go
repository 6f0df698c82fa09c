package fanout_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/grpchash/grpchash/balancer/fanout"
	"github.com/grpchash/grpchash/internal/testkit"
)

const majority = 2

var errMissed = errors.New("a read missed an acknowledged write")

// A store is a replicated store of versions. Its nodes' data is kept here, beside the servers.
type store struct {
	*simulation
	// deliver makes a call to a node. If it succeeds, the node's data is read or changed.
	deliver func(ctx context.Context, c *client, node string) error

	dataMu       sync.Mutex
	data         map[string]map[string]int // by node, then key
	acknowledged map[string]int
	version      int
}

func (s *simulation) newStore() *store {
	return &store{
		simulation: s, data: map[string]map[string]int{}, acknowledged: map[string]int{},
		deliver: func(ctx context.Context, c *client, node string) error {
			server, err := c.reach(ctx)
			if err == nil && server != node {
				s.t.Errorf("the call for %s reached %s", node, server)
			}
			return err
		},
	}
}

// held returns a copy of a node's data.
func (s *store) held(node string) map[string]int {
	s.dataMu.Lock()
	defer s.dataMu.Unlock()
	return maps.Clone(s.data[node])
}

func (s *store) versionAt(node, key string) int {
	s.dataMu.Lock()
	defer s.dataMu.Unlock()
	return s.data[node][key]
}

// putting returns a call that gives a node some keys, at their versions.
func (s *store) putting(c *client, versions map[string]int) func(context.Context, string, []string) error {
	return func(ctx context.Context, node string, keys []string) error {
		if err := s.deliver(ctx, c, node); err != nil {
			return err
		}
		s.dataMu.Lock()
		defer s.dataMu.Unlock()
		if s.data[node] == nil {
			s.data[node] = map[string]int{}
		}
		for _, key := range keys {
			s.data[node][key] = max(s.data[node][key], versions[key])
		}
		return nil
	}
}

// write gives some keys a new version, and returns when its late calls have ended.
func (s *store) write(ctx context.Context, c *client, keys ...string) error {
	s.version++
	versions := map[string]int{}
	for _, key := range keys {
		versions[key] = s.version
	}
	err := fanout.Write(ctx, c.ClientConn, unaryMethod, majority, keys, sameKey, s.putting(c, versions))
	if err == nil {
		maps.Copy(s.acknowledged, versions)
	}
	pass(time.Millisecond)
	return err
}

// read fails if it misses an acknowledged write. It meets the worst quorum that there
// is, since the nodes that have the write are the last to answer.
func (s *store) read(ctx context.Context, c *client, key string) error {
	want := s.acknowledged[key]
	versions, err := fanout.Read(ctx, c.ClientConn, unaryMethod, majority, []string{key}, sameKey,
		func(ctx context.Context, node string, _ []string) (int, error) {
			version := s.versionAt(node, key)
			if version >= want {
				time.Sleep(time.Millisecond)
			}
			return version, s.deliver(ctx, c, node)
		})
	if err == nil && slices.Max(versions) < want {
		return fmt.Errorf("%w: %s has the versions %v, want %d", errMissed, key, versions, want)
	}
	return err
}

// handOver sends all that a node holds.
func (s *store) handOver(ctx context.Context, c *client, node string) error {
	held := s.held(node)
	return fanout.HandOver(ctx, c.ClientConn, unaryMethod, majority, slices.Sorted(maps.Keys(held)), sameKey, s.putting(c, held))
}

func (s *store) drop(node string, keys []string) {
	s.dataMu.Lock()
	defer s.dataMu.Unlock()
	for _, key := range keys {
		delete(s.data[node], key)
	}
}

func (s *store) droppable(ctx context.Context, c *client, node string, keys []string) []string {
	s.t.Helper()
	droppable, err := fanout.Droppable(ctx, c.ClientConn, unaryMethod, node, keys, sameKey)
	testkit.Must(s.t, err)
	return droppable
}
