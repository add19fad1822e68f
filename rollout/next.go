package rollout

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// Next returns the next step from the observed state towards the goal. It keeps
// nothing between calls, so a caller may crash and go on, and two callers get the
// same answer. It allocates only to refuse, and to ask the nodes.
//
// It trusts ready pods and the route's readiness, never a revision's own, and asks
// for no pod before its room is free. If no safe plan exists, the first step is
// blocked. It also rescues an update that was made without it and is stuck.
func Next(goal Goal, state State) (Step, error) {
	if err := validate(&goal, &state); err != nil {
		return Step{}, err
	}
	var buffer [16]limit
	m := move{goal: goal, state: state}
	if state.Deleted {
		return m.byDeadline(Step{Action: ActionWait, Reason: ReasonServiceExiting}), nil
	}
	step := m.assignRoles()
	if step.Action == "" {
		step = m.refuseThird(buffer[:0])
	}
	if step.Action == "" {
		step = m.handOver(buffer[:0])
	}
	if step.Action == "" {
		t := m.transition(buffer[:0])
		if step = m.refuseObjects(&t); step.Action == "" {
			step = m.withHeadroom(&t, m.next(&t))
		}
	}
	return m.byDeadline(m.explained(m.whenPossible(step))), nil
}

// byDeadline blocks a rollout that is past its deadline.
func (m *move) byDeadline(step Step) Step {
	if deadline := m.goal.Policy.deadline; !deadline.IsZero() && m.state.Now.After(deadline) && !step.Ends() {
		step.Action, step.Reason = ActionBlocked, cmp.Or(step.Reason, ReasonStepPending)
	}
	return step
}

// Preview returns the whole plan that [Next] follows, from the start of the rollout.
// If there is no room for one, the error is a [*NoFitError]. An abort has no preview.
func Preview(goal Goal, state State) (Plan, error) {
	if err := validate(&goal, &state); err != nil {
		return Plan{}, err
	}
	if goal.Policy.abort {
		return Plan{}, check.Error(field.Forbidden(field.NewPath("policy"), "a preview shows only the way forward, not an abort"))
	}
	m := move{goal: goal, state: state}
	if state.Partition != nil {
		return m.previewPartition()
	}
	if step := m.assignRoles(); step.Action != "" {
		return Plan{}, step.Err()
	}
	if step := m.refuseThird(nil); step.Action != "" {
		return Plan{}, step.NoFit
	}
	if m.source.Name == "" && m.dest.Percent == 100 && !m.dest.Staged || state.HasCount && goal.MinReplicas == 0 {
		return Plan{}, nil
	}
	t := m.transition(nil)
	if step := m.refuseObjects(&t); step.Action != "" {
		return Plan{}, step.NoFit
	}
	if minReady, stays := m.ownStrategy(&t); t.from > 0 && (stays && minReady == 0 || state.Recreates) {
		return t.outagePlan(nil), nil
	} else if stays {
		t.minReady = minReady
	}
	return t.plan(nil, goal.Policy.allowDowntime && !goal.Policy.pauseAt.given)
}

// refuseThird keeps a second revision from being backed out for a third that has no plan.
func (m *move) refuseThird(buffer limits) Step {
	if m.forward || m.goal.Policy.abort || m.goal.Revision != "" {
		return Step{}
	}
	after := move{goal: m.goal, state: m.state, source: m.dest, forward: true}
	if t := after.transition(buffer); !after.outage(&t) && !t.startable() {
		return refused(&t)
	}
	return Step{}
}

// next tries, in order, what must come before any stage, and then the stage.
func (m *move) next(t *transition) Step {
	if m.finishing() {
		return m.finish(t)
	}
	if !m.born() && !m.outage(t) && !t.startable() {
		return refused(t)
	}
	if step := m.giveWay(t); step.Action != "" {
		return step
	}
	if step := m.pinDown(t); step.Action != "" {
		return step
	}
	if step := m.clear(); step.Action != "" {
		return step
	}
	if m.outage(t) && m.source.occupies() > 0 {
		return m.remove(&m.source, true)
	}
	if t.from == 0 || m.outage(t) {
		return m.start(t)
	}
	if step := m.retreat(t); step.Action != "" {
		return step
	}
	return m.stage(t)
}

func refused(t *transition) Step {
	return Step{Action: ActionBlocked, Reason: ReasonNoRoom, NoFit: t.refusal()}
}

func wait(reason Reason, r *Revision) Step {
	return Step{Action: ActionWait, Reason: reason, Revision: r.Name, Pods: r.asked()}
}

func scale(r *Revision, pods int) Step {
	return Step{Action: ActionScale, Revision: r.Name, Pods: pods}
}

func (m *move) shift(percent int) Step {
	return Step{Action: ActionShift, Revision: m.dest.Name, FromRevision: m.source.Name, Percent: percent}
}

