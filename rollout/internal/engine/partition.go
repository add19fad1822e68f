package engine

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// Partition is a workload whose controller replaces its groups in place, from the top down
// to a partition: a StatefulSet, whose groups are single pods, or a LeaderWorkerSet.
type Partition struct {
	_ [0]func()
	// Groups has them by ordinal. Those from Replicas up are a surge, or on their way out.
	Groups []Group
	// Replicas, At, Surge and Unavailable are the count, the partition and the strategy in force.
	Replicas, At, Surge, Unavailable int
	// CanSurge says that the controller can add groups for an update. Lags says that it has yet to see the spec.
	CanSurge, Lags bool
	// InOrder says that it replaces no ready group while another is unready, and Parallel that it minds none below the one that it replaces.
	InOrder, Parallel bool
}

// Group is the pods of one ordinal. The zero value has none.
type Group struct {
	_ [0]func()
	// Current says that all are of the template in force, and Ready that none is missing or unready.
	Present, Current, Ready, Exiting bool
	// Stuck names an unready pod of another template, which the controller will not replace until it is deleted.
	Stuck string
	// Leader names the pod with which the group goes.
	Leader string
	// KeepsData says that it has volume claims of its own and has been ready on the template in force, and that nobody has asked to take it back.
	KeepsData bool
}

// NextByPartition returns the next step for a state with a Partition, whose counts are of groups and whose costs are those of one group.
// The goal names a revision once the new template is written.
//
// [rollout.ActionCreate] writes the template under a partition that protects every group. Each [rollout.ActionShift] lowers that as far as the ready groups
// allow, so the rollout can pause, and stops at the first group that does not get ready. An abort does the same with the earlier template.
// If a group has written data on the new one, the abort takes back only those below it, and is then blocked.
func NextByPartition(goal Goal, state State) (rollout.Step, error) {
	m := move{goal: goal, state: state}
	if err := m.validatePartition(); err != nil {
		return rollout.Step{}, err
	}
	p, written := state.Partition, goal.Revision != ""
	lowestWithData := slices.IndexFunc(p.Groups, func(g Group) bool { return g.KeepsData })
	var step rollout.Step
	switch abort := goal.Policy.Aborts(); {
	case state.Deleted:
		step = rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonServiceExiting}
	case abort && written && !state.CanGoBack:
		step = rollout.Step{Action: rollout.ActionBlocked, Reason: rollout.ReasonNoWayBack}
	case abort && written && lowestWithData >= 0:
		step = m.turnBackBelow(lowestWithData)
	case abort && written && p.servesOnlyBySurge():
		// The earlier template would replace those at once, so a group below them goes back first.
		step = m.turnBackBelow(p.Replicas)
	case abort && written:
		step = p.turnBack()
	case abort && !state.WentBack:
		step = rollout.Step{Action: rollout.ActionDone}
	case abort:
		step = m.followPartition()
	case written:
		step = m.changeCount()
		if step.Action == "" {
			step = m.fallBackByPartition(m.followPartition())
		}
	default:
		step = m.beginPartition()
	}
	return m.byDeadline(step), nil
}

func (m *move) validatePartition() error {
	problems, p := checkInPlace(&m.goal, &m.state), m.state.Partition
	if p == nil {
		return check.Error(field.Required(m.goal.Fields.inState("Partition"), ""))
	}
	problems = append(problems, m.goal.Fields.checkCount("Partition", min(p.Replicas, p.At, p.Surge, p.Unavailable))...)
	problems = append(problems, m.goal.Fields.checkCount("Partition.Replicas", p.Replicas)...)
	return check.Error(append(problems, check.Problems(validate(&m.goal, &m.state))...)...)
}

func rolling(surge, unavailable int) *appsv1.DeploymentStrategy {
	above, below := intstr.FromInt32(int32(surge)), intstr.FromInt32(int32(unavailable))
	return &appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: &above, MaxUnavailable: &below}}
}

