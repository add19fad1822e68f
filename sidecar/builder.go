package sidecar

import (
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/predict"
)

// Activator says when Knative's activator is in the path of requests.
type Activator string

const (
	// ActivatorOnlyAtZero takes the activator out as soon as a pod is ready.
	ActivatorOnlyAtZero Activator = "onlyAtZero"
	// ActivatorAlways keeps it in, to buffer and balance requests.
	ActivatorAlways Activator = "always"
)

// TuningBuilder collects the settings of a Tuning. Each method replaces its earlier
// value, and what is not set is left as the workload has it.
type TuningBuilder struct {
	t Tuning
	// problems are those of what it started from. The others go when their setting is replaced.
	problems, istioProblems, queueProblems, activatorProblems field.ErrorList
}

// NewTuning starts with no settings.
func NewTuning() TuningBuilder { return TuningBuilder{} }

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
	b.istioProblems = b.t.values.SetResources("istio", predict.IstioCPURequest, 2, resources)
	return b
}

// IstioConcurrency sets the number of Envoy workers. It must be positive, since 0
// means a different thing in each release of Istio.
func (b TuningBuilder) IstioConcurrency(workers int) TuningBuilder {
	b.t.workers, b.t.workersFollowLimit = predict.NumberValue(float64(workers)), false
	return b
}

// IstioConcurrencyFollowsLimit gives Envoy a worker for each CPU of its limit, written as a number.
func (b TuningBuilder) IstioConcurrencyFollowsLimit() TuningBuilder {
	b.t.workers, b.t.workersFollowLimit = predict.Value{}, true
	return b
}

// QueueResources sets queue-proxy's CPU, memory and ephemeral storage. A limit of zero
// leaves that limit out. It needs Knative 1.11.
func (b TuningBuilder) QueueResources(resources corev1.ResourceRequirements) TuningBuilder {
	b.queueProblems = b.t.values.SetResources("queue", predict.QueueCPURequest, 3, resources)
	return b
}

// QueuePercentage sizes queue-proxy as a percentage of the model's container.
// Knative deprecates this, and clamps the result to at most 500m and 500Mi.
func (b TuningBuilder) QueuePercentage(percent float64) TuningBuilder {
	return b.set(predict.QueuePercentage, predict.NumberValue(percent))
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
	b.activatorProblems = field.ErrorList{field.NotSupported(predict.SettingPath("activator"), string(when), []Activator{ActivatorOnlyAtZero, ActivatorAlways})}
	return b
}

// BurstCapacity keeps the activator in the path until the pods have room for so
// many more requests. It replaces Activator.
func (b TuningBuilder) BurstCapacity(requests float64) TuningBuilder {
	b.activatorProblems = nil
	return b.set(predict.BurstCapacity, predict.NumberValue(requests))
}

// Class sets the autoscaler. Without it the class follows the metric.
func (b TuningBuilder) Class(name Class) TuningBuilder {
	return b.set(predict.ClassKey, predict.TextValue(string(name)))
}

// Metric sets what the autoscaler measures.
func (b TuningBuilder) Metric(name Metric) TuningBuilder {
	return b.set(predict.MetricKey, predict.TextValue(string(name)))
}

// Target sets the metric's value for one pod. Under KPA a pod is added at the
// utilisation, by default 70%, of this. Without Metric it is meant for the class's
// default, and is not written under a metric in another unit. It replaces MemoryTargetPercent.
func (b TuningBuilder) Target(perPod float64) TuningBuilder {
	b.t.memoryPercent = predict.Value{}
	return b.set(predict.Target, predict.NumberValue(perPod))
}

// MemoryTargetPercent scales on memory, at this percent of the model container's
// request. It replaces Metric and Target.
func (b TuningBuilder) MemoryTargetPercent(percent float64) TuningBuilder {
	b.t.memoryPercent = predict.NumberValue(percent)
	return b.Metric(MetricMemory).set(predict.Target, predict.Value{})
}

// Utilization sets the percent of the target at which KPA adds a pod.
func (b TuningBuilder) Utilization(percent float64) TuningBuilder {
	return b.set(predict.Utilization, predict.NumberValue(percent))
}

// HardConcurrency sets how many requests a pod is given at once, with 0 for no
// limit. It is the field containerConcurrency, and no annotation.
func (b TuningBuilder) HardConcurrency(requests int) TuningBuilder {
	b.t.hardConcurrency = predict.NumberValue(float64(requests))
	return b
}

// MinScale sets the fewest replicas.
func (b TuningBuilder) MinScale(replicas int) TuningBuilder {
	return b.set(predict.MinScale, predict.NumberValue(float64(replicas)))
}

// MaxScale sets the most replicas, with 0 for no limit.
func (b TuningBuilder) MaxScale(replicas int) TuningBuilder {
	return b.set(predict.MaxScale, predict.NumberValue(float64(replicas)))
}

