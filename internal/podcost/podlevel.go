package podcost

import (
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/slab"
)

// Spec is a pod's spec with its pod-level resources, for which k8s.io/api has no field before v0.32.
type Spec struct {
	*corev1.PodSpec
	// PodLevel is spec.resources, or nil.
	PodLevel *corev1.ResourceRequirements
}

// Pod is to a pod what Spec is to a spec.
type Pod struct {
	*corev1.Pod
	PodLevel *corev1.ResourceRequirements
}

var podLevelField, hasPodLevelField = reflect.TypeFor[corev1.PodSpec]().FieldByName("Resources")

// SpecOf is for a spec that a host gives typed. It has pod-level resources only if the linked type does.
func SpecOf(spec *corev1.PodSpec) Spec {
	if !hasPodLevelField {
		return Spec{PodSpec: spec}
	}
	podLevel, _ := reflect.ValueOf(spec).Elem().Field(podLevelField.Index[0]).Interface().(*corev1.ResourceRequirements)
	return Spec{spec, podLevel}
}

// PodOf is SpecOf for a pod.
func PodOf(pod *corev1.Pod) Pod { return Pod{pod, SpecOf(&pod.Spec).PodLevel} }

// FullSpec shares the pod's memory.
func (p Pod) FullSpec() Spec { return Spec{&p.Spec, p.PodLevel} }

// DeepCopy shares no memory with the spec.
func (s Spec) DeepCopy() Spec { return Spec{s.PodSpec.DeepCopy(), s.PodLevel.DeepCopy()} }

// HasPodLevel reports whether the pod has any resources of its own.
func (s Spec) HasPodLevel() bool {
	return s.PodLevel != nil && len(s.PodLevel.Requests)+len(s.PodLevel.Limits) > 0
}

// WithoutOverhead shares all else with the spec.
func (s Spec) WithoutOverhead() Spec {
	bare := *s.PodSpec
	bare.Overhead = nil
	return Spec{&bare, s.PodLevel}
}

// Cost returns what a quota charges for the pod.
func (s Spec) Cost() corev1.ResourceList {
	return Cost(Append(nil, s, Requests), Append(nil, s, Limits))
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
func RequestPodLevel(spec Spec) {
	own := spec.PodLevel
	if own == nil {
		return
	}
	requests := overlayPodLevel(appendContainers(nil, spec.PodSpec, nil, Requests), 0, own, Requests)
	for name := range own.Limits {
		slab.Put(&own.Requests, name, QuantityOf(name, Find(requests, name)))
	}
}

// OfContainers returns what the containers request together, without the pod's own resources and overhead.
func OfContainers(spec *corev1.PodSpec, name corev1.ResourceName) int64 {
	return Find(appendContainers(nil, spec, nil, Requests), name)
}
