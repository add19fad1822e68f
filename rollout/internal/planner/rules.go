// Package planner is the arithmetic of a safe rollout, which a whole plan and a single step share. It knows pods and percents, and no cluster.
package planner

// Optional is a count that tells 0 from not given.
type Optional struct {
	Value int
	Given bool
}

// Or returns the fallback if no value is given.
func (o Optional) Or(fallback int) int {
	if o.Given {
		return o.Value
	}
	return fallback
}

// MinReadyFor returns the ready pods to keep between two counts. Without a surge, equal counts leave room only by serving with one fewer.
func MinReadyFor(given Optional, noSurge bool, from, to int) int {
	if noSurge && from == to && from >= 2 {
		return given.Or(from - 1)
	}
	return given.Or(min(from, to))
}

// Share is the most traffic that so many ready pods may get (rule 3).
func Share(ready, minReady int) int { return min(100, (100*ready+minReady-1)/minReady) }

// PodsFor is the fewest ready pods that may get the percent. It inverts share.
func PodsFor(percent, minReady int) int {
	if percent <= 0 {
		return 0
	}
	return (percent-1)*minReady/100 + 1
}
