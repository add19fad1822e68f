package berth

import (
	"reflect"

	corev1 "k8s.io/api/core/v1"
)

// Cluster is where a cluster differs from a stock one of current releases, which the zero value stands for.
// A host fills in one, or takes it from the operator's settings, and every package takes that same value.
type Cluster struct {
	_          [0]func()
	Kubernetes Version
	// NodesCanBeAdded says that the cluster grows for a Pending pod, so that full nodes refuse no rollout.
	NodesCanBeAdded bool

	Knative Knative
	KServe  KServe
	Istio   Istio
	Kueue   Version
}

// IsZero reports whether nothing is stated.
func (c Cluster) IsZero() bool { return reflect.ValueOf(&c).Elem().IsZero() }

// Knative is how Knative Serving is set up.
type Knative struct {
	_       [0]func()
	Version Version
	// These are the data of the ConfigMaps config-autoscaler, config-deployment and so on. Nil means not known.
	Autoscaler, Deployment, Features, Defaults, Network map[string]string
}

// KServe is how KServe is set up.
type KServe struct {
	_ [0]func()
	// DefaultMode is the mode of a service that names none. Empty means Serverless.
	DefaultMode Mode
	// DefaultSuffix says that component names end in "-default", as under KServe 0.10. For a live Serverless component its status decides.
	DefaultSuffix bool
	// These are what KServe gives a model's container that says nothing, its storage initializer, and its agent. Nil means the stock values.
	ModelResources, StorageInitializerResources, AgentResources *corev1.ResourceRequirements
}

// Istio is how Istio is set up.
type Istio struct {
	_       [0]func()
	Version Version
	// Inject says whether pods get a proxy unasked. If it is nil, tuning takes it that they do, and a pin goes by each template.
	Inject *bool
	// NativeSidecars says whether the proxy is an init container that keeps running. Nil means that it is from Istio 1.27 on Kubernetes 1.33.
	NativeSidecars *bool
	// Resources is the mesh's global.proxy.resources. Nil means the stock values.
	Resources *corev1.ResourceRequirements
}
