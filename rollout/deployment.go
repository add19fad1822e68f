package rollout

import (
	"sort"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/tree"
	"github.com/berth/berth/internal/workload"
)

// NextForDeployment is [Next] where the Deployment controller runs the stages, as
// in KServe's RawDeployment mode. The state has the Deployment as its one revision,
// or none. Once the new template is written the goal names that revision, and
// RouteReady says that only ready pods of the new template are left.
//
// A Deployment that shrinks is scaled first. [ActionCreate] then writes the template,
// with the strategy that keeps minReady within the capacity. Growing comes last. In an
// abort, [ActionCreate] writes the earlier template, under the strategy that is in force.
//
// That controller does not count terminating pods, so a replacement may wait as
// Pending, or be refused by the quota and tried again, until one has exited.
func NextForDeployment(goal Goal, state State) (Step, error) {
	var problems field.ErrorList
	if goal.Policy.pauseAt.given {
		problems = append(problems, field.Forbidden(field.NewPath("policy"), "a Deployment's traffic follows its pods, so it cannot pause at a percent"))
	}
	problems = append(problems, checkInPlace(&goal, &state)...)
	if state.Recreates && !goal.Policy.allowDowntime && !goal.Policy.abort {
		problems = append(problems, field.Forbidden(field.NewPath("state", "Recreates"), "this change replaces the whole Deployment, which is an outage; undo it, or allow downtime"))
	}
	if err := check.Error(append(problems, check.Problems(validate(&goal, &state))...)...); err != nil {
		return Step{}, err
	}
	state.KServe, goal.Policy.maxStep = false, optional{}
	m := move{goal: goal, state: state}
	if step := m.makeWay(); step.Action != "" {
		return m.byDeadline(step), nil
	}
	if goal.Policy.abort && !state.Deleted {
		return m.byDeadline(m.abortDeployment()), nil
	}
	if goal.Revision != "" && state.HasCount && !state.Deleted {
		if step := m.changeCount(); step.Action != "" {
			return step, nil
		}
	}
	if goal.Revision != "" || state.Deleted {
		step, err := Next(goal, state)
		if step.Reason == ReasonRoutePending {
			step.Reason = ReasonPodsStarting
		}
		if step.Cause != nil && step.Cause.Kind == CauseUnschedulable && step.NoFit == nil {
			step = m.refuseStalled(step)
		}
		return step, err
	}
	m.assignRoles()
	step := m.beginDeployment()
	if step.Action == ActionScale && state.ScaledByOthers {
		return Step{}, check.Error(field.Forbidden(field.NewPath("state", "ScaledByOthers"), "the Deployment must shrink first, and only its external autoscaler can do it; scale it down there"))
	}
	return m.byDeadline(m.explained(step)), nil
}

// checkInPlace checks what a Deployment and a partition have in common.
func checkInPlace(goal *Goal, state *State) (problems field.ErrorList) {
	if count := len(state.Revisions); count > 1 || count == 0 && (state.Back || state.Outgoing || goal.Revision != "") {
		problems = append(problems, field.Invalid(field.NewPath("state", "Revisions"), count, "must be the workload as one revision, or none if it is absent"))
	}
	if goal.DeploymentStrategy != nil {
		if _, _, err := workload.Fenceposts(goal.DeploymentStrategy, 1); err != nil {
			problems = append(problems, tree.Problem(field.NewPath("goal", "DeploymentStrategy"), err))
		}
	}
	return problems
}

// abortDeployment keeps the strategy of the way out, which fits every mix of old and new pods.
func (m *move) abortDeployment() Step {
	written := m.goal.Revision != ""
	if !written && !m.state.Back {
		return Step{Action: ActionDone}
	}
	switch r := &m.state.Revisions[0]; {
	case written && !m.state.WayBack:
		return Step{Action: ActionBlocked, Reason: ReasonNoWayBack}
	case written:
		return Step{Action: ActionCreate, Pods: r.MinReplicas}
	case !m.state.RouteReady || r.Ready < r.MinReplicas:
		return unlessFailed(Step{Action: ActionWait, Reason: ReasonPodsStarting, Revision: r.Name, Pods: r.MinReplicas, Cause: r.Cause}, r.Name)
	case r.Staged:
		return Step{Action: ActionRelease, Revision: r.Name}
	default:
		return Step{Action: ActionDone, Revision: r.Name}
	}
}

