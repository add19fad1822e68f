package newpod

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/slab"
)

// inherit does to a pod what the cluster did to turn before into after, as far as it bears on room. It is
// a three-way merge: a value in which the pod differs from before stays, and so replaces a default.
func inherit(pod, before, after *corev1.PodSpec) {
	after = after.DeepCopy()
	for i, made := range admit.Containers(after) {
		switch own, was := admit.ContainerNamed(pod, made.Name), admit.ContainerNamed(before, made.Name); {
		case own != nil:
			was = cmp.Or(was, &corev1.Container{})
			inheritEntries(&own.Resources.Requests, was.Resources.Requests, made.Resources.Requests)
			inheritEntries(&own.Resources.Limits, was.Resources.Limits, made.Resources.Limits)
		case was != nil:
		case i < len(after.Containers):
			pod.Containers = append(pod.Containers, *made)
		default:
			pod.InitContainers = append(pod.InitContainers, *made)
		}
	}
	inheritEntries(&pod.NodeSelector, before.NodeSelector, after.NodeSelector)
	inheritItems(&pod.Tolerations, before.Tolerations, after.Tolerations)
	inheritItems(&pod.Volumes, before.Volumes, slices.DeleteFunc(after.Volumes, func(v corev1.Volume) bool {
		return slices.ContainsFunc(before.Volumes, func(own corev1.Volume) bool { return own.Name == v.Name })
	}))
	// The API server writes a pod's own labels into its terms, so terms are taken only from where there were none.
	if pod.Affinity == nil && before.Affinity == nil {
		pod.Affinity = after.Affinity
	}
	if cmp.Or(pod.SchedulerName, corev1.DefaultSchedulerName) == cmp.Or(before.SchedulerName, corev1.DefaultSchedulerName) {
		pod.SchedulerName = after.SchedulerName
	}
	if pod.PriorityClassName == before.PriorityClassName {
		pod.PriorityClassName, pod.Priority, pod.PreemptionPolicy = after.PriorityClassName, after.Priority, after.PreemptionPolicy
	}
	if same(pod.RuntimeClassName, before.RuntimeClassName) {
		pod.RuntimeClassName, pod.Overhead = after.RuntimeClassName, after.Overhead
	}
}

func same[T any](a, b T) bool { return equality.Semantic.DeepEqual(a, b) }

func inheritEntries[M ~map[K]V, K comparable, V any](own *M, before, after M) {
	unchanged := func(key K) bool {
		value, has := (*own)[key]
		was, had := before[key]
		return has == had && same(value, was)
	}
	for key, value := range after {
		if unchanged(key) {
			slab.Put(own, key, value)
		}
	}
	for key := range before {
		if _, kept := after[key]; !kept && unchanged(key) {
			delete(*own, key)
		}
	}
}

func inheritItems[T any](own *[]T, before, after []T) {
	for _, item := range after {
		if !slices.ContainsFunc(before, func(was T) bool { return same(was, item) }) {
			*own = append(*own, item)
		}
	}
}
