package predict

import (
	"github.com/berth/berth"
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

// Features are what a platform brings to a workload's pods. Other code goes by these, and not by the platform's name.
type Features struct {
	// QueueProxy is a sidecar that limits and drains requests.
	QueueProxy bool
	// KnativeAutoscaler reads annotations, and ComponentHPA a component's fields. Plain pods have neither.
	KnativeAutoscaler, ComponentHPA bool
	// KnativeDefaults says that Knative's ConfigMaps fill in the pod.
	KnativeDefaults bool
	// ScalingFields are a component's minReplicas and the like, which win over annotations.
	ScalingFields bool
	// ModelContainers are the model's, with its default resources, and those that fetch and log for it.
	ModelContainers bool
}

// Autoscales reports whether the platform has an autoscaler of its own, and with it fields for concurrency and timeout beside the pod's.
func (f Features) Autoscales() bool { return f.KnativeAutoscaler || f.ComponentHPA }

// Has returns the features of the workload's platform.
func (w *Workload) Has() Features { return w.Platform.features() }

func (p Platform) features() Features {
	switch p {
	case PlatformPlainPods:
		return Features{}
	case PlatformKServeRaw:
		return Features{ComponentHPA: true, ScalingFields: true, ModelContainers: true}
	case PlatformKServeServerless:
		return Features{
			QueueProxy:        true,
			KnativeAutoscaler: true,
			KnativeDefaults:   true,
			ScalingFields:     true,
			ModelContainers:   true,
		}
	}
	return Features{QueueProxy: true, KnativeAutoscaler: true, KnativeDefaults: true}
}

func platformOf(t workload.Template) Platform {
	switch {
	case t.Kind == workload.KnativeService:
		return PlatformKnative
	case t.Kind != workload.InferenceService:
		return PlatformPlainPods
	case t.Mode == berth.RawDeployment:
		return PlatformKServeRaw
	}
	return PlatformKServeServerless
}
