package membership

import (
	"fmt"
	"maps"
	"slices"

	"github.com/grpchash/grpchash/internal/routing"
	"github.com/grpchash/grpchash/resolver/attr"
)

// Mistakes warns of zones and statuses that are probably not meant.
func Mistakes(listed []Backend, layout *routing.Layout) (warnings []string) {
	if len(listed) == 0 {
		return nil
	}
	inZone, withStatus := map[string]int{}, map[attr.Status]int{}
	for _, b := range listed {
		inZone[b.Zone]++
		withStatus[b.Status]++
	}
	if zone := layout.Default.Zone; zone != "" && inZone[zone] == 0 {
		zones := slices.Sorted(maps.Keys(inZone))
		const format = "no backend is in this client's zone %.80q; the backends' zones include %.80q"
		warnings = append(warnings, fmt.Sprintf(format, zone, zones[:min(len(zones), 5)]))
	}
	if layout.MostOwners > 1 && inZone[""] > 0 && len(inZone) > 1 {
		const format = "%d of %d backends have no zone, and count as a zone of their own when owners are chosen"
		warnings = append(warnings, fmt.Sprintf(format, inZone[""], len(listed)))
	}
	if withStatus[attr.Serving] == 0 {
		outcome := "calls fail unless they are aimed"
		if withStatus[attr.Draining] > 0 {
			outcome = "calls go to the draining ones"
		}
		const format = "the resolver has marked every backend draining (%d) or down (%d) or joining (%d), so %s"
		warnings = append(warnings, fmt.Sprintf(format, withStatus[attr.Draining], withStatus[attr.Down], withStatus[attr.Joining], outcome))
	}
	return warnings
}
