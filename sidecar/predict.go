package sidecar

import (
	"maps"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/hidden"
	"github.com/berth/berth/internal/podcost"
)

// Buffer is reusable memory for [Cluster.PredictInto]. The zero value is ready. A
// Buffer serves one goroutine at a time, and must not be copied after use.
type Buffer struct {
	// pod is the workload's pod as the cluster will make it.
	pod                 corev1.PodSpec
	model, istio, queue corev1.ResourceRequirements
	// proxy and setup are istio with the workload's own containers of those names laid over it.
	proxy, setup         corev1.ResourceRequirements
	requests, limits     []podcost.Amount
	unequal, unrequested []string
	restartAlways        corev1.ContainerRestartPolicy
}

// Prediction is what a workload's settings will really yield. It is immutable.
type Prediction struct {
	settings *clusterSettings
	// values has the sidecars' resources with their defaults.
	values values
	// proxy has istio-proxy's, which the workload's own container of that name can change.
	proxy            [queueCPURequest]value
	istio, knative   bool
	kserve           bool
	workers          int
	hardConcurrency  float64
	requests, limits []podcost.Amount
	qos              corev1.PodQOSClass
	// unequal keeps the pod from Guaranteed, and unrequested has no request for the autoscaler's metric.
	unequal, unrequested []string
	predictedPod
}

type predictedPod = hidden.Value[*corev1.PodSpec]

// Predict works out the workload's pod and scaling on this cluster. It is an error
// if the cluster would refuse the settings, or the pod that they yield.
func (c Cluster) Predict(workload *Workload) (Prediction, error) { return c.PredictInto(nil, workload) }

// PredictInto is Predict without allocation, unless proxy.istio.io/config has
// other keys than concurrency. The result lives in the buffer, and is valid until
// that is used again. A nil buffer allocates.
func (c Cluster) PredictInto(buffer *Buffer, workload *Workload) (Prediction, error) {
	if problems := workload.check(); len(problems) > 0 {
		return Prediction{}, check.Error(problems...)
	}
	if buffer == nil {
		buffer = new(Buffer)
	}
	var p Prediction
	problems := buffer.predictSettings(c.settings(), workload, &p)
	if len(problems) == 0 {
		problems = buffer.predictPod(workload, &p)
	}
	if len(problems) > 0 {
		return Prediction{}, check.Error(problems...)
	}
	return p, nil
}

// predictSettings works out all but what needs the whole pod.
func (b *Buffer) predictSettings(settings *clusterSettings, w *Workload, p *Prediction) field.ErrorList {
	*p = Prediction{settings: settings, istio: w.injectsIstio(settings), knative: w.onKnative(), kserve: w.onKServe(), hardConcurrency: settings.hardConcurrency}
	w.read(&p.values)
	if p.kserve {
		p.values[minScale] = p.values[minScale].or(fieldValue(1, "spec.minReplicas"))
		p.values[class] = p.values[class].or(textValue(string(ClassKPA)))
	}
	if !p.knative {
		p.values[class] = textValue(string(ClassHPA))
		p.values[metric] = p.values[metric].or(textValue(string(MetricCPU)))
	}
	if w.scaler() == "none" {
		p.values[maxScale] = value{}
	}
	model := w.modelResources(settings, &b.model)
	problems := p.values.resolve(settings, model)
	if w.HardConcurrency != nil && p.knative {
		p.hardConcurrency = float64(*w.HardConcurrency)
		problems = append(problems, check.Range("spec.containerConcurrency", p.hardConcurrency, 0, settings.hardConcurrencyLimit)...)
	}
	var problem *field.Error
	if p.workers, problem = readWorkers(w.Template.Annotations[proxyConfigKey]); problem != nil {
		problems = append(problems, problem)
	}
	for k := istioCPURequest; k < queueCPURequest && p.istio; k++ {
		p.proxy[k] = w.ownValue(k).or(p.values[k])
	}
	b.copyPod(w, model)
	return append(problems, check.PodResources(&b.pod)...)
}

func (b *Buffer) predictPod(w *Workload, p *Prediction) field.ErrorList {
	b.inject(w, p)
	problems := b.injectIstio(w, p)
	b.measure(p)
	p.predictedPod = hidden.Hide(&b.pod)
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
		b.pod.Containers[w.model()].Resources = *model
	}
}

func (b *Buffer) inject(w *Workload, p *Prediction) {
	pod := &b.pod
	if queue, ok := p.QueueProxy(); ok {
		queue.fill(&b.queue)
		pod.Containers = append(pod.Containers, corev1.Container{Name: "queue-proxy", Resources: b.queue})
	}
	if p.kserve && w.KServe.Agent {
		pod.Containers = append(pod.Containers, corev1.Container{Name: "agent", Resources: p.settings.agent})
	}
	if p.kserve && w.KServe.StorageInitializer {
		pod.InitContainers = append(pod.InitContainers, corev1.Container{Name: "storage-initializer", Resources: p.settings.storageInitializer})
	}
}

