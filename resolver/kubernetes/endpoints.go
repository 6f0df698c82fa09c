package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/utils/ptr"

	"github.com/grpchash/grpchash/resolver/attr"
)

// families are the address types in use, in the order that a pod's addresses
// are listed. Kubernetes has deprecated FQDN and gives it no meaning.
var families = []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6}

// A sliceEntry is what one slice says of one backend.
type sliceEntry struct {
	identity    string // the pod's name, or the address of anything else
	uid         types.UID
	family      discoveryv1.AddressType
	address     string
	zone        string
	ready       bool
	serving     bool
	terminating bool
}

// A backend is what all the slices together say of one identity.
type backend struct {
	identity  string
	addresses []string
	zone      string
	status    attr.Status // from its conditions alone
	label     attr.Status // from the Service's labels; it wins unless it is Serving
	unready   bool        // it is not ready, and termination is not the reason
}

func (b backend) serves() bool { return b.status == attr.Serving }

func (b backend) isLabelled() bool { return b.label != attr.Serving }

func (b backend) endpoint() resolver.Endpoint {
	endpoint := ringhash.SetHashKey(resolver.Endpoint{}, b.identity)
	// With no address, it gets no calls even from a policy that ignores the status.
	if b.status != attr.Down {
		for _, address := range b.addresses {
			endpoint.Addresses = append(endpoint.Addresses, resolver.Address{Addr: address})
		}
	} else if b.isLabelled() {
		endpoint.Addresses = []resolver.Address{{Addr: nowhere(b.identity)}}
	}
	if b.zone != "" {
		endpoint = attr.SetZone(endpoint, b.zone)
	}
	if b.isLabelled() {
		endpoint = attr.SetStatus(endpoint, b.label)
	} else if !b.serves() {
		endpoint = attr.SetStatus(endpoint, b.status)
	}
	return endpoint
}

// withIPs returns the slices of the families in use, newest first.
func withIPs(all []*discoveryv1.EndpointSlice) []*discoveryv1.EndpointSlice {
	usable := slices.DeleteFunc(slices.Clone(all), func(s *discoveryv1.EndpointSlice) bool {
		return !slices.Contains(families, s.AddressType)
	})
	slices.SortFunc(usable, newestFirst)
	return usable
}

// newestFirst lets the slice that was written last settle disagreements. Slices
// are written one by one, so they do disagree for a moment.
func newestFirst(a, b *discoveryv1.EndpointSlice) int {
	// Versions that are not numbers compare as equal, and names then decide.
	order, _ := resourceversion.CompareResourceVersion(b.ResourceVersion, a.ResourceVersion)
	return cmp.Or(order, strings.Compare(a.Name, b.Name))
}

// backendsIn merges the slices from [withIPs] into one backend for each
// identity that has the port, whatever its status, in order of identity.
func backendsIn(usable []*discoveryv1.EndpointSlice, p port) []backend {
	// A headless Service need not declare its ports.
	trustNumber := !slices.ContainsFunc(usable, declaresPorts)
	total := 0
	for _, slice := range usable {
		total += len(slice.Endpoints)
	}
	entries := make([]sliceEntry, 0, total)
	for _, slice := range usable {
		number := p.numberIn(slice)
		if trustNumber {
			number = p.number
		}
		if number != 0 {
			entries = appendEntries(entries, slice, number)
		}
	}
	spreadTermination(entries)
	groups := make(map[string][]sliceEntry, total)
	for _, s := range entries {
		groups[s.identity] = append(groups[s.identity], s)
	}
	backends := make([]backend, 0, len(groups))
	for _, identity := range slices.Sorted(maps.Keys(groups)) {
		backends = append(backends, merge(groups[identity]))
	}
	yieldAddresses(backends)
	return backends
}

