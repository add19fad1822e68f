package sidecar

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/predict"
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
// writes. It is for a host that builds its own pods: [Apply] and [Predict] take whole objects.
type Workload struct {
	Platform Platform
	// Template has the pods' labels, annotations and containers as the user wrote
	// them. On KServe the model's container is kserve-container, or else the first.
	Template corev1.PodTemplateSpec
	// HardConcurrency is containerConcurrency, or nil if that is not set.
	HardConcurrency *int
	// TimeoutSeconds is Knative's field, or KServe's timeout. It is nil if that is not set.
	TimeoutSeconds *int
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

func (w *Workload) check() error {
	if w == nil {
		return check.Error(field.Required(field.NewPath("workload"), ""))
	}
	return check.Error(check.OneOf("platform", cmp.Or(w.Platform, PlatformKnative), PlatformKnative, PlatformKServeServerless, PlatformKServeRaw, PlatformPlainPods)...)
}

// forPredicting shares the workload's memory.
func (w *Workload) forPredicting() predict.Workload {
	own := &w.KServe
	return predict.Workload{
		Platform: predict.Platform(w.Platform), Template: w.Template, HardConcurrency: w.HardConcurrency, TimeoutSeconds: w.TimeoutSeconds,
		PodLevel: podcost.SpecOf(&w.Template.Spec).PodLevel,
		KServe: predict.KServeFields{
			MinReplicas: own.MinReplicas, MaxReplicas: own.MaxReplicas, ScaleTarget: own.ScaleTarget, ScaleMetric: predict.Metric(own.ScaleMetric),
			AutoScaling: own.AutoScaling, StorageInitializer: own.StorageInitializer, Agent: own.Agent,
			MultiNode: own.MultiNode, FromRuntime: own.FromRuntime, RuntimeResources: own.RuntimeResources,
		},
	}
}

// Apply writes each setting where the workload's platform reads it, and reports
// what is harmful or idle in the result. A setting that the platform would
// ignore is reported and not written. The zero Tuning only reports.
func (t Tuning) Apply(workload *Workload) (berth.Findings, error) {
	if err := workload.check(); err != nil {
		return nil, err
	}
	tuned := workload.forPredicting()
	findings, err := t.apply(&tuned)
	if err != nil {
		return nil, err
	}
	workload.Template.Annotations, workload.HardConcurrency = tuned.Template.Annotations, tuned.HardConcurrency
	workload.Template.Spec, workload.TimeoutSeconds = tuned.Template.Spec, tuned.TimeoutSeconds
	fields := &workload.KServe
	fields.MinReplicas, fields.MaxReplicas = tuned.KServe.MinReplicas, tuned.KServe.MaxReplicas
	fields.ScaleMetric, fields.ScaleTarget = Metric(tuned.KServe.ScaleMetric), tuned.KServe.ScaleTarget
	return findings, nil
}
