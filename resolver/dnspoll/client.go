package dnspoll

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"
)

// A client is the standard library's resolver, made to give whole answers or
// none, and to stop as soon as its context is cancelled.
type client struct {
	resolver net.Resolver
	server   string // empty for the system's servers
	timeout  time.Duration
}

func newClient(server string, timeout time.Duration) *client {
	c := &client{server: server, timeout: timeout}
	// Only Go's own resolver honours StrictErrors and Dial.
	c.resolver = net.Resolver{PreferGo: true, StrictErrors: true, Dial: c.dial}
	return c
}

func (c *client) dial(ctx context.Context, network, systemServer string) (net.Conn, error) {
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, network, cmp.Or(c.server, systemServer))
	if err != nil {
		return nil, err
	}
	// The resolver's reads heed a deadline but not cancellation. It ends ctx
	// after each exchange, so this does not outlive the connection.
	context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			_ = conn.Close()
		}
	})
	return strictConn(conn), nil
}

// addresses returns host's IPv4 and IPv6 addresses, sorted, without repeats.
func (c *client) addresses(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	// Unlike LookupNetIP, LookupHost waits for its goroutines when ctx ends.
	texts, err := c.resolver.LookupHost(ctx, host)
	if err != nil {
		return nil, c.nameServerIn(err)
	}
	ips := make([]netip.Addr, len(texts))
	for i, text := range texts {
		if ips[i], err = netip.ParseAddr(text); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	return slices.Compact(ips), nil
}

func (c *client) srvRecords(ctx context.Context, name string) ([]*net.SRV, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	_, records, err := c.resolver.LookupSRV(ctx, "", "", name)
	if err != nil {
		return nil, c.nameServerIn(err)
	}
	return records, nil
}

// nameServerIn corrects err, which blames the system's server whichever one
// was dialled.
func (c *client) nameServerIn(err error) error {
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && c.server != "" {
		dnsErr.Server = c.server
	}
	return err
}

// isNotFound reports whether DNS answered, and said that there is no such record.
func isNotFound(err error) bool {
	dnsErr, ok := errors.AsType[*net.DNSError](err)
	return ok && dnsErr.IsNotFound
}
