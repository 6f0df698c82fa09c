package discovery

import (
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/grpchash/grpchash/internal/hostport"
	"github.com/grpchash/grpchash/internal/resolverinfo"
	"github.com/grpchash/grpchash/internal/watch"
)

// A Publisher turns listings into a channel's backends. Use it from one goroutine.
type Publisher struct {
	Query   Query
	Options resolver.BuildOptions
	Logger  grpclog.LoggerV2
	// Plain says that the backends are not Dubbo's, and have only an Address.
	Plain bool

	last    []Provider           // those of the last listing
	awaited watch.Hold[Provider] // those that the registry may have lost
	grace   time.Duration        // for which they are awaited
	inUse   []Provider           // all that were last published, whatever their tag
	logged  []string
}

// AwaitLast keeps the last listing's providers in use for up to grace, while
// they register again with a registry that has lost its data.
func (p *Publisher) AwaitLast(grace time.Duration) {
	p.awaited.Add(p.last, time.Now().Add(grace))
	p.last, p.grace = nil, grace
}

// GraceOver has a value when it is time to publish again, to drop the providers
// that were awaited in vain.
func (p *Publisher) GraceOver() <-chan time.Time { return watch.At(p.awaited.NextExpiry()) }

// withMissing returns the listing's providers, and those that stay in use without being listed.
func (p *Publisher) withMissing(l Listing, warn *Warnings) []Provider {
	listed := make(map[string]bool)
	for _, provider := range l.Providers {
		listed[provider.Address] = true
	}
	missing := p.awaited.Missing(time.Now(), func(old Provider) bool { return listed[old.Address] || l.Disabled[old.Address] })
	if p.Query.EmptyProtection && len(l.Providers) == 0 && len(l.Disabled) == 0 && len(p.inUse) > 0 {
		warn.Add("no provider is registered; the last ones stay in use, as enable-empty-protection asks")
		return p.inUse
	}
	if len(missing) > 0 {
		warn.Add("the registry lost registrations while disconnected; their backends stay in use for up to %v", p.grace)
	}
	return slices.Concat(l.Providers, missing)
}

// Publish sends the backends to the channel, and logs any warning that is new.
func (p *Publisher) Publish(feed *watch.Feed, l Listing) {
	var warn Warnings
	p.inUse = p.withMissing(l, &warn)
	p.last = l.Providers

	providers := l.route(p.Query.Tag, p.inUse)
	var state resolver.State
	for _, provider := range providers {
		endpoint := ringhash.SetHashKey(hostport.Endpoint(dialAddress(provider.Address), p.Options), provider.Address)
		state.Endpoints = append(state.Endpoints, withToken(endpoint, provider, &warn))
	}
	var info resolverinfo.Info
	if !p.Plain {
		info = hashInfo(p.Query.Service, providers, &warn)
	}
	info.Warnings = append(warn, l.Warnings...)
	for _, warning := range info.Warnings {
		if !slices.Contains(p.logged, warning) {
			p.Logger.Warningf("%s: %s", p.Query.Service, warning)
		}
	}
	p.logged = info.Warnings

	if len(providers) == 0 {
		feed.Clear(errors.New(l.WhyEmpty))
	} else {
		feed.Update(resolverinfo.Set(state, info))
	}
}

// withToken has the policy send p the token that its TokenFilter demands.
func withToken(endpoint resolver.Endpoint, p Provider, warn *Warnings) resolver.Endpoint {
	token := p.Params["token"]
	if token == "" {
		return endpoint
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		warn.Add("the token of %s is not sent, since a header can hold only printable ASCII", p.Address)
		return endpoint
	}
	return resolverinfo.SetCallMetadata(endpoint, metadata.Pairs("token", token))
}
