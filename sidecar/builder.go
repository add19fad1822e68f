package sidecar

import (
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/tree"
)

// Activator says when Knative's activator is in the path of requests.
type Activator string

const (
	// OnlyAtZero takes the activator out as soon as a pod is ready.
	OnlyAtZero Activator = "onlyAtZero"
	// Always keeps it in, to buffer and balance requests.
	Always Activator = "always"
)

// Class is a kind of Knative autoscaler.
type Class string

// Knative's own classes.
const (
	KPA Class = "kpa.autoscaling.knative.dev"
	HPA Class = "hpa.autoscaling.knative.dev"
)

// Metric is what an autoscaler measures. Under HPA, given explicitly, it may also be a custom metric's name.
type Metric string

// The metrics. A target is in requests for the first two, in percent of the
// request for CPU, and in MiB for Memory.
const (
	Concurrency Metric = "concurrency"
	RPS         Metric = "rps"
	CPU         Metric = "cpu"
	Memory      Metric = "memory"
)

// Builder collects the settings of a Tuning. Each method replaces its earlier
// value, and what is not set is left as the workload has it.
type Builder struct {
	t        Tuning
	problems field.ErrorList
}

// New starts with no settings, on a cluster with upstream's defaults.
func New() Builder { return Builder{} }

// Cluster sets the cluster's own settings, which fill gaps and set limits.
func (b Builder) Cluster(cluster Cluster) Builder {
	b.t.cluster = cluster
	return b
}

// OldSpellings writes camelCase keys such as minScale, for hosts whose objects have them today.
func (b Builder) OldSpellings() Builder {
	b.t.oldSpellings = true
	return b
}

// IstioResources sets istio-proxy's CPU and memory. One annotation turns off all
// of Istio's defaults, so all four are always written: a missing one keeps the
// workload's value, or gets the mesh's default.
func (b Builder) IstioResources(resources corev1.ResourceRequirements) Builder {
	return b.setResources("istio", istioCPURequest, 2, resources)
}

// IstioConcurrency sets the number of Envoy workers. It must be positive, since 0
// means a different thing in each release of Istio.
func (b Builder) IstioConcurrency(workers int) Builder {
	b.t.workers, b.t.workersFollowLimit = numberValue(float64(workers)), false
	return b
}

// IstioConcurrencyFollowsLimit gives Envoy a worker for each CPU of its limit, written as a number.
func (b Builder) IstioConcurrencyFollowsLimit() Builder {
	b.t.workers, b.t.workersFollowLimit = value{}, true
	return b
}

// QueueResources sets queue-proxy's CPU, memory and ephemeral storage. It needs
// Knative 1.11; [Cluster.QueueConfigPatch] serves older clusters.
func (b Builder) QueueResources(resources corev1.ResourceRequirements) Builder {
	return b.setResources("queue", queueCPURequest, 3, resources)
}

// QueuePercentage sizes queue-proxy as a percentage of the model's container.
// Knative deprecates this, and clamps the result to at most 500m and 500Mi.
func (b Builder) QueuePercentage(percent float64) Builder {
	return b.set(queuePercentage, numberValue(percent))
}

// Guaranteed sets requests equal to limits on both sidecars. Each list needs CPU
// and memory. Apply reports any other container that keeps the pod Burstable.
func (b Builder) Guaranteed(istio, queue corev1.ResourceList) Builder {
	b.t.guaranteed = true
	return b.IstioResources(corev1.ResourceRequirements{Requests: istio, Limits: istio}).
		QueueResources(corev1.ResourceRequirements{Requests: queue, Limits: queue})
}

// Activator sets when the activator is in the path. It replaces BurstCapacity.
func (b Builder) Activator(when Activator) Builder {
	switch when {
	case OnlyAtZero:
		return b.BurstCapacity(0)
	case Always:
		return b.BurstCapacity(-1)
	}
	return b.fail(field.NotSupported(settingPath("activator"), string(when), []string{string(OnlyAtZero), string(Always)}))
}

// BurstCapacity keeps the activator in the path until the pods have room for so
// many more requests. It replaces Activator.
func (b Builder) BurstCapacity(requests float64) Builder {
	return b.set(burstCapacity, numberValue(requests))
}

// Class sets the autoscaler. Without it the class follows the metric.
func (b Builder) Class(name Class) Builder { return b.set(class, textValue(string(name))) }

// Metric sets what the autoscaler measures.
func (b Builder) Metric(name Metric) Builder { return b.set(metric, textValue(string(name))) }

// Target sets the metric's value for one pod. Under KPA a pod is added at the
// utilisation, by default 70%, of this. Without Metric it is meant for the class's
// default, and is not written under a metric in another unit. It replaces MemoryTargetPercent.
func (b Builder) Target(perPod float64) Builder {
	b.t.memoryPercent = value{}
	return b.set(target, numberValue(perPod))
}

// MemoryTargetPercent scales on memory, at this percent of the model container's
// request. It replaces Metric and Target.
func (b Builder) MemoryTargetPercent(percent float64) Builder {
	b.t.memoryPercent = numberValue(percent)
	return b.Metric(Memory).set(target, value{})
}

// Utilization sets the percent of the target at which KPA adds a pod.
func (b Builder) Utilization(percent float64) Builder {
	return b.set(utilization, numberValue(percent))
}

