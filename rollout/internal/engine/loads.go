package engine

import (
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// Loads returns how many times in a row a plan waits for pods to start. A controller goes by the strategy in the first step, if that has one.
func Loads(plan rollout.Plan, first rollout.Step, state *State) (loads int) {
	end := plan.Stage(plan.Len()).New
	if state.Partition != nil && state.Partition.InOrder {
		return end
	}
	if strategy := first.DeploymentStrategy; strategy != nil && state.Partition == nil && plan.Stage(0).Old > 0 && !first.Nudge {
		surge, unavailable, _ := workload.Fenceposts(strategy, first.Pods) // It has been validated.
		atOnce := max(surge+unavailable, 1)
		loads = (first.Pods + atOnce - 1) / atOnce
		if end > first.Pods {
			loads++
		}
		return loads
	}
	for step := 1; step <= plan.Len(); step++ {
		if plan.Stage(step).New > plan.Stage(step-1).New {
			loads++
		}
	}
	return loads
}
