// Package metrics reports the consistent_hash policy to Prometheus.
//
// The collector reads [consistenthash.Snapshots] when it is scraped, so it adds
// nothing to a call. Nothing is registered on import, and no label holds a key.
//
// Channels with the same target share their series. A series lasts as long as
// its backend or target is in use, and its counters never fall.
package metrics

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/balancer/consistenthash"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("grpc_lb_consistent_hash_"+name, help, append([]string{"target"}, labels...), nil)
}

var (
	picksDesc          = describe("picks_total", "Picks that chose a backend, by why they chose it.", "backend", "reason")
	failedPicksDesc    = describe("failed_picks_total", "Picks that gave an error, by cause.", "cause")
	backendsDesc       = describe("backends", "Backends by connection state.", "state")
	readyDesc          = describe("backend_ready", "1 if the backend is ready, else 0.", "backend")
	inFlightDesc       = describe("in_flight_calls", "Calls running on a backend. Present only with boundedLoad.", "backend")
	shareDesc          = describe("ring_share_ratio", "Fraction of the hash space that a backend owns.", "backend")
	pointsDesc         = describe("ring_points", "Points in all of a channel's rings.")
	infoDesc           = describe("ring_info", "Always 1. Clients route alike when fingerprint and key_hash agree.", "fingerprint", "key_hash", "replicas")
	rebuildsDesc       = describe("ring_rebuilds_total", "Updates that changed the ring.")
	rebuildSecondsDesc = describe("ring_rebuild_seconds_total", "Time spent rebuilding the ring.")
	refusedDesc        = describe("refused_updates_total", "Resolver updates refused, as for passing a limit.")
	resolverErrorDesc  = describe("resolver_failing", "1 if the resolver has failed since its last list, else 0.")
)

// NewCollector returns a collector for every channel in the process that uses
// the policy. Register one with each registry.
func NewCollector() prometheus.Collector { return &collector{} }

type collector struct {
	// mu also orders snapshots, so that an older one is never applied after a newer.
	mu     sync.Mutex
	totals totals
}

func (*collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		picksDesc, failedPicksDesc, backendsDesc, readyDesc, inFlightDesc, shareDesc,
		pointsDesc, infoDesc, rebuildsDesc, rebuildSecondsDesc, refusedDesc, resolverErrorDesc,
	} {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	s := newScrape(c.totals)
	for _, channel := range consistenthash.Snapshots() {
		s.addChannel(channel)
	}
	c.totals = s.totals
	c.mu.Unlock()

	for id, value := range s.counters {
		out <- id.metric(prometheus.CounterValue, value)
	}
	for id, value := range s.gauges {
		out <- id.metric(prometheus.GaugeValue, value)
	}
}

// addChannel relies on channels coming oldest first: where two with one target
// differ in a gauge that cannot be added up, the newer is shown.
func (s *scrape) addChannel(channel consistenthash.Snapshot) {
	target, from := targetLabel(channel.Target), source{channel: channel.ID}
	for cause, count := range map[string]uint64{
		"missing_key": channel.FailedPicks.MissingKey,
		"bad_key":     channel.FailedPicks.BadKey,
		"no_backends": channel.FailedPicks.NoBackends,
		"all_down":    channel.FailedPicks.AllDown,
		"owner_down":  channel.FailedPicks.OwnerDown,
	} {
		s.count(newSeries(failedPicksDesc, target, cause), from, float64(count))
	}
	s.count(newSeries(rebuildsDesc, target), from, float64(channel.Rebuilds))
	s.count(newSeries(rebuildSecondsDesc, target), from, channel.RebuildTime.Seconds())
	s.count(newSeries(refusedDesc, target), from, float64(channel.RefusedUpdates))
	failing := newSeries(resolverErrorDesc, target)
	s.gauges[failing] = max(s.gauges[failing], oneIf(channel.ResolverError != ""))

	points := 0
	for _, r := range channel.Rings {
		points += r.Size()
	}
	s.gauges[newSeries(pointsDesc, target)] = float64(points)
	if main := channel.Rings[channel.Config.Replicas]; main != nil {
		s.gauges[newSeries(infoDesc, target, main.Fingerprint(), channel.Config.KeyHash, strconv.Itoa(main.Replicas()))] = 1
	}
	s.addBackends(channel)
}

func (s *scrape) addBackends(channel consistenthash.Snapshot) {
	target, bounded := targetLabel(channel.Target), boundsLoad(channel.Config)
	states := map[string]float64{"ready": 0, "connecting": 0, "transient_failure": 0}
	for _, b := range channel.Backends {
		from := source{channel: channel.ID, joined: b.Joined}
		s.count(newSeries(picksDesc, target, b.ID, consistenthash.ReasonOwner.String()), from, float64(b.Picks.Owner))
		s.count(newSeries(picksDesc, target, b.ID, consistenthash.ReasonFailover.String()), from, float64(b.Picks.Failover))
		s.count(newSeries(picksDesc, target, b.ID, consistenthash.ReasonRetry.String()), from, float64(b.Picks.Retry))
		s.count(newSeries(picksDesc, target, b.ID, consistenthash.ReasonOverflow.String()), from, float64(b.Picks.Overflow))
		s.count(newSeries(picksDesc, target, b.ID, consistenthash.ReasonNoKey.String()), from, float64(b.Picks.NoKey))

		states[strings.ToLower(b.State.String())]++
		s.gauges[newSeries(readyDesc, target, b.ID)] = oneIf(b.State == connectivity.Ready)
		s.gauges[newSeries(shareDesc, target, b.ID)] = b.Share
		if bounded {
			s.gauges[newSeries(inFlightDesc, target, b.ID)] += float64(b.InFlight)
		}
	}
	for state, count := range states {
		s.gauges[newSeries(backendsDesc, target, state)] = count
	}
}

func boundsLoad(config consistenthash.Config) bool {
	on := func(b *consistenthash.BoundedLoad) bool { return b != nil && !b.Off }
	return on(config.BoundedLoad) || slices.ContainsFunc(config.Methods, func(m consistenthash.MethodConfig) bool { return on(m.BoundedLoad) })
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
