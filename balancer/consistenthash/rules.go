package consistenthash

import (
	"fmt"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/internal/limit"
)

// A rule is the effective config of some methods, in the form that picks read.
type rule struct {
	ring *ring.Ring

	header          string
	argumentHeaders []string
	fields          []string
	arguments       []int
	indicesHeader   string
	xxhash          bool
	onMissingKey    string

	ownerOnly      bool
	retryElsewhere bool
	bound          *BoundedLoad // nil when off
}

// rules holds a channel's rules and their rings. It never changes.
type rules struct {
	config     Config // effective
	byDefault  *rule
	byMethod   map[string]*rule   // by full method name or "/pkg.Service/"
	rings      map[int]*ring.Ring // by replicas; all have the same members
	countsLoad bool               // a bound on one method weighs the calls of all
}

// newRules derives each ring that it can from one in previous.
func newRules(effective Config, members []ring.Member, previous map[int]*ring.Ring) (*rules, error) {
	configs := append([]MethodConfig{routingConfig(effective)}, effective.Methods...)
	rings, err := buildRings(configs, members, previous)
	if err != nil {
		return nil, err
	}
	rs := &rules{config: effective, byMethod: make(map[string]*rule), rings: rings}
	for i, m := range configs {
		r := newRule(m, rings[m.Replicas])
		if i == 0 {
			rs.byDefault = r
		} else {
			rs.byMethod[m.Name] = r
		}
		rs.countsLoad = rs.countsLoad || r.bound != nil
	}
	return rs, nil
}

func newRule(m MethodConfig, hashRing *ring.Ring) *rule {
	r := &rule{
		ring:            hashRing,
		header:          m.Header,
		argumentHeaders: m.ArgumentHeaders,
		fields:          m.Fields,
		arguments:       m.Arguments,
		indicesHeader:   valueOf(m.IndicesHeader),
		xxhash:          m.KeyHash == hashXX,
		onMissingKey:    m.OnMissingKey,
		ownerOnly:       m.Failover == failoverNone,
	}
	if !r.ownerOnly {
		r.retryElsewhere = valueOf(m.RetryElsewhere)
		if m.BoundedLoad != nil && !m.BoundedLoad.Off {
			r.bound = m.BoundedLoad
		}
	}
	return r
}

func buildRings(configs []MethodConfig, members []ring.Member, previous map[int]*ring.Ring) (map[int]*ring.Ring, error) {
	var weight, replicas int64
	for _, m := range members {
		weight += int64(m.Weight)
	}
	rings := make(map[int]*ring.Ring)
	for _, m := range configs {
		if _, ok := rings[m.Replicas]; !ok {
			rings[m.Replicas] = nil
			replicas += int64(m.Replicas)
		}
	}
	if points := weight * replicas; points > limit.MaxPoints {
		return nil, fmt.Errorf("%d backends of total weight %d, with %d replicas over all rings, need %d ring points; the limit is %d",
			len(members), weight, replicas, points, limit.MaxPoints)
	}
	for replicas := range rings {
		var err error
		if old := previous[replicas]; old != nil {
			rings[replicas], err = old.WithMembers(members)
		} else {
			rings[replicas], err = ring.New(members, replicas)
		}
		if err != nil {
			return nil, err
		}
	}
	return rings, nil
}

func (rs *rules) forMethod(method string) *rule {
	if len(rs.byMethod) > 0 {
		if r := rs.byMethod[method]; r != nil {
			return r
		}
		if r := rs.byMethod[serviceOf(method)]; r != nil {
			return r
		}
	}
	return rs.byDefault
}

func (r *rule) hash(keyParts ...string) uint32 {
	if r.xxhash {
		return ring.XXHash(keyParts...)
	}
	return ring.MD5(keyParts...)
}
