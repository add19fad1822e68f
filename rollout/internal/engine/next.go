package engine

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// Next returns the next step from the observed state towards the goal. It keeps
// nothing between calls, so a caller may crash and go on, and two callers get the
// same answer. It allocates only to refuse, and to ask the nodes.
//
// It trusts ready pods and the route's readiness, never a revision's own, and asks
// for no pod before its room is free. If no safe plan exists, the first step is
// blocked. It also rescues an update that was made without it and is stuck.
func Next(goal Goal, state State) (rollout.Step, error) {
	if err := validate(&goal, &state); err != nil {
		return rollout.Step{}, err
	}
	var buffer [16]planner.Limit
	m := move{goal: goal, state: state}
	if state.Deleted {
		return m.byDeadline(rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonServiceExiting}), nil
	}
	step := m.assignRoles()
	if away := m.evacuate(buffer[:0]); away.Action != "" && step.Reason != rollout.ReasonTrafficSplit {
		return m.byDeadline(away), nil
	}
	if step.Action == "" {
		step = m.refuseThirdRevision(buffer[:0])
	}
	if step.Action == "" {
		step = m.handOver(buffer[:0])
	}
	if step.Action == "" {
		t := m.transition(buffer[:0])
		step = m.refuseObjectQuota(&t)
		if step.Action == "" {
			step = m.withHeadroom(&t, m.nextInMove(&t))
		}
	}
	return m.byDeadline(m.explained(m.awaitCluster(step))), nil
}

func (m *move) byDeadline(step rollout.Step) rollout.Step {
	return ByDeadline(m.withAwaitedPod(step), m.goal.Policy, m.state.Now)
}

// ByDeadline blocks a step that is past the policy's deadline.
func ByDeadline(step rollout.Step, policy rollout.Policy, now time.Time) rollout.Step {
	if deadline := policy.Deadline(); !deadline.IsZero() && now.After(deadline) && !step.Ends() {
		step.Action, step.Reason = rollout.ActionBlocked, cmp.Or(step.Reason, rollout.ReasonStepPending)
	}
	return step
}

// Preview returns the whole plan that [Next] follows, from the start of the rollout.
// If there is no room for one, the error is a [*rollout.NoFitError]. An abort has no preview.
func Preview(goal Goal, state State) (rollout.Plan, error) {
	if err := validate(&goal, &state); err != nil {
		return rollout.Plan{}, err
	}
	if goal.Policy.Aborts() {
		return rollout.Plan{}, check.Error(field.Forbidden(field.NewPath("policy"), "a preview shows only the way forward, not an abort"))
	}
	m := move{goal: goal, state: state}
	if state.Partition != nil {
		return m.previewPartition()
	}
	if step := m.assignRoles(); step.Action != "" {
		return rollout.Plan{}, step.Err()
	}
	if step := m.refuseThirdRevision(nil); step.Action != "" {
		return rollout.Plan{}, step.NoFit
	}
	isDone := m.source.Name == "" && m.dest.Percent == 100 && !m.dest.Staged
	wantsNoPod := state.HasCount && goal.MinReplicas == 0
	if isDone || wantsNoPod {
		return rollout.Plan{}, nil
	}
	t := m.transition(nil)
	if step := m.refuseObjectQuota(&t); step.Action != "" {
		return rollout.Plan{}, step.NoFit
	}
	if minReady, stays := m.ownStrategy(&t); t.From > 0 && (stays && minReady == 0 || state.Recreates) {
		return rollout.Plan(t.OutagePlan(nil)), nil
	} else if stays {
		t.MinReady = minReady
	}
	plan, exists := t.Plan(nil, goal.Policy.AllowsDowntime() && !pauseOf(&goal.Policy).Given)
	if !exists {
		return rollout.Plan{}, refused(&t).NoFit
	}
	return rollout.Plan(plan), nil
}

// refuseThirdRevision keeps a second revision from being backed out for a third that has no plan.
func (m *move) refuseThirdRevision(buffer planner.Limits) rollout.Step {
	if m.forward || m.goal.Policy.Aborts() || m.goal.Revision != "" {
		return rollout.Step{}
	}
	after := move{goal: m.goal, state: m.state, source: m.dest, forward: true}
	if t := after.transition(buffer); !after.outage(&t) && !t.Startable() {
		return refused(&t)
	}
	return rollout.Step{}
}

// nextInMove tries, in order, what must come before any stage, and then the stage.
func (m *move) nextInMove(t *planner.Transition) rollout.Step {
	if m.finishing() {
		return m.finish(t)
	}
	if !m.destExists() && !m.outage(t) && !t.Startable() {
		return refused(t)
	}
	if step := m.giveWay(t); step.Action != "" {
		return step
	}
	if step := m.regrow(t); step.Action != "" {
		return step
	}
	if step := m.holdStill(t); step.Action != "" {
		return step
	}
	if step := m.removeOthers(); step.Action != "" {
		return step
	}
	if m.outage(t) && m.source.occupies() > 0 {
		return m.remove(&m.source, true)
	}
	if t.From == 0 || m.outage(t) {
		return m.start(t)
	}
	if step := m.retreat(t); step.Action != "" {
		return step
	}
	return m.stage(t)
}

func wait(reason rollout.Reason, r *Revision) rollout.Step {
	return rollout.Step{Action: rollout.ActionWait, Reason: reason, Revision: r.Name, Pods: r.asked()}
}

