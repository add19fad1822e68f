package podcost

import (
	"maps"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/slab"
)

// podLevelField locates PodSpec.Resources, which k8s.io/api has from v0.32.
var podLevelField, hasPodLevel = reflect.TypeOf(corev1.PodSpec{}).FieldByName("Resources")

// Where the linked type lacks that field, the overhead carries its entries under these prefixes.
const foldedRequest, foldedLimit = "pod.requests/", "pod.limits/"

func isFolded(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), foldedRequest) || strings.HasPrefix(string(name), foldedLimit)
}

// FoldPodLevel gives the pod's own resources to a spec whose type cannot hold them.
func FoldPodLevel(spec *corev1.PodSpec, podLevel corev1.ResourceRequirements) {
	if hasPodLevel || len(podLevel.Requests)+len(podLevel.Limits) == 0 {
		return
	}
	spec.Overhead = maps.Clone(spec.Overhead)
	for prefix, list := range map[corev1.ResourceName]corev1.ResourceList{foldedRequest: podLevel.Requests, foldedLimit: podLevel.Limits} {
		for name, quantity := range list {
			slab.Put(&spec.Overhead, prefix+name, quantity)
		}
	}
}

// CopyPodLevel gives one spec the field in which another has the pod's own resources, if there is such a field.
func CopyPodLevel(to, from *corev1.PodSpec) {
	if hasPodLevel {
		reflect.ValueOf(to).Elem().Field(podLevelField.Index[0]).Set(reflect.ValueOf(from).Elem().Field(podLevelField.Index[0]))
	}
}

// PodLevel returns the pod's own resources, or nil.
func PodLevel(spec *corev1.PodSpec) (resources *corev1.ResourceRequirements) {
	if hasPodLevel {
		resources, _ = reflect.ValueOf(spec).Elem().Field(podLevelField.Index[0]).Interface().(*corev1.ResourceRequirements)
	}
	for key, quantity := range spec.Overhead {
		if !isFolded(key) {
			continue
		}
		if resources == nil {
			resources = &corev1.ResourceRequirements{}
		}
		if name, isRequest := strings.CutPrefix(string(key), foldedRequest); isRequest {
			slab.Put(&resources.Requests, corev1.ResourceName(name), quantity)
		} else {
			slab.Put(&resources.Limits, key[len(foldedLimit):], quantity)
		}
	}
	return resources
}

// SetOverhead replaces the overhead, and keeps what has been folded into it.
func SetOverhead(spec *corev1.PodSpec, overhead corev1.ResourceList) {
	spec.Overhead = maps.Clone(spec.Overhead)
	maps.DeleteFunc(spec.Overhead, func(name corev1.ResourceName, _ resource.Quantity) bool { return !isFolded(name) })
	for name, quantity := range overhead {
		if !isFolded(name) {
			slab.Put(&spec.Overhead, name, quantity)
		}
	}
}

func overlayPodLevel(dst []Amount, start int, podLevel *corev1.ResourceRequirements, side Side) []Amount {
	for name, quantity := range podLevel.Limits {
		// A pod-level limit stands in for the request only if no container has one.
		if supportsPodLevel(name) && (side == Limits || Find(dst[start:], name) == 0) {
			dst = put(dst, start, name, ValueOf(name, quantity), replace)
		}
	}
	for name, quantity := range podLevel.Requests {
		if supportsPodLevel(name) && side == Requests {
			dst = put(dst, start, name, ValueOf(name, quantity), replace)
		}
	}
	return dst
}

func supportsPodLevel(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

// RequestPodLevel gives each of the pod's own limits that has no request the one that the API server would now.
func RequestPodLevel(spec *corev1.PodSpec) {
	own := PodLevel(spec)
	if own == nil {
		return
	}
	requests := overlayPodLevel(appendContainers(nil, spec, nil, Requests), 0, own, Requests)
	for name := range own.Limits {
		slab.Put(&own.Requests, name, QuantityOf(name, Find(requests, name)))
	}
	FoldPodLevel(spec, *own)
}

// OfContainers returns what the containers request together, without the pod's own resources and overhead.
func OfContainers(spec *corev1.PodSpec, name corev1.ResourceName) int64 {
	return Find(appendContainers(nil, spec, nil, Requests), name)
}
