// Package metrics reports the consistent_hash policy to Prometheus.
//
// The collector reads the policy's counters when it is scraped, so it adds
// nothing to a call. Nothing is registered on import, and no label holds a key.
//
// Channels with the same target share their series. A series lasts as long as
// its backend or target is in use, and its counters never fall.
package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/internal/traffic"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("grpc_lb_consistent_hash_"+name, help, append([]string{"target"}, labels...), nil)
}

var (
	picksDesc          = describe("picks_total", "Picks that chose a backend, by why they chose it.", "backend", "reason")
	failedPicksDesc    = describe("failed_picks_total", "Picks that gave an error, by cause.", "cause")
	failedAttemptsDesc = describe("failed_attempts_total",
		"Attempts that ended with a code that points at the server.", "backend", "code")
	silencesDesc = describe("silences_total", "Times that a connection answered nothing for silenceTimeout.", "backend")
	backendsDesc = describe("backends", "Backends by connection state.", "state")
	readyDesc    = describe("backend_ready", "1 if the backend is ready, else 0.", "backend")
	downDesc     = describe("backend_down",
		"1 if the backend has failed or is marked down, and is not draining, else 0.", "backend")
	// Not "zone", which many scrape configs already give to the client.
	backendInfoDesc = describe("backend_info",
		"Always 1. The backend's zone and status, as the resolver gives them.", "backend", "backend_zone", "status")
	restingDesc = describe("backend_resting",
		"1 if calls avoid the backend for its slow or failed answers, else 0. Present only with several owners.", "backend")
	inFlightDesc = describe("in_flight_calls", "Calls running on a backend. Present only with boundedLoad.", "backend")
	shareDesc    = describe("ring_share_ratio", "Fraction of the hash space that a backend owns.", "backend")
	expectedDesc = describe("expected_share_ratio",
		"The most of the keyed attempts that even keys would give a backend. Present only with several owners.", "backend")
	pointsDesc = describe("ring_points", "Points in all of a channel's rings.")
	infoDesc   = describe("ring_info",
		"Always 1. Clients route alike when its labels agree.", "fingerprint", "key_hash", "replicas", "statuses", "list")
	ringsDesc = describe("rings_per_channel",
		"The most rings of ring_info that one channel runs side by side. Above 1 only under a parent policy.")
	ownersDesc         = describe("owners", "The most owners that any method gives a key.")
	rebuildsDesc       = describe("ring_rebuilds_total", "Updates that changed the ring.")
	rebuildSecondsDesc = describe("ring_rebuild_seconds_total", "Time spent rebuilding the ring.")
	refusedDesc        = describe("refused_updates_total", "Resolver updates refused, as for passing a limit.")
	resolverErrorDesc  = describe("resolver_failing", "1 if the resolver has failed since its last list, else 0.")
)

// eventDescs is indexed by [traffic.Event].
var eventDescs = func() (descs []*prometheus.Desc) {
	for event := range (traffic.Events{}).All() {
		descs = append(descs, describe(event.String()+"_total", event.Help()))
	}
	return descs
}()

// NewCollector returns a collector for every channel in the process that uses
// the policy. Register one with each registry.
func NewCollector() prometheus.Collector { return &collector{} }

type collector struct {
	// mu also orders reports, so that an older one is never applied after a newer.
	mu     sync.Mutex
	totals totals
}

func (*collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		picksDesc, failedPicksDesc, backendsDesc, readyDesc, downDesc, backendInfoDesc, inFlightDesc, shareDesc,
		failedAttemptsDesc, silencesDesc, expectedDesc, restingDesc,
		pointsDesc, infoDesc, ringsDesc, ownersDesc, rebuildsDesc, rebuildSecondsDesc, refusedDesc, resolverErrorDesc,
	} {
		out <- desc
	}
	for _, desc := range eventDescs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	s := newScrape(c.totals)
	for _, instances := range byChannel(policy.Reports()) {
		s.addChannel(instances)
	}
	c.totals = s.totals
	c.mu.Unlock()

	for id, value := range s.counters {
		out <- id.metric(prometheus.CounterValue, value)
	}
	for id, value := range s.gauges {
		out <- id.metric(prometheus.GaugeValue, value)
	}
	for _, id := range s.backendInfo {
		out <- id.metric(prometheus.GaugeValue, 1)
	}
}
