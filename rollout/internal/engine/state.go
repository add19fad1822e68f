package engine

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/planner"
)

// Goal is where a rollout is to end.
type Goal struct {
	// Revision names the new revision. It is empty until that exists.
	Revision string
	// MinReplicas and MaxReplicas are its true bounds. A MaxReplicas of 0 means no limit.
	MinReplicas, MaxReplicas int
	// Cost is what one of its pods takes.
	Cost corev1.ResourceList
	// Objects is what making the revision takes of a quota besides pods, such as services: 2. The quota's Free must have it.
	Objects corev1.ResourceList
	Policy  rollout.Policy
	// DeploymentStrategy is the workload's own, if it has one. It stays if it fits the room and the policy's
	// MinReady. Without a MinReady, the rollout may dip as far as this allows, but only Recreate allows an outage.
	DeploymentStrategy *appsv1.DeploymentStrategy
	Fields             Fields
}

// Fields are the places in the host's object that errors name.
type Fields struct {
	// Root is the service among the others of its call, or nil.
	Root             *field.Path
	Bounds, Strategy *field.Path
	// Name is what makes a State's Recreates true, and Autoscaler its ScaledByOthers.
	Name, Autoscaler *field.Path
}

// inState returns a field of the State that goes with the goal.
func (f Fields) inState(names ...string) *field.Path { return f.Root.Child("state", names...) }

// checkCount refuses a number of pods in the State that is out of range.
func (f Fields) checkCount(name string, count int) field.ErrorList {
	return check.RangeAt(func() *field.Path { return f.inState(name) }, count, 0, check.MaxReplicas)
}

// State is what is observed. It may be stale if writes are guarded, but must be
// read afresh when the goal or the policy changes.
type State struct {
	// Revisions has the oldest first. Two separately named services are two revisions too.
	Revisions []Revision
	// RouteReady says that the percents are in force, and no change to them is under way.
	RouteReady bool
	// FollowsLatest says that traffic goes to the newest revision by itself, as soon as that is ready.
	FollowsLatest bool
	// ReadyWithNoPod says that the cluster may call the new revision ready without starting a pod.
	ReadyWithNoPod bool
	// ShiftsByCanary says that traffic moves by a canary's percent, as under KServe. Each such write needs
	// quota for one more new pod, and at 100% the old revision leaves the route.
	ShiftsByCanary bool
	// Capacity is a limit for all revisions of the service, such as [rollout.PodCapacity] or
	// a number of GPUs. A resource that it does not name is unlimited.
	Capacity corev1.ResourceList
	// Nodes says what the nodes hold, and is nil if they are not known. It must give the same answer to the same question.
	Nodes func(NodeQuestion) planner.NodeRoom `json:"-"`
	// RoomUnknown says that nothing tells how many pods fit. The rollout then goes by the workload's own strategy, or one pod at a time.
	RoomUnknown bool
	// Quota is what the namespace leaves them, as [QuotaFor] works it out. Scoped are the quotas that count only some revisions.
	Quota  Quota
	Scoped []ScopedQuota
	// Now is compared with the policy's deadline.
	Now time.Time
	// Watched says that a revision will get a Verdict if one of its pods finds no place. Only then does a rollout in doubt try more than one pod.
	Watched bool

	// Headroom is the most pods that load may add to a revision while it is held, in room that the plan does not need.
	// With 0 it is held at an exact count, and no step has MaxPods.
	Headroom int
	// HostRouted says that no traffic moves but by an [rollout.ActionShift].
	HostRouted bool

	// Deleted says that the service has been deleted, and something is left of it. Absent says that it does not exist.
	Deleted, Absent bool
	// ShiftPending says that traffic has been written, and has yet to reach the route's spec.
	ShiftPending bool
	// RouteStalled says that the route's controller is backing off, and a write would wake it.
	RouteStalled bool
	// These are for [NextForDeployment]. Recreates says that the new template replaces all pods at once, whatever
	// the strategy. ScalesWithTemplate says that a new count and template can be one write, since the count is then
	// applied first. ScaledByOthers says that only an external autoscaler can change the count.
	Recreates, ScalesWithTemplate, ScaledByOthers bool
	// HasCount says that the workload has one count, as in spec.replicas, which may be 0 and changes without replacing a pod.
	HasCount bool
	// Demand is the count that an autoscaler asks of such a workload, or 0. Of those pods it keeps as many as there is room for.
	Demand int
	// KeptReady is the pods that the Deployment's strategy in force keeps ready, once it has the new template.
	KeptReady int
	// Replacing says that pods of another template still run, and Outgoing that they do under a strategy that cannot be changed.
	Replacing, Outgoing bool
	// CanGoBack says that the earlier template of a workload that is updated in place is known, and WentBack that it is in force again.
	CanGoBack, WentBack bool
	// EarlierReplicas is the fewest that the earlier spec asks for, or 0.
	EarlierReplicas int
	// Partition is for [NextByPartition].
	Partition *Partition
	// Stuck names one of the service's pods that terminates without end, if there is any. No count has it.
	Stuck *rollout.Cause
}

