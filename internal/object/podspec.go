package object

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
)

// PodSpec reads a pod spec. PodLevel has the field that the linked type may lack.
func PodSpec(spec Node) corev1.PodSpec { return Get[corev1.PodSpec](spec) }

// PodLevel reads the pod-level resources of a pod spec, or returns nil.
func PodLevel(spec Node) *corev1.ResourceRequirements {
	return Get[*corev1.ResourceRequirements](spec.Field("resources"))
}

// Pod reads a Pod.
func Pod(doc *Doc) podcost.Pod {
	pod := Get[corev1.Pod](doc.Field())
	return podcost.Pod{Pod: &pod, PodLevel: PodLevel(doc.Field("spec"))}
}
