package observe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/rollout"
)

// claimFailure is the reason of the event that alone tells why a pod's claim is missing.
const claimFailure = "FailedResourceClaimCreation"

// observeCauses gives each revision the cluster's reason for its lack of ready pods.
func (c *Component) observeCauses() {
	claimFailures := map[string]string{}
	for _, event := range c.seen.labelled(eventKind, nil) {
		if event.Field("reason").Text() == claimFailure {
			claimFailures[event.Field("involvedObject", "name").Text()] = event.Field("message").Text()
		}
	}
	for i := range c.State.Revisions {
		r, deployment := &c.State.Revisions[i], c.Deployment
		var doc *object.Doc
		if revision := c.Revision(r.Name); revision != nil {
			deployment, doc = revision.Deployment, revision.Doc
		}
		for _, pod := range c.podsOf[r.Name] {
			if r.Cause == nil {
				r.Cause = causeIn(pod, claimFailures[pod.Name])
			}
		}
		if r.Cause == nil && r.Ready+r.Starting < max(r.MinReplicas, 1) || c.IsRaw() {
			r.Cause = cmp.Or(r.Cause, failure(deployment, "ReplicaFailure", corev1.ConditionTrue))
		}
		if c.ByPartition() {
			r.Cause = cmp.Or(r.Cause, c.unreadyCause())
		}
		// A revision's conditions outlast their causes, so they count only where it has had no pod.
		if deployment == nil {
			r.Cause = cmp.Or(r.Cause, failure(doc, "Ready", corev1.ConditionFalse), c.undeployed(doc))
		}
	}
}

// undeployed is the cause for a revision whose Deployment is overdue. If the API server refuses that, Knative sets no condition to false.
func (c *Component) undeployed(revision *object.Doc) *rollout.Cause {
	const overdue, deploying = 30 * time.Second, "Deploying"
	if isGone(revision) {
		return nil
	}
	born := object.Get[metav1.Time](revision.Field("metadata", "creationTimestamp"))
	if _, reason := condition(revision, "ResourcesAvailable"); reason != deploying || born.IsZero() || c.Now.Sub(born.Time) < overdue {
		return nil
	}
	return &rollout.Cause{Kind: rollout.CauseCreateRefused, Reason: deploying, Message: "Knative has made no Deployment for it; the Revision's events say why"}
}

func failure(doc *object.Doc, kind string, status corev1.ConditionStatus) *rollout.Cause {
	if doc == nil {
		return nil
	}
	for _, c := range doc.Field("status", "conditions").Items() {
		if c.Field("type").Text() == kind && c.Field("status").Text() == string(status) {
			cause := &rollout.Cause{Kind: rollout.CauseCreateRefused, Reason: c.Field("reason").Text(), Message: c.Field("message").Text()}
			if cause.Reason == "ContainerMissing" {
				cause.Kind = rollout.CauseImagePull
			}
			return cause
		}
	}
	return nil
}

func causeIn(pod *corev1.Pod, claimMessage string) *rollout.Cause {
	if pod.DeletionTimestamp != nil || isReady(pod) {
		return nil
	}
	if pod.Spec.NodeName == "" && len(pod.Status.ResourceClaimStatuses) < len(pod.Spec.ResourceClaims) && claimMessage != "" {
		return &rollout.Cause{Kind: rollout.CauseClaimMissing, Pod: pod.Name, Reason: claimFailure, Message: claimMessage}
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && pod.Spec.NodeName == "" {
			return &rollout.Cause{Kind: rollout.CauseUnschedulable, Pod: pod.Name, Reason: c.Reason, Message: c.Message}
		}
	}
	for i, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if cause := causeInContainer(&status, i < len(pod.Status.InitContainerStatuses)); cause != nil {
			cause.Pod, cause.Container = pod.Name, status.Name
			return cause
		}
	}
	return nil
}

func causeInContainer(status *corev1.ContainerStatus, isInit bool) *rollout.Cause {
	waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
	exit := status.State.Terminated
	if waiting.Reason == "CrashLoopBackOff" {
		exit = cmp.Or(status.LastTerminationState.Terminated, &corev1.ContainerStateTerminated{})
	}
	switch {
	case strings.Contains(waiting.Reason, "Image") || waiting.Reason == "RegistryUnavailable":
		return &rollout.Cause{Kind: rollout.CauseImagePull, Reason: waiting.Reason, Message: waiting.Message}
	case strings.HasSuffix(waiting.Reason, "Error"):
		return &rollout.Cause{Kind: rollout.CauseContainerConfig, Reason: waiting.Reason, Message: waiting.Message}
	case exit == nil || isInit && exit.ExitCode == 0 && waiting.Reason == "":
		return nil
	}
	cause := &rollout.Cause{Kind: rollout.CauseCrashLoop, Reason: cmp.Or(waiting.Reason, exit.Reason), Message: fmt.Sprintf("exit code %d", exit.ExitCode)}
	if exit.Message != "" {
		cause.Message += ": " + strings.TrimSpace(exit.Message)
	}
	if exit.Reason == "OOMKilled" {
		cause.Kind, cause.Reason = rollout.CauseOutOfMemory, exit.Reason
	} else if isInit {
		cause.Kind = rollout.CauseInitFailed
	}
	return cause
}
