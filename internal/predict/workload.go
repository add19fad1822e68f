package predict

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/workload"
)

// Workload is a pod template, with the fields beside it that tuning reads and
// writes.
type Workload struct {
	Platform Platform
	// Template has the pods' labels, annotations and containers as the user wrote
	// them. On KServe the model's container is kserve-container, or else the first.
	Template corev1.PodTemplateSpec
	// PodLevel is the pod-level resources, or nil.
	PodLevel *corev1.ResourceRequirements
	// HardConcurrency is containerConcurrency, or nil if that is not set.
	HardConcurrency *int
	// TimeoutSeconds is Knative's field, or KServe's timeout. It is nil if that is not set.
	TimeoutSeconds *int
	// KServe is read only on the two KServe platforms.
	KServe KServeFields
	Paths  Paths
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
	// StorageInitializer, Agent and Modelcar say that KServe will inject those containers.
	StorageInitializer, Agent, Modelcar bool
	// MultiNode says that the predictor has a workerSpec.
	MultiNode bool
	// FromRuntime says that a ServingRuntime supplies the model's container, and RuntimeResources, unless nil, with which resources.
	FromRuntime      bool
	RuntimeResources *corev1.ResourceRequirements
}

// Read returns the settings that the platform will act on.
func (w *Workload) Read(vs *Values) {
	annotations := w.Template.Annotations
	if w.Has().KnativeAutoscaler {
		vs.Read(annotations, KeyCount)
	} else {
		vs.Read(annotations, QueueCPURequest)
	}
	if !w.Has().ScalingFields {
		return
	}
	fields := &w.KServe
	// KServe drops both dashed bounds. Of the old spellings only maxScale gets through.
	vs[MinScale], vs[MaxScale] = Value{}, Value{}
	if text, ok := annotations[KeySpecs[MaxScale].Old]; ok && w.Has().KnativeAutoscaler {
		vs[MaxScale] = MaxScale.Parse(text, KeySpecs[MaxScale].Old)
	}
	if fields.MinReplicas != nil {
		vs[MinScale] = fieldValue(*fields.MinReplicas, "minReplicas")
	}
	if fields.MaxReplicas != 0 {
		vs[MaxScale] = fieldValue(fields.MaxReplicas, "maxReplicas")
	}
	if fields.ScaleTarget != 0 {
		vs[Target] = fieldValue(fields.ScaleTarget, "scaleTarget")
	}
	if fields.ScaleMetric != "" {
		vs[MetricKey] = Value{Text: string(fields.ScaleMetric), From: "scaleMetric", IsField: true, Set: true}
	}
}

// fieldValue has no text, which would take an allocation.
func fieldValue(number int, from string) Value {
	return Value{Number: float64(number), From: from, IsField: true, Set: true}
}

// Model returns the index of the container that serves requests, or -1.
func (w *Workload) Model() int {
	containers := w.Template.Spec.Containers
	for i := range containers {
		isModel := len(containers[i].Ports) > 0 && containers[i].Name != ProxyContainer
		if w.Has().ModelContainers {
			isModel = containers[i].Name == workload.ModelContainer
		}
		if isModel {
			return i
		}
	}
	return slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name != ProxyContainer })
}

// Scaler returns what scales a raw InferenceService, and "" for any other workload.
func (w *Workload) Scaler() string {
	if !w.Has().ComponentHPA {
		return ""
	}
	return cmp.Or(w.Template.Annotations[workload.AutoscalerAnnotation], "hpa")
}

// IdleBound says why KServe makes no use of a bound, or returns "".
func (w *Workload) IdleBound(k Key) string {
	switch scaler := w.Scaler(); {
	case w.KServe.MultiNode:
		return "a multi-node predictor is one group, and KServe would start more heads for the same workers"
	case scaler == "external" || scaler == "none" && k == MaxScale:
		return "nothing reads it under the autoscalerClass " + scaler
	}
	return ""
}
