package sidecar

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
)

// Platform is what runs a workload's pods.
type Platform string

// The platforms. An empty one means PlatformKnative.
const (
	PlatformKnative          Platform = "Knative"
	PlatformKServeServerless Platform = "KServeServerless"
	PlatformKServeRaw        Platform = "KServeRaw"
	// PlatformPlainPods is a Deployment, a Job or the like, where only Istio's settings apply.
	PlatformPlainPods Platform = "PlainPods"
)

// Workload is a pod template, with the fields beside it that tuning reads and
// writes. The adapters fill it from an object.
type Workload struct {
	Platform Platform
	// Template has the pods' labels, annotations and containers as the user wrote
	// them. On KServe the model's container is kserve-container, or else the first.
	Template corev1.PodTemplateSpec
	// HardConcurrency is containerConcurrency, or nil if that is not set.
	HardConcurrency *int
	// KServe is read only on the two KServe platforms.
	KServe KServeFields
}

// KServeFields is what a component of an InferenceService has beside its pod.
type KServeFields struct {
	_ [0]func()
	// These are the fields of the same names. Nil, 0 and "" mean not set.
	MinReplicas              *int
	MaxReplicas, ScaleTarget int
	ScaleMetric              Metric
	// AutoScaling says that the field autoScaling is set, which wins over ScaleMetric and ScaleTarget.
	AutoScaling bool
	// StorageInitializer and Agent say that KServe will inject those containers.
	StorageInitializer, Agent bool
	// MultiNode says that the predictor has a workerSpec.
	MultiNode bool
	// FromRuntime says that a ServingRuntime supplies the model's container, and RuntimeResources, unless nil, with which resources.
	FromRuntime      bool
	RuntimeResources *corev1.ResourceRequirements
}

func (w *Workload) onKnative() bool {
	return w.Platform != PlatformKServeRaw && w.Platform != PlatformPlainPods
}

func (w *Workload) onKServe() bool {
	return w.Platform == PlatformKServeServerless || w.Platform == PlatformKServeRaw
}

func (w *Workload) check() field.ErrorList {
	if w == nil {
		return field.ErrorList{field.Required(field.NewPath("workload"), "")}
	}
	return check.OneOf("platform", cmp.Or(w.Platform, PlatformKnative), PlatformKnative, PlatformKServeServerless, PlatformKServeRaw, PlatformPlainPods)
}

// read returns the settings that the platform will act on.
func (w *Workload) read(vs *values) {
	annotations := w.Template.Annotations
	if w.onKnative() {
		vs.read(annotations, keyCount)
	} else {
		vs.read(annotations, queueCPURequest)
	}
	if !w.onKServe() {
		return
	}
	fields := &w.KServe
	// KServe drops both dashed bounds. Of the old spellings only maxScale gets through.
	vs[minScale], vs[maxScale] = value{}, value{}
	if text, ok := annotations[keySpecs[maxScale].old]; ok && w.onKnative() {
		vs[maxScale] = maxScale.parse(text, keySpecs[maxScale].old)
	}
	if fields.MinReplicas != nil {
		vs[minScale] = fieldValue(*fields.MinReplicas, "spec.minReplicas")
	}
	if fields.MaxReplicas != 0 {
		vs[maxScale] = fieldValue(fields.MaxReplicas, "spec.maxReplicas")
	}
	if fields.ScaleTarget != 0 {
		vs[target] = fieldValue(fields.ScaleTarget, "spec.scaleTarget")
	}
	if fields.ScaleMetric != "" {
		vs[metric] = value{text: string(fields.ScaleMetric), from: "spec.scaleMetric", set: true}
	}
}

// fieldValue has no text, which would take an allocation.
func fieldValue(number int, from string) value {
	return value{number: float64(number), from: from, set: true}
}

// model returns the index of the container that serves requests, or -1.
func (w *Workload) model() int {
	containers := w.Template.Spec.Containers
	for i := range containers {
		if w.onKServe() && containers[i].Name == "kserve-container" || !w.onKServe() && len(containers[i].Ports) > 0 && containers[i].Name != proxyContainer {
			return i
		}
	}
	return slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name != proxyContainer })
}

// scaler returns what scales a raw InferenceService, and "" for any other workload.
func (w *Workload) scaler() string {
	if w.Platform != PlatformKServeRaw {
		return ""
	}
	return cmp.Or(w.Template.Annotations[workload.AutoscalerAnnotation], "hpa")
}

// idleBound says why KServe makes no use of a bound, or returns "".
func (w *Workload) idleBound(k key) string {
	switch scaler := w.scaler(); {
	case w.KServe.MultiNode:
		return "a multi-node predictor is one group, and KServe would start more heads for the same workers"
	case scaler == "external" || scaler == "none" && k == maxScale:
		return "nothing reads it under the autoscalerClass " + scaler
	}
	return ""
}
