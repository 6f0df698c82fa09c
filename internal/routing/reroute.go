package routing

import "slices"

// Avoid has the call pass the backends that it has failed on, which are given
// by identity, if the rule lets it go elsewhere.
func (c *Call) Avoid(l *Layout, r *Rule, tried []string) {
	if r.RetryElsewhere && len(tried) > 0 {
		c.Tried = func(i int) bool { return slices.Contains(tried, l.IDOf(i)) }
	}
}

// Reroutes reports whether d sends a retry to a backend that the call has not tried. That needs
// checking, because a call that has tried every backend within its reach is given one of them again.
func (c *Call) Reroutes(r *Rule, d *Decision) bool {
	return r.RetryElsewhere && d.Backend != None && (c.Tried == nil || !c.Tried(d.Backend))
}
