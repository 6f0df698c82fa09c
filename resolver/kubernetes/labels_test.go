package kubernetes

import (
	"strings"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
)

// labelled gives a slice the Service's labels, written as "a=joining b=draining".
func labelled(labels string, s *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	s.Labels[discoveryv1.LabelManagedBy] = serviceController
	for label := range strings.FieldsSeq(labels) {
		pod, status, _ := strings.Cut(label, "=")
		s.Labels[statusLabelPrefix+pod] = status
	}
	return s
}

func under(labels string, endpoints ...discoveryv1.Endpoint) []*discoveryv1.EndpointSlice {
	return oldestFirst(labelled(labels, slice("cart-x", endpoints...)))
}

const (
	aAlone   = "a 192.0.2.1:50051"
	bServes  = aAlone + "; b 192.0.2.2:50051 zone=east"
	bJoins   = bServes + " joining"
	bDrains  = bServes + " draining"
	bNowhere = aAlone + "; b unix:///dev/null/b-is-not-ready zone=east"
)

func TestStatusLabels(t *testing.T) {
	a, b := pod("a", "192.0.2.1"), inZone("east", pod("b", "192.0.2.2"))
	for name, steps := range map[string][]step{
		"a joining pod is listed once it is ready": {
			{slices: under("b=joining", a), want: aAlone},
			{slices: under("b=joining", a, unready(b)), want: aAlone},
			{slices: under("b=joining", a, servingUnset(unready(b))), want: aAlone},
			{slices: under("b=joining", a, b), want: bJoins},
			{slices: under("", a, b), want: bServes},
		},
		"a draining pod drains whatever its conditions": {
			{slices: under("b=draining", a, b), want: bDrains},
			{slices: under("b=draining", a, unready(b)), want: bNowhere + " draining"},
			{slices: under("b=draining", a, stopping(b, true)), want: bDrains},
			{slices: under("b=draining", a, stopping(b, false)), want: bNowhere + " draining"},
			{slices: under("", a), want: aAlone},
		},
		"a removed pod is neither listed nor held": {
			{slices: under("b=draining", a, b), want: bDrains},
			{slices: under("b=removed", a, b), want: aAlone},
			{slices: under("b=removed", a, stopping(b, true)), want: aAlone},
			{slices: under("", a), want: aAlone},
		},
		"letter case makes no difference, and serving is as no label": {
			{slices: under("B=Joining", a, b), want: bJoins},
			{slices: under("b=serving", a, b), want: bServes},
		},
		"an unknown value gives no list": {
			{slices: under("b=drain", a, b), cause: `status.grpchash/b is "drain"; want joining, serving, draining or removed`},
			{slices: under("later=", a, b), cause: `status.grpchash/later is ""`},
			{slices: under("b=draining", a, b), want: bDrains},
		},
		"the controller's newest slice speaks for all": {
			{slices: oldestFirst(labelled("", slice("cart-x", b)), labelled("b=joining", slice("cart-y", a))), want: bJoins},
			{slices: oldestFirst(labelled("b=joining", slice("cart-x", b)), labelled("", slice("cart-y", a))), want: bServes},
			{slices: oldestFirst(labelled("b=joining", slice("cart-x", b)), slice("cart-y", a)), want: bJoins},
		},
		"a terminating pod is the last resort beside a joining one": {
			{slices: under("b=joining", stopping(a, true), b), want: aAlone + " draining; b 192.0.2.2:50051 zone=east joining"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, &roster{port: port{name: "grpc"}}, steps)
			play(t, &roster{port: port{name: "grpc"}, hold: time.Minute}, steps)
		})
	}
}

func TestStatusLabelsUnderAHold(t *testing.T) {
	a, b := pod("a", "192.0.2.1"), inZone("east", pod("b", "192.0.2.2"))
	for name, steps := range map[string][]step{
		"a pod that has joined stays joining through a restart": {
			{slices: under("b=joining", a, b), want: bJoins},
			{slices: under("b=joining", a, stopping(b, true)), want: bJoins},
			{slices: under("b=joining", a), want: bNowhere + " joining"},
			{slices: under("b=joining", a, unready(b)), want: bNowhere + " joining"},
			{slices: under("b=joining", a, b), want: bJoins},
		},
		"an abandoned join never makes an owner": {
			{slices: under("b=joining", a, b), want: bJoins},
			{slices: under("b=joining", a), want: bNowhere + " joining"},
			{slices: under("", a), want: aAlone},
		},
		"a drain ends with the hold if its label stays": {
			{0, under("b=draining", a, b), bDrains, ""},
			{0, under("b=draining", a), bNowhere + " draining", ""},
			{time.Minute, under("b=draining", a), aAlone, ""},
		},
		"a pod that is already missing can be drained": {
			{slices: under("", a, b), want: bServes},
			{slices: under("", a), want: aAlone + "; b zone=east down"},
			{slices: under("b=draining", a), want: bNowhere + " draining"},
			{slices: under("", a), want: aAlone},
		},
		"a pod that is held from an earlier scale-down joins afresh": {
			{slices: under("", a, b), want: bServes},
			{slices: under("b=joining", a), want: aAlone},
			{slices: under("b=joining", a, unready(b)), want: aAlone},
		},
		"labels outlast the last slice": {
			{slices: under("b=joining", a, b), want: bJoins},
			{want: "a down; b unix:///dev/null/b-is-not-ready zone=east joining", cause: "no EndpointSlices"},
		},
	} {
		t.Run(name, func(t *testing.T) { play(t, &roster{port: port{name: "grpc"}, hold: time.Minute}, steps) })
	}
}

func TestNoHoldFallsDueWhileALabelIsBad(t *testing.T) {
	a, b := pod("a", "192.0.2.1"), inZone("east", pod("b", "192.0.2.2"))
	r := &roster{port: port{name: "grpc"}, hold: time.Minute}
	play(t, r, []step{
		{slices: under("", a, b), want: bServes},
		{slices: under("", a), want: aAlone + "; b zone=east down"},
		{slices: under("a=x", a), cause: "bad label"},
	})
	if due := r.nextExpiry(); !due.IsZero() {
		t.Errorf("a list is due at %v, and would be for ever", due)
	}
}