// Revision is one revision as observed.
type Revision struct {
	Name string
	// Ready, Starting and Terminating count its pods. A Pending pod is starting.
	Ready, Starting, Terminating int
	// Percent is its traffic. Routed says that the route lists it, even at 0%.
	Percent int
	Routed  bool
	// MinReplicas and MaxReplicas are the bounds in force. A MaxReplicas of 0 means no limit.
	MinReplicas, MaxReplicas int
	// OwnMaxReplicas is its maximum outside a rollout, or 0. It bounds the [State]'s Headroom.
	OwnMaxReplicas int
	// PeakReplicas is the most that it has had or asked for since before it was first
	// scaled, and Autoscaled says that load had put it above its own minimum then.
	// They decide minReady, so store them with each [rollout.ActionScale]. 0 means not scaled yet.
	PeakReplicas int
	Autoscaled   bool
	// Unready is how many of its pods were not ready when it was first scaled. Store it with PeakReplicas.
	Unready int
	// Staged says that something of the rollout is left on it, for [rollout.ActionRelease] to undo.
	Staged bool
	// Leaving says that [rollout.ActionRemove] has been carried out. Such a revision gets no
	// [rollout.ActionRelease], unless Kept says that its object is still there to be restored.
	Leaving, Kept bool
	// Cost is what one of its pods takes. Nil means the goal's.
	Cost corev1.ResourceList
	// Cause is why it lacks ready pods, if the cluster says.
	Cause *rollout.Cause
	// Verdict is nil unless the cluster has refused one of its pods for long.
	Verdict *Verdict
	// FoundRoom is how many pods of all revisions had a place at its last verdict, or 0.
	FoundRoom int
	// StartingPod and ExitingPod are one of each, if it has any.
	StartingPod, ExitingPod Pod

	// PendingPercent is the traffic that it has been given, less that which is in force.
	PendingPercent int
	// Unmade says that the cluster has yet to make it, or to make it again, so that nothing can be written to it.
	// One that starts with no pod is made only once it is ready.
	Unmade bool
	// Earlier says that it served before the rollout, and that an abort can go back to it even if it has no pod.
	Earlier bool
	// Stopped says that it has been taken from its autoscaler, until it is scaled again.
	Stopped bool
	// Asleep says that it has no pod, and that its minimum alone will not start one.
	Asleep bool
	// Unreachable says that more traffic, if sent to it now, would reach another revision.
	Unreachable bool
	// HasGoalsTemplate says that it is of the goal's template too, and that its traffic moves to the goal's revision once that is ready.
	HasGoalsTemplate bool
}

// Pod names one, and its node if it has one.
type Pod struct{ Name, Node string }

