package listed

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
)

// Condition returns one of an object's conditions, which is zero if it has none of that type.
func Condition(doc *object.Doc, kind string) (status, reason string) {
	for _, c := range doc.Field("status", "conditions").Items() {
		if c.Field("type").Text() == kind {
			return c.Field("status").Text(), c.Field("reason").Text()
		}
	}
	return "", ""
}

// IsTrue reports whether a condition holds.
func IsTrue(doc *object.Doc, kind string) bool {
	status, _ := Condition(doc, kind)
	return status == string(corev1.ConditionTrue)
}

// CaughtUp reports whether an object's status is about its present spec.
func CaughtUp(doc *object.Doc) bool {
	return doc.Field("status", "observedGeneration").Int(0) >= doc.Field("metadata", "generation").Int(0)
}

// IsGone reports whether an object is absent, or being deleted.
func IsGone(doc *object.Doc) bool {
	return doc == nil || doc.Field("metadata", "deletionTimestamp").Exists()
}

// IsReady reports whether a pod's condition says so.
func IsReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// IsExiting reports whether a pod is being deleted.
func IsExiting(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }

// Staying returns the pods that are not being deleted, in a list of their own.
func Staying(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), IsExiting)
}

// TimeToReady returns how long a pod took from reaching its node to being ready. It is 0 if the pod is not ready, or has been restarted.
func TimeToReady(pod *corev1.Pod) time.Duration {
	restarted := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 })
	began := cmp.Or(pod.Status.StartTime, &pod.CreationTimestamp)
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue && !restarted && !began.IsZero() {
			return max(c.LastTransitionTime.Sub(began.Time), 0)
		}
	}
	return 0
}
