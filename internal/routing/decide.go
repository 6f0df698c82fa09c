package routing

// A Call is what a decision needs to know of the call, beside its key. The zero
// Call is a first attempt.
type Call struct {
	// Tried reports whether an earlier attempt went to a backend. It may be nil.
	Tried func(backend int) bool
	// OutOfPatience says that the call has no time left to wait for a backend that is
	// connecting, so it passes even one that is within its grace.
	OutOfPatience bool

	// The next four are for views and others that ask where a call would go, without making one.

	// InOrder takes the first of equally good owners, not one at random.
	InOrder bool
	// Prefers, if not nil, names an owner to take before any that is as good.
	Prefers func(backend int) bool
	// IgnoreLoad treats no backend as full.
	IgnoreLoad bool
	// IdleIsReady takes a backend that has not been dialled as if it were ready. It does
	// not apply to a call that is spread over the whole fleet.
	IdleIsReady bool

	// Confine sets the shard. It is copied, since a pointer here would move the caller's to the heap.
	confined  bool
	shard     Shard
	shardLoad sharedLoad
}

// Confine keeps the call within a shard, unless that is nil.
func (c *Call) Confine(shard *Shard) {
	if shard != nil {
		c.confined, c.shard = true, *shard
	}
}

// Decide routes a call by its key, which is keyParts joined. A call with no parts has no key.
// It fills in d, because returning a struct this large would cost a pick as much
// as its ring lookup.
func (f *Fleet) Decide(d *Decision, r *Rule, keyParts []string, call *Call) {
	switch {
	case call.confined && call.shard.Check(r) != nil:
		*d = failure(CauseBadKey)
	case r.ring == nil:
		*d = failure(CauseNoBackends)
	case len(keyParts) > 0:
		f.decideByHash(d, r, r.Hash(keyParts...), call)
	case r.OnMissingKey == MissingKeyFail:
		*d = failure(CauseMissingKey)
	case r.OnMissingKey == MissingKeyHash:
		f.decideByHash(d, r, r.Hash(), call)
		d.Reason = ReasonNoKey
	case call.confined:
		f.spreadInShard(d, r, call)
		d.Reason = ReasonNoKey
	default:
		*d = f.spread(r, call)
		d.Reason = ReasonNoKey
	}
}

// DecideKey is [Fleet.Decide] for a key in one piece, which may be empty.
func (f *Fleet) DecideKey(r *Rule, key string, call *Call) (d Decision) {
	f.Decide(&d, r, KeyParts(key), call)
	return d
}

// KeyParts returns a key that is in one piece as [Fleet.Decide] takes it.
func KeyParts(key string) []string {
	if key == "" {
		return nil
	}
	return []string{key}
}

// DecideHash is [Fleet.Decide] for a key's hash, under a rule that has a ring.
func (f *Fleet) DecideHash(r *Rule, hash uint32, call *Call) (d Decision) {
	f.decideByHash(&d, r, hash, call)
	return d
}

func (f *Fleet) decideByHash(d *Decision, r *Rule, hash uint32, call *Call) {
	if call.confined {
		f.decideInShard(d, r, hash, call)
		return
	}
	d.Hash = hash
	if r.Owners > 1 {
		var buffer OwnerBuffer
		f.chooseForKey(d, r, f.OwnersOf(r, nil, hash, &buffer), nil, call)
		return
	}
	// Most calls have one owner that can take them, and need no search.
	owner := r.ring.OwnerIndex(hash)
	if f.obstacle(r, owner, f.State(owner), call) != 0 {
		f.chooseForKey(d, r, []int{owner}, nil, call)
		return
	}
	d.Verdict, d.Reason, d.AllTried = Go, ReasonOwner, false
	d.Backend, d.Owner, d.FirstReady, d.Connect = owner, owner, owner, None
}

// obstacle returns why the call cannot go to backend i now, or zero if it can.
func (f *Fleet) obstacle(r *Rule, i int, state State, call *Call) Reason {
	switch {
	case call.Tried != nil && call.Tried(i):
		return ReasonRetry
	case state != Ready:
		return ReasonFailover
	case r.BoundedLoad.On && !call.IgnoreLoad && f.atBound(r, i, call):
		return ReasonOverflow
	default:
		return 0
	}
}

// Aim routes a call that must reach the backend with the given ID.
func (f *Fleet) Aim(id string) Decision {
	i := f.IndexOf(id)
	if i == None {
		return failure(CauseUnknownBackend)
	}
	d := goTo(i, ReasonDirect)
	switch f.State(i).Connection() {
	case Failed, MarkedDown:
		d.Verdict, d.Cause = Fail, CauseBackendDown
	case Idle:
		d.Verdict, d.Connect = Wait, i
	case ConnectingInGrace, ConnectingPastGrace:
		d.Verdict = Wait
	}
	return d
}