// HardConcurrency sets how many requests a pod is given at once, with 0 for no
// limit. It is the field containerConcurrency, and no annotation.
func (b Builder) HardConcurrency(requests int) Builder {
	b.t.hardConcurrency = numberValue(float64(requests))
	return b
}

// MinScale sets the fewest replicas.
func (b Builder) MinScale(replicas int) Builder {
	return b.set(minScale, numberValue(float64(replicas)))
}

// MaxScale sets the most replicas, with 0 for no limit.
func (b Builder) MaxScale(replicas int) Builder {
	return b.set(maxScale, numberValue(float64(replicas)))
}

// InitialScale sets the replicas that a new revision needs to become ready.
func (b Builder) InitialScale(replicas int) Builder {
	return b.set(initialScale, numberValue(float64(replicas)))
}

// ActivationScale sets the fewest replicas under any load at all.
func (b Builder) ActivationScale(replicas int) Builder {
	return b.set(activationScale, numberValue(float64(replicas)))
}

// Window sets the time over which the metric is averaged.
func (b Builder) Window(d time.Duration) Builder { return b.set(window, durationValue(d)) }

// PanicWindow sets the short window, as a percent of Window.
func (b Builder) PanicWindow(percent float64) Builder {
	return b.set(panicWindow, numberValue(percent))
}

// PanicThreshold sets the load, as a percent of what the ready pods are meant to
// take, at which the short window takes over.
func (b Builder) PanicThreshold(percent float64) Builder {
	return b.set(panicThreshold, numberValue(percent))
}

// ScaleDownDelay sets how long the load must stay low before any pod goes.
func (b Builder) ScaleDownDelay(d time.Duration) Builder {
	return b.set(scaleDownDelay, durationValue(d))
}

// Retention sets how long the last pod stays once the service is idle.
func (b Builder) Retention(d time.Duration) Builder { return b.set(retention, durationValue(d)) }

func (b Builder) set(k key, v value) Builder {
	b.t.values[k] = v
	return b
}

func (b Builder) fail(problems ...*field.Error) Builder {
	b.problems = append(slices.Clip(b.problems), problems...)
	return b
}

// resourceNames is in the order of the keys.
var resourceNames = [...]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}

func (b Builder) setResources(sidecar string, first key, count int, resources corev1.ResourceRequirements) Builder {
	clear(b.t.values[first : first+key(2*count)])
	for side, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
		for _, name := range tree.SortedKeys(list) {
			if at := slices.Index(resourceNames[:count], name); at >= 0 {
				b.t.values[first+key(2*at+side)] = quantityValue(list[name])
				continue
			}
			path := settingPath(sidecar).Child("resources", []string{"requests", "limits"}[side]).Key(string(name))
			b = b.fail(field.NotSupported(path, string(name), resourceNames[:count]))
		}
	}
	return b
}

// Build checks the settings by Knative's, Istio's and the cluster's limits.
func (b Builder) Build() (Tuning, error) {
	t := b.t
	settings := t.cluster.settings()
	problems := slices.Concat(b.problems, t.values.checkEach(), t.checkExtras(settings))
	if len(problems) == 0 {
		// What the workload adds is checked by Apply.
		problems = slices.Concat(t.values.checkScaling(settings, t.classFor(t.values[metric], value{})), t.values.checkPairs(istioCPURequest, queueStorageLimit))
	}
	if len(problems) > 0 {
		return Tuning{}, check.Error(problems...)
	}
	if t.workersFollowLimit {
		t.workers = numberValue(math.Ceil(t.values[istioCPULimit].or(settings.values[istioCPULimit]).number / 1000))
	}
	t.proxyConfig = proxyConfigFor(int(t.workers.number))
	return t, nil
}

func (t *Tuning) checkExtras(settings *clusterSettings) field.ErrorList {
	var problems field.ErrorList
	if t.workers.set && (t.workers.number < 1 || t.workers.number > maxWorkers) {
		problems = append(problems, field.Invalid(settingPath("istio.concurrency"), t.workers.text,
			"must be from 1 to 1024; from Istio 1.18, 0 starts a worker for every core of the node, so give a number or follow the limit"))
	}
	if t.hardConcurrency.set {
		problems = append(problems, check.Range("sidecar.autoscaling.hardConcurrency", t.hardConcurrency.number, 0, settings.hardConcurrencyLimit)...)
	}
	if t.memoryPercent.set {
		problems = append(problems, check.Range("sidecar.autoscaling.memoryTargetPercent", t.memoryPercent.number, 1, 100)...)
		if t.values[metric].text != string(Memory) {
			problems = append(problems, metric.invalid(t.values[metric], "must be memory to go with memoryTargetPercent"))
		}
	}
	if name := t.values[metric]; name.text != "" && !t.values[class].set && classOf(name.text) == "" {
		problems = append(problems, metric.invalid(name, "must be concurrency, rps, cpu or memory; a custom metric needs the class too"))
	}
	if t.values.anySet(queueCPURequest, queueStorageLimit) && settings.knative.Before(1, 11) {
		problems = append(problems, field.Forbidden(settingPath("queue.resources"), "Knative "+settings.knative.String()+" ignores these annotations; use QueueConfigPatch"))
	}
	for k := istioCPURequest; t.guaranteed && k <= queueMemoryLimit; k += 2 {
		if t.values[k].number <= 0 {
			problems = append(problems, field.Required(k.path(value{}), "Guaranteed needs CPU and memory above zero"))
		}
	}
	return problems
}
