package object

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
)

// PodSpec reads a pod spec. Its cost counts pod-level resources, even where the linked type lacks them.
func PodSpec(n Node) corev1.PodSpec {
	spec := Get[corev1.PodSpec](n)
	podcost.FoldPodLevel(&spec, Get[corev1.ResourceRequirements](n.Field("resources")))
	return spec
}

// Pod reads a Pod, as PodSpec does its spec.
func Pod(doc *Doc) corev1.Pod {
	pod := Get[corev1.Pod](doc.Field())
	podcost.FoldPodLevel(&pod.Spec, Get[corev1.ResourceRequirements](doc.Field("spec", "resources")))
	return pod
}
