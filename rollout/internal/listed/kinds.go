package listed

import (
	"slices"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

// The kinds without pod templates that a rollout reads.
var (
	Pod         = object.CoreKind("Pod")
	Node        = object.CoreKind("Node")
	Namespace   = object.CoreKind("Namespace")
	Quota       = object.CoreKind("ResourceQuota")
	LimitRange  = object.CoreKind("LimitRange")
	VolumeClaim = volume.Claim
	DeviceClass = object.Kind{APIVersion: admit.ResourceClaim.APIVersion, Name: "DeviceClass", GoPackage: admit.ResourceClaim.GoPackage}
	Event       = object.CoreKind("Event")
	Autoscaler  = object.Kind{APIVersion: "autoscaling/v2", Name: "HorizontalPodAutoscaler", GoPackage: "api/autoscaling/v2"}
)

var (
	clusterKinds = []object.Kind{Node, Namespace, admit.PriorityClass, admit.RuntimeClass, workload.ClusterServingRuntime, volume.PersistentVolume, volume.Class, volume.Driver, DeviceClass}
	kinds        = slices.Concat(namespacedKinds(), clusterKinds)
)

func namespacedKinds() (all []object.Kind) {
	for _, kind := range workload.Updated {
		for _, read := range append([]object.Kind{kind.Kind}, kind.Makes...) {
			if !slices.Contains(all, read) {
				all = append(all, read)
			}
		}
	}
	return append(all, Pod, Quota, Autoscaler, workload.Lease, LimitRange, workload.ServingRuntime, admit.ResourceClaimTemplate, admit.ResourceClaim, VolumeClaim, Event)
}

// Kinds returns all that may be read, in a service's namespace and in the whole cluster.
func Kinds() (namespaced, clusterWide []object.Kind) {
	return namespacedKinds(), append(slices.Clone(clusterKinds), Pod)
}

// IsClusterScoped reports whether the objects of a kind have no namespace.
func IsClusterScoped(kind object.Kind) bool { return slices.Contains(clusterKinds, kind) }

// NeededByPods are the kinds of which a pod may name one, without which it cannot be made or placed.
var NeededByPods = []object.Kind{
	VolumeClaim, volume.PersistentVolume, volume.Class, admit.PriorityClass, admit.RuntimeClass, admit.ResourceClaimTemplate,
	workload.ServingRuntime, workload.ClusterServingRuntime,
}
