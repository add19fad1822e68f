package rollout

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// Strategy says how much of the capacity a rollout may use.
type Strategy string

const (
	// StrategyAvailability may use all of the capacity. It is the default.
	StrategyAvailability Strategy = "availability"
	// StrategyResourceUtil never runs more pods than the larger replica count. Between
	// equal counts it therefore serves with one pod fewer, unless minReady says otherwise.
	StrategyResourceUtil Strategy = "resourceUtil"
)

// optional is a count that tells 0 from not given.
type optional struct {
	value int
	given bool
}

func (o optional) or(fallback int) int {
	if o.given {
		return o.value
	}
	return fallback
}

// rules is what a plan and a policy share.
type rules struct {
	minReady, maxStep optional
	strategy          Strategy
	allowDowntime     bool
}

func (r *rules) check() field.ErrorList {
	problems := check.Range("minReady", r.minReady.or(1), 1, check.MaxReplicas)
	problems = append(problems, check.Range("maxStep", r.maxStep.or(100), 1, 100)...)
	return append(problems, check.OneOf("strategy", cmp.Or(r.strategy, StrategyAvailability), StrategyAvailability, StrategyResourceUtil)...)
}

func (r *rules) minReadyFor(from, to int) int {
	if r.strategy == StrategyResourceUtil && from == to && from >= 2 {
		return r.minReady.or(from - 1)
	}
	return r.minReady.or(min(from, to))
}

// share is the most traffic that so many ready pods may get (rule 3).
func share(ready, minReady int) int { return min(100, (100*ready+minReady-1)/minReady) }

// podsFor is the fewest ready pods that may get the percent. It inverts share.
func podsFor(percent, minReady int) int {
	if percent <= 0 {
		return 0
	}
	return (percent-1)*minReady/100 + 1
}
