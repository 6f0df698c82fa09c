package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/resolver"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/grpchash/grpchash/internal/watch"
)

// errInterrupted means that a watch cannot be resumed. API servers and proxies
// cause it routinely, so it counts as a failure only if the next list fails.
var errInterrupted = errors.New("the watch was interrupted")

// Each list costs the resolver and the policy time that grows with the number of
// pods. So a list is followed by a rest, whose changes are merged into the next.
const (
	restPerPod = 100 * time.Microsecond
	minRest    = 100 * time.Millisecond
	maxRest    = time.Second
)

type source struct {
	builder
	service service
	// context is the kubeconfig's context that gave the first list. Keeping it and
	// its namespace stops "kubectl config use-context" from moving a live channel.
	context string
	turn    chan struct{} // see privateTransport
	roster  *roster
}

// run lists the Service's slices and then follows them. Each run loads the
// config afresh, so that repaired credentials need no restart.
func (s *source) run(ctx context.Context, feed *watch.Feed) error {
	m := mirror{source: *s, feed: feed}
	if m.config == nil {
		p, err := locate(s.context, s.accountDir)
		if err != nil {
			return err
		}
		m.config, m.context = p.config, p.context
		m.service.namespace = cmp.Or(s.service.namespace, p.namespace)
	}
	client, hangUp, err := newClient(m.config, s.turn)
	if err != nil {
		return fmt.Errorf("the config for the API server is unusable: %w", err)
	}
	defer hangUp()

	m.client = client
	if err := m.list(ctx); err != nil {
		return m.explain("listing", err)
	}
	s.context, s.service = m.context, m.service
	for err == nil {
		err = m.watch(ctx)
	}
	if errors.Is(err, errInterrupted) {
		return nil
	}
	return m.explain("watching", err)
}

func (s *source) explain(action string, err error) error {
	var advice string
	switch {
	case apierrors.IsForbidden(err):
		advice = "; bind this identity to a Role in that namespace that allows list and watch on endpointslices.discovery.k8s.io"
	case apierrors.IsUnauthorized(err):
		advice = "; the API server refused the credentials, so check the service account's token or the kubeconfig's user"
	case errors.Is(err, context.DeadlineExceeded):
		advice = "; check the API server, and any credential plugin that may be waiting"
	}
	return fmt.Errorf("%s the EndpointSlices of Service %q in namespace %q: %w%s", action, s.service.name, s.service.namespace, err, advice)
}

// A mirror is a copy of the Service's slices as of one resource version.
type mirror struct {
	source
	client  *rest.RESTClient
	feed    *watch.Feed
	slices  map[string]*discoveryv1.EndpointSlice // by name
	version string

	changed   bool      // whether slices differ from what was last published
	restUntil time.Time // when changes may next be published
}

func (m *mirror) request() *rest.Request {
	return m.client.Get().Namespace(m.service.namespace).Resource("endpointslices").
		Param("labelSelector", discoveryv1.LabelServiceName+"="+m.service.name)
}

// list names no resource version, so that a lagging API server cannot bring
// back pods that are gone.
func (m *mirror) list(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, m.answerTime)
	defer cancel()
	var list discoveryv1.EndpointSliceList
	if err := m.request().Do(ctx).Into(&list); err != nil {
		return err
	}
	m.slices, m.version = map[string]*discoveryv1.EndpointSlice{}, list.ResourceVersion
	for _, slice := range list.Items {
		m.slices[slice.Name] = &slice
	}
	m.publish()
	return nil
}

// watch applies changes until the API server ends the watch at the time asked
// for. That punctual end is what tells a quiet Service from a dead connection.
func (m *mirror) watch(ctx context.Context) error {
	length := (m.watchTime + rand.N(m.watchTime)).Truncate(time.Second)
	started := time.Now()
	ctx, cancel := context.WithTimeout(ctx, length+m.answerTime)
	defer cancel()
	events, err := m.request().
		Param("watch", "true").
		Param("resourceVersion", m.version).
		Param("allowWatchBookmarks", "true").
		Param("timeoutSeconds", strconv.Itoa(int(length.Seconds()))).
		Watch(ctx)
	if err == nil {
		err = m.applyAll(events)
	}
	// No later watch repeats these changes, and the next list may fail.
	if m.changed && !errors.Is(ctx.Err(), context.Canceled) {
		m.publish()
	}
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("the API server went silent: %w", ctx.Err())
	case apierrors.IsResourceExpired(err), apierrors.IsGone(err):
		return errInterrupted
	case err == nil && time.Since(started) < length*9/10: // the two clocks may drift
		return errInterrupted
	}
	return err
}

// applyAll follows events until they end. Holds run out only here and at a
// list: while the API server fails, a missing pod may be back unseen.
func (m *mirror) applyAll(events apiwatch.Interface) error {
	defer events.Stop()
	for {
		var due <-chan time.Time
		if next, ok := m.nextPublication(); ok {
			wait := time.Until(next)
			if wait <= 0 {
				m.publish()
				continue
			}
			due = time.After(wait)
		}
		select {
		case <-due:
		case event, open := <-events.ResultChan():
			if !open {
				return nil
			}
			if err := m.apply(event); err != nil {
				return err
			}
		}
	}
}

// nextPublication returns when the next list is due, if one is.
func (m *mirror) nextPublication() (time.Time, bool) {
	if m.changed {
		return m.restUntil, true
	}
	expiry := m.roster.nextExpiry()
	if expiry.After(m.restUntil) {
		return expiry, true
	}
	return m.restUntil, !expiry.IsZero()
}

func (m *mirror) apply(event apiwatch.Event) error {
	slice, ok := event.Object.(*discoveryv1.EndpointSlice)
	if !ok {
		return apierrors.FromObject(event.Object)
	}
	m.version = slice.ResourceVersion
	switch event.Type {
	case apiwatch.Added, apiwatch.Modified:
		m.slices[slice.Name] = slice
		m.changed = true
	case apiwatch.Deleted:
		delete(m.slices, slice.Name)
		m.changed = true
	}
	return nil
}

func (m *mirror) publish() {
	endpoints, err := m.roster.update(slices.Collect(maps.Values(m.slices)), time.Now())
	// Even an empty list is sent: the cluster soon gives the old addresses to other pods.
	if !errors.Is(err, errBadLabel) {
		m.feed.Update(resolver.State{Endpoints: endpoints})
	}
	if err != nil {
		m.feed.Report(fmt.Errorf("the Service %q in namespace %q %w", m.service.name, m.service.namespace, err))
	}
	pause := min(max(time.Duration(len(endpoints))*restPerPod, minRest), maxRest)
	m.changed, m.restUntil = false, time.Now().Add(pause)
}
