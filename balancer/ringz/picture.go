package ringz

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	hashSpace = 1 << 32
	// The ring is drawn by asking who owns so many evenly spaced hashes, which
	// costs the same for any ring. page.html gives its circles this length.
	ringSlices = 1440
	// paletteSize is how many colors page.css has for backends.
	paletteSize = 8
)

// A palette gives the busiest backends a color each, as a class in page.css.
type palette map[text]string

func newPalette(backends []backend) palette {
	var ids []text
	for _, b := range busiestFirst(backends)[:min(len(backends), paletteSize)] {
		ids = append(ids, b.ID)
	}
	// In order of ID, a small fleet keeps its colors from one visit to the next.
	slices.Sort(ids)
	p := make(palette)
	for i, id := range ids {
		p[id] = fmt.Sprint("c", i)
	}
	return p
}

func (p palette) of(b backend) string {
	if b.Down {
		return "down"
	}
	if color, ok := p[b.ID]; ok {
		return color
	}
	return "rest"
}

// A picture is a ring drawn as one dashed circle for each color.
type picture struct {
	Circles []circle
	Points  int
	// Crowded says that most backends have no color of their own.
	Crowded bool
	// KeyAngle is where the key that was looked up falls, in degrees.
	KeyAngle float64
}

type circle struct{ Color, Dashes string }

// newPicture draws the ring that the lookup used, or else the main one.
func newPicture(c *channel, colors palette) picture {
	r, p := mainRing(c.snapshot), picture{Crowded: len(c.Backends) > paletteSize}
	if r == nil {
		return p
	}
	if l := c.Lookup; l != nil {
		r, p.KeyAngle = c.snapshot.Rings[l.Replicas], 360*float64(l.Hash)/hashSpace
	}
	p.Points = r.Size()

	colorAt := func(slice int) string {
		return colors.of(c.Backends[r.OwnerIndex(uint32((float64(slice)+0.5)/ringSlices*hashSpace))])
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
