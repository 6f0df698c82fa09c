package routing

import (
	"testing"

	"github.com/grpchash/grpchash/balancer/ring"
	"github.com/grpchash/grpchash/resolver/attr"
)

func TestMostReplicasIsTheMostThatTheLimitsTake(t *testing.T) {
	members := []Member{{ID: "a", Weight: 1}, {ID: "b", Weight: 3}, {ID: "c", Weight: 1000, Status: attr.Joining}}
	for _, xds := range []bool{false, true} {
		l, err := NewLayout(members, []Rule{{Replicas: ring.MinReplicas, XDS: xds}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		most := l.MostReplicas()
		atMost, over := l.checkLimits(map[int]bool{most: true}), l.checkLimits(map[int]bool{most + pointStep: true})
		if atMost != nil || over == nil {
			t.Errorf("xds %v: %d replicas give %v, and a step more gives %v", xds, most, atMost, over)
		}
	}
}
