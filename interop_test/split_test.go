package interop

import (
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/attributes"
	_ "google.golang.org/grpc/balancer/weightedtarget"
	"google.golang.org/grpc/resolver"
)

func TestWeightedTargetWithSeveralChildrenDrawsOneWarning(t *testing.T) {
	const child = `{"weight":1,"childPolicy":[{"consistent_hash":{}}]}`
	synctest.Test(t, func(t *testing.T) {
		open := func(targets string) *client {
			c := dialWith(t, `{"loadBalancingConfig":[{"weighted_target_experimental":{"targets":{`+targets+`}}}]}`, nil)
			c.Connect()
			return c
		}
		open(`"a":` + child).wantErrorsLogged()
		split := open(`"a":` + child + `,"b":` + child)
		split.wantErrorsLogged("parent gives each call to any of its children")

		// The children's attributes are compared, and Go cannot compare a slice.
		_ = split.resolver.CC().UpdateState(resolver.State{Attributes: attributes.New("key", []int{1})})
		if warnings := split.snapshot().Warnings; len(warnings) != 1 {
			t.Errorf("the warnings are %q, want the one of the split", warnings)
		}
	})
}