// makeWay begins the outage of a workload that takes no strategy of ours, once its new pods wait for the old ones' room.
func (m *move) makeWay() Step {
	turnsBack := m.goal.Policy.abort && !m.state.Back
	if !m.state.Outgoing || !m.goal.Policy.allowDowntime || turnsBack {
		return Step{}
	}
	both := move{goal: m.goal, state: m.state, dest: m.state.Revisions[0]}
	available := room{linear: both.limits(nil), nodes: both.nodes(&both.source, &both.dest, 1, 1)}
	if nodes := available.nodes; nodes != nil {
		nodes.minReady, nodes.replicas = 1, 1
	}
	if available.fits(1, 1, false) {
		return Step{}
	}
	return Step{Action: ActionRemove, Revision: both.dest.Name, Outage: true}
}

// changeCount lowers the count under the goal's template at once, since the pods that go may never get ready. It refuses one that cannot be reached.
func (m *move) changeCount() Step {
	m.assignRoles()
	t, count := m.transition(nil), m.goal.MinReplicas
	switch t.from, t.to = 0, count; {
	case !m.dest.Staged:
	case count < m.dest.MinReplicas:
		return scale(&m.dest, count)
	case count > m.dest.MinReplicas && m.state.RouteReady && t.room.mostNew(0, false) < count:
		step := refused(&t)
		step.NoFit.From = m.dest.MinReplicas
		return step
	}
	return Step{}
}

// refuseStalled blocks a Deployment that cannot get on, because others have taken the nodes that its strategy counted on.
func (m *move) refuseStalled(waiting Step) Step {
	m.assignRoles()
	t := transition{from: m.dest.asked(), to: m.dest.asked(), minReady: m.state.KeptReady, maxStep: 100}
	t.room.nodes = m.nodes(&m.source, &m.dest, t.minReady, t.to)
	if _, short := t.room.nodes.shortfall(t.minReady, t.to); !short || t.room.nodes.doubt() != "" {
		return waiting
	}
	return m.explained(refused(&t))
}

func (m *move) beginDeployment() Step {
	t, old := m.transition(nil), &m.source
	step := Step{Action: ActionCreate, Pods: t.replicas()}
	if refusal := m.refuseObjects(&t); refusal.Action != "" {
		return refusal
	}
	recreate := &appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	switch minReady, stays := m.ownStrategy(&t); {
	case m.state.HasCount && m.goal.MinReplicas == 0:
		return Step{Action: ActionCreate}
	case m.state.Absent && t.endsFit():
		step.Pods = m.goal.MinReplicas
	case m.state.Recreates && t.endsFit():
		step.DeploymentStrategy, step.Outage = recreate, true
	case stays:
		step.DeploymentStrategy, step.Outage = m.goal.DeploymentStrategy.DeepCopy(), minReady == 0 && t.from > 0
	case t.from == 0 && t.endsFit(), m.outage(&t):
		step.DeploymentStrategy, step.Outage = recreate, t.from > 0
	case t.worksAt(t.minReady):
		step.DeploymentStrategy = t.rollingUpdate(step.Pods)
	default:
		return refused(&t)
	}
	switch {
	case old.asked() > step.Pods && m.state.ScalesWithTemplate:
	case old.asked() > step.Pods:
		step.Action, step.Revision = ActionScale, old.Name
	// An unready pod beyond the count is left by a failed rollout, and goes only with a new template.
	case old.Terminating > 0 || old.Ready > step.Pods:
		step.Action, step.Reason, step.Revision = ActionWait, ReasonPodsExiting, old.Name
	}
	return step
}

// replicas is the count at which a Deployment's template changes.
func (t *transition) replicas() int { return max(1, min(t.from, t.to)) }

// ownStrategy returns the ready pods that the goal's strategy keeps, and whether it can stay.
func (m *move) ownStrategy(t *transition) (minReady int, stays bool) {
	own := m.goal.DeploymentStrategy
	if own == nil {
		return 0, false
	}
	replicas, available := t.replicas(), t.room
	if m.state.RoomUnknown {
		available.nodes = nil
	}
	surge, unavailable, err := workload.Fenceposts(own, replicas)
	minReady = replicas - unavailable
	fits := err == nil && t.endsFit() && available.fitsBetween(replicas, surge, false)
	mayStopAll := own.Type == appsv1.RecreateDeploymentStrategyType || m.source.Ready == 0
	return minReady, fits && minReady >= m.goal.Policy.minReady.value && (minReady > 0 || mayStopAll)
}

func (t *transition) rollingUpdate(replicas int) *appsv1.DeploymentStrategy {
	// The surge must fit beside a full set of either revision, and all the way between.
	return rolling(sort.Search(replicas, func(surge int) bool { return !t.room.fitsBetween(replicas, surge+1, false) }), replicas-t.minReady)
}
