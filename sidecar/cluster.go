package sidecar

import (
	"maps"
	"math"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/hidden"
)

// fromCluster marks a value that no workload or Tuning set.
const fromCluster = "cluster"

// Cluster is the settings of a cluster that tuning and rollouts depend on. It is immutable.
// The zero value has upstream's defaults, with Istio injecting its proxy.
type Cluster struct {
	_   [0]func()
	own *clusterSettings
	forRollouts
}

type forRollouts = hidden.Value[hidden.Knative]

type clusterSettings struct {
	// values holds the defaults of annotations.
	values         values
	istio, knative berth.Version

	noIstio, nativeSidecars bool
	allowZeroInitialScale   bool
	noScaleToZero           bool
	modelGiven              bool

	concurrencyTarget, concurrencyUtilization, rpsTarget float64
	maxScaleLimit, hardConcurrency, hardConcurrencyLimit float64

	model, storageInitializer, agent corev1.ResourceRequirements
}

// upstreamDefaults is never written to.
var upstreamDefaults = stockSettings()

func stockSettings() *clusterSettings {
	requirements := func(cpuRequest, cpuLimit, memoryRequest, memoryLimit string) corev1.ResourceRequirements {
		return Resources{
			CPURequest: resource.MustParse(cpuRequest), CPULimit: resource.MustParse(cpuLimit),
			MemoryRequest: resource.MustParse(memoryRequest), MemoryLimit: resource.MustParse(memoryLimit),
		}.Requirements()
	}
	s := &clusterSettings{
		concurrencyTarget: 100, concurrencyUtilization: 0.7, rpsTarget: 200, hardConcurrencyLimit: 1000,
		model:              requirements("1", "1", "2Gi", "2Gi"),
		storageInitializer: requirements("100m", "1", "100Mi", "1Gi"),
		agent:              requirements("100m", "1", "100Mi", "1Gi"),
	}
	for k, text := range map[key]string{
		istioCPURequest: "100m", istioCPULimit: "2", istioMemoryRequest: "128Mi", istioMemoryLimit: "1Gi",
		queueCPURequest: "25m", burstCapacity: "211", class: string(ClassKPA), minScale: "0", maxScale: "0",
	} {
		s.values[k] = k.parse(text, fromCluster)
	}
	return s
}

func (c Cluster) settings() *clusterSettings {
	if c.own == nil {
		return upstreamDefaults
	}
	return c.own
}

// ClusterBuilder collects where a cluster differs from upstream's defaults. Each
// method replaces its earlier value.
type ClusterBuilder struct {
	autoscaler, deployment, features, defaults, network map[string]string
	istio, model, storageInitializer, agent             *corev1.ResourceRequirements
	istioVersion, knativeVersion                        berth.Version
	noIstio, nativeSidecars                             bool
	// problems are those of the settings that it started from.
	problems field.ErrorList
}

// NewCluster starts from upstream's defaults.
func NewCluster() ClusterBuilder { return ClusterBuilder{} }

// Knative sets Knative's release.
func (b ClusterBuilder) Knative(version berth.Version) ClusterBuilder {
	b.knativeVersion = version
	return b
}

// KnativeAutoscaler sets the data of Knative's config-autoscaler.
func (b ClusterBuilder) KnativeAutoscaler(data map[string]string) ClusterBuilder {
	b.autoscaler = maps.Clone(data)
	return b
}

// KnativeDeployment sets the data of Knative's config-deployment.
func (b ClusterBuilder) KnativeDeployment(data map[string]string) ClusterBuilder {
	b.deployment = maps.Clone(data)
	return b
}

// KnativeFeatures sets the data of Knative's config-features.
func (b ClusterBuilder) KnativeFeatures(data map[string]string) ClusterBuilder {
	b.features = maps.Clone(data)
	return b
}

// KnativeDefaults sets the data of Knative's config-defaults, of which the two
// container-concurrency keys are read, and by rollouts the containers' resources.
func (b ClusterBuilder) KnativeDefaults(data map[string]string) ClusterBuilder {
	b.defaults = maps.Clone(data)
	return b
}

// KnativeNetwork sets the data of Knative's config-network, of which rollouts read rollout-duration.
func (b ClusterBuilder) KnativeNetwork(data map[string]string) ClusterBuilder {
	b.network = maps.Clone(data)
	return b
}

// Istio sets Istio's release.
func (b ClusterBuilder) Istio(version berth.Version) ClusterBuilder {
	b.istioVersion = version
	return b
}

// WithoutIstio says that no proxy is injected into pods.
func (b ClusterBuilder) WithoutIstio() ClusterBuilder {
	b.noIstio = true
	return b
}

// NativeSidecars says that Istio's proxy is an init container that keeps running,
// as from Istio 1.27 when every kubelet is 1.33 or newer.
func (b ClusterBuilder) NativeSidecars() ClusterBuilder {
	b.nativeSidecars = true
	return b
}

// IstioResources sets the mesh's global.proxy.resources.
func (b ClusterBuilder) IstioResources(resources corev1.ResourceRequirements) ClusterBuilder {
	b.istio = resources.DeepCopy()
	return b
}

// ModelResources sets what KServe, or the ServingRuntime, gives a model's container where it says nothing.
func (b ClusterBuilder) ModelResources(resources corev1.ResourceRequirements) ClusterBuilder {
	b.model = resources.DeepCopy()
	return b
}

