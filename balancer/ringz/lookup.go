package ringz

import (
	"cmp"
	"strings"

	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/ring"
)

const maxSuccessors = 5

// A lookup says who owns a key, and where a call with it would go now.
type lookup struct {
	Key      text   `json:"key"`
	Method   text   `json:"method"`
	KeyHash  string `json:"keyHash"`
	Replicas int    `json:"replicas"`
	Hash     uint32 `json:"hash"`
	// Owner is empty if there is no backend, or the key is empty and not hashed.
	Owner      text    `json:"owner"`
	Successors []text  `json:"successors"`
	Outcome    outcome `json:"outcome"`
	// Backend is where the call would go or wait, if that is one place.
	Backend text   `json:"backend"`
	Summary string `json:"summary"`
}

type outcome string

const (
	outcomeOwner    outcome = "owner"
	outcomeFailover outcome = "failover"
	outcomeOverflow outcome = "overflow"
	outcomeSpread   outcome = "spread"
	outcomeWait     outcome = "wait"
	outcomeFail     outcome = "fail"
)

func lookUp(c *channel, key, method text) *lookup {
	rules := rulesFor(c.snapshot.Config, string(method))
	l := &lookup{Key: key, Method: method, KeyHash: rules.KeyHash, Replicas: rules.Replicas, Hash: ring.MD5(string(key)), Successors: []text{}}
	if rules.KeyHash == "xxhash" {
		l.Hash = ring.XXHash(string(key))
	}

	r := c.snapshot.Rings[rules.Replicas]
	switch {
	case r == nil:
		l.conclude(outcomeFail, "", "A call would fail now: there are no backends.")
	case key == "" && rules.OnMissingKey == "fail":
		l.conclude(outcomeFail, "", `A call with no key would fail: onMissingKey is "fail".`)
	case key == "" && rules.OnMissingKey == "spread":
		l.conclude(outcomeSpread, "", "A call with no key would go to any ready backend.")
	default:
		var order []*backend
		for i := range r.Walk(l.Hash) {
			order = append(order, &c.Backends[i])
		}
		l.Owner = order[0].ID
		for _, b := range order[1:min(len(order), 1+maxSuccessors)] {
			l.Successors = append(l.Successors, b.ID)
		}
		if rules.Failover == "none" {
			order, rules.BoundedLoad = order[:1], nil
		}
		l.route(order, boundOf(c, rules.BoundedLoad))
	}
	return l
}

// route follows the policy's walk over the backends that may take the call.
func (l *lookup) route(order []*backend, full func(*backend) bool) {
	owner := order[0]
	for _, b := range order {
		name := b.ID.Short()
		switch {
		case b.Down || full(b):
			continue
		case b.State != connectivity.Ready.String():
			l.conclude(outcomeWait, b.ID, "A call would now wait for "+name+", which is connecting.")
		case b == owner:
			l.conclude(outcomeOwner, b.ID, "A call would now go to its owner, "+name+".")
		case owner.Down:
			l.conclude(outcomeFailover, b.ID, "A call would now go to "+name+", because its owner is down.")
		default:
			l.conclude(outcomeOverflow, b.ID, "A call would now go to "+name+", because its owner is at its load bound.")
		}
		return
	}
	for _, b := range order {
		if b.State == connectivity.Connecting.String() {
			l.conclude(outcomeWait, "", "A call would now wait: no backend that may take it has connected yet.")
			return
		}
	}
	l.conclude(outcomeFail, "", "A call would fail now: every backend that may take it is down.")
}

func (l *lookup) conclude(o outcome, backend text, summary string) {
	l.Outcome, l.Backend, l.Summary = o, backend, summary
}

// boundOf returns a test of whether one more call would pass a backend's bound.
func boundOf(c *channel, bound *consistenthash.BoundedLoad) func(*backend) bool {
	if bound == nil || bound.Off {
		return func(*backend) bool { return false }
	}
	readyWeight := 0
	for _, b := range c.snapshot.Backends {
		if b.State == connectivity.Ready {
			readyWeight += b.Weight
		}
	}
	return func(b *backend) bool {
		fair := float64(c.snapshot.InFlight+1) * float64(b.Weight) / float64(readyWeight)
		return b.InFlight >= bound.MinInFlight && float64(b.InFlight) >= bound.Factor*fair
	}
}

// rulesFor returns config with the entries for a method's service, and then for
// the method itself, laid over the fields that place a key.
func rulesFor(config consistenthash.Config, method string) consistenthash.Config {
	service := method[:strings.LastIndex(method, "/")+1]
	if service == "/" {
		service = method + "/"
	}
	for _, name := range []string{service, method} {
		for _, m := range config.Methods {
			if m.Name == name {
				config.Replicas = cmp.Or(m.Replicas, config.Replicas)
				config.KeyHash = cmp.Or(m.KeyHash, config.KeyHash)
				config.OnMissingKey = cmp.Or(m.OnMissingKey, config.OnMissingKey)
				config.Failover = cmp.Or(m.Failover, config.Failover)
				config.BoundedLoad = cmp.Or(m.BoundedLoad, config.BoundedLoad)
			}
		}
	}
	return config
}