// pinDown takes from the autoscaler, and from the route, what they could do to
// the room and the rules by themselves.
func (m *move) pinDown(t *transition) Step {
	source, dest := &m.source, &m.dest
	// Cutting a revision makes it Ready, which must not hand it all the traffic.
	// Where one pod may take it, a hold through KServe could come after it has, and would take it back.
	mayFollow := m.state.KServe && m.forward && dest.asked() <= 1 && t.handsOver(t.minReady)
	if m.born() && m.state.FollowsLatest && dest.Percent < 100 && source.Ready > 0 && m.needsHold(t) && !mayFollow {
		if m.state.KServe && !m.quotaFits(0, true) {
			return refused(t)
		} else if m.state.ShiftPending {
			return Step{Action: ActionWait, Reason: ReasonStepPending, Revision: dest.Name}
		}
		return m.shift(dest.Percent)
	}
	if source.Percent > 0 && source.asked() > 0 && !m.holds(source) && !source.waking() && !m.outage(t) {
		return scale(source, source.asked())
	}
	if dest.asked() == 0 {
		return Step{}
	}
	// One pod that the quota refuses makes its whole revision unready, and freezes the route.
	old := source.asked()
	if m.outage(t) {
		old = 0
	}
	fitting := min(dest.asked(), max(1, dest.serving(), podsFor(dest.Percent, t.minReady), t.room.mostNew(old, m.keepsSpare(t))))
	if fitting < dest.asked() || !m.holds(dest) && old > 0 {
		return scale(dest, fitting)
	}
	return Step{}
}

// clear removes the revisions that have no part in the move, such as a second one overtaken by a third.
func (m *move) clear() Step {
	for i := range m.state.Revisions {
		if r := &m.state.Revisions[i]; r.Name != m.dest.Name && r.Name != m.source.Name && !gone(r) {
			return m.remove(r, false)
		}
	}
	return Step{}
}

func gone(r *Revision) bool {
	return r.live()+r.Terminating == 0 && (r.Leaving || !r.Routed && r.MinReplicas == 0)
}

func (m *move) remove(r *Revision, outage bool) Step {
	switch {
	case r.Leaving:
		return wait(ReasonPodsExiting, r)
	// Knative has bound the requests that woke it to this revision.
	case r.waking() && r.Cause == nil && r.Name == m.source.Name && m.forward && !outage:
		return wait(ReasonPodsStarting, r)
	case r.Ready > 0 && !m.state.RouteReady && !outage:
		return wait(ReasonRoutePending, r)
	}
	return Step{Action: ActionRemove, Revision: r.Name, Outage: outage}
}

// start brings the new revision up where no old pod serves.
func (m *move) start(t *transition) Step {
	dest := &m.dest
	switch {
	case dest.asked() == 0:
		return m.grow(t, max(1, min(t.to, t.room.mostNew(0, false))))
	case dest.Percent == 100:
		return m.remove(&m.source, false)
	case dest.Ready < dest.asked():
		return wait(ReasonPodsStarting, dest)
	case m.state.FollowsLatest, m.state.HostRouted && !m.state.RouteReady:
		return wait(ReasonRoutePending, dest)
	case t.from == 0 && m.state.KServe && m.state.RouteReady:
		return m.shiftThroughKServe(t, 100, 0)
	}
	return m.shift(100)
}

// finish gives the destination its true bounds, and then the others theirs.
func (m *move) finish(t *transition) Step {
	dest, fewest := &m.dest, m.goal.MinReplicas
	if !m.forward {
		fewest = min(t.to, max(dest.replicas(), dest.MinReplicas))
	}
	if !dest.Staged {
		fewest = dest.MinReplicas
	}
	t.from, t.to = 0, fewest
	switch fitting := t.room.mostNew(0, false); {
	case dest.Staged && !m.state.RouteReady:
		return wait(ReasonRoutePending, dest)
	case fitting < fewest && dest.Ready < fewest:
		if target := max(1, fitting, dest.serving()); dest.Staged && target > dest.asked() {
			return m.grow(t, target)
		} else if (dest.Staged || m.forward) && target < dest.asked() {
			// Knative may have moved the traffic by itself, to a revision that still asks for too much.
			return scale(dest, target)
		}
		step := refused(t)
		step.NoFit.From = dest.Ready
		return step
	case dest.Staged:
		if fewest > dest.live() {
			if step := m.awaitRoom(t, fewest, false); step.Action != "" {
				return step
			}
		}
		return Step{Action: ActionRelease, Revision: dest.Name}
	case dest.Ready < fewest:
		return wait(ReasonPodsStarting, dest)
	case !m.state.RouteReady:
		return wait(ReasonRoutePending, dest)
	}
	for i := range m.state.Revisions {
		// A routed revision would act on its minimum, and take the room back.
		if r := &m.state.Revisions[i]; r.Staged && !r.Routed && (!r.Leaving || r.Kept) {
			return Step{Action: ActionRelease, Revision: r.Name}
		}
	}
	return Step{Action: ActionDone, Revision: dest.Name}
}
