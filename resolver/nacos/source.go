package nacos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/grpchash/grpchash/internal/dubbo/discovery"
	"github.com/grpchash/grpchash/internal/watch"
)

// A source follows one target for one channel, across sessions.
type source struct {
	target    target
	settings  settings
	reader    *discovery.Reader // for a Dubbo service
	publisher discovery.Publisher

	// What Nacos last said outlives a session, so that its bad moments change no list.
	rosters map[string]*roster // by service name
	configs map[configKey]*config
	// usedInstances says that Dubbo's application level has been read in full, and had instances.
	usedInstances bool

	// nextServers is the order in which the next session tries the servers. When nil, it is random.
	nextServers []server
}

func (s *source) run(ctx context.Context, feed *watch.Feed) error {
	err := s.runSession(ctx, feed)
	if err == nil {
		return nil
	}
	return textOnly(err)
}

// textOnly keeps gRPC from taking a wrapped status of Nacos's for that of the user's call.
func textOnly(err error) error { return errors.New(err.Error()) }

// runSession returns why the session ended, or nil if the server asked for that.
func (s *source) runSession(ctx context.Context, feed *watch.Feed) error {
	servers := s.nextServers
	s.nextServers = nil
	if servers == nil {
		servers = shuffled(s.target.servers)
	}
	session, err := openSession(ctx, servers, s.target, s.settings)
	if err != nil {
		return err
	}
	err = s.follow(session, feed)
	s.reader.Pause()
	session.close()
	if session.reset != nil {
		s.nextServers = session.reset.order(shuffled(s.target.servers), session.server)
		return nil
	}
	return err
}

func shuffled(servers []server) []server {
	servers = slices.Clone(servers)
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	return servers
}

// follow publishes each change until the session fails.
func (s *source) follow(session *session, feed *watch.Feed) error {
	checks := time.NewTicker(s.settings.checkInterval)
	defer checks.Stop()
	for {
		r := newReading(s, session)
		listing, err := r.list()
		switch {
		case err == nil:
			s.publisher.Publish(feed, listing)
		case isBusy(err), isInvalid(err):
			// Connecting and subscribing again would only add to the server's load.
			feed.Report(textOnly(err))
		default:
			return err
		}

		select {
		case <-session.changed:
		case <-s.reader.Changed():
		case <-r.nextDeparture():
		case <-checks.C: // the next reading also repeats the requests that are due
			if err := session.check(); err != nil && !isBusy(err) {
				return err
			}
		case <-session.ctx.Done():
			return context.Cause(session.ctx)
		}
	}
}
