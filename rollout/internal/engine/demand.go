package engine

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// This file is for a Deployment whose count is an autoscaler's. That may ask for more pods than there is room for,
// so the rollout is held to the autoscaler's minimum, and to as many more as fit.

// demandInRoom returns the move of all the pods that are asked for and known to fit.
func (m *move) demandInRoom() planner.Transition {
	both := move{goal: m.goal, state: m.state, dest: m.state.Revisions[0]}
	t := planner.Transition{MaxStep: 100}
	t.Room = planner.Room{Linear: both.limits(nil), Nodes: both.nodes(&both.source, &both.dest, m.goal.MinReplicas, m.state.Demand)}
	t.To = min(m.state.Demand, t.Room.MostNew(0, false))
	t.From = t.To
	return t
}

// hasPodsThatFit reports whether no pod is missing for which there is room. The scheduler may not have got to it yet.
func (m *move) hasPodsThatFit() bool {
	if m.state.Demand == 0 || len(m.state.Revisions) == 0 {
		return true
	}
	return m.state.Revisions[0].Ready >= m.demandInRoom().To
}

// widenStrategy lets the controller go on if the autoscaler has taken the room of its surge.
func (m *move) widenStrategy(waiting rollout.Step) rollout.Step {
	lacksRoom := waiting.Cause != nil && (waiting.Cause.Kind == rollout.CauseUnschedulable || waiting.Cause.Kind == rollout.CauseCreateRefused)
	if !lacksRoom || waiting.Action != rollout.ActionWait || !m.state.Replacing || m.state.Demand <= m.goal.MinReplicas {
		return rollout.Step{}
	}
	t := m.demandInRoom()
	kept, fewest := t.BestMinReady(), max(m.minReadyFor(m.goal.MinReplicas, m.goal.MinReplicas), 1)
	if kept >= m.state.KeptReady || kept < fewest {
		return rollout.Step{}
	}
	waiting.Nudge, waiting.DeploymentStrategy = true, m.keepingOfDemand(kept, fewest, kept)
	return waiting
}

// keepingOfDemand returns the strategy that keeps so many of the pods that are asked for.
// It is in percent and has a surge, so that it still keeps its share if the demand falls.
//
// Above 100 pods no percent may be exact: of 300, 1% keeps 297 and 2% keeps 294. One that keeps between fewest and most
// will then do. Only where there is none is it a count.
func (m *move) keepingOfDemand(ready, fewest, most int) *appsv1.DeploymentStrategy {
	demand := m.state.Demand
	roundedUp := (100*(demand-ready) + demand - 1) / demand
	for _, percent := range [...]int{roundedUp, roundedUp - 1} {
		kept := demand - percent*demand/100
		if kept == ready || fewest <= kept && kept <= most {
			strategy := rolling(1, 0)
			*strategy.RollingUpdate.MaxUnavailable = intstr.FromString(strconv.Itoa(percent) + "%")
			return strategy
		}
	}
	return rolling(1, demand-ready)
}
