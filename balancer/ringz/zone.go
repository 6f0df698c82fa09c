package ringz

import (
	"fmt"
	"slices"
	"strings"
)

// PrefersZone reports whether some calls favor owners in the client's zone.
func (c *channel) PrefersZone() bool {
	return c.fleet != nil && c.fleet.MostOwners > 1 && c.fleet.Default.Zone != ""
}

func (c *channel) isPreferred(b backend) bool {
	return c.PrefersZone() && string(b.Zone) == c.fleet.Default.Zone
}

// leavingZone finds that no backend in the client's zone takes calls. No reason
// marks the calls that leave, since they still go to an owner.
func leavingZone(c *channel) *finding {
	local := c.backendsThat(c.isPreferred)
	if !c.PrefersZone() || slices.ContainsFunc(local, c.takesCalls) {
		return nil
	}
	leaving := fmt.Sprintf(`Calls are leaving zone "%s", because`, text(c.fleet.Default.Zone).Short())
	if len(local) == 0 {
		return warning(causeLeavingZone, 0, leaving+" no backend is in it.",
			`Check that "zone" in the config is spelt as the resolver spells the backends' zones.`)
	}
	return warning(causeLeavingZone, 0, fmt.Sprintf("%s every backend in it is %s.", leaving, conditionsOf(local)),
		"Owners in other zones take them, until a backend in this one serves.")
}

// ZoneNote says how far the preference for the client's zone holds now.
func (c *channel) ZoneNote() string {
	if f := leavingZone(c); f != nil {
		return f.Summary
	}
	note := "Its owners are preferred, so their fair share is of the attempts that it gets."
	if passed := c.backendsThat(func(b backend) bool { return c.isPreferred(b) && (b.Down || b.isDraining()) }); len(passed) > 0 {
		note += fmt.Sprintf(" %s %s, so calls for keys with no other owner here are leaving it.",
			subject(passed, "is", "are"), conditionsOf(passed))
	}
	return note
}

func (c *channel) takesCalls(b backend) bool { return c.fleet.State(b.index).TakesCalls() }

// conditionsOf returns words such as "down or draining".
func conditionsOf(backends []backend) string {
	var words []string
	for _, b := range backends {
		words = append(words, b.Conditions()[0])
	}
	slices.Sort(words)
	return strings.Join(slices.Compact(words), " or ")
}
