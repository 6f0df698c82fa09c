package routing

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/resolver/attr"
)

// A Member is a backend's place in the fleet.
type Member struct {
	ID     string
	Weight int
	Zone   string
	Status attr.Status
}

// A Layout is what routing knows apart from the backends' states: the members,
// the rules and their rings. It never changes.
type Layout struct {
	// Members begin with the rings' members, in their order. Those that are joining
	// come after, also ascending by ID.
	Members []Member
	Rings   map[int]*ring.Ring // by replicas, which is 0 under ring_hash; empty if all members are joining
	Rules   []Rule             // the top level's, then each method's
	Default *Rule

	// These say what any of the rules asks for. If one method bounds load, the calls of all methods are counted.
	BoundsLoad, RetriesElsewhere, Hedges bool
	MostOwners                           int

	// Changing says that some member is joining or draining.
	Changing bool

	anyServes     bool
	present       int      // how many members the rings have, which is all but those that are joining
	idHashes      []uint64 // of the IDs of the rings' members
	next          func() *Layout
	byMethod      map[string]*Rule
	weightThrough []int64 // the sum of the weights of members 0 to i
	local         []bool  // whether a member is in the client's zone; nil if none is
	zoneRings     map[int]*zoneRings
}

// NewLayout builds the rings that rules need, deriving each that it can from
// previous, which may be nil. The first rule is the top level's. Members must have
// a weight, and be in the order of [Layout.Members].
func NewLayout(members []Member, rules []Rule, previous *Layout) (*Layout, error) {
	l := &Layout{Members: members, Rules: slices.Clone(rules), byMethod: make(map[string]*Rule)}
	l.Default = &l.Rules[0]
	for i := range l.Rules {
		r := &l.Rules[i]
		r.prepare()
		if i > 0 {
			l.byMethod[r.Name] = r
		}
		l.BoundsLoad = l.BoundsLoad || r.BoundedLoad.On
		l.RetriesElsewhere = l.RetriesElsewhere || r.RetryElsewhere
		l.Hedges = l.Hedges || r.Hedge.Delay > 0
		l.MostOwners = max(l.MostOwners, r.Owners)
	}

	var weight int64
	for i, m := range members {
		if m.Status != attr.Joining {
			l.present++
			weight += int64(m.Weight)
			l.weightThrough = append(l.weightThrough, weight)
			l.idHashes = append(l.idHashes, xxhash.Sum64String(m.ID))
		}
		l.anyServes = l.anyServes || m.Status == attr.Serving
		if m.Status == attr.Joining || m.Status == attr.Draining {
			l.Changing = true
		}
		if m.Zone != "" && m.Zone == l.Default.Zone {
			if l.local == nil {
				l.local = make([]bool, len(members))
			}
			l.local[i] = true
		}
	}
	l.next = sync.OnceValue(l.buildNext)
	if err := l.buildRings(cmp.Or(previous, new(Layout))); err != nil {
		return nil, err
	}
	return l, nil
}

// Next returns the layout once joining members serve and draining ones have left.
// Its indices are its own. It is built when it is first asked for.
func (l *Layout) Next() *Layout { return l.next() }

func (l *Layout) buildNext() *Layout {
	if !l.Changing {
		return l
	}
	var members []Member
	for _, m := range l.Members {
		if m.Status == attr.Joining {
			m.Status = attr.Serving
		}
		if m.Status != attr.Draining {
			members = append(members, m)
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.ID, b.ID) })
	next, err := NewLayout(members, l.Rules, l)
	if err != nil {
		return l // A channel would refuse that list, and keep this one.
	}
	return next
}

// ForMethod returns the rule for "/pkg.Service/Method" or "/pkg.Service/".
func (l *Layout) ForMethod(method string) *Rule {
	if len(l.byMethod) > 0 {
		if r := l.byMethod[method]; r != nil {
			return r
		}
		if r := l.byMethod[ServiceOf(method)]; r != nil {
			return r
		}
	}
	return l.Default
}

// ForMethodOrService is ForMethod for a name that someone typed, which may be a
// service's without its last slash.
func (l *Layout) ForMethodOrService(name string) *Rule {
	if strings.Count(name, "/") == 1 {
		name += "/"
	}
	return l.ForMethod(name)
}

// ServiceOf returns "/pkg.Service/" for "/pkg.Service/Method".
func ServiceOf(method string) string {
	return method[:strings.LastIndexByte(method, '/')+1]
}

// IndexOf returns the member with the given ID, or [None].
func (l *Layout) IndexOf(id string) int {
	byID := func(m Member, id string) int { return strings.Compare(m.ID, id) }
	if i, found := slices.BinarySearchFunc(l.Members[:l.present], id, byID); found {
		return i
	}
	if i, found := slices.BinarySearchFunc(l.Members[l.present:], id, byID); found {
		return l.present + i
	}
	return None
}

// IDOf returns a member's ID, or "" for [None].
func (l *Layout) IDOf(i int) string {
	if i == None {
		return ""
	}
	return l.Members[i].ID
}

// Fingerprint is that of the main ring, or "" with none. With several owners it
// also covers their number and which members share a zone, since those choose the
// other owners. It covers the members that are joining too.
func (l *Layout) Fingerprint() string {
	if l.Default.ring == nil {
		return ""
	}
	fingerprint := l.Default.ring.Fingerprint()
	if l.MostOwners > 1 {
		zoneOf, zones := rankZones(l.Members[:l.present])
		fingerprint = digestOf(fmt.Sprint(fingerprint, l.MostOwners, zoneOf))
		// Earlier releases chose these owners differently, so their fingerprints must not match this one.
		if len(zones) > 1 && l.MostOwners > len(zones)+1 {
			fingerprint = digestOf(fingerprint + " in rounds")
		}
	}
	for _, m := range l.Members[l.present:] {
		fingerprint = digestOf(fmt.Sprintf("%s %q %d %q", fingerprint, m.ID, m.Weight, m.Zone))
	}
	return fingerprint
}

func digestOf(text string) string {
	digest := sha256.Sum256([]byte(text))
	return hex.EncodeToString(digest[:8])
}

func (l *Layout) isLocal(i int) bool { return l.local != nil && l.local[i] }

// randomMember chooses a member with a chance in proportion to its weight.
func (l *Layout) randomMember() int {
	i, _ := slices.BinarySearch(l.weightThrough, 1+rand.Int64N(l.weightThrough[l.present-1]))
	return i
}
