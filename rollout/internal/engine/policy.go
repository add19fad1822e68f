// Package engine chooses one component's next step from what is observed. It knows no Kubernetes object.
//
// Its rules are tried in order. One that does not apply returns the zero Step, which has no Action.
package engine

import (
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

func pauseOf(policy *rollout.Policy) (pause planner.Optional) {
	pause.Value, pause.Given = policy.PauseAt()
	return pause
}

func minReadyOf(policy *rollout.Policy) (minReady planner.Optional) {
	minReady.Value, minReady.Given = policy.MinReady()
	return minReady
}

func forbidsSurge(policy *rollout.Policy) bool {
	return policy.Strategy() == rollout.StrategyResourceUtil
}

func minReadyBetween(policy *rollout.Policy, from, to int) int {
	return planner.MinReadyFor(minReadyOf(policy), forbidsSurge(policy), from, to)
}
