package memnet

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
)

// A Faulty is a Net on which servers can freeze, be far away or behind a slow link,
// and have their connections stall or die in silence. It also records each dial.
type Faulty struct {
	Net
	ended context.Context // with the test

	faultsMu sync.Mutex // protects the rest, and each path
	paths    map[string]*path
	dials    []Dial
}

// A Dial is one attempt to connect.
type Dial struct {
	Address string
	At      time.Time
}

// A path is what lies between clients and one address.
type path struct {
	latency time.Duration
	thawed  chan struct{} // nil unless it is frozen
	// era counts the calls of Forget. Only connections of this era carry bytes.
	era int

	bytesPerSecond int          // zero for no limit
	busyUntil      [2]time.Time // by direction

	connections int // how many have been made
	stalled     int // how many of the first connections wait for resumed
	resumed     chan struct{}
}

// A direction is the way that bytes travel.
type direction int

const (
	toServer direction = iota
	toClient
)

// NewFaulty returns a network with no faults yet, whose connections end with the test.
func NewFaulty(t testing.TB) *Faulty {
	return &Faulty{ended: t.Context(), paths: make(map[string]*path)}
}

// update changes the path to address, and returns a copy.
func (f *Faulty) update(address string, change func(*path)) path {
	f.faultsMu.Lock()
	defer f.faultsMu.Unlock()
	if f.paths[address] == nil {
		f.paths[address] = new(path)
	}
	change(f.paths[address])
	return *f.paths[address]
}

func (f *Faulty) pathTo(address string) path { return f.update(address, func(*path) {}) }

// Freeze is like SIGSTOP: new connections are accepted, but all bytes to and from
// address are held until thaw is called.
func (f *Faulty) Freeze(address string) (thaw func()) {
	thawed := make(chan struct{})
	f.update(address, func(p *path) { p.thawed = thawed })
	return func() {
		f.update(address, func(p *path) { p.thawed = nil })
		close(thawed)
	}
}

// Forget makes the present connections to address half-open, as when a NAT forgets
// them: all that they carry is lost, and neither end hears of it. New ones work.
func (f *Faulty) Forget(address string) { f.update(address, func(p *path) { p.era++ }) }

// SetLatency delays all later bytes to and from address, by oneWay in each direction.
func (f *Faulty) SetLatency(address string, oneWay time.Duration) {
	f.update(address, func(p *path) { p.latency = oneWay })
}

// SetBandwidth limits the link to address in each direction. Its connections share
// it fairly. Zero lifts the limit.
func (f *Faulty) SetBandwidth(address string, bytesPerSecond int) {
	f.update(address, func(p *path) { p.bytesPerSecond = bytesPerSecond })
}

// Stall holds all bytes of the present connections to address until resume is called,
// as when TCP waits to send a lost packet again. New connections work.
func (f *Faulty) Stall(address string) (resume func()) {
	resumed := make(chan struct{})
	f.update(address, func(p *path) { p.stalled, p.resumed = p.connections, resumed })
	return func() { close(resumed) }
}

// Dials returns every attempt to connect so far, in order.
func (f *Faulty) Dials() []Dial {
	f.faultsMu.Lock()
	defer f.faultsMu.Unlock()
	return slices.Clone(f.dials)
}

// DialOption puts a channel on the network.
func (f *Faulty) DialOption() grpc.DialOption { return grpc.WithContextDialer(f.Dial) }

// Dial connects to the server at an address, through that address's faults.
func (f *Faulty) Dial(ctx context.Context, to string) (net.Conn, error) {
	f.faultsMu.Lock()
	f.dials = append(f.dials, Dial{Address: to, At: time.Now()})
	f.faultsMu.Unlock()
	if f.ended.Err() != nil {
		return nil, errRefused
	}
	far, err := f.Net.Dial(ctx, to)
	if err != nil {
		return nil, err
	}
	client, near := newConnection(address(to))
	path := f.update(to, func(p *path) { p.connections++ })
	r := relay{network: f, address: to, era: path.era, number: path.connections}
	go r.carry(near, far, toServer)
	go r.carry(far, near, toClient)
	context.AfterFunc(f.ended, func() {
		_ = near.Close()
		_ = far.Close()
	})
	return client, nil
}

// A relay stands in the middle of one connection.
type relay struct {
	network *Faulty
	address string
	era     int
	number  int // among the connections to the address, from 1
}

// A packet with no data says that the sender has closed.
type packet struct {
	data []byte
	due  time.Time
}

// packetsInFlight is how many can be on their way before the sender must wait.
const packetsInFlight = 256

// carry moves bytes in one direction.
func (r relay) carry(from, to net.Conn, way direction) {
	packets := make(chan packet, packetsInFlight)
	defer close(packets)
	go r.deliver(packets, to, way)
	buffer := make([]byte, BufferSize)
	for {
		n, err := from.Read(buffer)
		packets <- packet{data: slices.Clone(buffer[:n]), due: time.Now().Add(r.network.pathTo(r.address).latency)}
		if err != nil {
			return
		}
	}
}

func (r relay) deliver(packets <-chan packet, to net.Conn, way direction) {
	for p := range packets {
		r.await(p.due)
		if r.network.pathTo(r.address).bytesPerSecond > 0 {
			r.await(r.reserveLink(len(p.data), way))
		}
		switch {
		case r.network.pathTo(r.address).era != r.era:
		case len(p.data) == 0:
			_ = to.Close()
		default:
			_, _ = to.Write(p.data) // If that end has closed, the other direction passes it on.
		}
	}
}

// reserveLink returns when a packet of this size will have crossed the link.
func (r relay) reserveLink(size int, way direction) time.Time {
	return r.network.update(r.address, func(p *path) {
		if now := time.Now(); p.busyUntil[way].Before(now) {
			p.busyUntil[way] = now
		}
		if p.bytesPerSecond > 0 {
			p.busyUntil[way] = p.busyUntil[way].Add(time.Duration(size) * time.Second / time.Duration(p.bytesPerSecond))
		}
	}).busyUntil[way]
}

// await returns once the time has come and nothing holds the connection's bytes, or the test has ended.
func (r relay) await(due time.Time) {
	ended := r.network.ended.Done()
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ended:
		}
	}
	path := r.network.pathTo(r.address)
	if path.thawed != nil {
		select {
		case <-path.thawed:
		case <-ended:
		}
	}
	if r.number <= path.stalled {
		select {
		case <-path.resumed:
		case <-ended:
		}
	}
}
