package routing

// A Viewpoint is a fleet at one moment, as one of its own servers sees it. The
// server is ready whatever its connection to itself says, and callers may be in any zone.
type Viewpoint struct {
	Fleet
	// Self is the server's index, or None if it is not listed.
	Self int

	isSelf func(backend int) bool
}

// SeenFrom returns the viewpoint of a backend, which may be [None].
func (f *Fleet) SeenFrom(self int) *Viewpoint {
	anyZone := *f.Layout
	anyZone.local = nil
	states := make([]State, len(f.States))
	for i := range states {
		states[i] = f.State(i)
	}
	if self != None {
		states[self] = f.StateOf(self, Ready)
	}
	return &Viewpoint{Fleet: NewFleet(&anyZone, states, FixedLoad{}), Self: self, isSelf: func(i int) bool { return i == self }}
}

// Serves decides the first attempt of a call with key, and reports whether that could
// go to the server: as any of the key's owners, or standing in for those that are down.
func (v *Viewpoint) Serves(d *Decision, r *Rule, shard *Shard, key string) bool {
	call := Call{InOrder: true, Prefers: v.isSelf, IgnoreLoad: true, IdleIsReady: true}
	call.Confine(shard)
	v.Decide(d, r, KeyParts(key), &call)
	return d.Verdict == Go && d.Backend == v.Self && d.Owner != None
}
