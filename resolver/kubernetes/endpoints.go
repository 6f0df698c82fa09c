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
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/utils/ptr"
)

// families are the address types in use, in the order that a pod's addresses
// are listed. Kubernetes has deprecated FQDN and gives it no meaning.
var families = []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6}

// A sighting is what one slice says of one backend.
type sighting struct {
	identity    string // the pod's name, or the address of anything else
	uid         types.UID
	family      discoveryv1.AddressType
	address     string
	ready       bool
	terminating bool
}

// readyEndpoints merges a Service's slices into one endpoint for each ready
// backend, in order of identity. If there is none, the error says why, as the
// rest of a sentence about the Service. It reorders all.
func readyEndpoints(all []*discoveryv1.EndpointSlice, p port) ([]resolver.Endpoint, error) {
	slices.SortFunc(all, newestFirst)
	var sightings []sighting
	for _, slice := range all {
		if number, ok := p.numberIn(slice); ok && hasIPs(slice) {
			sightings = appendSightings(sightings, slice, number)
		}
	}
	byIdentity := groupLiving(sightings)
	var endpoints []resolver.Endpoint
	for _, identity := range slices.Sorted(maps.Keys(byIdentity)) {
		if group := byIdentity[identity]; group[0].ready {
			endpoints = append(endpoints, merge(group))
		}
	}
	if len(endpoints) == 0 {
		return nil, whyNone(all, p)
	}
	return endpoints, nil
}

// newestFirst lets the slice that was written last settle disagreements. Slices
// are written one by one, so they do disagree for a moment.
func newestFirst(a, b *discoveryv1.EndpointSlice) int {
	// Versions that are not numbers compare as equal, and names then decide.
	order, _ := resourceversion.CompareResourceVersion(b.ResourceVersion, a.ResourceVersion)
	return cmp.Or(order, strings.Compare(a.Name, b.Name))
}

func hasIPs(slice *discoveryv1.EndpointSlice) bool {
	return slices.Contains(families, slice.AddressType)
}

// numberIn returns the port's number on the slice's pods. A named port can
// have another number in the next slice.
func (p port) numberIn(slice *discoveryv1.EndpointSlice) (int32, bool) {
	// A headless Service need not declare its ports.
	if !slices.ContainsFunc(slice.Ports, func(e discoveryv1.EndpointPort) bool { return e.Port != nil }) {
		return p.number, p.name == ""
	}
	for _, o := range tcpPorts(slice) {
		if o.number == p.number || p.name != "" && o.name == p.name {
			return o.number, true
		}
	}
	return 0, false
}

func tcpPorts(slice *discoveryv1.EndpointSlice) []port {
	var ports []port
	for _, p := range slice.Ports {
		if ptr.Deref(p.Port, 0) > 0 && ptr.Deref(p.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
			ports = append(ports, port{name: ptr.Deref(p.Name, ""), number: *p.Port})
		}
	}
	return ports
}

func appendSightings(sightings []sighting, slice *discoveryv1.EndpointSlice, number int32) []sighting {
	for _, e := range slice.Endpoints {
		if len(e.Addresses) == 0 {
			continue
		}
		// Kubernetes gives no meaning to an endpoint's further addresses.
		address := net.JoinHostPort(e.Addresses[0], strconv.Itoa(int(number)))
		s := sighting{
			identity:    address,
			family:      slice.AddressType,
			address:     address,
			ready:       ptr.Deref(e.Conditions.Ready, true),
			terminating: ptr.Deref(e.Conditions.Terminating, false),
		}
		if ref := e.TargetRef; ref != nil && ref.Kind == "Pod" && ref.Name != "" {
			s.identity, s.uid = ref.Name, ref.UID
			if ref.Namespace != "" && ref.Namespace != slice.Namespace {
				s.identity = ref.Namespace + "/" + ref.Name
			}
		}
		sightings = append(sightings, s)
	}
	return sightings
}

// groupLiving groups sightings by identity, in their order. It leaves out pods
// that any slice calls terminating, which is never undone. Being ready does not
// rule that out: publishNotReadyAddresses keeps a pod ready to the end.
func groupLiving(sightings []sighting) map[string][]sighting {
	terminating := map[types.UID]bool{}
	for _, s := range sightings {
		if s.terminating && s.uid != "" {
			terminating[s.uid] = true
		}
	}
	groups := map[string][]sighting{}
	for _, s := range sightings {
		if !s.terminating && !terminating[s.uid] {
			groups[s.identity] = append(groups[s.identity], s)
		}
	}
	return groups
}

// merge takes the newest address of each family. A sighting with another UID
// than the newest is of a pod that has been replaced.
func merge(group []sighting) resolver.Endpoint {
	var endpoint resolver.Endpoint
	for _, family := range families {
		if i := slices.IndexFunc(group, func(s sighting) bool { return s.family == family && s.uid == group[0].uid }); i >= 0 {
			endpoint.Addresses = append(endpoint.Addresses, resolver.Address{Addr: group[i].address})
		}
	}
	return ringhash.SetHashKey(endpoint, group[0].identity)
}

func whyNone(all []*discoveryv1.EndpointSlice, p port) error {
	var listed, withIPs, withPort bool
	var offered []string
	for _, slice := range all {
		if len(slice.Endpoints) == 0 {
			continue
		}
		listed = true
		if !hasIPs(slice) {
			continue
		}
		_, found := p.numberIn(slice)
		withIPs, withPort = true, withPort || found
		for _, o := range tcpPorts(slice) {
			offered = append(offered, fmt.Sprintf("%s=%d", cmp.Or(o.name, "(unnamed)"), o.number))
		}
	}
	switch {
	case len(all) == 0:
		return errors.New("has no EndpointSlices; check that it exists and has a selector")
	case !listed:
		return errors.New("has no endpoints; check that its selector matches running pods")
	case !withIPs:
		return errors.New("has only FQDN endpoints, which are not supported; give it IPv4 or IPv6 slices, or resolve the names by DNS")
	case !withPort:
		slices.Sort(offered)
		return fmt.Errorf("has no TCP port %v; its pods offer %v: use a port's name, or its targetPort as the number", p, slices.Compact(offered))
	}
	return errors.New("has no ready endpoints; its pods are terminating or have not passed their readiness probes")
}
