// Package predict works out what a cluster makes of a pod template: the containers that are injected, their resources, and how the pods scale.
// Tuning, pins and rollouts all count the same pod.
package predict

import (
	"maps"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
)

// Buffer is the memory of one prediction. The zero value is ready.
type Buffer struct {
	// pod is the workload's pod as the cluster will make it.
	pod                 corev1.PodSpec
	model, istio, queue corev1.ResourceRequirements
	// Proxy and setup are istio with the workload's own containers of those names laid over it.
	proxy, setup         corev1.ResourceRequirements
	requests, limits     []podcost.Amount
	unequal, unrequested []string
	restartAlways        corev1.ContainerRestartPolicy
}

// Prediction is what a workload's settings will really yield. It is immutable.
type Prediction struct {
	Settings *Cluster
	// Values has the sidecars' resources with their defaults.
	Values Values
	// Proxy has istio-proxy's, which the workload's own container of that name can change.
	Proxy            [QueueCPURequest]Value
	Istio            bool
	Has              Features
	workers          int
	HardConcurrency  float64
	Requests, Limits []podcost.Amount
	QoS              corev1.PodQOSClass
	// Unequal keeps the pod from Guaranteed, and unrequested has no request for the autoscaler's metric.
	Unequal, Unrequested []string
	// Pod has the containers that are injected.
	Pod *corev1.PodSpec
}

// Predict works out a workload's pod and scaling. It is an error if the cluster would refuse the settings, or the pod that they yield.
// The result lives in the buffer. It allocates nothing once that has grown, unless proxy.istio.io/config has other keys than concurrency.
func (b *Buffer) Predict(settings *Cluster, w *Workload) (Prediction, error) {
	var p Prediction
	problems := b.PredictSettings(settings, w, &p)
	if len(problems) == 0 {
		problems = b.PredictPod(w, &p)
	}
	if len(problems) > 0 {
		return Prediction{}, check.Error(problems...)
	}
	return p, nil
}

// PredictSettings works out all but what needs the whole pod.
func (b *Buffer) PredictSettings(settings *Cluster, w *Workload, p *Prediction) field.ErrorList {
	*p = Prediction{Settings: settings, Istio: w.InjectsIstio(settings), Has: w.Has(), HardConcurrency: settings.hardConcurrency}
	w.Read(&p.Values)
	if p.Has.ScalingFields {
		p.Values[MinScale] = p.Values[MinScale].Or(fieldValue(1, "minReplicas"))
		p.Values[ClassKey] = p.Values[ClassKey].Or(TextValue(string(ClassKPA)))
	}
	if !p.Has.KnativeAutoscaler {
		p.Values[ClassKey] = TextValue(string(ClassHPA))
		p.Values[MetricKey] = p.Values[MetricKey].Or(TextValue(string(MetricCPU)))
	}
	if w.Scaler() == "none" {
		p.Values[MaxScale] = Value{}
	}
	model := w.ModelResources(settings, &b.model)
	problems := p.Values.Resolve(settings, model, w.Paths)
	if w.HardConcurrency != nil && p.Has.QueueProxy {
		p.HardConcurrency = float64(*w.HardConcurrency)
		path := func() *field.Path { return w.Paths.Spec("containerConcurrency") }
		problems = append(problems, check.RangeAt(path, p.HardConcurrency, 0, settings.HardConcurrencyLimit)...)
	}
	var problem *field.Error
	p.workers, problem = ReadWorkers(w.Template.Annotations[ProxyConfigKey], w.Paths)
	if problem != nil {
		problems = append(problems, problem)
	}
	for k := IstioCPURequest; k < QueueCPURequest && p.Istio; k++ {
		p.Proxy[k] = w.OwnValue(k).Or(p.Values[k])
	}
	b.copyPod(w, model)
	return append(problems, check.PodResources(podcost.Spec{PodSpec: &b.pod, PodLevel: w.PodLevel}, w.Paths.Paths)...)
}

// PredictPod does the rest after PredictSettings.
func (b *Buffer) PredictPod(w *Workload, p *Prediction) field.ErrorList {
	b.inject(w, p)
	problems := b.injectIstio(w, p)
	b.measure(podcost.Spec{PodSpec: &b.pod, PodLevel: w.PodLevel}, p)
	p.Pod = &b.pod
	return problems
}

func overlay(into *corev1.ResourceList, base, over corev1.ResourceList) {
	if *into == nil {
		*into = corev1.ResourceList{}
	}
	clear(*into)
	maps.Copy(*into, base)
	maps.Copy(*into, over)
}

func (b *Buffer) copyPod(w *Workload, model *corev1.ResourceRequirements) {
	containers, inits := b.pod.Containers[:0], b.pod.InitContainers[:0]
	b.pod = w.Template.Spec
	b.pod.Containers = append(containers, w.Template.Spec.Containers...)
	b.pod.InitContainers = append(inits, w.Template.Spec.InitContainers...)
	if model != nil {
		b.pod.Containers[w.Model()].Resources = *model
	}
}

// modelcarResources are those in KServe's stock ConfigMap.
var modelcarResources = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("15Mi")}

