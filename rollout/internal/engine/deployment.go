package engine

import (
	"sort"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// NextForDeployment is [Next] where the Deployment controller runs the stages, as
// in KServe's RawDeployment mode. The state has the Deployment as its one revision,
// or none. Once the new template is written the goal names that revision, and
// RouteReady says that only ready pods of the new template are left.
//
// A Deployment that shrinks is scaled first. [rollout.ActionCreate] then writes the template,
// with the strategy that keeps minReady within the capacity. Growing comes last. In an
// abort, [rollout.ActionCreate] writes the earlier template, under the strategy that is in force.
//
// That controller does not count terminating pods, so a replacement may wait as
// Pending, or be refused by the quota and tried again, until one has exited.
func NextForDeployment(goal Goal, state State) (rollout.Step, error) {
	var problems field.ErrorList
	if pauseOf(&goal.Policy).Given {
		problems = append(problems, field.Forbidden(goal.Fields.Root.Child("policy"), "a Deployment's traffic follows its pods, so it cannot pause at a percent"))
	}
	problems = append(problems, checkInPlace(&goal, &state)...)
	problems = append(problems, checkRecreation(&goal, &state)...)
	if err := check.Error(append(problems, check.Problems(validate(&goal, &state))...)...); err != nil {
		return rollout.Step{}, err
	}
	state.ShiftsByCanary = false                                // No traffic moves by a write, so none needs quota.
	goal.Policy, _ = goal.Policy.Builder().MaxStep(100).Build() // The policy has been built before.
	m := move{goal: goal, state: state}
	if step := m.stopOldPods(); step.Action != "" {
		return m.byDeadline(step), nil
	}
	if goal.Policy.Aborts() && !state.Deleted {
		return m.byDeadline(m.abortDeployment()), nil
	}
	if goal.Revision != "" && state.HasCount && !state.Deleted {
		if step := m.changeCount(); step.Action != "" {
			return step, nil
		}
	}
	if goal.Revision != "" || state.Deleted {
		return m.followDeployment()
	}
	m.assignRoles()
	step := m.beginDeployment()
	if step.Action == rollout.ActionScale && state.ScaledByOthers {
		return rollout.Step{}, check.Error(field.Forbidden(goal.Fields.Autoscaler, "the Deployment must shrink first, and only its external autoscaler can do it; scale it down there"))
	}
	return m.byDeadline(m.explained(step)), nil
}

func checkRecreation(goal *Goal, state *State) field.ErrorList {
	if !state.Recreates || goal.Policy.AllowsDowntime() || goal.Policy.Aborts() {
		return nil
	}
	return field.ErrorList{field.Forbidden(goal.Fields.Name, "this change replaces the whole Deployment, which is an outage; undo it, or allow downtime")}
}

// followDeployment takes the steps once the template is written. The controller replaces the pods.
func (m *move) followDeployment() (rollout.Step, error) {
	m.state.RouteReady = m.state.RouteReady && m.hasPodsThatFit()
	step, err := Next(m.goal, m.state)
	if step.Reason == rollout.ReasonRoutePending {
		step.Reason = m.awaitedInPlace()
		step = m.withAwaitedPod(step)
	}
	if step.Cause == nil || step.NoFit != nil {
		return step, err
	}
	if nudge := m.widenStrategy(step); nudge.Action != "" {
		return nudge, err
	}
	if step.Cause.Kind == rollout.CauseUnschedulable || m.state.Revisions[0].Verdict != nil {
		step = m.fallBack(step)
	}
	return step, err
}

// awaitedInPlace returns what a Deployment that has yet to finish waits for.
func (m *move) awaitedInPlace() rollout.Reason {
	if r := &m.state.Revisions[0]; r.Starting == 0 && r.Ready >= r.MinReplicas && r.Terminating > 0 {
		return rollout.ReasonPodsExiting
	}
	return rollout.ReasonPodsStarting
}

// checkInPlace checks what a Deployment and a partition have in common.
func checkInPlace(goal *Goal, state *State) (problems field.ErrorList) {
	if count := len(state.Revisions); count > 1 || count == 0 && (state.WentBack || state.Outgoing || goal.Revision != "") {
		problems = append(problems, field.Invalid(goal.Fields.inState("Revisions"), count, "must be the workload as one revision, or none if it is absent"))
	}
	if goal.DeploymentStrategy != nil {
		if _, _, err := workload.Fenceposts(goal.DeploymentStrategy, 1); err != nil {
			problems = append(problems, decode.Problem(goal.Fields.Strategy, err))
		}
	}
	return problems
}

// abortDeployment keeps the strategy of the way out, which fits every mix of old and new pods.
func (m *move) abortDeployment() rollout.Step {
	written := m.goal.Revision != ""
	if !written && !m.state.WentBack {
		return rollout.Step{Action: rollout.ActionDone}
	}
	switch r := &m.state.Revisions[0]; {
	case written && !m.state.CanGoBack:
		return rollout.Step{Action: rollout.ActionBlocked, Reason: rollout.ReasonNoWayBack}
	case written:
		return m.turnDeploymentBack(r)
	case !m.state.RouteReady || r.Ready < r.MinReplicas:
		waiting := rollout.Step{Action: rollout.ActionWait, Reason: m.awaitedInPlace(), Revision: r.Name, Pods: r.MinReplicas, Cause: r.Cause}
		if nudge := m.widenStrategy(waiting); nudge.Action != "" {
			return nudge
		}
		return unlessFailed(waiting, r.Name)
	case r.Staged:
		return rollout.Step{Action: rollout.ActionRelease, Revision: r.Name}
	default:
		return rollout.Step{Action: rollout.ActionDone, Revision: r.Name}
	}
}

// turnDeploymentBack writes the earlier template, once the count is one for which the strategy was chosen.
func (m *move) turnDeploymentBack(r *Revision) rollout.Step {
	hasGrown := m.state.EarlierReplicas > 0 && r.MinReplicas > m.state.EarlierReplicas
	if hasGrown && m.state.Demand == 0 && !m.state.ScaledByOthers {
		return scale(r, m.state.EarlierReplicas)
	}
	// Where lost room has cut the count, that strategy keeps too few.
	minReady := minReadyOf(&m.goal.Policy).Value
	if !m.state.Replacing && r.Ready >= minReady && m.state.KeptReady < minReady {
		m.source = *r
		t := planner.Transition{From: r.MinReplicas, To: r.MinReplicas, MinReady: minReady, MaxStep: 100}
		t.Room = planner.Room{Linear: m.limits(nil), Nodes: m.nodes(&m.source, &m.dest, minReady, t.To)}
		if !t.WorksAt(minReady) {
			step := refused(&t)
			step.Reason = rollout.ReasonNoWayBack
			return step
		}
	}
	return rollout.Step{Action: rollout.ActionCreate, Pods: r.MinReplicas}
}

// stopOldPods begins the outage of a workload that takes no strategy of ours, once its new pods wait for the old ones' room.
func (m *move) stopOldPods() rollout.Step {
	turnsBack := m.goal.Policy.Aborts() && !m.state.WentBack
	if !m.state.Outgoing || !m.goal.Policy.AllowsDowntime() || turnsBack {
		return rollout.Step{}
	}
	both := move{goal: m.goal, state: m.state, dest: m.state.Revisions[0]}
	available := planner.Room{Linear: both.limits(nil), Nodes: both.nodes(&both.source, &both.dest, 1, 1)}
	if nodes := available.Nodes; nodes != nil {
		nodes.MinReady, nodes.Replicas = 1, 1
	}
	if available.Fits(1, 1, false) {
		return rollout.Step{}
	}
	return rollout.Step{Action: rollout.ActionRemove, Revision: both.dest.Name, Outage: true}
}

// changeCount lowers the count under the goal's template at once, since the pods that go may never get ready. It refuses one that cannot be reached.
func (m *move) changeCount() rollout.Step {
	m.assignRoles()
	t, count := m.transition(nil), m.goal.MinReplicas
	t.From, t.To = 0, count
	switch {
	case !m.dest.Staged:
	case count < m.dest.MinReplicas:
		return scale(&m.dest, count)
	case count > m.dest.MinReplicas && m.state.RouteReady && t.Room.MostNew(0, false) < count:
		step := refused(&t)
		step.NoFit.From = m.dest.MinReplicas
		return step
	case count > m.dest.MinReplicas:
		return m.refuseObjects(&t)
	}
	return rollout.Step{}
}

func (m *move) beginDeployment() rollout.Step {
	t, old := m.transition(nil), &m.source
	step := rollout.Step{Action: rollout.ActionCreate, Pods: t.Replicas()}
	if refusal := m.refuseObjectQuota(&t); refusal.Action != "" {
		return refusal
	}
	recreate := m.stoppingAll(step.Pods)
	switch minReady, stays := m.ownStrategy(&t); {
	case m.state.HasCount && m.goal.MinReplicas == 0:
		return rollout.Step{Action: rollout.ActionCreate}
	case m.state.Absent && t.EndsFit():
		step.Pods = m.goal.MinReplicas
	case m.state.Recreates && t.EndsFit():
		step.DeploymentStrategy, step.Outage = recreate, true
	case stays:
		step.DeploymentStrategy, step.Outage = m.goal.DeploymentStrategy.DeepCopy(), minReady == 0 && t.From > 0
	case t.From == 0 && t.EndsFit(), m.outage(&t):
		step.DeploymentStrategy, step.Outage = recreate, t.From > 0
	case t.WorksAt(t.MinReady) && m.state.Demand > step.Pods:
		step.DeploymentStrategy = m.keepingOfDemand(t.MinReady, t.MinReady, t.BestMinReady())
	case t.WorksAt(t.MinReady):
		step.DeploymentStrategy = rollingUpdate(&t, step.Pods)
	default:
		return refused(&t)
	}
	switch {
	case old.asked() > step.Pods && m.state.ScalesWithTemplate:
	case old.asked() > step.Pods:
		step.Action, step.Revision = rollout.ActionScale, old.Name
	// An unready pod beyond the count is left by a failed rollout, and goes only with a new template.
	case old.Terminating > 0 || old.Ready > max(step.Pods, m.state.Demand):
		step.Action, step.Reason, step.Revision = rollout.ActionWait, rollout.ReasonPodsExiting, old.Name
	}
	return step
}

// stoppingAll returns the strategy of an outage.
func (m *move) stoppingAll(replicas int) *appsv1.DeploymentStrategy {
	if m.state.Stuck != nil {
		return rolling(0, max(replicas, m.state.Demand)) // Recreate would wait for that pod.
	}
	return &appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
}

// ownStrategy returns the ready pods that the goal's strategy keeps, and whether it can stay.
func (m *move) ownStrategy(t *planner.Transition) (minReady int, stays bool) {
	own := m.goal.DeploymentStrategy
	if own == nil {
		return 0, false
	}
	replicas, available := max(t.Replicas(), m.state.Demand), t.Room
	if m.state.RoomUnknown {
		available.Nodes = nil
	}
	surge, unavailable, err := workload.Fenceposts(own, replicas)
	minReady = replicas - unavailable
	fits := err == nil && t.EndsFit() && available.FitsBetween(replicas, surge, false)
	mayStopAll := own.Type == appsv1.RecreateDeploymentStrategyType || m.source.Ready == 0
	return minReady, fits && minReady >= minReadyOf(&m.goal.Policy).Value && (minReady > 0 || mayStopAll)
}

func rollingUpdate(t *planner.Transition, replicas int) *appsv1.DeploymentStrategy {
	// The surge must fit beside a full set of either revision, and all the way between.
	return rolling(sort.Search(replicas, func(surge int) bool { return !t.Room.FitsBetween(replicas, surge+1, false) }), replicas-t.MinReady)
}
