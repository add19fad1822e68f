// Package cause finds the cluster's own reason for a lack of ready pods.
package cause

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
)

// InPods returns the first final cause among some pods, or else the first, or nil.
func InPods(pods []*corev1.Pod, events Events) (first *rollout.Cause) {
	for _, pod := range pods {
		found := InPod(pod, events)
		if found != nil && found.Final {
			return found
		}
		first = cmp.Or(first, found)
	}
	return first
}

// InPod returns why a pod is not ready, or nil if it is, or nothing says.
func InPod(pod *corev1.Pod, events Events) *rollout.Cause {
	if listed.IsExiting(pod) || listed.IsReady(pod) {
		return nil
	}
	isPending := pod.Spec.NodeName == ""
	lacksClaim := len(pod.Status.ResourceClaimStatuses) < len(pod.Spec.ResourceClaims)
	if event, found := events.last(pod, claimFailure); found && isPending && lacksClaim {
		return &rollout.Cause{Kind: rollout.CauseClaimMissing, Pod: pod.Name, Reason: event.Reason, Message: event.Message}
	}
	if event, found := events.last(pod, attachFailure, attached); found && event.Reason == attachFailure && !isPending && !hasBegun(pod) {
		return &rollout.Cause{Kind: rollout.CauseVolumeAttach, Pod: pod.Name, Node: pod.Spec.NodeName, Reason: event.Reason, Message: event.Message}
	}
	for _, c := range pod.Status.Conditions {
		if isPending && c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return &rollout.Cause{Kind: rollout.CauseUnschedulable, Pod: pod.Name, Reason: c.Reason, Message: schedulingMessage(pod, &c)}
		}
	}
	for i, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		isInit := i < len(pod.Status.InitContainerStatuses)
		if found := cmp.Or(inContainer(&status, isInit), failedStartupProbe(&pod.Spec, &status)); found != nil {
			found.Pod, found.Node, found.Container = pod.Name, pod.Spec.NodeName, status.Name
			return found
		}
	}
	return nil
}

// schedulingMessage names the queue or the gate that a pod waits for, which the cluster's message does not.
func schedulingMessage(pod *corev1.Pod, scheduled *corev1.PodCondition) string {
	switch queue, gates := pod.Labels[kueue.QueueLabel], pod.Spec.SchedulingGates; {
	case len(gates) == 0:
		return scheduled.Message
	case queue != "":
		return "it waits in the Kueue queue " + queue
	default:
		return "it waits for the gate " + gates[0].Name
	}
}

// hasBegun reports whether the kubelet has got as far as a pod's containers.
func hasBegun(pod *corev1.Pod) bool {
	isPastMounting := func(status corev1.ContainerStatus) bool {
		waiting := status.State.Waiting
		return waiting == nil || waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing"
	}
	return pod.Status.Phase != corev1.PodPending || slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), isPastMounting)
}

// Unplaced returns why the cluster has no place for a pod, or nil if it has one. A scheduler that says nothing gives no place either.
func Unplaced(pod *corev1.Pod, events Events) *rollout.Cause {
	found := InPod(pod, events)
	switch {
	case listed.IsExiting(pod):
		return nil
	case pod.Spec.NodeName == "":
		scheduler := cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName)
		return cmp.Or(found, &rollout.Cause{Kind: rollout.CauseUnschedulable, Pod: pod.Name, Reason: "Pending", Message: "the scheduler " + scheduler + " has not answered"})
	case found != nil && found.Kind == rollout.CauseVolumeAttach:
		return found
	}
	return nil
}

func inContainer(status *corev1.ContainerStatus, isInit bool) *rollout.Cause {
	waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
	exit := status.State.Terminated
	if waiting.Reason == "CrashLoopBackOff" {
		exit = cmp.Or(status.LastTerminationState.Terminated, &corev1.ContainerStateTerminated{})
	}
	switch {
	case strings.Contains(waiting.Reason, "Image") || waiting.Reason == "RegistryUnavailable":
		final := waiting.Reason == "InvalidImageName" || waiting.Reason == "ErrImageNeverPull"
		return &rollout.Cause{Kind: rollout.CauseImagePull, Reason: waiting.Reason, Message: waiting.Message, Final: final}
	case strings.HasSuffix(waiting.Reason, "Error"):
		return &rollout.Cause{Kind: rollout.CauseContainerConfig, Reason: waiting.Reason, Message: waiting.Message}
	case exit == nil || isInit && exit.ExitCode == 0 && waiting.Reason == "":
		return nil
	}
	cause := &rollout.Cause{Kind: rollout.CauseCrashLoop, Reason: cmp.Or(waiting.Reason, exit.Reason), Message: strings.TrimSpace(exit.Message), ExitCode: ptr.To(exit.ExitCode)}
	cause.Final = status.RestartCount >= restartsOfAFailure
	if exit.Reason == "OOMKilled" {
		cause.Kind, cause.Reason = rollout.CauseOutOfMemory, exit.Reason
	} else if isInit {
		cause.Kind = rollout.CauseInitFailed
	}
	return cause
}

// restartsOfAFailure lets a container fail twice, as it may while something that it needs comes up.
const restartsOfAFailure = 2

// NotOwned is the reason for which a parked revision is not ready. It is no failure.
const NotOwned = "NotOwned"

// InCondition returns the cause in a condition of an object, which may be nil, if it has this status.
func InCondition(doc *object.Doc, kind string, status corev1.ConditionStatus) *rollout.Cause {
	if doc == nil {
		return nil
	}
	for _, c := range doc.Field("status", "conditions").Items() {
		if c.Field("type").Text() == kind && c.Field("status").Text() == string(status) && c.Field("reason").Text() != NotOwned {
			cause := &rollout.Cause{Kind: rollout.CauseCreateRefused, Reason: c.Field("reason").Text(), Message: c.Field("message").Text()}
			if cause.Reason == "ContainerMissing" {
				cause.Kind = rollout.CauseImagePull
			}
			return cause
		}
	}
	return nil
}

// Stuck returns the cause that names the first of some pods which will not go, or nil.
func Stuck(pods []*corev1.Pod) *rollout.Cause {
	if len(pods) == 0 {
		return nil
	}
	return &rollout.Cause{
		Kind: rollout.CauseStuckTerminating, Pod: pods[0].Name, Node: pods[0].Spec.NodeName, Reason: "Terminating",
		Message: "its node does not let it go; bring the node back or delete it, or delete the pod by force once it is sure to have stopped",
	}
}
