// Package engine chooses a rollout's next step from what is observed. It alone chooses one, and it knows no Kubernetes object.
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
