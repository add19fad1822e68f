package platform

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/cause"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
)

// partition is the platform of a StatefulSet and a LeaderWorkerSet. The rollout itself lets the controller replace each group.
type partition struct{ deployment }

func isUnfinished(g engine.Group) bool { return !g.Current || !g.Ready }

func (p *partition) observe() Standing {
	r, update := p.observeCount(), p.Kind.Update
	state := &engine.Partition{CanSurge: update.Surges != nil && (p.Live == nil || update.Surges(p.Live))}
	state.Parallel = p.Desired.Field("spec", "podManagementPolicy").Text() == "Parallel"
	state.InOrder = update.Surges == nil && !state.Parallel
	p.State.Partition = state
	if r == nil {
		return p.standing()
	}
	for _, count := range []object.Node{p.Live.Field("spec", "replicas"), p.Stored.Partition()} {
		if count.Int(0) < 0 {
			count.Reject("must not be negative")
			return p.standing()
		}
	}
	state.Replicas, state.At = min(r.MinReplicas, check.MaxReplicas), p.Stored.Partition().Int(0)
	state.Surge, state.Unavailable, _ = workload.Fenceposts(p.Stored.OwnStrategy(), state.Replicas) // The cluster has checked it.
	tellsGeneration := update.NewestRevision != "" || p.Live.Field("status", "observedGeneration").Exists()
	state.Lags = tellsGeneration && !listed.CaughtUp(p.Live)
	stuck := p.stuckInTheWay()
	p.State.Stuck = cause.Stuck(stuck)
	r.Terminating += len(p.groupsOf(stuck))
	for _, pods := range p.groupsOf(append(p.pods(), stuck...)) {
		if ordinal := update.Ordinal(p.Live, pods[0]); ordinal >= 0 && ordinal < 2*check.MaxReplicas {
			state.Groups = append(state.Groups, make([]engine.Group, max(0, ordinal+1-len(state.Groups)))...)
			state.Groups[ordinal] = p.groupOf(pods, ordinal >= state.At)
		}
	}
	hasAllGroups := !state.Lags && len(state.Groups) >= state.Replicas
	p.State.KeptReady = state.Replicas - state.Unavailable
	p.State.RouteReady = hasAllGroups && !slices.ContainsFunc(state.Groups[min(state.At, state.Replicas):], isUnfinished)
	r.Cause = p.causeOf(r, runner{fallback: cmp.Or(p.State.Stuck, p.unreadyCause())})

	serves := slices.ContainsFunc(state.Groups, func(g engine.Group) bool { return !isUnfinished(g) })
	standing := p.standing()
	standing.whole = hasAllGroups && len(state.Groups) == state.Replicas && !slices.ContainsFunc(state.Groups, isUnfinished)
	standing.broken = state.Replicas > 0 && !serves
	return standing
}

func (p *partition) inOneWrite() (engine.OneWrite, error) {
	if p.Kind.Update.Surges == nil {
		return engine.OneWrite{}, engine.FitsInPlace(p.Goal, p.State)
	}
	return p.deployment.inOneWrite()
}

func (p *partition) hasWayBack() bool { return p.State.CanGoBack }

// stuckInTheWay returns the stuck pods that the controller waits for: it needs their names, or goes in order.
func (p *partition) stuckInTheWay() []*corev1.Pod {
	state := p.State.Partition
	return p.seen.Stuck(func(pod *corev1.Pod) bool {
		return p.runs(pod) && (state.InOrder || p.Kind.Update.Ordinal(p.Live, pod) < max(state.Replicas, p.Goal.MinReplicas))
	})
}

func (p *partition) groupOf(pods []*corev1.Pod, abovePartition bool) engine.Group {
	group := engine.Group{Present: true, Ready: p.isWhole(pods), Exiting: slices.ContainsFunc(pods, listed.IsExiting)}
	group.Current = !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !p.isCurrent(pod) })
	group.Leader = slices.MinFunc(pods, func(a, b *corev1.Pod) int { return len(a.Name) - len(b.Name) }).Name // Workers' names begin with their leader's.
	hasClaims := len(p.Live.Field("spec").Field(p.Kind.Update.Claims...).Items()) > 0
	hasServed := !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !hasBeenReady(pod) })
	group.KeepsData = p.Unasked && hasClaims && group.Current && hasServed
	if isBrokenAndOld := !group.Current && !group.Ready && !group.Exiting; isBrokenAndOld && p.deletingHelps(abovePartition) {
		group.Stuck = pods[0].Name
	}
	return group
}

// deletingHelps reports whether an old pod that is not ready waits to be deleted, and would then come back on the live template.
func (p *partition) deletingHelps(abovePartition bool) bool {
	newest := p.Kind.Update.NewestRevision
	switch {
	case newest == "":
		return false
	case abovePartition:
		return p.State.Partition.InOrder
	}
	// Below the partition a pod comes back on the revision that was last whole.
	status := p.Live.Field("status")
	return status.Field("currentRevision").Text() == status.Field(newest).Text()
}

// hasBeenReady reports whether a pod is ready, or has stopped being so. The kubelet first calls a pod unready as it starts it.
func hasBeenReady(pod *corev1.Pod) bool {
	const slack = 2 * time.Second
	return listed.IsReady(pod) || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && pod.Status.StartTime != nil && c.LastTransitionTime.Sub(pod.Status.StartTime.Time) > slack
	})
}

// unreadyCause names the pod that the partition waits for, where the cluster gives no reason.
func (p *partition) unreadyCause() *rollout.Cause {
	for _, pod := range slices.Concat(p.podsOf[p.nameIn(p.Desired.Name())], p.outgoing) {
		if !listed.IsReady(pod) && !listed.IsExiting(pod) {
			found := cmp.Or(cause.InPod(pod, p.events), &rollout.Cause{Kind: rollout.CauseNotReady, Pod: pod.Name, Node: pod.Spec.NodeName, Reason: "NotReady"})
			found.Final = false // It may be an old pod, which the rollout will replace.
			return found
		}
	}
	return nil
}

func (*partition) review() {}

func (p *partition) next() (rollout.Step, error) { return engine.NextByPartition(p.Goal, p.State) }

func (p *partition) writes(order Order, along []Order) []berth.Write {
	switch {
	case order.StuckPod != "":
		pods := p.pods()
		at := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == order.StuckPod })
		return Delete(object.Open(p.Desired.Report, pods[at], listed.Pod, nil))
	case order.Nudge:
		return p.edit(func(draft *object.Doc) { steerPartition(p.In(draft), order.Step) })
	case order.Action == rollout.ActionShift:
		return p.edit(func(draft *object.Doc) { p.In(draft).Partition().Set(*order.Partition) })
	}
	return p.deployment.writes(order, along)
}

// steerPartition writes the strategy for the time of the update.
func steerPartition(t workload.Template, step rollout.Step) {
	t.Strategy().Field("type").Set("RollingUpdate")
	t.Partition().Set(ptr.Deref(step.Partition, 0))
	rolling := t.Strategy().Field(t.Kind.Update.Rolling)
	if t.Kind.Update.Surges != nil {
		SetStrategy(t, step.DeploymentStrategy)
	} else if unavailable := rolling.Field("maxUnavailable"); unavailable.Exists() {
		unavailable.Set(1) // Where its feature gate is on, several pods would go at once.
	}
}
