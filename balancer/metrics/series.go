package metrics

import (
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
	"github.com/prometheus/client_golang/prometheus"
)

// A series is a metric with its label values, as a map key.
type series struct {
	desc   *prometheus.Desc
	labels [6]string
	count  int
}

func newSeries(desc *prometheus.Desc, labels ...string) series {
	s := series{desc: desc, count: len(labels)}
	for i, label := range labels {
		// Prometheus would fail the whole scrape for such a label.
		if !utf8.ValidString(label) {
			label = strconv.Quote(label)
		}
		s.labels[i] = label
	}
	return s
}

// targetLabel shortens a long target. A static list would otherwise stand whole
// in each of its backends' series, and a scrape would grow with its square.
func targetLabel(target string) string {
	const limit, kept = 256, 100
	if len(target) <= limit {
		return target
	}
	return fmt.Sprintf("%.*s...%016x", kept, target, xxhash.Sum64String(target))
}

func (s series) metric(kind prometheus.ValueType, value float64) prometheus.Metric {
	metric, err := prometheus.NewConstMetric(s.desc, kind, value, s.labels[:s.count]...)
	if err != nil {
		return prometheus.NewInvalidMetric(s.desc, err)
	}
	return metric
}

// A source is one run of counting, which starts at zero and only rises: a
// policy instance, or a backend's stay in one.
type source struct {
	instance uint64
	joined   time.Time
}

type contribution struct {
	series
	source
}

// totals is what one scrape leaves for the next. A plain sum over channels
// would fall when one closed, so a counter adds up its sources' increases.
type totals struct {
	counters     map[series]float64
	seen         map[contribution]float64
	expectations map[uint64]expectation // by instance
}

// A scrape carries over only the series that it meets, so the rest disappear.
type scrape struct {
	totals
	previous totals
	gauges   map[series]float64
	// backendInfo keeps one series for each target and backend, since queries
	// that join on it would fail with two.
	backendInfo map[[2]string]series
}

func newScrape(previous totals) *scrape {
	return &scrape{
		totals: totals{
			counters:     make(map[series]float64, len(previous.counters)),
			seen:         make(map[contribution]float64, len(previous.seen)),
			expectations: make(map[uint64]expectation),
		},
		previous:    previous,
		gauges:      make(map[series]float64),
		backendInfo: make(map[[2]string]series),
	}
}

func (s *scrape) count(id series, from source, value float64) {
	total, ok := s.counters[id]
	if !ok {
		total = s.previous.counters[id]
	}
	key := contribution{id, from}
	s.counters[id] = total + max(value-s.previous.seen[key], 0)
	s.seen[key] = value
}

// raise makes a gauge at least value.
func (s *scrape) raise(id series, value float64) { s.gauges[id] = max(s.gauges[id], value) }
