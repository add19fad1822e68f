package engine

import (
	"slices"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// retreat sends traffic back from a new revision that has more than its pods' share, as far as the old pods can take it.
func (m *move) retreat(t *planner.Transition) rollout.Step {
	source, dest := &m.source, &m.dest
	isOverloaded := dest.asked() > 0 && dest.Percent > planner.Share(dest.asked(), t.MinReady)
	if !m.forward || !isOverloaded || m.state.FollowsLatest || m.state.ShiftPending || !source.Routed {
		return rollout.Step{}
	}
	back := min(planner.Share(source.serving(), t.MinReady), 100-planner.Share(dest.serving(), t.MinReady), source.Percent+t.MaxStep)
	if back <= source.Percent+source.PendingPercent || source.serving() == 0 {
		return rollout.Step{}
	}
	return rollout.Step{Action: rollout.ActionShift, Revision: source.Name, FromRevision: dest.Name, Percent: back}
}

// giveWay gives the room back to an old revision that requests have woken from zero, where there is none for both.
// It is not held, so the rollout goes on once it sleeps again.
func (m *move) giveWay(t *planner.Transition) rollout.Step {
	source, dest := &m.source, &m.dest
	woken := source.Percent == 100 && source.MinReplicas == 0 && source.PeakReplicas == 0 && source.asked() > 0
	if !woken || !m.forward || !m.destExists() || m.state.FollowsLatest || m.outage(t) || m.isDown(source) {
		return rollout.Step{}
	}
	// The way out does not count an old pod that has no node yet.
	back := m.nodes(dest, source, 1, 1)
	displaced := back != nil && back.Placed == 0 && back.Known(0) > 0 && (dest.occupies() == 0 || back.Known(dest.occupies()) == 0)
	switch works := t.WorksAt(t.MinReady); {
	case works && !displaced:
		return rollout.Step{}
	case source.Ready == 0 && !gone(dest):
		// The requests time out unless the old pod starts now.
		step := m.remove(dest, false)
		step.AtOnce = true
		return step
	case works:
		return wait(rollout.ReasonPodsStarting, source)
	}
	step := refused(t)
	step.NoFit.Midway = true
	return step
}

// handOver makes room for the goal's revision beside its twin, so that the twin's traffic need not go back first.
func (m *move) handOver(buffer planner.Limits) rollout.Step {
	at := slices.IndexFunc(m.state.Revisions, func(r Revision) bool { return r.Name == m.goal.Revision })
	if m.forward || m.goal.Policy.Aborts() || !m.source.HasGoalsTemplate || at < 0 {
		return rollout.Step{}
	}
	after := move{goal: m.goal, state: m.state, source: m.dest, dest: m.state.Revisions[at], forward: true}
	t, old, twin, target := after.transition(buffer), &m.dest, &m.source, &after.dest
	enough := max(planner.PodsFor(twin.Percent, t.MinReady), t.MinReady-old.serving(), target.serving(), 1)
	switch {
	case target.asked() < enough:
	case t.Room.Fits(old.occupies(), twin.occupies()+target.occupies(), false):
		return wait(rollout.ReasonPodsStarting, target)
	case target.asked() > enough:
		return scale(target, enough)
	case target.occupies() > target.asked():
		return wait(rollout.ReasonPodsExiting, target)
	case old.occupies() > old.asked():
		return wait(rollout.ReasonPodsExiting, old)
	case twin.occupies() > twin.asked():
		return wait(rollout.ReasonPodsExiting, twin)
	case twin.asked() > max(t.MinReady-old.serving(), planner.PodsFor(twin.Percent, t.MinReady)):
		return scale(twin, twin.asked()-1)
	case old.asked() > max(t.MinReady-min(twin.serving(), target.asked()), planner.PodsFor(old.Percent, t.MinReady)):
		return scale(old, old.asked()-1)
	}
	return rollout.Step{}
}

// awaitCluster waits for the cluster where it cannot take a step yet, and ends a wait that would not end by itself.
func (m *move) awaitCluster(step rollout.Step) rollout.Step {
	var r, target Revision
	for _, candidate := range m.state.Revisions {
		if candidate.Name == step.Revision {
			r = candidate
		}
		if candidate.Name == m.goal.Revision {
			target = candidate
		}
	}
	waits, shifts := step.Action == rollout.ActionWait, step.Action == rollout.ActionShift
	switch {
	case step.Action == rollout.ActionBlocked:
	// Until the new revision is known by name, it could be taken for one to remove.
	case target.Unmade:
		return rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonStepPending}
	case shifts && r.Unreachable && step.Percent > r.Percent:
		return rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonRoutePending, Revision: r.Name}
	case !waits && !step.Ends() && r.Unmade, shifts && r.Staged && r.PendingPercent != 0 && step.Percent == r.Percent+r.PendingPercent:
		return rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonStepPending, Revision: r.Name}
	case waits:
		step.Nudge = m.needsNudge(step.Reason, &r)
	}
	return step
}

// needsNudge reports whether a wait would not end by itself.
func (m *move) needsNudge(reason rollout.Reason, r *Revision) bool {
	switch reason {
	case rollout.ReasonPodsStarting:
		return r.Asleep
	case rollout.ReasonPodsExiting:
		// Knative's autoscaler leaves a revision alone while none of its pods can be scheduled.
		return r.Ready == 0 && r.asked() > 0 && r.Starting > r.asked()
	case rollout.ReasonRoutePending:
		return m.state.RouteStalled && m.quotaFits(0, true)
	}
	return false
}
