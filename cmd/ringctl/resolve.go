package main

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/hostport"
	"github.com/grpchash/grpchash/resolver/dnspoll"
	"github.com/grpchash/grpchash/resolver/file"
	"github.com/grpchash/grpchash/resolver/static"
	"github.com/grpchash/grpchash/resolver/zookeeper"
)

// builders are called directly, because a channel would look up a target with an
// unknown scheme in DNS.
var builders = map[string]resolver.Builder{
	static.Scheme:    static.NewBuilder(),
	file.Scheme:      file.NewBuilder(),
	dnspoll.Scheme:   dnspoll.NewBuilder(),
	zookeeper.Scheme: zookeeper.NewBuilder(),
}

// schemePrefix wants two characters, since one is a Windows drive.
var schemePrefix = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]+):`)

// schemeOf returns the scheme in lower case, or "" if there is none.
func schemeOf(target string) string {
	if match := schemePrefix.FindStringSubmatch(target); match != nil {
		return strings.ToLower(match[1])
	}
	return ""
}

// resolve returns the first thing that the target's resolver says: a list of
// backends or a failure.
func resolve(text string, timeout time.Duration) (resolver.State, error) {
	target, err := parseTarget(text)
	if err != nil {
		return resolver.State{}, err
	}
	builder := builders[target.URL.Scheme]
	opts := resolver.BuildOptions{Authority: target.Endpoint()}
	if overrider, ok := builder.(resolver.AuthorityOverrider); ok {
		opts.Authority = overrider.OverrideAuthority(target)
	}
	listener := firstAnswer{answers: make(chan answer, 1)}
	r, err := builder.Build(target, listener, opts)
	if err != nil {
		return resolver.State{}, err
	}
	defer r.Close()
	select {
	case a := <-listener.answers:
		return a.state, a.err
	case <-time.After(timeout):
		return resolver.State{}, fmt.Errorf("%s: no answer within %v; --timeout allows longer", builder.Scheme(), timeout)
	}
}

// parseTarget returns a target whose scheme is in builders. Its errors do not
// repeat the text, which may hold a password.
func parseTarget(text string) (resolver.Target, error) {
	scheme := schemeOf(text)
	first, _, _ := strings.Cut(text, ",")
	server, path, _ := strings.Cut(text, "/")
	switch {
	case text == "":
		return resolver.Target{}, errors.New("the target is empty")
	case text == standardInput:
		return resolver.Target{}, errors.New("a target cannot be standard input; save the backends in a file")
	case builders[scheme] != nil:
		u, err := url.Parse(text)
		if err != nil {
			return resolver.Target{}, fmt.Errorf("%s: %w", scheme, whyNoURL(text))
		}
		return resolver.Target{URL: *u}, nil
	case hostport.Check(first) == nil:
		return resolver.Target{}, errors.New("an address is not a target; put static:/// before it, or dnspoll:/// to look it up")
	case strings.HasPrefix(path, "debug/ringz") && hostport.Check(server) == nil:
		return resolver.Target{}, errors.New("the URL of a ringz page needs http:// or https:// before it")
	case scheme != "" && strings.HasPrefix(text[len(scheme):], "://"):
		return resolver.Target{}, fmt.Errorf("unknown scheme %q; want static, file, dnspoll (for DNS) or zookeeper, "+
			"or give the URL of a client's ringz page, or list the backends in a file", scheme)
	case scheme != "":
		return resolver.Target{}, fmt.Errorf("unknown scheme %q; want static, file, dnspoll, zookeeper or a path, "+
			"with ./ before it if it has a colon", scheme)
	}
	return resolver.Target{URL: url.URL{Scheme: file.Scheme, Opaque: url.PathEscape(text)}}, nil
}

// userInfo matches a URL's user and password, even if they are not escaped.
var userInfo = regexp.MustCompile(`(?s)//.*@`)

// whyNoURL says why url.Parse refuses text. Its own error may quote the start of
// a password, taking it for a port.
func whyNoURL(text string) error {
	if _, err := url.Parse(userInfo.ReplaceAllString(text, "//")); err != nil {
		return errors.Unwrap(err)
	}
	return errors.New("the URL's user or password has a character that must be escaped, as / is by %2F and # by %23")
}

type answer struct {
	state resolver.State
	err   error
}

// firstAnswer is a resolver.ClientConn that keeps the first list or error that it is given.
type firstAnswer struct {
	resolver.ClientConn // nil: these resolvers call only the methods below
	answers             chan answer
}

func (f firstAnswer) UpdateState(state resolver.State) error {
	// These resolvers follow an empty list with an error that explains it.
	if len(state.Endpoints) > 0 {
		f.offer(answer{state: state})
	}
	return nil
}

func (f firstAnswer) ReportError(err error) { f.offer(answer{err: err}) }

func (f firstAnswer) offer(a answer) {
	select {
	case f.answers <- a:
	default:
	}
}
