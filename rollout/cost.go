package rollout

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
)

// PodCapacity returns a capacity of so many pods.
func PodCapacity(pods int) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourcePods: podcost.QuantityOf(corev1.ResourcePods, int64(pods))}
}

// PodCost returns what one pod takes, as Kubernetes counts it: init containers,
// native sidecars and overhead included, and a limit standing in for a missing
// request. Requests have their plain names, and limits those of a quota, such as
// limits.cpu. A template lacks the containers that are injected later, so give
// those too, or pass a real pod's spec.
func PodCost(spec corev1.PodSpec, injected ...corev1.Container) corev1.ResourceList {
	spec.Containers = slices.Concat(spec.Containers, injected)
	return podcost.SpecOf(&spec).Cost()
}
