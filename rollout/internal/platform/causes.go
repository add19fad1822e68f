package platform

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/cause"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
)

// runner is the objects behind one revision. Any may be nil.
type runner struct {
	deployment *object.Doc
	// failed is its Knative revision, if that has run out of time to start.
	failed *object.Doc
	// fallback is the cause if neither the pods nor the Deployment give one.
	fallback *rollout.Cause
	// lags says that the Deployment has yet to get the live template.
	lags bool
	// withoutKnative says that the Deployment is nobody's revision.
	withoutKnative bool
}

// causeOf returns the cluster's reason for a revision's lack of ready pods, or nil.
func (c *Component) causeOf(r *engine.Revision, behind runner) *rollout.Cause {
	found := cmp.Or(c.rejected(r), cause.InPods(c.podsOf[r.Name], c.events))
	// Without Knative the old pods are counted with the new ones, and so may hide a lack.
	if lacksPods := r.Ready+r.Starting < max(r.MinReplicas, 1); lacksPods || behind.withoutKnative {
		found = cmp.Or(found, cause.InCondition(behind.deployment, "ReplicaFailure", corev1.ConditionTrue))
	}
	found = cmp.Or(found, behind.fallback)
	// Under the strategy Recreate a Deployment waits for every old pod.
	if behind.withoutKnative && r.Ready+r.Starting == 0 && r.MinReplicas > 0 {
		found = cmp.Or(found, c.State.Stuck)
	}
	switch {
	case r.Name != c.Goal.Revision || c.Policy.Aborts():
		return found
	case behind.deployment == nil || behind.lags:
		return cmp.Or(found, c.kserveCause())
	case object.Get[bool](behind.deployment.Field("spec", "paused")):
		return &rollout.Cause{Kind: rollout.CausePaused, Reason: "DeploymentPaused", Message: "someone has paused the Deployment; resume it"}
	}

	overdue := behind.overdue()
	// Knative stops a revision at the deadline. A Deployment alone only reports it, and its pods go on starting.
	stillStarting := behind.withoutKnative && found == nil && slices.ContainsFunc(c.podsOf[r.Name], cause.AwaitsStartupProbe)
	if overdue == nil || stillStarting {
		return found
	}
	overdue.Kind = rollout.CauseDeadlineExceeded
	verdict := *cmp.Or(found, overdue)
	verdict.Final = true
	return &verdict
}

// rejected returns the cause if the kubelets turn the goal's pods away.
func (c *Component) rejected(r *engine.Revision) *rollout.Cause {
	if r.Name != c.Goal.Revision || c.Stored == nil {
		return nil
	}
	isOther := func(pod *corev1.Pod) bool {
		return !c.runs(pod) || c.ownerOf(pod) != c.Desired.Name() || !c.isCurrent(pod)
	}
	return cause.Rejected(slices.DeleteFunc(slices.Clone(c.seen.Pods()), isOther), c.events, c.Now)
}

// overdue returns the controllers' word that the progress deadline has passed, or nil.
func (r runner) overdue() *rollout.Cause {
	stalled := cause.InCondition(r.deployment, "Progressing", corev1.ConditionFalse)
	switch {
	case r.failed != nil:
		return cmp.Or(stalled, cause.InCondition(r.failed, "Ready", corev1.ConditionFalse))
	case stalled != nil && stalled.Reason == "ProgressDeadlineExceeded" && listed.CaughtUp(r.deployment):
		return stalled
	}
	return nil
}

// ContainersOf returns the states of the containers in the pod that a step names, the init containers first.
func (c *Component) ContainersOf(step rollout.Step) (states []corev1.ContainerStatus) {
	name := step.AwaitedPod
	if step.Cause != nil {
		name = cmp.Or(step.Cause.Pod, name)
	}
	for _, pod := range c.ownPods() {
		if pod.Name == name {
			status := pod.Status.DeepCopy()
			return append(status.InitContainerStatuses, status.ContainerStatuses...)
		}
	}
	return nil
}
