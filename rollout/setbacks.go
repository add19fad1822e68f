package rollout

import "slices"

// retreat sends traffic back from a new revision that has lost all its pods, as far as the
// old pods can take it, and regrows those. The new one keeps a pod, so that the rollout can go on.
func (m *move) retreat(t *transition) Step {
	source, dest := &m.source, &m.dest
	lost := dest.Ready == 0 && dest.Percent > 0
	if !m.forward || m.state.FollowsLatest || dest.asked() == 0 || source.serving() == 0 || !source.Routed || !lost && dest.Percent <= share(dest.asked(), t.minReady) {
		return Step{}
	}
	back := min(share(source.serving(), t.minReady), 100-share(dest.serving(), t.minReady))
	if !lost {
		back = min(back, source.Percent+t.maxStep)
	}
	sums, nodes := room{linear: t.room.linear}, m.nodes(dest, source, 1, t.minReady)
	regrown := min(t.minReady, sums.mostOld(dest.occupies(), true)-source.Terminating, nodes.mostNew(dest.occupies())-source.Terminating)
	switch fewer := max(1, min(sums.mostNew(t.minReady, true), nodes.mostOld(t.minReady))); {
	case back > source.Percent+source.PendingPercent && !m.state.ShiftPending:
		return Step{Action: ActionShift, Revision: source.Name, FromRevision: dest.Name, Percent: back}
	case !lost || source.asked() >= t.minReady:
	case regrown > source.asked():
		return scale(source, regrown)
	case fewer < dest.asked():
		return scale(dest, fewer)
	}
	return Step{}
}

// giveWay gives the room back to an old revision that requests have woken from zero, where there is none for both.
// It is not held, so the rollout goes on once it sleeps again.
func (m *move) giveWay(t *transition) Step {
	source, dest := &m.source, &m.dest
	woken := source.Percent == 100 && source.MinReplicas == 0 && source.PeakReplicas == 0 && source.asked() > 0
	if !woken || !m.forward || !m.born() || m.state.FollowsLatest || m.outage(t) {
		return Step{}
	}
	// The way out does not count an old pod that has no node yet.
	back := m.nodes(dest, source, 1, 1)
	displaced := back != nil && back.Placed == 0 && back.known(0) > 0 && (gone(dest) || back.known(dest.occupies()) == 0)
	switch works := t.worksAt(t.minReady); {
	case works && !displaced:
		return Step{}
	case source.Ready == 0 && !gone(dest):
		return m.remove(dest, false)
	case works:
		return wait(ReasonPodsStarting, source)
	}
	step := refused(t)
	step.NoFit.Midway = true
	return step
}

// handOver makes room for the goal's revision beside its twin, so that the twin's traffic need not go back first.
func (m *move) handOver(buffer limits) Step {
	at := slices.IndexFunc(m.state.Revisions, func(r Revision) bool { return r.Name == m.goal.Revision })
	if m.forward || m.goal.Policy.abort || !m.source.Twin || at < 0 {
		return Step{}
	}
	after := move{goal: m.goal, state: m.state, source: m.dest, dest: m.state.Revisions[at], forward: true}
	t, old, twin, target := after.transition(buffer), &m.dest, &m.source, &after.dest
	enough := max(podsFor(twin.Percent, t.minReady), t.minReady-old.serving(), target.serving(), 1)
	switch {
	case target.asked() < enough:
	case t.room.fits(old.occupies(), twin.occupies()+target.occupies(), false):
		return wait(ReasonPodsStarting, target)
	case target.asked() > enough:
		return scale(target, enough)
	case target.occupies() > target.asked():
		return wait(ReasonPodsExiting, target)
	case old.occupies() > old.asked():
		return wait(ReasonPodsExiting, old)
	case twin.occupies() > twin.asked():
		return wait(ReasonPodsExiting, twin)
	case twin.asked() > max(t.minReady-old.serving(), podsFor(twin.Percent, t.minReady)):
		return scale(twin, twin.asked()-1)
	case old.asked() > max(t.minReady-min(twin.serving(), target.asked()), podsFor(old.Percent, t.minReady)):
		return scale(old, old.asked()-1)
	}
	return Step{}
}

// whenPossible waits for the cluster where it cannot take a step yet, and ends a wait that would not end by itself.
func (m *move) whenPossible(step Step) Step {
	var r, target Revision
	for _, candidate := range m.state.Revisions {
		if candidate.Name == step.Revision {
			r = candidate
		}
		if candidate.Name == m.goal.Revision {
			target = candidate
		}
	}
	waits, shifts := step.Action == ActionWait, step.Action == ActionShift
	switch {
	case step.Action == ActionBlocked:
	// Until the new revision is known by name, it could be taken for one to remove.
	case target.Unmade:
		return Step{Action: ActionWait, Reason: ReasonStepPending}
	case shifts && r.Unreachable && step.Percent > r.Percent:
		return Step{Action: ActionWait, Reason: ReasonRoutePending, Revision: r.Name}
	case !waits && !step.Ends() && r.Unmade, shifts && r.Staged && r.PendingPercent != 0 && step.Percent == r.Percent+r.PendingPercent:
		return Step{Action: ActionWait, Reason: ReasonStepPending, Revision: r.Name}
	case waits:
		step.Nudge = step.Reason == ReasonPodsStarting && r.Asleep || step.Reason == ReasonRoutePending && m.state.RouteStalled && m.quotaFits(0, true)
	}
	return step
}