func scale(r *Revision, pods int) rollout.Step {
	return rollout.Step{Action: rollout.ActionScale, Revision: r.Name, Pods: pods}
}

func (m *move) shift(percent int) rollout.Step {
	return rollout.Step{Action: rollout.ActionShift, Revision: m.dest.Name, FromRevision: m.source.Name, Percent: percent}
}

// holdStill takes from the autoscaler, and from the route, what they could do to
// the room and the rules by themselves.
func (m *move) holdStill(t *planner.Transition) rollout.Step {
	source, dest := &m.source, &m.dest
	// Cutting a revision makes it Ready, which must not hand it all the traffic.
	// Where one pod may take it, a hold through KServe could come after it has, and would take it back.
	mayFollow := m.state.ShiftsByCanary && m.forward && dest.asked() <= 1 && t.HandsOver(t.MinReady)
	wouldTakeTraffic := m.destExists() && m.state.FollowsLatest && dest.Percent < 100 && source.Ready > 0
	if wouldTakeTraffic && m.needsHold(t) && !mayFollow {
		if m.state.ShiftsByCanary && !m.quotaFits(0, true) {
			return refused(t)
		} else if m.state.ShiftPending {
			return rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonStepPending, Revision: dest.Name}
		}
		return m.shift(dest.Percent)
	}
	// Neither is held at more pods than fit: one that the quota refuses makes its whole revision unready, and freezes the route.
	sourceServes := source.Percent > 0 && source.asked() > 0 && !source.waking()
	if sourceServes && !m.holds(source) && !m.outage(t) {
		sums := planner.Room{Linear: t.Room.Linear}
		return scale(source, min(source.asked(), max(1, source.live(), sums.MostOld(dest.live(), false))))
	}
	if dest.asked() == 0 {
		return rollout.Step{}
	}
	old := source.asked()
	if m.outage(t) {
		old = 0
	}
	fitting := min(dest.asked(), max(1, dest.serving(), planner.PodsFor(dest.Percent, t.MinReady), t.Room.MostNew(old, m.keepsSpare(t))))
	if fitting < dest.asked() || !m.holds(dest) && old > 0 || dest.Stopped {
		return scale(dest, fitting)
	}
	return rollout.Step{}
}

// removeOthers removes the revisions that have no part in the move, such as a second one overtaken by a third.
func (m *move) removeOthers() rollout.Step {
	for i := range m.state.Revisions {
		if r := &m.state.Revisions[i]; r.Name != m.dest.Name && r.Name != m.source.Name && !gone(r) {
			return m.remove(r, false)
		}
	}
	return rollout.Step{}
}

func gone(r *Revision) bool {
	return r.live()+r.Terminating == 0 && (r.Leaving || !r.Routed && r.MinReplicas == 0)
}

func (m *move) remove(r *Revision, outage bool) rollout.Step {
	switch {
	case r.Leaving:
		return wait(rollout.ReasonPodsExiting, r)
	// Knative has bound the requests that woke it to this revision.
	case r.waking() && r.Cause == nil && r.Name == m.source.Name && m.forward && !outage:
		return wait(rollout.ReasonPodsStarting, r)
	case r.Ready > 0 && !m.state.RouteReady && !outage:
		return wait(rollout.ReasonRoutePending, r)
	}
	return rollout.Step{Action: rollout.ActionRemove, Revision: r.Name, Outage: outage}
}

// start brings the new revision up where no old pod serves.
func (m *move) start(t *planner.Transition) rollout.Step {
	dest := &m.dest
	switch {
	case dest.asked() == 0:
		return m.grow(t, max(1, min(t.To, t.Room.MostNew(0, false))))
	case dest.Percent == 100:
		return m.remove(&m.source, false)
	case dest.Ready < dest.asked():
		return wait(rollout.ReasonPodsStarting, dest)
	case m.state.FollowsLatest, m.state.HostRouted && !m.state.RouteReady:
		return wait(rollout.ReasonRoutePending, dest)
	case t.From == 0 && m.state.ShiftsByCanary && m.state.RouteReady:
		return m.shiftThroughKServe(t, 100, 0)
	}
	return m.shift(100)
}

// finish gives the destination its true bounds, and then the others theirs.
func (m *move) finish(t *planner.Transition) rollout.Step {
	dest, fewest := &m.dest, m.goal.MinReplicas
	if !m.forward {
		fewest = min(t.To, max(dest.replicas(), dest.MinReplicas))
	}
	if !dest.Staged {
		fewest = dest.MinReplicas
	}
	t.From, t.To = 0, fewest
	switch fitting := t.Room.MostNew(0, false); {
	case dest.Staged && !m.state.RouteReady:
		return wait(rollout.ReasonRoutePending, dest)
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
		return rollout.Step{Action: rollout.ActionRelease, Revision: dest.Name}
	case dest.Ready < fewest:
		return wait(rollout.ReasonPodsStarting, dest)
	case !m.state.RouteReady:
		return wait(rollout.ReasonRoutePending, dest)
	}
	for i := range m.state.Revisions {
		// A routed revision would act on its minimum, and take the room back.
		if r := &m.state.Revisions[i]; r.Staged && !r.Routed && (!r.Leaving || r.Kept) {
			return rollout.Step{Action: rollout.ActionRelease, Revision: r.Name}
		}
	}
	return rollout.Step{Action: rollout.ActionDone, Revision: dest.Name}
}
