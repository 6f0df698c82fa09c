package node

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/membership"
	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A place is the node's place in its fleet at one moment. It does not change once published.
type place struct {
	// viewpoint is nil if the node knows of no backends, and then cause says why.
	viewpoint *routing.Viewpoint
	cause     error
	// layout is the policy's own. It is replaced when the list or the config changes.
	layout *routing.Layout

	// These are set when it is published.
	version   uint64
	newLayout bool
}

var (
	errNoList    = fmt.Errorf("%w: its channel has no list of backends", ErrNotServed)
	errNotListed = fmt.Errorf("%w: it is not in the list of backends", ErrNotServed)
	errNoRoute   = fmt.Errorf("%w: calls with it can go to no backend", ErrNotServed)
	errEmptyKey  = fmt.Errorf("%w: it is empty", ErrNotServed)
)

// servedBy is the cause for a key whose calls go to the backend with that identity.
type servedBy string

func (backend servedBy) Error() string {
	return fmt.Sprintf("%v: its calls go to %q", ErrNotServed, string(backend))
}

func (servedBy) Unwrap() error { return ErrNotServed }

func newPlace(id string, fleet *routing.Fleet, members []membership.Backend) *place {
	if len(members) == 0 {
		return &place{cause: errNoList}
	}
	return &place{viewpoint: fleet.SeenFrom(indexOf(id, fleet.Layout, members)), layout: fleet.Layout}
}

// indexOf finds a member by its identity, or else by an address.
func indexOf(id string, layout *routing.Layout, members []membership.Backend) int {
	if i := layout.IndexOf(id); i != routing.None {
		return i
	}
	found := routing.None
	for i := range members {
		if !slices.ContainsFunc(members[i].Addresses, func(a resolver.Address) bool { return a.Addr == id }) {
			continue
		}
		// The address of a backend that is down may have passed to another.
		if members[i].Status != attr.Down {
			return i
		}
		found = i
	}
	return found
}

// identity returns the node's identity in the list, or "" if it is not listed.
func (p *place) identity() string {
	if p.viewpoint == nil {
		return ""
	}
	return p.viewpoint.IDOf(p.viewpoint.Self)
}

// A subject is a key, with all else that decides where its calls go.
type subject struct {
	method, key string
	shard       *routing.Shard
}

// decide fills in where a subject's calls go. It returns nil if the node serves
// them, and else why not.
func (p *place) decide(d *routing.Decision, s *subject) error {
	if p.viewpoint == nil {
		*d = routing.Decision{Verdict: routing.Fail, Backend: routing.None}
		return p.cause
	}
	rule := p.viewpoint.ForMethod(s.method)
	switch {
	case p.viewpoint.Serves(d, rule, s.shard, s.key):
		return nil
	case p.viewpoint.Self == routing.None:
		return errNotListed
	case s.shard.Check(rule) != nil:
		return fmt.Errorf("%w: %w", ErrNotServed, s.shard.Check(rule))
	case s.key == "" && d.Owner == routing.None:
		return errEmptyKey
	case d.Backend == routing.None:
		return errNoRoute
	default:
		return servedBy(p.viewpoint.IDOf(d.Backend))
	}
}

// someIdentities names a few members, to show a user what an identity looks like.
func (p *place) someIdentities() string {
	const most = 5
	members := p.viewpoint.Members
	var names []string
	for _, m := range members[:min(len(members), most)] {
		names = append(names, fmt.Sprintf("%q", m.ID))
	}
	if len(members) > most {
		names = append(names, fmt.Sprintf("and %d more", len(members)-most))
	}
	return strings.Join(names, ", ")
}
