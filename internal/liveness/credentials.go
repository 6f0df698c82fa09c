package liveness

import (
	"context"
	"errors"
	"net"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/credentials"
)

// An Observer hears about the connections of one SubConn. Its methods run on
// gRPC's own goroutines, and must not block.
type Observer interface {
	// Connected is offered each connection after its handshake. If it returns
	// false, gRPC is given the connection unwrapped.
	Connected(*Conn) bool
	// Heard is called after each read that gave bytes. isAnswer says that they are
	// the first since [Conn.Ask].
	Heard(c *Conn, isAnswer bool)
	// Objected is called if a peer that has been asked says ENHANCE_YOUR_CALM.
	// Tomcat, for one, counts SETTINGS frames as overhead.
	Objected()
}

// Bundle returns the CredsBundle for one SubConn. It returns nil if the channel's
// credentials are not known, since a guess could drop TLS.
func Bundle(channel balancer.BuildOptions, observer Observer) credentials.Bundle {
	if channel.DialCreds == nil && channel.CredsBundle == nil {
		return nil
	}
	return &bundle{dialCreds: channel.DialCreds, original: channel.CredsBundle, observer: observer}
}

// A bundle stands in for the channel's credentials, which are of one kind or the other.
type bundle struct {
	dialCreds credentials.TransportCredentials
	original  credentials.Bundle
	observer  Observer
}

func (b *bundle) TransportCredentials() credentials.TransportCredentials {
	creds := b.dialCreds
	if b.original != nil {
		creds = b.original.TransportCredentials()
	}
	if creds == nil {
		return nil
	}
	return wrappingCreds{TransportCredentials: creds, observer: b.observer}
}

// PerRPCCredentials keeps those of the bundle that this one replaces. gRPC adds the
// channel's others by itself.
func (b *bundle) PerRPCCredentials() credentials.PerRPCCredentials {
	if b.original == nil {
		return nil
	}
	return b.original.PerRPCCredentials()
}

// NewWithMode is called only by grpclb, and never on a SubConn's bundle.
func (*bundle) NewWithMode(string) (credentials.Bundle, error) {
	return nil, errors.ErrUnsupported
}

type wrappingCreds struct {
	credentials.TransportCredentials
	observer Observer
}

func (w wrappingCreds) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, info, err := w.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if err != nil {
		return secured, info, err
	}
	c := newConn(secured, w.observer)
	if !w.observer.Connected(c) {
		return secured, info, nil
	}
	if reader := readyReaderOf(secured); reader != nil {
		return readyConn{Conn: c, reader: reader}, info, nil
	}
	return c, info, nil
}

func (w wrappingCreds) Clone() credentials.TransportCredentials {
	return wrappingCreds{TransportCredentials: w.TransportCredentials.Clone(), observer: w.observer}
}
