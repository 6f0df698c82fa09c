package interop

import (
	"cmp"
	"crypto/md5"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
	"github.com/grpchash/grpchash/internal/testkit/ringmodel"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A fleetModel is the rules of owners, zones and failover, written as plainly as
// possible, to compare the policy with.
type fleetModel []backendModel

type backendModel struct {
	id, address, zone string
	weight            int
	status            attr.Status
	failed            bool
}

// randomFleet puts backends at the first addresses. Their points often collide,
// and one zone is often much the largest.
func randomFleet(random *rand.Rand, addresses []string) (fleet fleetModel) {
	weights := ringmodel.RandomFleet(random)
	for i := range random.IntN(len(addresses) - 9) {
		weights[fmt.Sprint("extra-", i)] = 1 + random.IntN(3)
	}
	zones, lopsided := []int{1, 2, 3, 5, len(addresses)}[random.IntN(5)], random.IntN(2) == 0
	for i, id := range slices.Sorted(maps.Keys(weights)) {
		zone := random.IntN(zones)
		for lopsided && zone > 0 && random.IntN(4) > 0 {
			zone /= 2
		}
		// The second zone is that of the backends with none.
		name := map[int]string{0: "a", 1: "", 2: "b"}[zone]
		if zone > 2 {
			name = fmt.Sprint("zone-", zone)
		}
		fleet = append(fleet, backendModel{id: id, address: addresses[i], zone: name, weight: weights[id]})
	}
	return fleet
}

// shuffled lists the fleet in a random order.
func (f fleetModel) shuffled(random *rand.Rand) (list []resolver.Endpoint) {
	for _, i := range random.Perm(len(f)) {
		b := f[i]
		list = append(list, attr.SetStatus(attr.SetZone(weighted(testkit.NamedAt(b.id, b.address), uint32(b.weight)), b.zone), b.status))
	}
	return list
}

// A routingModel is a fleet under a config's top level, with MD5.
type routingModel struct {
	consistenthash.Config
	ring     ringmodel.Ring
	backends map[string]backendModel
}

func (f fleetModel) under(config consistenthash.Config) routingModel {
	m, weights := routingModel{Config: config, backends: map[string]backendModel{}}, map[string]int{}
	for _, b := range f {
		m.backends[b.id], weights[b.id] = b, b.weight
	}
	m.Owners, m.ring = max(m.Owners, 1), ringmodel.NewRing(weights, cmp.Or(config.Replicas, 160), config.Placement)
	return m
}

// order puts the owners first: the first backend of each zone, then the earliest others.
func (m routingModel) order(key string) (order []string) {
	digest := md5.Sum([]byte(key))
	onRing := m.ring.Order(binary.LittleEndian.Uint32(digest[:]))
	round, inZone := map[string]int{}, map[string]int{}
	for _, id := range onRing {
		round[id] = inZone[m.backends[id].zone]
		inZone[m.backends[id].zone]++
	}
	order = slices.SortedStableFunc(slices.Values(onRing), func(a, b string) int { return round[a] - round[b] })
	order = order[:min(m.Owners, len(order))]
	for _, id := range onRing {
		if !slices.Contains(order, id) {
			order = append(order, id)
		}
	}
	return order
}

// choices returns the backends that a key may use and that take calls, best
// first. Those in one group are equally good.
func (m routingModel) choices(order []string) (groups [][]string) {
	reach := len(order)
	if m.Failover == "none" {
		reach = m.Owners
	} else if m.FailoverLimit != nil {
		reach = m.Owners + *m.FailoverLimit
	}
	takesCalls := attr.Draining // as a last resort
	for _, b := range m.backends {
		if b.status == attr.Serving {
			takesCalls = attr.Serving
		}
	}
	groups = make([][]string, 2)
	for place, id := range order[:min(reach, len(order))] {
		switch b := m.backends[id]; {
		case b.failed || b.status != takesCalls:
		case place >= m.Owners:
			groups = append(groups, []string{id})
		case m.Zone != "" && b.zone == m.Zone:
			groups[0] = append(groups[0], id)
		default:
			groups[1] = append(groups[1], id)
		}
	}
	return slices.DeleteFunc(groups, func(group []string) bool { return group == nil })
}

func policyJSON(config consistenthash.Config) string {
	text, _ := json.Marshal(config) // Every Config has a JSON form.
	return string(text)
}
