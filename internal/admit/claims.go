package admit

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
)

// DeviceRequest is what a quota counts of a request in a ResourceClaim of resource.k8s.io/v1, which the oldest k8s.io/api lacks.
type DeviceRequest struct {
	Exactly        *devices  `json:"exactly"`
	FirstAvailable []devices `json:"firstAvailable"`
}

type devices struct {
	Class string `json:"deviceClassName"`
	Mode  string `json:"allocationMode"`
	Count int64  `json:"count"`
}

// allDevices is the most that one claim can be given, which a request for all is charged.
const allDevices = 32

// DeviceCost returns what a ResourceClaim takes of a quota. A choice is charged in every class that it names.
func DeviceCost(requests []DeviceRequest) corev1.ResourceList {
	cost := Count("count/resourceclaims.resource.k8s.io", 1)
	for _, request := range requests {
		if request.Exactly != nil {
			request.FirstAvailable = []devices{*request.Exactly}
		}
		most := map[string]int64{}
		for _, choice := range request.FirstAvailable {
			if choice.Mode == "All" {
				choice.Count = allDevices
			}
			most[choice.Class] = max(most[choice.Class], cmp.Or(choice.Count, 1))
		}
		for class, count := range most {
			cost = podcost.Plus(cost, Count(corev1.ResourceName(class+".deviceclass.resource.k8s.io/devices"), count), 1)
		}
	}
	return cost
}

// VolumeCost returns what a PersistentVolumeClaim takes of a quota.
func VolumeCost(claim *corev1.PersistentVolumeClaimSpec) corev1.ResourceList {
	size, one := claim.Resources.Requests[corev1.ResourceStorage], podcost.QuantityOf(corev1.ResourcePersistentVolumeClaims, 1)
	cost := corev1.ResourceList{corev1.ResourcePersistentVolumeClaims: one, "count/persistentvolumeclaims": one, corev1.ResourceStorage: size}
	if claim.StorageClassName != nil {
		class := corev1.ResourceName(*claim.StorageClassName + ".storageclass.storage.k8s.io/")
		cost[class+corev1.ResourcePersistentVolumeClaims], cost[class+corev1.ResourceRequestsStorage] = one, size
	}
	return cost
}

// Count returns a list with one entry.
func Count(name corev1.ResourceName, count int64) corev1.ResourceList {
	return corev1.ResourceList{name: podcost.QuantityOf(name, count)}
}