// InitialScale sets the replicas that a new revision needs to become ready.
func (b TuningBuilder) InitialScale(replicas int) TuningBuilder {
	return b.set(predict.InitialScale, predict.NumberValue(float64(replicas)))
}

// ActivationScale sets the fewest replicas under any load at all.
func (b TuningBuilder) ActivationScale(replicas int) TuningBuilder {
	return b.set(predict.ActivationScale, predict.NumberValue(float64(replicas)))
}

// Window sets the time over which the metric is averaged.
func (b TuningBuilder) Window(d time.Duration) TuningBuilder {
	return b.set(predict.Window, predict.DurationValue(d))
}

// PanicWindow sets the short window, as a percent of Window.
func (b TuningBuilder) PanicWindow(percent float64) TuningBuilder {
	return b.set(predict.PanicWindow, predict.NumberValue(percent))
}

// PanicThreshold sets the load, as a percent of what the ready pods are meant to
// take, at which the short window takes over.
func (b TuningBuilder) PanicThreshold(percent float64) TuningBuilder {
	return b.set(predict.PanicThreshold, predict.NumberValue(percent))
}

// ScaleDownDelay sets how long the load must stay low before any pod goes.
func (b TuningBuilder) ScaleDownDelay(d time.Duration) TuningBuilder {
	return b.set(predict.ScaleDownDelay, predict.DurationValue(d))
}

// Retention sets how long the last pod stays once the service is idle.
func (b TuningBuilder) Retention(d time.Duration) TuningBuilder {
	return b.set(predict.Retention, predict.DurationValue(d))
}

func (b TuningBuilder) set(k predict.Key, v predict.Value) TuningBuilder {
	b.t.values[k] = v
	return b
}

func (b TuningBuilder) fail(problems ...*field.Error) TuningBuilder {
	b.problems = append(slices.Clip(b.problems), problems...)
	return b
}

// Build checks the settings by the rules that hold on every cluster. [Tuning.On] checks them against one.
func (b TuningBuilder) Build() (Tuning, error) {
	t := b.t
	problems := slices.Concat(b.problems, b.istioProblems, b.queueProblems, b.activatorProblems, t.values.CheckEach(predict.Paths{}), t.checkExtras())
	if len(problems) == 0 {
		lenient := *predict.Stock
		lenient.AllowZeroInitialScale = true
		// What the workload adds is checked by Apply.
		problems = slices.Concat(t.values.CheckScaling(&lenient, t.classFor(t.values[predict.MetricKey], predict.Value{}), predict.Paths{}), t.values.CheckPairs(predict.IstioCPURequest, predict.QueueStorageLimit, predict.Paths{}))
	}
	if len(problems) > 0 {
		return Tuning{}, check.Error(problems...)
	}
	t.prepareProxyConfig()
	return t, nil
}

func (t *Tuning) checkExtras() field.ErrorList {
	var problems field.ErrorList
	if t.workers.Set && (t.workers.Number < 1 || t.workers.Number > predict.MaxWorkers) {
		problems = append(problems, field.Invalid(predict.SettingPath("istio.concurrency"), t.workers.Text,
			"must be from 1 to 1024; from Istio 1.18, 0 starts a worker for every core of the node, so give a number or follow the limit"))
	}
	if t.drain < 0 || t.drain > longestDrain {
		problems = append(problems, field.Invalid(predict.SettingPath("drain"), t.drain.String(), "must be from 0 to 24h"))
	}
	if t.hardConcurrency.Set {
		problems = append(problems, check.Range("sidecar.autoscaling.hardConcurrency", t.hardConcurrency.Number, 0, math.MaxInt32)...)
	}
	if t.memoryPercent.Set {
		problems = append(problems, check.Range("sidecar.autoscaling.memoryTargetPercent", t.memoryPercent.Number, 1, 100)...)
		if t.values[predict.MetricKey].Text != string(predict.MetricMemory) {
			problems = append(problems, predict.Paths{}.Invalid(predict.MetricKey, t.values[predict.MetricKey], "must be memory to go with memoryTargetPercent"))
		}
	}
	if name := t.values[predict.MetricKey]; name.Text != "" && !t.values[predict.ClassKey].Set && predict.ClassOf(name.Text) == "" {
		problems = append(problems, predict.Paths{}.Invalid(predict.MetricKey, name, "must be concurrency, rps, cpu or memory; a custom metric needs the class too"))
	}
	for k := predict.IstioCPURequest; t.guaranteed && k <= predict.QueueMemoryLimit; k += 2 {
		if t.values[k].Number <= 0 {
			problems = append(problems, field.Required(k.SettingPath(), "Guaranteed needs CPU and memory above zero"))
		}
	}
	return problems
}