// beginPartition chooses the strategy. Without a feature gate groups are replaced one at a time, so
// each must fit where an old one has gone, and more than one surge group would only be thrown away.
func (m *move) beginPartition() rollout.Step {
	m.assignRoles()
	canSurge, replicas := m.state.Partition.CanSurge, max(1, min(m.source.replicas(), m.goal.MinReplicas))
	ownSurge, ownUnavailable := 0, 0
	if own := m.goal.DeploymentStrategy; own != nil {
		ownSurge, ownUnavailable, _ = workload.Fenceposts(own, replicas)
	}
	t := m.transition(nil)
	if n := t.Room.Nodes; n != nil {
		n.MinReady = max(n.MinReady, replicas-1)
	}
	if refusal := m.refuseObjectQuota(&t); refusal.Action != "" {
		return refusal
	}
	step, buried := rollout.Step{Action: rollout.ActionCreate, Pods: min(replicas, m.goal.MinReplicas)}, m.state.Partition.buried(replicas)
	if m.state.Partition.InOrder && m.pausesAt() == 0 {
		buried = 0
	}
	switch minReady, stays := m.ownStrategy(&t); {
	case m.goal.MinReplicas == 0 || t.From == 0 && t.EndsFit():
		step.Pods, step.DeploymentStrategy = m.goal.MinReplicas, rolling(0, 1)
		return step
	case !t.EndsFit() || t.MinReady > replicas:
		return m.refusePartition(&t)
	case stays && (canSurge || ownSurge == 0) && (buried < ownSurge+ownUnavailable || !minReadyOf(&m.goal.Policy).Given):
		step.DeploymentStrategy, step.Outage = rolling(ownSurge, ownUnavailable), minReady == 0
	case canSurge && t.Room.FitsBetween(replicas, 1, false):
		step.DeploymentStrategy = rolling(1, replicas-t.MinReady)
	case t.MinReady < replicas && t.Room.FitsBetween(replicas, 0, false):
		step.DeploymentStrategy = rolling(0, replicas-t.MinReady)
	case replicas == 1 && m.goal.Policy.AllowsDowntime():
		step.DeploymentStrategy, step.Outage = rolling(0, 1), true
	default:
		return m.refusePartition(&t)
	}
	surge, unavailable, _ := workload.Fenceposts(step.DeploymentStrategy, replicas)
	step.Partition = &replicas
	switch {
	case m.source.Terminating > 0:
		step.Action, step.Reason, step.Revision = rollout.ActionWait, rollout.ReasonPodsExiting, m.source.Name
		step.Cause = m.state.Stuck
	case buried >= surge+unavailable && !m.passesUnready() || buried > 0 && m.state.Partition.InOrder:
		step.Action, step.Reason, step.Revision, step.Pods, step.Cause = rollout.ActionWait, rollout.ReasonPodsStarting, m.source.Name, buried, m.source.Cause
	}
	return step
}

// passesUnready reports whether ready pods are replaced although some below them are not ready, as a plain update of a parallel StatefulSet does.
// Those hold no minReady, and only their turn can mend them. The last ready pod stays.
func (m *move) passesUnready() bool {
	p := m.state.Partition
	ready := p.count(0, p.Replicas, isReady)
	return p.Parallel && !minReadyOf(&m.goal.Policy).Given && ready > 1
}

// buried counts the unready groups below a ready one. Groups go from the top, so these count against minReady until their turn.
func (p *Partition) buried(replicas int) (groups int) {
	readyAbove := false
	for i := replicas - 1; i >= 0; i-- {
		readyAbove = readyAbove || p.group(i).Ready
		if readyAbove && !p.group(i).Ready {
			groups++
		}
	}
	return groups
}

func (m *move) refusePartition(t *planner.Transition) rollout.Step {
	replicas, asked := t.Replicas(), t.MinReady
	t.MinReady = max(asked, replicas-1)
	step := refused(t)
	refusal := step.NoFit
	refusal.MinReady, refusal.WorkingMinReady, refusal.DowntimeWorks = min(refusal.MinReady, asked), 0, replicas == 1 && t.EndsFit()
	if t.EndsFit() && t.Room.FitsBetween(replicas, 0, false) {
		refusal.WorkingMinReady = replicas - 1
	}
	if asked == replicas && t.From > 0 && !m.state.Partition.CanSurge && t.EndsFit() {
		pods := func(count int) resource.Quantity { return podcost.QuantityOf(corev1.ResourcePods, int64(count)) }
		refusal.Shortfalls = []rollout.Shortfall{{Resource: corev1.ResourcePods, Source: rollout.SourceController, Need: pods(replicas + 1), Have: pods(replicas)}}
	}
	return step
}

