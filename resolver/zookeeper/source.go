package zookeeper

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/internal/hostport"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/watch"
)

const (
	// defaultRebuildGrace is Dubbo's session timeout: the longest that a
	// provider takes to see that it has to register again.
	defaultRebuildGrace = time.Minute
	// maxUnusedWatches is how many nodes, such as the metadata of past releases,
	// may be watched for nothing. zk can only drop watches by ending the session.
	maxUnusedWatches = 256
	// readerFarewell is long enough to send the goodbye. Nothing depends on the answer.
	readerFarewell = 20 * time.Millisecond
)

// A source follows one target for one channel, across sessions.
type source struct {
	target       target
	settings     settings
	buildOptions resolver.BuildOptions

	last   *listing // nil before the first
	logged warnings
	// awaited are the providers that ZooKeeper forgot. They stay in use until
	// they register again or awaitedUntil passes.
	awaited      map[string]provider
	awaitedUntil time.Time
}

func (s *source) run(ctx context.Context, feed *watch.Feed) error {
	session, err := openSession(ctx, s.target.servers, s.settings, readerFarewell)
	if err != nil {
		return err
	}
	defer session.close()
	nodes := newTree(session)
	for reconnected := s.last != nil; ; reconnected = false {
		nodes.refresh()
		l, err := readListing(nodes, s.target)
		if err != nil {
			return err
		}
		// After an outage, an empty or rebuilt registry says more about ZooKeeper than about the providers.
		if reconnected && (len(l.providers) == 0 || l.created != s.last.created) {
			s.awaitLastProviders()
		}
		s.last = l
		s.publish(feed)
		if nodes.unused() > maxUnusedWatches {
			return nil
		}

		var graceOver <-chan time.Time
		if len(s.awaited) > 0 {
			graceOver = time.After(time.Until(s.awaitedUntil))
		}
		select {
		case <-session.changed:
		case <-graceOver:
		case <-session.ctx.Done():
			return context.Cause(session.ctx)
		}
	}
}

func (s *source) awaitLastProviders() {
	if len(s.last.providers) > 0 {
		awaited := maps.Clone(s.last.providers)
		maps.Copy(awaited, s.awaited)
		s.awaited, s.awaitedUntil = awaited, time.Now().Add(s.settings.rebuildGrace)
	}
}

func (s *source) publish(feed *watch.Feed) {
	l := s.last
	expired := !time.Now().Before(s.awaitedUntil)
	maps.DeleteFunc(s.awaited, func(address string, _ provider) bool {
		_, back := l.providers[address]
		return expired || back || l.disabled[address]
	})
	var warn warnings
	if len(s.awaited) > 0 {
		warn.add("ZooKeeper lost registrations while disconnected; their providers stay in use for up to %v", s.settings.rebuildGrace)
	}
	inUse := maps.Clone(l.providers)
	maps.Copy(inUse, s.awaited)

	var state resolver.State
	var providers []provider
	for _, address := range slices.Sorted(maps.Keys(inUse)) {
		p := inUse[address]
		providers = append(providers, p)
		state.Endpoints = append(state.Endpoints, ringhash.SetHashKey(hostport.Endpoint(p.dialAddress(), s.buildOptions), p.address))
	}
	info := hashInfo(s.target.service, providers, &warn)
	info.Warnings = append(warn, l.warnings...)
	for _, warning := range info.Warnings {
		if !slices.Contains(s.logged, warning) {
			logger.Warningf("%s: %s", s.target.service, warning)
		}
	}
	s.logged = info.Warnings

	if len(providers) == 0 {
		feed.Clear(l.whyEmpty())
	} else {
		feed.Update(resolverinfo.Set(state, info))
	}
}
