package discovery

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc/resolver"

	"github.com/grpchash/grpchash/internal/watch"
)

const (
	// metadataTimeout is Dubbo's, for one call. It also bounds how long a list waits for new revisions.
	metadataTimeout = 5 * time.Second
	// The delay between tries doubles, up to the one that Dubbo has.
	firstMetadataDelay, maxMetadataDelay = 200 * time.Millisecond, 10 * time.Second
	// instancesPerTry gets past a few instances that have crashed but are still listed.
	instancesPerTry = 3
	// defaultNextInstanceDelay is how long a silent instance keeps the next from being asked too.
	defaultNextInstanceDelay = 500 * time.Millisecond
	// maxMetadataTries matters when providers have random tokens, and so a revision each.
	maxMetadataTries = 32
)

var errNoAnswerYet = fmt.Errorf("their metadata service has not answered in %v", metadataTimeout)

// localMetadata asks providers with metadata-type=local for their services,
// once for each revision. It retries in the background.
type localMetadata struct {
	service           string
	options           resolver.BuildOptions
	patience          time.Duration
	nextInstanceDelay time.Duration
	changed           chan struct{}
	tries             chan struct{} // has a value for each try in progress
	running           sync.WaitGroup
	requests          map[revisionKey]*request
}

type revisionKey struct{ application, name string }

// A request is the search for one revision's metadata.
type request struct {
	cancel context.CancelFunc
	tried  chan struct{} // closed after the first try

	mu        sync.Mutex // guards the rest
	addresses []string
	answer    answer
}

type answer struct {
	services []service
	err      error
}

func newLocalMetadata(service string, options resolver.BuildOptions) *localMetadata {
	return &localMetadata{
		service:           service,
		options:           options,
		patience:          metadataTimeout,
		nextInstanceDelay: defaultNextInstanceDelay,
		changed:           make(chan struct{}, 1),
		tries:             make(chan struct{}, maxMetadataTries),
	}
}

// get returns an answer for each revision, and forgets all others. It waits
// only for those that it has not seen before.
func (m *localMetadata) get(ctx context.Context, revisions []revision) []answer {
	requests := make(map[revisionKey]*request, len(revisions))
	var started []*request
	for _, rev := range revisions {
		key := revisionKey{rev.application, rev.name}
		r, known := m.requests[key]
		if known {
			r.mu.Lock()
			r.addresses = rev.metadataAddresses()
			r.mu.Unlock()
			delete(m.requests, key)
		} else {
			r = m.start(ctx, key, rev.metadataAddresses())
			started = append(started, r)
		}
		requests[key] = r
	}
	for _, r := range m.requests {
		r.cancel()
	}
	m.requests = requests

	waiting, cancel := context.WithTimeout(ctx, m.patience)
	defer cancel()
	for _, r := range started {
		select {
		case <-r.tried:
		case <-waiting.Done():
		}
	}
	select {
	case <-m.changed: // the answers below include that change
	default:
	}
	answers := make([]answer, len(revisions))
	for i, rev := range revisions {
		_, answers[i] = requests[revisionKey{rev.application, rev.name}].state()
	}
	return answers
}

// pause ends the requests that have no metadata yet.
func (m *localMetadata) pause() {
	for _, r := range m.requests {
		r.cancel()
	}
	m.running.Wait()
	for key, r := range m.requests {
		if _, answer := r.state(); answer.err != nil {
			delete(m.requests, key)
		}
	}
}

func (m *localMetadata) start(ctx context.Context, key revisionKey, addresses []string) *request {
	ctx, cancel := context.WithCancel(ctx)
	r := &request{cancel: cancel, tried: make(chan struct{}), addresses: addresses, answer: answer{err: errNoAnswerYet}}
	m.running.Go(func() {
		defer cancel()
		// Only the first failure is kept, so that the warning does not keep changing.
		result := m.try(ctx, key, addresses)
		m.record(r, result)
		close(r.tried)
		backoff := watch.Backoff{First: firstMetadataDelay, Max: maxMetadataDelay}
		for result.err != nil && backoff.Wait(ctx) {
			addresses, _ := r.state()
			if result = m.try(ctx, key, addresses); result.err == nil {
				m.record(r, result)
			}
		}
	})
	return r
}

// try asks a few of the instances, chosen at random to spread the load. It
// turns to the next when one fails or is slow, and takes the first good answer.
func (m *localMetadata) try(ctx context.Context, key revisionKey, addresses []string) answer {
	select {
	case m.tries <- struct{}{}:
		defer func() { <-m.tries }()
	case <-ctx.Done():
		return answer{err: ctx.Err()}
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	toAsk := rand.Perm(len(addresses))[:min(len(addresses), instancesPerTry)]
	answers := make(chan answer, len(toAsk))
	var failure error
	for unanswered := len(toAsk); unanswered > 0; {
		var askNext <-chan time.Time
		if len(toAsk) > 0 {
			address := addresses[toAsk[0]]
			asking.Go(func() { answers <- m.ask(ctx, key, address) })
			toAsk = toAsk[1:]
			askNext = time.After(m.nextInstanceDelay)
		}
		select {
		case a := <-answers:
			if a.err == nil {
				return a
			}
			failure = cmp.Or(failure, a.err)
			unanswered--
		case <-askNext:
		}
	}
	return answer{err: failure}
}

func (m *localMetadata) ask(ctx context.Context, key revisionKey, address string) answer {
	services, err := callMetadataService(ctx, address, m.options, key, m.service)
	if err != nil {
		err = fmt.Errorf("their metadata service at %s failed with %s; with metadata-type=remote it is not needed",
			address, Quote(err.Error()))
	}
	return answer{services, err}
}

func (m *localMetadata) record(r *request, a answer) {
	r.mu.Lock()
	r.answer = a
	r.mu.Unlock()
	select {
	case m.changed <- struct{}{}:
	default:
	}
}

func (r *request) state() ([]string, answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.addresses, r.answer
}
