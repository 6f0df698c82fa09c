package zktest

import (
	"errors"
	"io"
	"log"
	"path"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/grpchash/grpchash/internal/testkit"
)

// A Client edits a server's nodes. Make a new one after a restart.
type Client struct {
	*zk.Conn
	t testing.TB
}

// Connect opens a session, until the test ends.
func (s *Server) Connect(t testing.TB) Client {
	t.Helper()
	conn, _, err := zk.Connect([]string{s.Addr}, testkit.Patience, zk.WithLogger(log.New(io.Discard, "", 0)))
	testkit.Must(t, err)
	t.Cleanup(conn.Close)
	testkit.Eventually(t, "opening a ZooKeeper session", func() error {
		_, err := conn.Sync("/")
		return err
	})
	return Client{conn, t}
}

// Put sets a node's data. If need be it creates the node and its parents, as persistent nodes.
func (c Client) Put(nodePath, data string) {
	c.t.Helper()
	_, err := c.Create(nodePath, []byte(data), zk.FlagPersistent, zk.WorldACL(zk.PermAll))
	switch {
	case errors.Is(err, zk.ErrNoNode):
		c.Put(path.Dir(nodePath), "")
		c.Put(nodePath, data)
		return
	case errors.Is(err, zk.ErrNodeExists):
		_, err = c.Set(nodePath, []byte(data), -1)
	}
	testkit.Must(c.t, err)
}

// Remove deletes a node and all below it.
func (c Client) Remove(nodePath string) {
	c.t.Helper()
	children, _, err := c.Children(nodePath)
	testkit.Must(c.t, err)
	for _, child := range children {
		c.Remove(path.Join(nodePath, child))
	}
	testkit.Must(c.t, c.Delete(nodePath, -1))
}
