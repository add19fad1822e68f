// Package doubt has the words for a count of the room that may be wrong.
package doubt

import "slices"

// Direction is where the true room may lie from the counted one.
type Direction int

// The directions.
const (
	Smaller Direction = 1 << iota
	Larger
	Either = Smaller | Larger
)

// Doubt is one reason for which a count may be wrong.
type Doubt struct {
	Direction Direction
	// Field is the one in the pod's spec that raises it, such as volumes, or empty.
	Field string
	// Cause completes "since", and Cure says how to be certain.
	Cause, Cure string
}

// List is all doubts about one count. An empty one means that it is certain.
type List []Doubt

// Add appends those that the list lacks.
func (l *List) Add(doubts ...Doubt) {
	for _, d := range doubts {
		if !slices.Contains(*l, d) {
			*l = append(*l, d)
		}
	}
}

// MayBe reports whether the room may lie in a direction.
func (l List) MayBe(direction Direction) bool {
	return slices.ContainsFunc(l, func(d Doubt) bool { return d.Direction&direction != 0 })
}

// Without returns the doubts that are left once a direction is ruled out.
func (l List) Without(direction Direction) (rest List) {
	for _, d := range l {
		d.Direction &^= direction
		if d.Direction != 0 {
			rest = append(rest, d)
		}
	}
	return rest
}