// servesOnlyBySurge reports whether all ready groups are above the count, where no partition protects them.
func (p *Partition) servesOnlyBySurge() bool {
	return p.count(0, p.Replicas, isReady) == 0 && p.count(p.Replicas, len(p.Groups), isReady) > 0
}

// turnBack writes the earlier template, with a strategy that broken groups cannot hold up.
func (p *Partition) turnBack() rollout.Step {
	return rollout.Step{Action: rollout.ActionCreate, Pods: p.Replicas, Partition: &p.Replicas, DeploymentStrategy: rolling(p.Surge, max(p.Unavailable+p.buried(p.Replicas), 1-p.Surge))}
}

// turnBackBelow leaves the template in force, and the groups from an ordinal up on it. Under a raised
// partition the controller makes a deleted group below that anew from the earlier template.
func (m *move) turnBackBelow(ordinal int) rollout.Step {
	p, r := m.state.Partition, &m.state.Revisions[0]
	below := p.Groups[:ordinal]
	failed := slices.IndexFunc(below, func(g Group) bool { return g.Current && !g.Exiting })
	switch {
	case p.At < ordinal:
		return rollout.Step{Action: rollout.ActionShift, Revision: r.Name, Pods: p.Replicas - ordinal, Percent: 100 * (p.Replicas - ordinal) / p.Replicas, Partition: &ordinal}
	case p.Lags:
		return rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonStepPending, Revision: r.Name}
	case failed >= 0:
		return rollout.Step{Action: rollout.ActionRemove, Revision: r.Name, StuckPod: below[failed].Leader}
	case slices.ContainsFunc(below, func(g Group) bool { return !g.Ready }):
		return rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonPodsStarting, Revision: r.Name, Pods: ordinal, Cause: r.Cause}
	}
	return rollout.Step{Action: rollout.ActionBlocked, Reason: rollout.ReasonDataChanged, Revision: r.Name, Pods: p.Replicas - ordinal}
}

func (p *Partition) group(ordinal int) Group {
	if ordinal < len(p.Groups) {
		return p.Groups[ordinal]
	}
	return Group{}
}

func isReady(g Group) bool { return g.Ready }

func unfinished(g Group) bool { return !g.Current || !g.Ready }

// count returns how many groups from one ordinal up to another are so.
func (p *Partition) count(from, end int, is func(Group) bool) (groups int) {
	for ordinal := from; ordinal < end; ordinal++ {
		if is(p.group(ordinal)) {
			groups++
		}
	}
	return groups
}

// followPartition takes the steps once the template is written: it deletes a stuck pod, lowers the partition, releases, and ends.
func (m *move) followPartition() rollout.Step {
	p, r := m.state.Partition, &m.state.Revisions[0]
	at, all := min(p.At, p.Replicas), max(p.Replicas, len(p.Groups))
	// Groups that need no replacing take no step.
	for at > 0 && p.group(at-1).Current {
		at--
	}
	if p.count(0, at, func(g Group) bool { return g.Present && !g.Current }) == 0 {
		at = 0
	}
	starting := rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonPodsStarting, Revision: r.Name, Pods: p.Replicas - at, Cause: r.Cause}
	if stuck := slices.IndexFunc(p.Groups, func(g Group) bool { return g.Stuck != "" }); p.Lags {
		return rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonStepPending, Revision: r.Name}
	} else if stuck >= 0 {
		return rollout.Step{Action: rollout.ActionRemove, Revision: r.Name, StuckPod: p.Groups[stuck].Stuck}
	}
	switch lowest := m.lowestAllowed(at); {
	case at == 0 && p.count(0, p.Replicas, unfinished) > 0:
		return unlessFailed(starting, r.Name)
	case at == 0 && p.count(p.Replicas, all, func(g Group) bool { return g.Present }) > 0:
		return rollout.Step{Action: rollout.ActionWait, Reason: rollout.ReasonPodsExiting, Revision: r.Name, Cause: m.state.Stuck}
	case at == 0 && r.Staged:
		return rollout.Step{Action: rollout.ActionRelease, Revision: r.Name}
	case at == 0:
		return rollout.Step{Action: rollout.ActionDone, Revision: r.Name}
	case lowest < at:
		return rollout.Step{Action: rollout.ActionShift, Revision: r.Name, Pods: p.Replicas - lowest, Percent: 100 * (p.Replicas - lowest) / p.Replicas, Partition: &lowest}
	case at <= m.pausesAt() && p.count(at, p.Replicas, unfinished) == 0:
		return rollout.Step{Action: rollout.ActionPaused, Revision: r.Name, Percent: 100 * (p.Replicas - at) / p.Replicas}
	}
	starting.Pods = max(starting.Pods, 1)
	return unlessFailed(starting, r.Name)
}

