package policy

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/conns"
	"github.com/grpchash/grpchash/internal/dnsanswers"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/routing"
)

const partialAnswersWarning = "the DNS server gives a different part of its records each time, so connected backends stay until " +
	"ten answers in a row lack them, and clients may disagree on owners; have it give all records, or use another resolver"

// A dnsRefresher asks grpc-go's dns resolver again and again. That resolver looks up
// only when asked, and gRPC asks only when a connection fails, so a scale-up would
// never be seen and clients would drift apart.
//
// A nil dnsRefresher does nothing. Only gRPC's calls to the balancer use one.
type dnsRefresher struct {
	open   context.Context // ends as the policy closes
	cc     balancer.ClientConn
	target string

	list       dnsanswers.List
	leavers    leavers
	wasPartial bool
	interval   time.Duration
	stopAsking context.CancelFunc
}

// refreshEvery sets how often the resolver is asked. Zero is never.
func (r *dnsRefresher) refreshEvery(interval time.Duration) {
	if r == nil || interval == r.interval {
		return
	}
	if r.stopAsking != nil {
		r.stopAsking()
	}
	r.interval = interval
	if interval > 0 {
		var asking context.Context
		asking, r.stopAsking = context.WithCancel(r.open)
		go r.keepAsking(asking, interval)
	}
}

func (r *dnsRefresher) keepAsking(ctx context.Context, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			r.cc.ResolveNow(resolver.ResolveNowOptions{})
		case <-ctx.Done():
			return
		}
	}
}

// amend puts back the present table's backends that an answer lacks only because the DNS server
// gave part of its records. It returns an error for an answer that should be taken as a failed lookup.
func (r *dnsRefresher) amend(state *resolver.State, present *table) error {
	if r == nil {
		return nil
	}
	endpoints, partial, err := r.list.Update(state.Endpoints, func(address string) bool {
		i, listed := present.byServer[address]
		return listed && routing.State(present.states[i].Load()).TakesCalls()
	})
	if err != nil {
		return err
	}
	state.Endpoints = endpoints
	if partial {
		info := resolverinfo.Get(*state)
		info.Warnings = append(slices.Clip(info.Warnings), partialAnswersWarning)
		*state = resolverinfo.Set(*state, info)
		if !r.wasPartial {
			logger.Warningf("%q: %s", r.target, partialAnswersWarning)
		}
	}
	r.wasPartial = partial
	return nil
}

// entriesFor returns the pool's list: the next table's servers, and then the leavers. If next
// lists a leaver again, its slot is given that leaver's server, with its connection.
func (r *dnsRefresher) entriesFor(present, next *table) []conns.Entry {
	if r == nil {
		return next.entries()
	}
	if r.leavers == nil {
		r.leavers = make(leavers)
	}
	stillConnected := r.leavers.update(present, next)
	return append(next.entries(), stillConnected...)
}
