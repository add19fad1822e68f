package rollout

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/rollout/internal/planner"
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

// rules is what a plan and a policy share.
type rules struct {
	minReady, maxStep planner.Optional
	strategy          Strategy
	allowDowntime     bool
}

func (r *rules) check() field.ErrorList {
	problems := check.Range("minReady", r.minReady.Or(1), 1, check.MaxReplicas)
	problems = append(problems, check.Range("maxStep", r.maxStep.Or(100), 1, 100)...)
	return append(problems, check.OneOf("strategy", cmp.Or(r.strategy, StrategyAvailability), StrategyAvailability, StrategyResourceUtil)...)
}
