package workload

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

// The keys by which a pod names its group, for the schedulers that bind no pod until all exist.
const (
	ACKGroupLabel          = "pod-group.scheduling.sigs.k8s.io/name"
	CoschedulingGroupLabel = "scheduling.x-k8s.io/pod-group"
	VolcanoGroupAnnotation = "scheduling.k8s.io/group-name"
)

// InGang reports whether a template has any of them.
func InGang(template *corev1.PodTemplateSpec) bool {
	return cmp.Or(template.Labels[ACKGroupLabel], template.Labels[CoschedulingGroupLabel], template.Annotations[VolcanoGroupAnnotation]) != ""
}