func (b *Buffer) inject(w *Workload, p *Prediction) {
	pod := &b.pod
	if queue, ok := p.QueueProxy(); ok {
		queue.Fill(&b.queue)
		pod.Containers = append(pod.Containers, corev1.Container{Name: "queue-proxy", Resources: b.queue})
	}
	if p.Has.ModelContainers && w.KServe.Agent {
		pod.Containers = append(pod.Containers, corev1.Container{Name: "agent", Resources: p.Settings.agent})
	}
	if p.Has.ModelContainers && w.KServe.Modelcar {
		resources := corev1.ResourceRequirements{Requests: modelcarResources, Limits: modelcarResources}
		pod.Containers = append(pod.Containers, corev1.Container{Name: "modelcar", Resources: resources})
		pod.InitContainers = append(pod.InitContainers, corev1.Container{Name: "modelcar-init", Resources: resources})
	}
	if p.Has.ModelContainers && w.KServe.StorageInitializer {
		pod.InitContainers = append(pod.InitContainers, corev1.Container{Name: "storage-initializer", Resources: p.Settings.storageInitializer})
	}
}

func (b *Buffer) measure(pod podcost.Spec, p *Prediction) {
	b.requests = podcost.Append(b.requests[:0], pod, podcost.Requests)
	b.limits = podcost.Append(b.limits[:0], pod, podcost.Limits)
	b.unequal, b.unrequested = b.unequal[:0], b.unrequested[:0]
	measured := corev1.ResourceName(p.Values[MetricKey].Text)
	anything := false
	for list, containers := range [...][]corev1.Container{b.pod.Containers, b.pod.InitContainers} {
		for i := range containers {
			c := &containers[i]
			name := c.Name
			if name == "" {
				name = "user-container"
			}
			guaranteed, some := qosOf(&c.Resources)
			anything = anything || some
			if !guaranteed {
				b.unequal = append(b.unequal, name)
			}
			if list == 0 || c.RestartPolicy != nil {
				_, requested := c.Resources.Requests[measured]
				if _, limited := c.Resources.Limits[measured]; !requested && !limited {
					b.unrequested = append(b.unrequested, name)
				}
			}
		}
	}
	// A zero request is a request, but the HPA cannot divide by a sum of them.
	if len(b.unrequested) == 0 && podcost.Find(b.requests, measured) == 0 {
		b.unrequested = append(b.unrequested, "the pod")
	}
	if pod.HasPodLevel() {
		b.unequal, anything = b.unequal[:0], true
		if !b.podLevelGuaranteed(pod.PodLevel) {
			b.unequal = append(b.unequal, "spec.resources")
		}
	}
	p.QoS = corev1.PodQOSBurstable
	switch {
	case !anything:
		p.QoS = corev1.PodQOSBestEffort
	case len(b.unequal) == 0:
		p.QoS = corev1.PodQOSGuaranteed
	}
	p.Requests, p.Limits, p.Unequal, p.Unrequested = b.requests, b.limits, b.unequal, b.unrequested
}

func (b *Buffer) podLevelGuaranteed(podLevel *corev1.ResourceRequirements) bool {
	for _, name := range ResourceNames[:2] {
		if limit := podLevel.Limits[name]; limit.IsZero() || podcost.Find(b.requests, name) != podcost.Find(b.limits, name) {
			return false
		}
	}
	return true
}

func qosOf(resources *corev1.ResourceRequirements) (guaranteed, anything bool) {
	guaranteed = true
	for _, name := range ResourceNames[:2] {
		request, limit := RequestOf(resources, name), resources.Limits[name]
		guaranteed = guaranteed && limit.Sign() > 0 && request.Cmp(limit) == 0
		anything = anything || request.Sign() > 0 || limit.Sign() > 0
	}
	return guaranteed, anything
}

// RequestOf returns a request, which the API server takes from the limit if it is left out.
func RequestOf(resources *corev1.ResourceRequirements, name corev1.ResourceName) resource.Quantity {
	if request, ok := resources.Requests[name]; ok {
		return request
	}
	return resources.Limits[name]
}

// IstioProxy returns istio-proxy's resources, and whether the pod has that container.
func (p Prediction) IstioProxy() (Resources, bool) {
	if !p.Istio {
		return Resources{}, false
	}
	return resourcesOf(p.Proxy[:], IstioCPURequest), true
}

// QueueProxy returns queue-proxy's resources, and whether the pod has that container.
func (p Prediction) QueueProxy() (Resources, bool) {
	if !p.Has.QueueProxy {
		return Resources{}, false
	}
	return resourcesOf(p.Values[QueueCPURequest:QueueStorageLimit+1], QueueCPURequest), true
}

// EnvoyWorkers returns how many workers istio-proxy starts on a node with so many
// cores, or 0 if there is no proxy.
func (p Prediction) EnvoyWorkers(nodeCores int) int {
	if !p.Istio {
		return 0
	}
	cpus, legacy := p.Proxy[IstioCPULimit].Number, p.Settings.istio.Before(1, 18)
	switch {
	case p.workers > 0:
		return p.workers
	case legacy && p.workers == UnsetWorkers:
		return 2
	case legacy && cpus == 0:
		cpus = p.Proxy[IstioCPURequest].Number
	case !legacy && p.workers == 0:
		cpus = 0
	}
	if cpus == 0 {
		return nodeCores
	}
	return int(math.Ceil(cpus / 1000))
}
