package cause

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/rollout"
)

const (
	// rejectionsOfAFailure lets a few pods be turned away, as they are while a device plugin restarts.
	rejectionsOfAFailure = 3
	// recent is how long a rejection counts. Failed pods stay for much longer.
	recent = 2 * time.Minute
)

func isRejection(reason string) bool {
	return strings.HasPrefix(reason, "OutOf") || slices.Contains([]string{"UnexpectedAdmissionError", "TopologyAffinityError", "SMTAlignmentError", "NodeAffinity", "NodePorts"}, reason)
}

// Rejected returns the cause if the kubelets keep turning away the pods of one template, or nil. It takes the failed ones too. The time may be zero.
func Rejected(pods []*corev1.Pod, events Events, now time.Time) *rollout.Cause {
	// A rejection is history once a pod that was made after it runs.
	var since time.Time
	if !now.IsZero() {
		since = now.Add(-recent)
	}
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodRunning && pod.CreationTimestamp.After(since) {
			since = pod.CreationTimestamp.Time
		}
	}
	var found *rollout.Cause
	rejections := 0
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodFailed && isRejection(pod.Status.Reason) && !pod.CreationTimestamp.Time.Before(since) {
			rejections++
			found = &rollout.Cause{Pod: pod.Name, Node: pod.Spec.NodeName, Reason: pod.Status.Reason, Message: pod.Status.Message}
		}
		// A StatefulSet makes each anew under the same name, so only events are left of the others.
		for _, event := range events[pod.Name] {
			if isRejection(event.Reason) && event.InvolvedObject.UID != pod.UID && pod.Status.Phase != corev1.PodRunning && !timeOf(&event).Before(since) {
				rejections++
				found = &rollout.Cause{Pod: pod.Name, Node: event.Source.Host, Reason: event.Reason, Message: event.Message}
			}
		}
	}
	if rejections < rejectionsOfAFailure {
		return nil
	}
	found.Kind, found.Final = rollout.CauseRejected, true
	return found
}
