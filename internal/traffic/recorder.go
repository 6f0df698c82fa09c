package traffic

import (
	"google.golang.org/grpc/experimental/stats"

	"github.com/grpchash/grpchash/internal/routing"
)

const prefix = "grpc.lb.consistent_hash."

// Like gRPC's own experimental instruments, these are off until the user names them.
func describe(name, unit, text string, label ...string) stats.MetricDescriptor {
	return stats.MetricDescriptor{
		Name:        prefix + name,
		Description: "EXPERIMENTAL. " + text,
		Unit:        unit,
		Labels:      append([]string{"grpc.target"}, label...),
	}
}

// No name may be that of a metric in balancer/metrics. OpenTelemetry's Prometheus
// exporter would spell it the same, and a registry with both fails every scrape.
var (
	// Not a gauge, so that channels with one target add up.
	backends      = stats.RegisterInt64UpDownCount(describe("backend_states", "{backend}", "Backends by state.", prefix+"state"))
	divertedPicks = stats.RegisterInt64Count(describe("diverted_picks", "{pick}", "Picks that sent a key past its owners.", prefix+"reason"))
	failedPicks   = stats.RegisterInt64Count(describe("refused_picks", "{pick}", "Picks that gave an error.", prefix+"cause"))
	ringRebuilds  = stats.RegisterInt64Count(describe("ring_changes", "{change}", "Updates that changed the ring."))

	// The other events are in Prometheus alone.
	eventCounts = [eventCount]*stats.Int64CountHandle{
		OwnerRested: stats.RegisterInt64Count(describe("rested_owners", "{backend}", OwnerRested.Help())),
		HedgeSent:   stats.RegisterInt64Count(describe("sent_hedges", "{call}", HedgeSent.Help())),
		HedgeWon:    stats.RegisterInt64Count(describe("winning_hedges", "{call}", HedgeWon.Help())),
	}
)

var stateNames = [...]string{"ready", "connecting", "transient_failure", "idle", "joining", "draining", "down"}

// A Recorder reports through gRPC's metrics recorder (gRFC A79), which is how
// OpenTelemetry hears from a policy. It allocates nothing for a pick.
type Recorder struct {
	to       stats.MetricsRecorder
	target   [1]string
	byReason [routing.ReasonCount + 1][2]string
	byCause  [routing.CauseCount][2]string
	byState  [len(stateNames)][2]string
	reported [len(stateNames)]int
}

// NewRecorder returns a Recorder for one channel.
func NewRecorder(to stats.MetricsRecorder, target string) *Recorder {
	r := &Recorder{to: to, target: [1]string{target}}
	for i := range r.byReason {
		r.byReason[i] = [2]string{target, routing.Reason(i).String()}
	}
	for i := range r.byCause {
		r.byCause[i] = [2]string{target, routing.Cause(i).String()}
	}
	for i, name := range stateNames {
		r.byState[i] = [2]string{target, name}
	}
	return r
}

// Diverted records a pick that missed its key's owners.
func (r *Recorder) Diverted(reason routing.Reason) {
	divertedPicks.Record(r.to, 1, r.byReason[reason][:]...)
}

// Failed records a pick that gave an error.
func (r *Recorder) Failed(cause routing.Cause) { failedPicks.Record(r.to, 1, r.byCause[cause][:]...) }

// Happened records n events, if they have an instrument.
func (r *Recorder) Happened(e Event, n int) {
	if count := eventCounts[e]; count != nil {
		count.Record(r.to, int64(n), r.target[:]...)
	}
}

// Rebuilt records a change of the ring.
func (r *Recorder) Rebuilt() { ringRebuilds.Record(r.to, 1, r.target[:]...) }

// SetBackends records how c differs from the last. It is not for concurrent use.
func (r *Recorder) SetBackends(c *routing.Counts) {
	now := [len(stateNames)]int{
		c.Serving(routing.Ready), c.Serving(routing.ConnectingInGrace) + c.Serving(routing.ConnectingPastGrace),
		c.Serving(routing.Failed), c.Serving(routing.Idle),
		c.Joining(), c.Draining(), c.Of(routing.MarkedDown),
	}
	for i, count := range now {
		if count != r.reported[i] {
			backends.Record(r.to, int64(count-r.reported[i]), r.byState[i][:]...)
		}
	}
	r.reported = now
}
