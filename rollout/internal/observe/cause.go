package observe

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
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
		if revision := c.Revision(r.Name); revision != nil && revision.Remade {
			continue
		} else if revision != nil {
			deployment, doc = revision.Deployment, revision.Doc
		}
		for _, pod := range c.podsOf[r.Name] {
			if cause := causeIn(pod, claimFailures[pod.Name]); cause != nil && (r.Cause == nil || cause.Final && !r.Cause.Final) {
				r.Cause = cause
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
		if r.Name == c.Goal.Revision && !c.Policy.Aborts() {
			r.Cause = c.withVerdict(r, deployment)
		}
	}
}

// withVerdict adds to the new revision's cause what its controllers say of it.
func (c *Component) withVerdict(r *engine.Revision, deployment *object.Doc) *rollout.Cause {
	passedOn := deployment != nil && (!c.ByDeployment() || c.hasLiveStamp(deployment))
	switch {
	case !passedOn:
		return cmp.Or(r.Cause, c.KServeCause())
	case object.Get[bool](deployment.Field("spec", "paused")):
		return &rollout.Cause{Kind: rollout.CausePaused, Reason: "DeploymentPaused", Message: "someone has paused the Deployment; resume it"}
	}
	overdue := failure(deployment, "Progressing", corev1.ConditionFalse)
	if revision := c.Revision(r.Name); revision != nil && revision.Failed && c.isPastDeadline(revision.Doc) {
		overdue = cmp.Or(overdue, failure(revision.Doc, "Ready", corev1.ConditionFalse))
	} else if overdue == nil || overdue.Reason != "ProgressDeadlineExceeded" || !caughtUp(deployment) {
		return r.Cause
	}
	// Knative stops a revision at the deadline. A plain Deployment only reports it, and its pods go on starting.
	stillStarting := c.IsRaw() && r.Cause == nil && slices.ContainsFunc(c.podsOf[r.Name], awaitsStartupProbe)
	if overdue == nil || stillStarting {
		return r.Cause
	}
	overdue.Kind = rollout.CauseDeadlineExceeded
	cause := *cmp.Or(r.Cause, overdue)
	cause.Final = true
	return &cause
}

// awaitsStartupProbe reports whether the kubelet is still giving a pod its first chance to start.
func awaitsStartupProbe(pod *corev1.Pod) bool {
	restarted := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 })
	return pod.Spec.NodeName != "" && !isReady(pod) && !restarted && startupTime(&pod.Spec) > 0
}

// startupTime returns how long a pod's startup probes let it take. Init containers start one after another.
func startupTime(spec *corev1.PodSpec) (total time.Duration) {
	var slowest time.Duration
	for _, container := range spec.Containers {
		slowest = max(slowest, allowedBy(container.StartupProbe))
	}
	for _, container := range spec.InitContainers {
		total += allowedBy(container.StartupProbe)
	}
	return total + slowest
}

func allowedBy(probe *corev1.Probe) time.Duration {
	if probe == nil {
		return 0
	}
	const longest = 7 * 24 * 3600
	period, tries := int64(cmp.Or(probe.PeriodSeconds, 10)), int64(cmp.Or(probe.FailureThreshold, 3))
	return time.Duration(min(int64(probe.InitialDelaySeconds)+period*tries, longest)) * time.Second
}

// StepTime returns how long a step of the component may take without anything being wrong.
func (c *Component) StepTime() time.Duration {
	// The margin lets the platform's verdict, which has the cause, come first.
	const toSchedulePullAndExit, margin = 10 * time.Minute, time.Minute
	var start time.Duration
	for _, part := range c.Parts() {
		start += startupTime(&part.pod.PodSpec)
	}
	return max(toSchedulePullAndExit+start, c.progressDeadline()+margin)
}

// progressDeadline returns the one that is set for the component, or 0.
func (c *Component) progressDeadline() time.Duration {
	if c.IsRaw() {
		return time.Duration(c.Desired.Field("spec", "progressDeadlineSeconds").Int(0)) * time.Second
	}
	deadline, _ := time.ParseDuration(cmp.Or(c.Annotations()["serving.knative.dev/progress-deadline"], c.Cluster.Knative.Deployment["progress-deadline"]))
	return deadline
}

// isPastDeadline reports whether a revision is old enough to have failed. One that was born at zero looks failed for a moment when it is raised.
func (c *Component) isPastDeadline(revision *object.Doc) bool {
	const byDefault = 10 * time.Minute
	born := object.Get[metav1.Time](revision.Field("metadata", "creationTimestamp"))
	return c.Now.Sub(born.Time) >= cmp.Or(c.progressDeadline(), byDefault)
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
		if c.Field("type").Text() == kind && c.Field("status").Text() == string(status) && c.Field("reason").Text() != notOwned {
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
		} else if cause := failedStartupProbe(&pod.Spec, &status); cause != nil {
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

// failedStartupProbe is the cause for a container that the kubelet has killed, and started anew, once its startup probe's time was up.
func failedStartupProbe(pod *corev1.PodSpec, status *corev1.ContainerStatus) *rollout.Cause {
	container, last := named(pod, status.Name), status.LastTerminationState.Terminated
	if container == nil || container.StartupProbe == nil || last == nil || ptr.Deref(status.Started, false) {
		return nil
	}
	// The kubelet kills it within a period of that time. One that ran for longer had started.
	period := time.Duration(cmp.Or(container.StartupProbe.PeriodSeconds, 10)) * time.Second
	grace := time.Duration(ptr.Deref(pod.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)) * time.Second
	overrun := last.FinishedAt.Sub(last.StartedAt.Time) - allowedBy(container.StartupProbe)
	if overrun < -period || overrun > period+grace || last.Reason == "OOMKilled" {
		return nil
	}
	return &rollout.Cause{Kind: rollout.CauseCrashLoop, Reason: "StartupProbeFailed", ExitCode: ptr.To(last.ExitCode), Final: true}
}