func appendEntries(entries []sliceEntry, slice *discoveryv1.EndpointSlice, number int32) []sliceEntry {
	for _, e := range slice.Endpoints {
		if len(e.Addresses) == 0 {
			continue
		}
		// Kubernetes gives no meaning to an endpoint's further addresses.
		address := net.JoinHostPort(e.Addresses[0], strconv.Itoa(int(number)))
		s := sliceEntry{
			identity:    address,
			family:      slice.AddressType,
			address:     address,
			zone:        ptr.Deref(e.Zone, ""),
			ready:       ptr.Deref(e.Conditions.Ready, true),
			serving:     ptr.Deref(e.Conditions.Serving, true),
			terminating: ptr.Deref(e.Conditions.Terminating, false),
		}
		if ref := e.TargetRef; ref != nil && ref.Kind == "Pod" && ref.Name != "" {
			s.identity, s.uid = ref.Name, ref.UID
			if ref.Namespace != "" && ref.Namespace != slice.Namespace {
				s.identity = ref.Namespace + "/" + ref.Name
			}
		}
		entries = append(entries, s)
	}
	return entries
}

// spreadTermination marks every entry of a pod that any slice calls
// terminating, since that is never undone.
func spreadTermination(entries []sliceEntry) {
	terminating := map[types.UID]bool{}
	for _, s := range entries {
		if s.terminating && s.uid != "" {
			terminating[s.uid] = true
		}
	}
	for i, s := range entries {
		entries[i].terminating = s.terminating || terminating[s.uid]
	}
}

// merge takes the entries of one identity, newest first. The newest that is
// not terminating decides, or else the newest. Those with another UID are of a
// pod that has been replaced.
func merge(group []sliceEntry) backend {
	decider := group[max(0, slices.IndexFunc(group, func(s sliceEntry) bool { return !s.terminating }))]
	b := backend{identity: decider.identity, zone: decider.zone, status: decider.status()}
	b.unready = !decider.ready && !decider.terminating
	for _, family := range families {
		if i := slices.IndexFunc(group, func(s sliceEntry) bool {
			return s.family == family && s.uid == decider.uid && s.terminating == decider.terminating
		}); i >= 0 {
			b.addresses = append(b.addresses, group[i].address)
			b.zone = cmp.Or(b.zone, group[i].zone)
		}
	}
	return b
}

func (s sliceEntry) status() attr.Status {
	switch {
	// publishNotReadyAddresses keeps a terminating pod ready to the end.
	case s.ready && !s.terminating:
		return attr.Serving
	case s.serving:
		return attr.Draining
	}
	return attr.Down
}

// yieldAddresses marks a draining backend as down once another has its address.
// The policy would take the two for duplicates, and might drop the one that serves.
func yieldAddresses(backends []backend) {
	users := make(map[string]int, len(backends))
	for _, b := range backends {
		if b.status != attr.Down {
			for _, address := range b.addresses {
				users[address]++
			}
		}
	}
	for i, b := range backends {
		if b.status == attr.Draining && slices.ContainsFunc(b.addresses, func(a string) bool { return users[a] > 1 }) {
			backends[i].status = attr.Down
		}
	}
}

// whyNoneListed says, as the rest of a sentence about the Service, why
// [backendsIn] found nothing.
func whyNoneListed(all []*discoveryv1.EndpointSlice, p port) error {
	filled := slices.DeleteFunc(slices.Clone(all), func(s *discoveryv1.EndpointSlice) bool { return len(s.Endpoints) == 0 })
	usable := withIPs(filled)
	switch {
	case len(all) == 0:
		return errors.New("has no EndpointSlices; check that it exists and has a selector")
	case len(filled) == 0:
		return errors.New("has no endpoints; check that its selector matches running pods")
	case len(usable) == 0:
		return errors.New("has only FQDN endpoints, which are not supported; give it IPv4 or IPv6 slices, or resolve the names by DNS")
	case p == port{}:
		return errors.New("has no TCP port on its pods; if it declares no ports, add the pods' port number to the target")
	}
	return fmt.Errorf("has no TCP port %v; its pods offer %s: use a port's name, or its targetPort as the number",
		p, describePorts(tcpPorts(usable...)))
}
