package metrics

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"

	"github.com/grpchash/grpchash/internal/policy"
	"github.com/grpchash/grpchash/resolver/attr"
)

// byChannel returns each channel's instances of the policy, oldest channel first.
// A channel has several under a parent policy such as priority.
func byChannel(reports []policy.Report) (channels [][]policy.Report) {
	groups := make(map[uint64][]policy.Report)
	for _, r := range reports {
		groups[r.Group] = append(groups[r.Group], r)
	}
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		channels = append(channels, groups[group])
	}
	return channels
}

// addChannel relies on channels coming oldest first: where two with one target
// differ in a gauge that cannot be added up, the newer is shown.
func (s *scrape) addChannel(instances []policy.Report) {
	target := targetLabel(instances[0].Target)
	for _, instance := range instances {
		s.raise(newSeries(resolverErrorDesc, target), oneIf(instance.ResolverError != ""))
	}
	if instances[0].Fleet == nil {
		return // The resolver failed before its first list, so there is no policy yet.
	}

	points := 0
	rings := make(map[series]bool)
	states := map[connectivity.State]float64{
		connectivity.Ready: 0, connectivity.Connecting: 0, connectivity.TransientFailure: 0, connectivity.Idle: 0,
	}
	for _, instance := range instances {
		s.addInstance(target, instance)
		for _, r := range instance.Fleet.Rings {
			points += r.Size()
		}
		for _, b := range instance.Backends {
			states[b.Connectivity()]++
		}
		if fingerprint := instance.Fleet.Fingerprint(); fingerprint != "" {
			rule := instance.Fleet.Default
			info := newSeries(infoDesc, target,
				fingerprint, rule.KeyHash, strconv.Itoa(rule.Replicas), digestOfStatuses(instance), instance.Fleet.ListDigest())
			s.gauges[info] = 1
			rings[info] = true
		}
	}
	s.gauges[newSeries(pointsDesc, target)] = float64(points)
	s.raise(newSeries(ringsDesc, target), float64(len(rings)))
	for state, count := range states {
		s.gauges[newSeries(backendsDesc, target, strings.ToLower(state.String()))] = count
	}
}

func (s *scrape) addInstance(target string, instance policy.Report) {
	from := source{instance: instance.ID}
	for cause, count := range instance.Failures.All() {
		s.count(newSeries(failedPicksDesc, target, cause), from, float64(count))
	}
	for event, count := range instance.Events.All() {
		s.count(newSeries(eventDescs[event], target), from, float64(count))
	}
	s.count(newSeries(rebuildsDesc, target), from, float64(instance.Updates.Rebuilds))
	s.count(newSeries(rebuildSecondsDesc, target), from, instance.Updates.RebuildTime.Seconds())
	s.count(newSeries(refusedDesc, target), from, float64(instance.Updates.Refused))

	layout := instance.Fleet.Layout
	s.raise(newSeries(ownersDesc, target), float64(layout.MostOwners))
	for _, b := range instance.Backends {
		s.addBackend(target, source{instance: instance.ID, joined: b.Joined}, b)
		if layout.BoundsLoad {
			s.gauges[newSeries(inFlightDesc, target, b.ID)] += float64(b.InFlight)
		}
		if layout.MostOwners > 1 {
			s.raise(newSeries(restingDesc, target, b.ID), oneIf(b.Resting))
		}
	}
	if layout.MostOwners > 1 && len(instance.Backends) > 0 {
		for i, share := range s.expectedShares(instance) {
			s.gauges[newSeries(expectedDesc, target, instance.Backends[i].ID)] = share
		}
	}
}

// digestOfStatuses covers which backends do not serve, and why.
func digestOfStatuses(instance policy.Report) string {
	var others []string
	for _, b := range instance.Backends {
		if b.Status != attr.Serving {
			others = append(others, b.ID, b.Status.String())
		}
	}
	if others == nil {
		return attr.Serving.String()
	}
	return fmt.Sprintf("%016x", xxhash.Sum64(fmt.Appendf(nil, "%q", others)))
}

func (s *scrape) addBackend(target string, from source, b policy.BackendReport) {
	for reason, count := range b.Total.Picks.All() {
		s.count(newSeries(picksDesc, target, b.ID, reason.String()), from, float64(count))
	}
	// A rate misses the first failures of a series that begins with them, so the
	// codes of an outage or an overload start at zero. The rest are too rare to be worth the series.
	failed := map[codes.Code]uint64{codes.Unavailable: 0, codes.DeadlineExceeded: 0, codes.ResourceExhausted: 0}
	maps.Copy(failed, b.Total.Failed.ByCode())
	for code, count := range failed {
		s.count(newSeries(failedAttemptsDesc, target, b.ID, code.String()), from, float64(count))
	}
	s.count(newSeries(silencesDesc, target, b.ID), from, float64(b.Silences))
	s.gauges[newSeries(readyDesc, target, b.ID)] = oneIf(b.Connectivity() == connectivity.Ready)
	s.gauges[newSeries(downDesc, target, b.ID)] = oneIf(b.IsDown() && b.Status != attr.Draining)
	s.gauges[newSeries(shareDesc, target, b.ID)] = b.Share
	s.backendInfo[[2]string{target, b.ID}] = newSeries(backendInfoDesc, target, b.ID, b.Zone, b.Status.String())
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