func (b *Buffer) measure(p *Prediction) {
	b.requests = podcost.Append(b.requests[:0], &b.pod, podcost.Requests)
	b.limits = podcost.Append(b.limits[:0], &b.pod, podcost.Limits)
	b.unequal, b.unrequested = b.unequal[:0], b.unrequested[:0]
	measured := corev1.ResourceName(p.values[metric].text)
	anything := false
	for list, containers := range [...][]corev1.Container{b.pod.Containers, b.pod.InitContainers} {
		for i := range containers {
			c := &containers[i]
			name := c.Name
			if name == "" {
				name = "user-container"
			}
			guaranteed, some := qosOf(&c.Resources)
			if anything = anything || some; !guaranteed {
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
	if podLevel := podcost.PodLevel(&b.pod); podLevel != nil && len(podLevel.Requests)+len(podLevel.Limits) > 0 {
		if b.unequal, anything = b.unequal[:0], true; !b.podLevelGuaranteed(podLevel) {
			b.unequal = append(b.unequal, "spec.resources")
		}
	}
	switch p.qos = corev1.PodQOSBurstable; {
	case !anything:
		p.qos = corev1.PodQOSBestEffort
	case len(b.unequal) == 0:
		p.qos = corev1.PodQOSGuaranteed
	}
	p.requests, p.limits, p.unequal, p.unrequested = b.requests, b.limits, b.unequal, b.unrequested
}

func (b *Buffer) podLevelGuaranteed(podLevel *corev1.ResourceRequirements) bool {
	for _, name := range resourceNames[:2] {
		if limit := podLevel.Limits[name]; limit.IsZero() || podcost.Find(b.requests, name) != podcost.Find(b.limits, name) {
			return false
		}
	}
	return true
}

func qosOf(resources *corev1.ResourceRequirements) (guaranteed, anything bool) {
	guaranteed = true
	for _, name := range resourceNames[:2] {
		request, limit := requestOf(resources, name), resources.Limits[name]
		guaranteed = guaranteed && limit.Sign() > 0 && request.Cmp(limit) == 0
		anything = anything || request.Sign() > 0 || limit.Sign() > 0
	}
	return guaranteed, anything
}

func requestOf(resources *corev1.ResourceRequirements, name corev1.ResourceName) resource.Quantity {
	if request, ok := resources.Requests[name]; ok {
		return request
	}
	return resources.Limits[name]
}

// IstioProxy returns istio-proxy's resources, and whether the pod has that container.
func (p Prediction) IstioProxy() (Resources, bool) {
	if !p.istio {
		return Resources{}, false
	}
	return resourcesOf(p.proxy[:], istioCPURequest), true
}

// QueueProxy returns queue-proxy's resources, and whether the pod has that container.
func (p Prediction) QueueProxy() (Resources, bool) {
	if !p.knative {
		return Resources{}, false
	}
	return resourcesOf(p.values[queueCPURequest:queueStorageLimit+1], queueCPURequest), true
}

// Request returns the whole pod's request for one resource, as the scheduler counts it.
func (p Prediction) Request(name corev1.ResourceName) resource.Quantity {
	return podcost.QuantityOf(name, podcost.Find(p.requests, name))
}

// Cost returns the whole pod's cost, in the form that package rollout takes.
func (p Prediction) Cost() corev1.ResourceList { return podcost.Cost(p.requests, p.limits) }

// QoS returns the pod's quality-of-service class.
func (p Prediction) QoS() corev1.PodQOSClass { return p.qos }

// NotGuaranteed returns the names of the containers that keep the pod from Guaranteed.
func (p Prediction) NotGuaranteed() []string { return p.AppendNotGuaranteed(nil) }

// AppendNotGuaranteed is NotGuaranteed without allocation, if names has room.
func (p Prediction) AppendNotGuaranteed(names []string) []string { return append(names, p.unequal...) }

// EnvoyWorkers returns how many workers istio-proxy starts on a node with so many
// cores, or 0 if there is no proxy.
func (p Prediction) EnvoyWorkers(nodeCores int) int {
	if !p.istio {
		return 0
	}
	cpus, legacy := p.proxy[istioCPULimit].number, p.settings.istio.Before(1, 18)
	switch {
	case p.workers > 0:
		return p.workers
	case legacy && p.workers == unsetWorkers:
		return 2
	case legacy && cpus == 0:
		cpus = p.proxy[istioCPURequest].number
	case !legacy && p.workers == 0:
		cpus = 0
	}
	if cpus == 0 {
		return nodeCores
	}
	return int(math.Ceil(cpus / 1000))
}