func (r *Revision) live() int { return r.Ready + r.Starting }

// waking reports whether requests have woken it from zero, and wait for its first pod.
func (r *Revision) waking() bool {
	return r.MinReplicas == 0 && r.PeakReplicas == 0 && r.Ready == 0 && r.Starting > 0 && !r.Leaving
}

func (r *Revision) pinned() bool { return r.MinReplicas > 0 && r.MinReplicas == r.MaxReplicas }

// asked is the pods that it has, or is about to have, once the autoscaler has acted.
func (r *Revision) asked() int {
	switch {
	case r.Leaving:
		return 0
	case r.MaxReplicas > 0:
		return min(max(r.live(), r.MinReplicas), r.MaxReplicas)
	}
	return max(r.live(), r.MinReplicas)
}

// serving is the ready pods that will stay.
func (r *Revision) serving() int { return min(r.Ready, r.asked()) }

// occupies is the pods that hold room, or may at any moment.
func (r *Revision) occupies() int { return max(r.asked(), r.live()) + r.Terminating }

func (r *Revision) replicas() int { return max(r.PeakReplicas, r.asked()) }

func (r *Revision) autoscaled() bool {
	return r.Autoscaled || r.PeakReplicas == 0 && r.asked() > r.MinReplicas
}

func validate(goal *Goal, state *State) error {
	var problems field.ErrorList
	if goal.MinReplicas < 0 || goal.MinReplicas > check.MaxReplicas {
		problems = check.Range(goal.Fields.Bounds.String(), goal.MinReplicas, 0, check.MaxReplicas)
	}
	if goal.MaxReplicas != 0 && goal.MaxReplicas < goal.MinReplicas {
		problems = append(problems, field.Invalid(goal.Fields.Bounds, goal.MaxReplicas, "must be 0, or at least MinReplicas"))
	}
	if !goal.Policy.Deadline().IsZero() && state.Now.IsZero() {
		problems = append(problems, field.Required(goal.Fields.Root.Child("options", "Now"), "the policy has a deadline"))
	}
	problems = append(problems, goal.Fields.checkCount("Headroom", state.Headroom)...)
	total, found := 0, goal.Revision == ""
	for i := range state.Revisions {
		r := &state.Revisions[i]
		total, found = total+r.Percent, found || r.Name == goal.Revision
		counts := [...]int{r.Ready, r.Starting, r.Terminating, r.Percent, r.MinReplicas, r.PeakReplicas}
		if r.Name == "" || min(r.MaxReplicas, r.OwnMaxReplicas) < 0 || slices.Min(counts[:]) < 0 || slices.Max(counts[:]) > check.MaxReplicas || planner.IsUncountable(r.Cost) {
			problems = append(problems, field.Invalid(goal.Fields.inState("Revisions").Index(i), r.Name, "needs a name, counts from 0 to 100000, and no negative cost"))
		}
	}
	if total != 0 && total != 100 {
		problems = append(problems, field.Invalid(goal.Fields.inState("Revisions"), total, "the percents must add up to 100, or to 0"))
	}
	if !found {
		problems = append(problems, field.NotFound(goal.Fields.Root.Child("goal", "Revision"), goal.Revision))
	}
	if planner.IsUncountable(goal.Cost) {
		problems = append(problems, field.Forbidden(goal.Fields.Root.Child("goal", "Cost"), planner.Uncountable))
	}
	if planner.IsUncountable(state.Capacity) {
		problems = append(problems, field.Forbidden(goal.Fields.Root.Child("options", "Capacity"), planner.Uncountable))
	}
	if goal.Cost == nil && (planner.LimitsMoreThanPods(state.Capacity) || planner.LimitsMoreThanPods(state.Quota.Allowed)) {
		problems = append(problems, field.Required(goal.Fields.Root.Child("goal", "Cost"), "the capacity is in resources"))
	}
	return check.Error(problems...)
}
