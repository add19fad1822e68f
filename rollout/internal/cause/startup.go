package cause

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/startup"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
)

// AwaitsStartupProbe reports whether the kubelet is still giving a pod its first chance to start.
func AwaitsStartupProbe(pod *corev1.Pod) bool {
	restarted := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 })
	return pod.Spec.NodeName != "" && !listed.IsReady(pod) && !restarted && startup.Allowed(&pod.Spec) > 0
}

// failedStartupProbe is the cause for a container that the kubelet has killed, and started anew, once its startup probe's time was up.
func failedStartupProbe(pod *corev1.PodSpec, status *corev1.ContainerStatus) *rollout.Cause {
	container, last := admit.ContainerNamed(pod, status.Name), status.LastTerminationState.Terminated
	if container == nil || container.StartupProbe == nil || last == nil || ptr.Deref(status.Started, false) {
		return nil
	}
	// The kubelet kills it within a period of that time. One that ran for longer had started.
	period := time.Duration(cmp.Or(container.StartupProbe.PeriodSeconds, 10)) * time.Second
	grace := time.Duration(ptr.Deref(pod.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)) * time.Second
	overrun := last.FinishedAt.Sub(last.StartedAt.Time) - startup.AllowedBy(container.StartupProbe)
	if overrun < -period || overrun > period+grace || last.Reason == "OOMKilled" {
		return nil
	}
	return &rollout.Cause{Kind: rollout.CauseCrashLoop, Reason: "StartupProbeFailed", ExitCode: ptr.To(last.ExitCode), Final: true}
}
