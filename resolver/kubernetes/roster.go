package kubernetes

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/resolver"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/resolver/attr"
)

var errNoneReady = errors.New("has no ready endpoints; its pods are terminating or have not passed their readiness probes")

// A roster decides which backends a channel is given. It outlives each watch,
// so that a hold goes on when the slices are listed again.
type roster struct {
	port port
	hold time.Duration // 0 for none

	chooser portChooser
	members []member     // the last list, in order of identity; kept only under a hold
	labels  statusLabels // the last that were good
	stopped bool         // a label is bad, so the list is not being updated
}

// A member is a backend with a place on the ring.
type member struct {
	backend
	heldUntil time.Time // zero while a slice lists it
}

// update returns the endpoints for a Service's slices, in order of identity. An
// error is the rest of a sentence about the Service, and does not void the list
// unless it is [errBadLabel].
func (r *roster) update(all []*discoveryv1.EndpointSlice, now time.Time) ([]resolver.Endpoint, error) {
	if err := r.readLabels(all); err != nil {
		return nil, err
	}
	backends, err := r.listed(all)
	backends = r.labels.applyTo(backends, r.members)
	if r.hold == 0 {
		backends = takingCalls(backends)
	} else {
		backends = r.addMissing(backends, now)
	}
	endpoints := make([]resolver.Endpoint, 0, len(backends))
	for _, b := range backends {
		endpoints = append(endpoints, b.endpoint())
	}
	return endpoints, err
}

// readLabels keeps the last labels while there is no slice to carry them.
func (r *roster) readLabels(all []*discoveryv1.EndpointSlice) error {
	r.stopped = false
	if len(all) == 0 {
		return nil
	}
	labels, err := readStatusLabels(all)
	if err != nil {
		r.stopped = true
		return err
	}
	r.labels = labels
	return nil
}

func (r *roster) listed(all []*discoveryv1.EndpointSlice) (backends []backend, err error) {
	usable, p := withIPs(all), r.port
	if p == (port{}) {
		if p, err = r.chooser.choose(usable); err != nil && p == (port{}) {
			return nil, err
		}
	}
	backends = backendsIn(usable, p)
	switch {
	case len(backends) == 0:
		err = cmp.Or(err, whyNoneListed(all, p))
	case !slices.ContainsFunc(backends, backend.serves):
		err = errNoneReady
		// Calls now fall back to draining pods, which is only right for those that were ready until they began to terminate.
		for i, b := range backends {
			if b.unready {
				backends[i].status = attr.Down
			}
		}
	}
	return backends, err
}

// takingCalls returns the pods that serve, and those with a label. If none serves, it
// falls back to those that are terminating but can still serve, as kube-proxy does.
func takingCalls(backends []backend) []backend {
	wanted := attr.Draining
	if slices.ContainsFunc(backends, func(b backend) bool { return b.serves() && !b.isLabelled() }) {
		wanted = attr.Serving
	}
	return slices.DeleteFunc(backends, func(b backend) bool { return b.status != wanted && !b.isLabelled() })
}

// addMissing returns listed together with the earlier members whose hold has
// not run out. Those keep their zones, which decide a key's further owners.
func (r *roster) addMissing(listed []backend, now time.Time) []backend {
	members := make([]member, len(listed))
	isListed := make(map[string]bool, len(listed))
	for i, b := range listed {
		members[i] = member{backend: b}
		isListed[b.identity] = true
	}
	for _, m := range r.members {
		if m.heldUntil.IsZero() {
			m.heldUntil = now.Add(r.hold)
		}
		// Past the limit, the policy would refuse the pods that serve as well.
		if !isListed[m.identity] && now.Before(m.heldUntil) && r.labels.stillHolds(m.backend) && len(members) < ring.MaxMembers {
			m.status, m.label = attr.Down, r.labels[m.identity]
			members = append(members, m)
		}
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.identity, b.identity) })
	r.members = members
	backends := make([]backend, len(members))
	for i, m := range members {
		backends[i] = m.backend
	}
	return backends
}

// nextExpiry returns when the next hold runs out, or the zero time if none will.
func (r *roster) nextExpiry() time.Time {
	var next time.Time
	if r.stopped {
		return next
	}
	for _, m := range r.members {
		if !m.heldUntil.IsZero() && (next.IsZero() || m.heldUntil.Before(next)) {
			next = m.heldUntil
		}
	}
	return next
}
