package cause

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
)

// AwaitsStartupProbe reports whether the kubelet is still giving a pod its first chance to start.
func AwaitsStartupProbe(pod *corev1.Pod) bool {
	restarted := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 })
	return pod.Spec.NodeName != "" && !listed.IsReady(pod) && !restarted && StartupTime(&pod.Spec) > 0
}

// StartupTime returns how long a pod's startup probes let it take. Init containers start one after another.
func StartupTime(spec *corev1.PodSpec) (total time.Duration) {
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

// failedStartupProbe is the cause for a container that the kubelet has killed, and started anew, once its startup probe's time was up.
func failedStartupProbe(pod *corev1.PodSpec, status *corev1.ContainerStatus) *rollout.Cause {
	container, last := admit.ContainerNamed(pod, status.Name), status.LastTerminationState.Terminated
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