// pausesAt returns the partition at which the policy pauses, or 0. Any percent above 0 lets one group through, if there are more.
func (m *move) pausesAt() int {
	pause, replicas := pauseOf(&m.goal.Policy), m.state.Partition.Replicas
	if !pause.Given {
		return 0
	}
	return max(replicas-max(pause.Value*replicas/100, min(pause.Value, 1)), 1)
}

// lowestAllowed returns how far the partition may come down now.
func (m *move) lowestAllowed(at int) int {
	p, policy := m.state.Partition, &m.goal.Policy
	all, floor := max(p.Replicas, len(p.Groups)), m.pausesAt()
	if p.count(0, all, func(g Group) bool { return g.Current && !g.Ready || g.Exiting }) > 0 {
		return at
	}
	// Groups that do not serve cost nothing, and in order they keep the others from starting.
	lowest := at
	for lowest > floor && (p.InOrder || !p.group(lowest-1).Ready) && p.count(0, lowest, func(g Group) bool { return g.Present && !g.Ready }) > 0 {
		lowest--
	}
	// The controller keeps as much of the surge as the groups that are left need.
	surge := p.Surge
	if left := p.count(0, p.Replicas, unfinished); left <= surge {
		surge = max(left-p.Unavailable, 0)
	}
	if lowest < at || p.count(at, p.Replicas+surge, func(g Group) bool { return !g.Current })+p.count(0, at, func(g Group) bool { return !g.Present }) > 0 {
		return lowest
	}
	ready := p.count(0, p.Replicas+surge, isReady)
	spare := min(ready-minReadyOf(policy).Or(p.Replicas-p.Unavailable), surge+p.Unavailable)
	// An abort does not wait for a broken group that it has yet to reach, unless that would take the last ready one.
	keepsLast := ready == 1 && p.Replicas > 1 && !policy.AllowsDowntime()
	if policy.Aborts() && !keepsLast || m.passesUnready() {
		spare = max(spare, 1)
	}
	return min(at, max(at-min(spare, max(policy.MaxStep()*p.Replicas/100, 1)), floor))
}

// previewPartition returns the stages of one group at a time.
func (m *move) previewPartition() (rollout.Plan, error) {
	if err := m.validatePartition(); err != nil {
		return rollout.Plan{}, err
	}
	p := m.state.Partition
	replicas, surge, unavailable := p.Replicas, p.Surge, p.Unavailable
	if m.goal.Revision == "" {
		step := m.beginPartition()
		if step.Action == rollout.ActionBlocked {
			return rollout.Plan{}, step.NoFit
		}
		replicas = min(step.Pods, p.Replicas)
		surge, unavailable, _ = workload.Fenceposts(step.DeploymentStrategy, replicas)
	} else if step := m.changeCount(); step.Action == rollout.ActionBlocked {
		return rollout.Plan{}, step.NoFit
	} else if m.followPartition().Action == rollout.ActionDone {
		return rollout.Plan{}, nil
	}
	stages := []planner.Stage{{Old: p.Replicas}}
	add := func(old, fresh int) {
		stages = append(stages, planner.Stage{Old: old, New: fresh, NewPercent: 100 * fresh / max(old+fresh, 1)})
	}
	add(replicas, 0)
	for old := replicas; old > 0; old-- {
		fresh := min(replicas-old+surge, replicas)
		add(old, fresh)
		add(old-1, fresh)
	}
	add(0, m.goal.MinReplicas)
	outage := replicas == 1 && surge == 0
	return rollout.Plan(planner.NewPlan(p.Replicas, replicas-unavailable, outage, slices.Compact(stages)[1:])), nil
}
