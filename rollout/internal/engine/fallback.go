package engine

import (
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// This file is for a controller that cannot get on, since the room that its strategy counted on is not there. Others may have
// taken it, or it was in doubt. The rollout then takes the dip or the outage that the policy allows, or else is blocked.

// mayDipFreely holds since whoever accepts an outage accepts the smallest dip that avoids one.
func (m *move) mayDipFreely() bool {
	return m.goal.Policy.AllowsDowntime() && !minReadyOf(&m.goal.Policy).Given
}

// fewestReady returns the deepest dip that the policy allows, short of an outage.
func (m *move) fewestReady(replicas int) int {
	if m.mayDipFreely() {
		return 1
	}
	return max(m.minReadyFor(replicas, replicas), 1)
}

// fallBack is for a Deployment.
func (m *move) fallBack(waiting rollout.Step) rollout.Step {
	m.assignRoles()
	t := planner.Transition{From: m.dest.asked(), To: m.dest.asked(), MinReady: m.state.KeptReady, MaxStep: 100}
	if m.state.Demand > m.goal.MinReplicas {
		t.To = max(m.demandInRoom().To, m.goal.MinReplicas)
		if !m.state.Replacing {
			t.MinReady = 0
		}
	}
	t.Room.Nodes = m.nodes(&m.source, &m.dest, t.MinReady, t.To)
	if _, short := t.Room.Nodes.Shortfall(t.MinReady, t.To); !short || t.Room.Nodes.MayBeLarger() {
		return waiting
	}
	takesStrategy := m.state.Replacing && !m.state.Outgoing && m.goal.DeploymentStrategy != nil
	switch kept := t.BestMinReady(); {
	case !takesStrategy || waiting.Action != rollout.ActionWait:
	case kept >= m.fewestReady(t.To):
		t.MinReady = kept
		waiting.Nudge, waiting.DeploymentStrategy = true, rollingUpdate(&t, t.To)
		return waiting
	case kept == 0 && t.EndsFit() && m.goal.Policy.AllowsDowntime():
		waiting.Nudge, waiting.Outage, waiting.DeploymentStrategy = true, true, m.stoppingAll(t.To)
		return waiting
	}
	return m.explained(refused(&t))
}

// fallBackByPartition gives up a surge group for which there is no place.
func (m *move) fallBackByPartition(waiting rollout.Step) rollout.Step {
	p := m.state.Partition
	if waiting.Action != rollout.ActionWait || waiting.Reason != rollout.ReasonPodsStarting || m.state.Revisions[0].Verdict == nil {
		return waiting
	}
	m.assignRoles()
	t := planner.Transition{From: p.Replicas, To: p.Replicas, MinReady: p.Replicas - p.Unavailable, MaxStep: 100}
	t.Room.Nodes = m.nodes(&m.source, &m.dest, t.MinReady, t.To)
	isOutage := p.Replicas == 1
	mayDip := m.fewestReady(p.Replicas) < p.Replicas || isOutage && m.goal.Policy.AllowsDowntime()
	if p.Surge > 0 && mayDip && t.Room.FitsBetween(p.Replicas, 0, false) {
		waiting.Nudge, waiting.Outage = true, isOutage
		waiting.DeploymentStrategy, waiting.Partition = rolling(0, max(p.Unavailable, 1)), &p.At
		return waiting
	}
	if _, short := t.Room.Nodes.Shortfall(t.MinReady, t.To); !short {
		return waiting
	}
	return m.explained(refused(&t))
}
