package engine

import (
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// This file has the rules by which what serves comes first: pods that serve nothing keep no traffic, hold no minReady, and go first.

// isDown reports whether a revision should have pods, and has no ready one.
func (m *move) isDown(r *Revision) bool {
	if r.Ready > 0 || r.asked() == 0 {
		return false
	}
	// One that requests have woken from zero, or that a pause needs, is only starting until something says otherwise.
	isForPause := pauseOf(&m.goal.Policy).Given && r.Name != m.goal.Revision
	return !r.waking() && !isForPause || r.Cause != nil && r.Cause.Kind != rollout.CauseUnschedulable
}

// evacuate moves all traffic off a revision that is down, if any other has a ready pod. Too few pods serve some requests, and none serve none.
// It comes before all other rules, so none of those takes away the last ready pods.
func (m *move) evacuate(buffer planner.Limits) rollout.Step {
	dead, alive := m.deadAndAlive()
	if dead == nil || alive == nil {
		return rollout.Step{}
	}
	isAsked := alive.Percent+alive.PendingPercent == 100 || m.state.ShiftPending
	isReachable := !alive.Unreachable && (!m.state.HostRouted || m.state.RouteReady || alive.Name != m.goal.Revision)
	sums := planner.Room{Linear: m.limits(buffer)}
	hasSpare := m.quotaFits(0, true) && sums.Fits(m.source.occupies(), m.dest.occupies(), true)
	lacksQuota := m.state.ShiftsByCanary && !m.state.HostRouted && !hasSpare && len(m.state.Quota.Allowed)+len(m.state.Scoped) > 0
	if !isAsked && isReachable && !lacksQuota {
		return rollout.Step{Action: rollout.ActionShift, Revision: alive.Name, FromRevision: dead.Name, Percent: 100, Evacuates: true}
	}
	// The traffic may be waiting for the dead pods' room: a new revision is ready only with all its pods, and KServe needs quota for one more.
	lacksRoom := alive.Ready < alive.asked() || lacksQuota
	switch {
	case !lacksRoom || dead.Leaving || dead.Unmade:
	case alive.Name == m.goal.Revision && !m.state.HostRouted:
		return m.remove(dead, true)
	case dead.asked() > 1:
		return scale(dead, 1)
	}
	waiting := wait(rollout.ReasonRoutePending, alive)
	waiting.Cause = dead.Cause
	return waiting
}

// deadAndAlive returns a revision whose traffic is lost, and the one that has most ready pods. Either may be nil.
func (m *move) deadAndAlive() (dead, alive *Revision) {
	for i := range m.state.Revisions {
		r := &m.state.Revisions[i]
		isGoneWithShare := r.Leaving && r.Ready == 0 && r.Percent < 100
		if r.Percent > 0 && (m.isDown(r) || isGoneWithShare) {
			dead = r
		}
		if r.serving() > 0 && (alive == nil || r.serving() > alive.serving() || r.Percent > 0) {
			alive = r
		}
	}
	return dead, alive
}

// stopsDead reports whether a source that is down goes before the destination comes, since there is no room for both in full.
func (m *move) stopsDead(t *planner.Transition) bool {
	if !m.isDown(&m.source) || m.dest.Ready > 0 || !m.forward && !m.dest.Earlier {
		return false
	}
	if m.dest.asked() > 0 {
		return !t.WorksAt(1) // Stages that are under way go on.
	}
	return !t.Room.Fits(t.From, t.To, false)
}

// readyAtStart returns the most of a revision's pods that minReady can stand for.
func (m *move) readyAtStart(old *Revision) int {
	recorded := old.PeakReplicas - old.Unready
	switch {
	case old.PeakReplicas == 0:
		return old.Ready
	case !m.destExists():
		return min(recorded, old.Ready)
	}
	return recorded
}

// regrow gives the old revision its pods again once all traffic has come back to it. The new one keeps a pod, so that the rollout can go on.
func (m *move) regrow(t *planner.Transition) rollout.Step {
	source, dest := &m.source, &m.dest
	isOverloaded := source.Percent == 100 && source.serving() > 0 && source.asked() < t.MinReady
	// Behind a router, another service may keep ready new pods from their traffic.
	canShift := dest.Ready > 0 && !m.state.HostRouted
	if !m.forward || !isOverloaded || canShift || dest.asked() == 0 {
		return rollout.Step{}
	}
	sums, nodes := planner.Room{Linear: t.Room.Linear}, m.nodes(dest, source, 1, t.MinReady)
	regrown := min(t.MinReady, sums.MostOld(dest.occupies(), true)-source.Terminating, nodes.MostNew(dest.occupies())-source.Terminating)
	fewer := max(1, min(sums.MostNew(t.MinReady, true), nodes.MostOld(t.MinReady)))
	switch {
	case regrown > source.asked():
		return scale(source, regrown)
	case fewer < dest.asked():
		return scale(dest, fewer)
	case dest.occupies() > dest.asked():
		return wait(rollout.ReasonPodsExiting, dest)
	}
	return rollout.Step{}
}
