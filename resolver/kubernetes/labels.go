package kubernetes

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/grpchash/grpchash/resolver/attr"
)

const (
	// statusLabelPrefix and a pod's name make the key of a label on the Service.
	statusLabelPrefix = "status.grpchash/"
	// serviceController copies a Service's labels to the slices that it manages.
	serviceController = "endpointslice-controller.k8s.io"
)

// errBadLabel is the one error of [roster.update] that voids its list.
var errBadLabel = errors.New("has a bad label, so the last good list stays in use")

// removed takes a pod off the list while it still runs. Scaling down first would
// leave it listed but dead, and fail the quorums that it is still part of.
const removed = attr.Down

var labelValues = map[string]attr.Status{"joining": attr.Joining, "serving": attr.Serving, "draining": attr.Draining, "removed": removed}

// statusLabels holds the status that the Service's labels give each pod, by name.
// A pod with no label reads as [attr.Serving], which leaves its status to its readiness.
type statusLabels map[string]attr.Status

// readStatusLabels reads one slice's labels for all pods. Slices are written one
// by one, and a command that changes several labels must be one change of the list.
func readStatusLabels(all []*discoveryv1.EndpointSlice) (statusLabels, error) {
	managed := slices.DeleteFunc(slices.Clone(all), func(s *discoveryv1.EndpointSlice) bool {
		return s.Labels[discoveryv1.LabelManagedBy] != serviceController
	})
	if len(managed) > 0 {
		all = managed
	}
	newest := slices.MinFunc(all, newestFirst).Labels
	labels := statusLabels{}
	for _, key := range slices.Sorted(maps.Keys(newest)) {
		pod, ok := strings.CutPrefix(key, statusLabelPrefix)
		if !ok {
			continue
		}
		// A pod's name has no capitals, so folding loses nothing.
		if labels[strings.ToLower(pod)], ok = labelValues[strings.ToLower(newest[key])]; !ok {
			return nil, fmt.Errorf("%w: %s is %q; want joining, serving, draining or removed", errBadLabel, key, newest[key])
		}
	}
	return labels, nil
}

// applyTo labels the listed pods. It leaves out a joining pod that is still starting,
// since quorums would wait for it. One that has joined stays through a spell of not
// being ready, or writes would stop allowing for the owners that it will displace.
func (l statusLabels) applyTo(listed []backend, earlier []member) []backend {
	hasJoined := map[string]bool{}
	for _, m := range earlier {
		if m.label == attr.Joining {
			hasJoined[m.identity] = true
		}
	}
	for i, b := range listed {
		listed[i].label = l[b.identity]
	}
	return slices.DeleteFunc(listed, func(b backend) bool {
		return b.label == removed || b.label == attr.Joining && !b.serves() && !hasJoined[b.identity]
	})
}

// stillHolds reports whether a missing pod keeps its place under the present labels.
// Taking its label away says that it has gone for good. Held with no label, it would
// be an owner and a next owner.
func (l statusLabels) stillHolds(missing backend) bool {
	label := l[missing.identity]
	return label == missing.label || label == attr.Draining && missing.label == attr.Serving
}

// nowhere returns an address for a labelled pod that must get no calls. The status
// down would make it an owner and a next owner, and any other status needs an address.
// Its last one may be another pod's by now. Nothing can listen below /dev/null, and
// gRPC sends no query and uses no proxy for a socket's path.
func nowhere(pod string) string { return "unix:///dev/null/" + pod + "-is-not-ready" }
