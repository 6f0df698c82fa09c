package ringz

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/grpchash/grpchash/balancer/internal/forecast"
	"github.com/grpchash/grpchash/balancer/ring"
)

const (
	// The ring is drawn by asking who owns so many evenly spaced hashes, which
	// costs the same for any ring. page.html gives its circles this length.
	ringSlices = 1440
	// paletteSize is how many colors page.css has for backends.
	paletteSize = 8
)

// colorOf returns a class in page.css for a backend.
func colorOf(b backend) string {
	if b.isDraining() || b.isJoining() && !b.Down {
		return "draining"
	}
	if b.Down {
		return "down"
	}
	return fmt.Sprint("c", b.index%paletteSize)
}

// A picture is a ring drawn as one dashed circle for each color.
type picture struct {
	Circles []circle
	Points  int
	// Even says that the placement gives no backend an arc.
	Even bool
	// Samples is how many hashes were drawn, if they are too few to show every owner.
	Samples int
	// Crowded says that backends share colors.
	Crowded bool
	// KeyAngle is where the key that was looked up falls, in degrees.
	KeyAngle float64
}

type circle struct{ Color, Dashes string }

// newPicture draws the ring that the lookup used, or else the main one.
func newPicture(c *channel) picture {
	p := picture{Crowded: len(c.Backends) > paletteSize}
	if c.Fingerprint == "" {
		return p // There is no ring.
	}
	r := c.fleet.Default.Ring()
	if l := c.Lookup; l != nil && l.Owner != "" {
		r = c.fleet.Rings[l.Replicas]
		p.KeyAngle = 360 * float64(l.Hash) / forecast.HashSpace
	}
	p.Points, p.Even = r.Size(), r.Placement() == ring.Even
	if p.Even || p.Points > ringSlices {
		p.Samples = ringSlices
	}

	colorAt := func(slice int) string {
		return colorOf(c.Backends[r.OwnerIndex(forecast.SpacedHash(slice, ringSlices))])
	}
	dashes, drawnTo := make(map[string][]string), make(map[string]int)
	for start, end := 0, 0; start < ringSlices; start = end {
		color := colorAt(start)
		for end < ringSlices && colorAt(end) == color {
			end++
		}
		dashes[color] = append(dashes[color], fmt.Sprint(start-drawnTo[color], end-start))
		drawnTo[color] = end
	}
	for _, color := range slices.Sorted(maps.Keys(dashes)) {
		// An empty dash, then each gap and dash, then a gap to the end.
		p.Circles = append(p.Circles, circle{color, fmt.Sprintf("0 %s %d", strings.Join(dashes[color], " "), ringSlices)})
	}
	return p
}
