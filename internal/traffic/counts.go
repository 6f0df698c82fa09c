package traffic

import (
	"iter"

	"github.com/grpchash/grpchash/internal/routing"
)

// Picks counts picks by reason. The public type of that name converts to it.
type Picks struct {
	Owner, Failover, Retry, Overflow, NoKey, Direct uint64
}

// fields are in the order of routing's reasons, the first of which is 1.
func (p *Picks) fields() [routing.ReasonCount]*uint64 {
	return [...]*uint64{&p.Owner, &p.Failover, &p.Retry, &p.Overflow, &p.NoKey, &p.Direct}
}

// All yields each reason and its count.
func (p Picks) All() iter.Seq2[routing.Reason, uint64] {
	return func(yield func(routing.Reason, uint64) bool) {
		for i, count := range p.fields() {
			if !yield(routing.Reason(i+1), *count) {
				return
			}
		}
	}
}

// Total returns the count for all reasons.
func (p Picks) Total() (total uint64) {
	for _, count := range p.fields() {
		total += *count
	}
	return total
}

// Of returns the count for one reason.
func (p Picks) Of(reason routing.Reason) uint64 { return *p.fields()[reason-1] }

// Plus adds up two counts.
func (p Picks) Plus(more Picks) Picks {
	for i, count := range p.fields() {
		*count += *more.fields()[i]
	}
	return p
}

// Minus returns the picks made since earlier.
func (p Picks) Minus(earlier Picks) Picks {
	for i, count := range p.fields() {
		*count -= *earlier.fields()[i]
	}
	return p
}

// Failures counts failed picks by cause. The public FailedPicks converts to it.
type Failures struct {
	MissingKey, BadKey, NoBackends, AllDown, OwnerDown, FailoverLimit, UnknownBackend, BackendDown, ShardDown uint64
}

// fields are in the order of routing's causes.
func (f *Failures) fields() [routing.CauseCount]*uint64 {
	return [...]*uint64{
		&f.MissingKey, &f.BadKey, &f.NoBackends, &f.AllDown, &f.OwnerDown,
		&f.FailoverLimit, &f.UnknownBackend, &f.BackendDown, &f.ShardDown,
	}
}

// All yields each cause, as the metrics spell it, and its count.
func (f Failures) All() iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		for i, count := range f.fields() {
			if !yield(routing.Cause(i).String(), *count) {
				return
			}
		}
	}
}

// Total returns the count for all causes.
func (f Failures) Total() (total uint64) {
	for _, count := range f.fields() {
		total += *count
	}
	return total
}

// Minus returns the failures since earlier.
func (f Failures) Minus(earlier Failures) Failures {
	for i, count := range f.fields() {
		*count -= *earlier.fields()[i]
	}
	return f
}
