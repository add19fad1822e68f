package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
)

// UsesVolumeClaims reports whether a pod has a volume that may attach to only some nodes.
func UsesVolumeClaims(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil })
}

// UsesHostPorts reports whether a pod takes a port of its node.
func UsesHostPorts(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(slices.Concat(spec.Containers, spec.InitContainers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.HostPort != 0 || spec.HostNetwork })
	})
}

// CheckPod refuses a pod, at "spec", whose resources or node affinity the API server would. It allocates only to refuse.
func CheckPod(spec podcost.Spec) field.ErrorList {
	problems := check.PodResources(spec)
	if len(problems) == 0 {
		problems = problemsOf(spec.PodSpec, admit.CheckResources(spec.PodSpec))
	}
	return append(problems, check.RequiredNodeAffinity(spec.Affinity)...)
}