// StorageInitializerResources sets those of KServe's storage initializer. A
// matching ClusterStorageContainer wins over the ConfigMap.
func (b ClusterBuilder) StorageInitializerResources(resources corev1.ResourceRequirements) ClusterBuilder {
	b.storageInitializer = resources.DeepCopy()
	return b
}

// AgentResources sets those of KServe's agent, which logs and batches.
func (b ClusterBuilder) AgentResources(resources corev1.ResourceRequirements) ClusterBuilder {
	b.agent = resources.DeepCopy()
	return b
}

// Build reads the ConfigMaps.
func (b ClusterBuilder) Build() (Cluster, error) {
	if len(b.problems) > 0 {
		return Cluster{}, check.Error(b.problems...)
	}
	s := stockSettings()
	s.istio, s.knative, s.noIstio, s.nativeSidecars = b.istioVersion, b.knativeVersion, b.noIstio, b.nativeSidecars
	r := configReader{problems: append(check.Release("istio", s.istio), check.Release("knative", s.knative)...)}

	r.open("config-autoscaler", b.autoscaler)
	r.value(&s.values, burstCapacity, "target-burst-capacity")
	r.value(&s.values, class, "pod-autoscaler-class")
	r.value(&s.values, minScale, "min-scale")
	r.value(&s.values, maxScale, "max-scale")
	r.number(&s.maxScaleLimit, "max-scale-limit", 0, math.MaxInt32)
	r.number(&s.concurrencyTarget, "container-concurrency-target-default", 0.01, math.MaxInt32)
	r.number(&s.rpsTarget, "requests-per-second-target-default", 0.01, math.MaxInt32)
	r.number(&s.concurrencyUtilization, "container-concurrency-target-percentage", 0.001, 100)
	if s.concurrencyUtilization > 1 { // Up to 1 it is a fraction here, unlike in the annotation.
		s.concurrencyUtilization /= 100
	}
	s.allowZeroInitialScale = r.flag("allow-zero-initial-scale", false)
	s.noScaleToZero = !r.flag("enable-scale-to-zero", true)

	r.open("config-defaults", b.defaults)
	r.number(&s.hardConcurrencyLimit, "container-concurrency-max-limit", 1, math.MaxInt32)
	r.number(&s.hardConcurrency, "container-concurrency", 0, s.hardConcurrencyLimit)

	if strings.EqualFold(b.features["queueproxy.resource-defaults"], "enabled") {
		for k, text := range map[key]string{queueCPULimit: "1", queueMemoryRequest: "400Mi", queueMemoryLimit: "800Mi"} {
			s.values[k] = k.parse(text, fromCluster)
		}
	}
	r.open("config-deployment", b.deployment)
	for i, names := range queueConfigKeys {
		r.value(&s.values, queueCPURequest+key(i), names[1])
		r.value(&s.values, queueCPURequest+key(i), names[0])
	}

	if b.istio != nil {
		mesh := NewTuning().IstioResources(*b.istio)
		r.problems = append(append(r.problems, mesh.istioProblems...), mesh.t.values.checkEach()...)
		for k := range queueCPURequest {
			s.values[k] = mesh.t.values[k]
			s.values[k].from = fromCluster
		}
	}
	s.modelGiven = b.model != nil
	r.resources(&s.model, b.model, "modelResources")
	r.resources(&s.storageInitializer, b.storageInitializer, "storageInitializerResources")
	r.resources(&s.agent, b.agent, "agentResources")
	knative := hidden.Knative{
		Version: s.knative, NoScaleToZero: s.noScaleToZero,
		Autoscaler: b.autoscaler, Network: b.network, Defaults: b.defaults, Features: b.features, Deployment: b.deployment,
	}
	return check.Built(Cluster{own: s, forRollouts: hidden.Hide(knative)}, r.problems)
}

type configReader struct {
	path     *field.Path
	data     map[string]string
	problems field.ErrorList
}

func (r *configReader) open(name string, data map[string]string) {
	r.path, r.data = field.NewPath(name), data
}

func (r *configReader) value(into *values, k key, name string) {
	text, ok := r.data[name]
	if !ok {
		return
	}
	into[k] = k.parse(text, fromCluster)
	if problem := k.check(into[k]); problem != nil {
		problem.Field = r.path.Key(name).String()
		r.problems = append(r.problems, problem)
	}
}

func (r *configReader) number(into *float64, name string, low, high float64) {
	text, ok := r.data[name]
	if !ok {
		return
	}
	number, err := strconv.ParseFloat(text, 64)
	if err != nil {
		r.problems = append(r.problems, field.Invalid(r.path.Key(name), text, "must be a number"))
		return
	}
	*into, r.problems = number, append(r.problems, check.Range(r.path.Key(name).String(), number, low, high)...)
}

func (r *configReader) flag(name string, fallback bool) bool {
	text, ok := r.data[name]
	if !ok {
		return fallback
	}
	on, err := strconv.ParseBool(text)
	if err != nil {
		r.problems = append(r.problems, field.Invalid(r.path.Key(name), text, "must be true or false"))
	}
	return on
}

func (r *configReader) resources(into, given *corev1.ResourceRequirements, name string) {
	if given != nil {
		*into, r.problems = *given, append(r.problems, check.Resources(field.NewPath(name), given)...)
	}
}
