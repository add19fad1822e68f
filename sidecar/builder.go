package sidecar

import (
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// Activator says when Knative's activator is in the path of requests.
type Activator string

const (
	// ActivatorOnlyAtZero takes the activator out as soon as a pod is ready.
	ActivatorOnlyAtZero Activator = "onlyAtZero"
	// ActivatorAlways keeps it in, to buffer and balance requests.
	ActivatorAlways Activator = "always"
)

// Class is a kind of Knative autoscaler.
type Class string

// Knative's own classes.
const (
	ClassKPA Class = "kpa.autoscaling.knative.dev"
	ClassHPA Class = "hpa.autoscaling.knative.dev"
)

// Metric is what an autoscaler measures. Under HPA, given explicitly, it may also be a custom metric's name.
type Metric string

// The metrics. A target is in requests for the first two, in percent of the
// request for CPU, and in MiB for memory.
const (
	MetricConcurrency Metric = "concurrency"
	MetricRPS         Metric = "rps"
	MetricCPU         Metric = "cpu"
	MetricMemory      Metric = "memory"
)

// TuningBuilder collects the settings of a Tuning. Each method replaces its earlier
// value, and what is not set is left as the workload has it.
type TuningBuilder struct {
	t Tuning
	// problems are those of what it started from. The others go when their setting is replaced.
	problems, istioProblems, queueProblems, activatorProblems field.ErrorList
}

// NewTuning starts with no settings, on a cluster with upstream's defaults.
func NewTuning() TuningBuilder { return TuningBuilder{} }

// Cluster sets the cluster's own settings, which fill gaps and set limits.
func (b TuningBuilder) Cluster(cluster Cluster) TuningBuilder {
	b.t.cluster = cluster
	return b
}

// OldSpellings writes camelCase keys such as minScale, for hosts whose objects have them today.
func (b TuningBuilder) OldSpellings() TuningBuilder {
	for k := range b.t.oldSpellings {
		b.t.oldSpellings[k] = true
	}
	return b
}

// IstioResources sets istio-proxy's CPU and memory. One annotation turns off all
// of Istio's defaults, so all four are always written: a missing one keeps the
// workload's value, or gets the mesh's default. A limit of zero leaves that limit out.
func (b TuningBuilder) IstioResources(resources corev1.ResourceRequirements) TuningBuilder {
	b.istioProblems = b.t.values.setResources("istio", istioCPURequest, 2, resources)
	return b
}

// IstioConcurrency sets the number of Envoy workers. It must be positive, since 0
// means a different thing in each release of Istio.
func (b TuningBuilder) IstioConcurrency(workers int) TuningBuilder {
	b.t.workers, b.t.workersFollowLimit = numberValue(float64(workers)), false
	return b
}

// IstioConcurrencyFollowsLimit gives Envoy a worker for each CPU of its limit, written as a number.
func (b TuningBuilder) IstioConcurrencyFollowsLimit() TuningBuilder {
	b.t.workers, b.t.workersFollowLimit = value{}, true
	return b
}

// QueueResources sets queue-proxy's CPU, memory and ephemeral storage. A limit of zero
// leaves that limit out. It needs Knative 1.11; [Cluster.QueueConfigPatch] serves older clusters.
func (b TuningBuilder) QueueResources(resources corev1.ResourceRequirements) TuningBuilder {
	b.queueProblems = b.t.values.setResources("queue", queueCPURequest, 3, resources)
	return b
}

// QueuePercentage sizes queue-proxy as a percentage of the model's container.
// Knative deprecates this, and clamps the result to at most 500m and 500Mi.
func (b TuningBuilder) QueuePercentage(percent float64) TuningBuilder {
	return b.set(queuePercentage, numberValue(percent))
}

// Guaranteed sets requests equal to limits on both sidecars. Each list needs CPU
// and memory. Apply reports any other container that keeps the pod Burstable.
func (b TuningBuilder) Guaranteed(istio, queue corev1.ResourceList) TuningBuilder {
	b.t.guaranteed = true
	return b.IstioResources(corev1.ResourceRequirements{Requests: istio, Limits: istio}).
		QueueResources(corev1.ResourceRequirements{Requests: queue, Limits: queue})
}

// Activator sets when the activator is in the path. It replaces BurstCapacity.
func (b TuningBuilder) Activator(when Activator) TuningBuilder {
	switch when {
	case ActivatorOnlyAtZero:
		return b.BurstCapacity(0)
	case ActivatorAlways:
		return b.BurstCapacity(-1)
	}
	b.activatorProblems = field.ErrorList{field.NotSupported(settingPath("activator"), string(when), []Activator{ActivatorOnlyAtZero, ActivatorAlways})}
	return b
}

// BurstCapacity keeps the activator in the path until the pods have room for so
// many more requests. It replaces Activator.
func (b TuningBuilder) BurstCapacity(requests float64) TuningBuilder {
	b.activatorProblems = nil
	return b.set(burstCapacity, numberValue(requests))
}

// Class sets the autoscaler. Without it the class follows the metric.
func (b TuningBuilder) Class(name Class) TuningBuilder { return b.set(class, textValue(string(name))) }

// Metric sets what the autoscaler measures.
func (b TuningBuilder) Metric(name Metric) TuningBuilder {
	return b.set(metric, textValue(string(name)))
}

// Target sets the metric's value for one pod. Under KPA a pod is added at the
// utilisation, by default 70%, of this. Without Metric it is meant for the class's
// default, and is not written under a metric in another unit. It replaces MemoryTargetPercent.
func (b TuningBuilder) Target(perPod float64) TuningBuilder {
	b.t.memoryPercent = value{}
	return b.set(target, numberValue(perPod))
}

// MemoryTargetPercent scales on memory, at this percent of the model container's
// request. It replaces Metric and Target.
func (b TuningBuilder) MemoryTargetPercent(percent float64) TuningBuilder {
	b.t.memoryPercent = numberValue(percent)
	return b.Metric(MetricMemory).set(target, value{})
}

// Utilization sets the percent of the target at which KPA adds a pod.
func (b TuningBuilder) Utilization(percent float64) TuningBuilder {
	return b.set(utilization, numberValue(percent))
}

// HardConcurrency sets how many requests a pod is given at once, with 0 for no
// limit. It is the field containerConcurrency, and no annotation.
func (b TuningBuilder) HardConcurrency(requests int) TuningBuilder {
	b.t.hardConcurrency = numberValue(float64(requests))
	return b
}

// MinScale sets the fewest replicas.
func (b TuningBuilder) MinScale(replicas int) TuningBuilder {
	return b.set(minScale, numberValue(float64(replicas)))
}

// MaxScale sets the most replicas, with 0 for no limit.
func (b TuningBuilder) MaxScale(replicas int) TuningBuilder {
	return b.set(maxScale, numberValue(float64(replicas)))
}

// InitialScale sets the replicas that a new revision needs to become ready.
func (b TuningBuilder) InitialScale(replicas int) TuningBuilder {
	return b.set(initialScale, numberValue(float64(replicas)))
}

// ActivationScale sets the fewest replicas under any load at all.
func (b TuningBuilder) ActivationScale(replicas int) TuningBuilder {
	return b.set(activationScale, numberValue(float64(replicas)))
}

// Window sets the time over which the metric is averaged.
func (b TuningBuilder) Window(d time.Duration) TuningBuilder { return b.set(window, durationValue(d)) }

// PanicWindow sets the short window, as a percent of Window.
func (b TuningBuilder) PanicWindow(percent float64) TuningBuilder {
	return b.set(panicWindow, numberValue(percent))
}

// PanicThreshold sets the load, as a percent of what the ready pods are meant to
// take, at which the short window takes over.
func (b TuningBuilder) PanicThreshold(percent float64) TuningBuilder {
	return b.set(panicThreshold, numberValue(percent))
}

// ScaleDownDelay sets how long the load must stay low before any pod goes.
func (b TuningBuilder) ScaleDownDelay(d time.Duration) TuningBuilder {
	return b.set(scaleDownDelay, durationValue(d))
}

// Retention sets how long the last pod stays once the service is idle.
func (b TuningBuilder) Retention(d time.Duration) TuningBuilder {
	return b.set(retention, durationValue(d))
}

func (b TuningBuilder) set(k key, v value) TuningBuilder {
	b.t.values[k], b.t.ownText[k] = v, false
	return b
}

func (b TuningBuilder) fail(problems ...*field.Error) TuningBuilder {
	b.problems = append(slices.Clip(b.problems), problems...)
	return b
}

// Build checks the settings by Knative's, Istio's and the cluster's limits.
func (b TuningBuilder) Build() (Tuning, error) {
	t := b.t
	settings := t.cluster.settings()
	problems := slices.Concat(b.problems, b.istioProblems, b.queueProblems, b.activatorProblems, t.values.checkEach(), t.checkExtras(settings))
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
		if t.values[metric].text != string(MetricMemory) {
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
