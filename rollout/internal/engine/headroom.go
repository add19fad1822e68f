package engine

import (
	"cmp"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// holds reports whether a revision has the pods that the rollout gave it, and can get no more than it allows.
func (m *move) holds(r *Revision) bool {
	return r.pinned() || m.state.Headroom > 0 && r.PeakReplicas > 0 && r.MinReplicas > 0 && r.MaxReplicas > 0 && r.asked() == r.MinReplicas
}

// withHeadroom lets load add pods in the room that the plan does not need. Ceilings come down before anything else.
func (m *move) withHeadroom(t *planner.Transition, step rollout.Step) rollout.Step {
	if m.state.Headroom == 0 || step.Action == rollout.ActionBlocked || m.finishing() {
		return step
	}
	var raise rollout.Step
	for _, r := range [...]*Revision{&m.source, &m.dest} {
		own, pods := step.Revision == r.Name && (step.Action == rollout.ActionScale || step.Action == rollout.ActionRemove), r.asked()
		if own && step.Action == rollout.ActionScale && step.Pods >= pods {
			step = m.scaleUpTo(t, r, step.Pods)
		}
		if own || r.Leaving || !m.holds(r) {
			continue
		}
		// Only a rise that doubles the headroom is worth a write.
		if held := m.scaleUpTo(t, r, pods); max(held.MaxPods, pods) < r.MaxReplicas {
			return held
		} else if held.MaxPods-pods > 2*(r.MaxReplicas-pods) && r.live() <= pods && !r.Unmade {
			raise = held
		}
	}
	if raise.Action != "" && step.Action != rollout.ActionScale && step.Action != rollout.ActionCreate {
		return raise
	}
	return step
}

// scaleUpTo holds a revision at so many pods or more, up to its traffic's share of the room that is left over.
func (m *move) scaleUpTo(t *planner.Transition, r *Revision, pods int) rollout.Step {
	step := scale(r, pods)
	if r.Percent == 0 {
		return step
	}
	most := min(pods+min(m.leftOver(t, r)*r.Percent/100, m.state.Headroom), ceilingOf(pods, r.OwnMaxReplicas))
	if most > pods {
		step.MaxPods = most
	}
	return step
}

// ceilingOf returns the most that a rollout lets load take so many pods to at once: double, or ten, within a
// maximum that is not 0. It rises with the pods, so on a large cluster it does not follow every change of the room.
func ceilingOf(pods, maximum int) int {
	return min(max(10, 2*pods), cmp.Or(maximum, check.MaxReplicas))
}

// leftOver returns how many more pods of one revision fit beside all the source's, and all that the destination is to have.
func (m *move) leftOver(t *planner.Transition, r *Revision) int {
	source, dest, spare := &m.source, &m.dest, m.keepsSpare(t)
	old, fresh := source.occupies(), max(t.To+dest.Terminating, dest.occupies())
	if !t.Room.Fits(old, fresh, spare) {
		return 0
	}
	sums, nodes := planner.Room{Linear: t.Room.Linear}, t.Room.Nodes
	if nodes != nil && nodes.MayBeLarger() {
		nodes = nil
	}
	if r == dest {
		return min(sums.MostNew(old, spare), nodes.MostNew(old)) - fresh
	}
	most := sums.MostOld(fresh, spare)
	// Until the new pods have their nodes, an old one could take the only place for one.
	if nodes != nil && nodes.Placed < t.To {
		most = min(most, nodes.MostOldAnywhere(fresh))
	}
	if nodes != nil && most > old {
		most = min(most, m.nodes(dest, source, 1, source.asked()).MostNew(fresh))
	}
	return max(most-old, 0)
}
