package consistenthash

// watchForMove runs until the key's home changes or the stream ends.
func (c *call) watchForMove(ended <-chan struct{}) {
	for {
		var replaced chan struct{}
		if a := c.last.Load(); a != nil && a.route.Owner != "" {
			if p := a.balancer.picker.Load(); p != nil {
				if to, moved := a.movedBy(p, c.method); moved {
					for _, tell := range c.onMove {
						tell(to)
					}
					return
				}
				replaced = p.replaced
			}
		}
		select {
		case <-replaced:
		case <-c.repicked:
		case <-ended:
			return
		}
	}
}

// movedBy compares servers, not identities, so that a name that moves to a new
// address counts. A stream that a retry or load diverted stays while its
// server does and its key's home is unchanged.
func (a *attempt) movedBy(p *picker, method string) (Route, bool) {
	if p.table == nil || a.ended.Load() {
		return Route{}, false
	}
	home := p.home(p.forMethod(method), a.route.Key)
	if home.chosen == noSlot {
		return Route{}, false
	}
	server := p.slots[home.chosen].addressSet
	return p.route(a.route.Key, home), server != a.server && (server != a.home || !a.backend.serving.Load())
}

// home returns where new calls with this key go, apart from retries and load.
// It chooses nothing while they would wait or fail.
func (p *picker) home(r *rule, key string) choice {
	unbounded := *r
	unbounded.bound = nil
	c := p.follow(&unbounded, r.hash(key), nil)
	if r.ownerOnly {
		c.chosen, c.reason = c.owner, ReasonOwner
	}
	return c
}
