// Package attr lets any resolver tell the consistent_hash policy a backend's
// zone and status. Neither changes where a backend lies on the ring.
package attr

import "google.golang.org/grpc/resolver"

// A Status says whether a backend takes calls. A backend that is draining or down
// keeps its place on the ring, so its keys come back when it serves again.
type Status uint8

const (
	// Serving is the status of an endpoint that was given none.
	Serving Status = iota
	// Draining keeps a backend connected but gives it only the calls that are
	// aimed at it with consistenthash.WithBackend, so that its data can be
	// handed over. While no backend is serving, draining ones take all calls.
	Draining
	// Down gives a backend no calls and no connection. It needs no address if it
	// has a hash key.
	Down
	// Joining keeps a backend connected, so that calls can be aimed at it and
	// its data copied to it, but it owns no keys until it serves.
	Joining
)

// String returns "serving", "draining", "down" or "joining".
func (s Status) String() string {
	switch s {
	case Serving:
		return "serving"
	case Draining:
		return "draining"
	case Joining:
		return "joining"
	default:
		return "down"
	}
}

type (
	zoneKey   struct{}
	statusKey struct{}
)

// SetZone returns e with its zone set. Zones are compared exactly as spelled.
func SetZone(e resolver.Endpoint, zone string) resolver.Endpoint {
	e.Attributes = e.Attributes.WithValue(zoneKey{}, zone)
	return e
}

// ZoneOf returns e's zone, or "" if it has none.
func ZoneOf(e resolver.Endpoint) string {
	zone, _ := e.Attributes.Value(zoneKey{}).(string)
	return zone
}

// SetStatus returns e with its status set. An unknown status counts as [Down].
func SetStatus(e resolver.Endpoint, s Status) resolver.Endpoint {
	if s > Joining {
		s = Down
	}
	e.Attributes = e.Attributes.WithValue(statusKey{}, s)
	return e
}

// StatusOf returns e's status.
func StatusOf(e resolver.Endpoint) Status {
	status, _ := e.Attributes.Value(statusKey{}).(Status)
	return status
}
