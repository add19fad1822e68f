package sidecar

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/predict"
)

// Predict works out what the pods of one role of a serving workload will really get. The role of an object's only template is empty.
// It is an error if the cluster would refuse the settings, or the pod that they yield.
func Predict(obj runtime.Object, role string, options berth.Options) (Prediction, error) {
	w, err := open(obj, options)
	if err != nil {
		return Prediction{}, err
	}
	cluster, err := predict.ClusterOf(&options.Cluster)
	if err != nil {
		return Prediction{}, err
	}
	t, found := w.Find(role, field.NewPath("role"))
	if !found {
		return Prediction{}, w.Err()
	}
	if t.HasNoPods() {
		t.Spec.Forbid("a ModelMesh predictor has no pods of its own")
	}
	prediction, err := new(predict.Buffer).Predict(cluster, predict.Read(t))
	t.Record(nil, err)
	return check.Built(Prediction{prediction}, w.Problems)
}

// Buffer is reusable memory for [Workload.PredictInto]. The zero value is ready. A
// Buffer serves one goroutine at a time, and must not be copied after use.
type Buffer struct {
	cluster  predict.Cluster
	workload predict.Workload
	memory   predict.Buffer
}

// Predict is the function [Predict] for a workload that is no object yet.
func (w *Workload) Predict(cluster berth.Cluster) (Prediction, error) {
	return w.PredictInto(nil, cluster)
}

// PredictInto is Predict without allocation, unless proxy.istio.io/config has
// other keys than concurrency. The result lives in the buffer, and is valid until
// that is used again. A nil buffer allocates.
func (w *Workload) PredictInto(buffer *Buffer, cluster berth.Cluster) (Prediction, error) {
	if err := w.check(); err != nil {
		return Prediction{}, err
	}
	if buffer == nil {
		buffer = new(Buffer)
	}
	if problems := buffer.cluster.Read(&cluster); len(problems) > 0 {
		return Prediction{}, check.Error(problems...)
	}
	buffer.workload = w.forPredicting()
	prediction, err := buffer.memory.Predict(&buffer.cluster, &buffer.workload)
	return Prediction{prediction}, err
}

// Prediction is what a workload's settings will really yield. It is immutable.
type Prediction struct {
	p predict.Prediction
}

// Resources is what one sidecar gets. A zero quantity is not set, unless a prediction found it written as zero.
type Resources struct {
	_                                              [0]func()
	CPURequest, CPULimit                           resource.Quantity
	MemoryRequest, MemoryLimit                     resource.Quantity
	EphemeralStorageRequest, EphemeralStorageLimit resource.Quantity
	zeros                                          [6]bool
}

func resourcesOf(r predict.Resources) Resources {
	q := &r.Quantities
	return Resources{CPURequest: q[0], CPULimit: q[1], MemoryRequest: q[2], MemoryLimit: q[3], EphemeralStorageRequest: q[4], EphemeralStorageLimit: q[5], zeros: r.Zeros}
}

// Requirements returns the resources as a container has them.
func (r Resources) Requirements() (requirements corev1.ResourceRequirements) {
	all := predict.Resources{Zeros: r.zeros, Quantities: [...]resource.Quantity{
		r.CPURequest, r.CPULimit, r.MemoryRequest, r.MemoryLimit, r.EphemeralStorageRequest, r.EphemeralStorageLimit,
	}}
	all.Fill(&requirements)
	return requirements
}

// IstioProxy returns istio-proxy's resources, and whether the pod has that container.
func (p Prediction) IstioProxy() (Resources, bool) {
	resources, has := p.p.IstioProxy()
	return resourcesOf(resources), has
}

// QueueProxy returns queue-proxy's resources, and whether the pod has that container.
func (p Prediction) QueueProxy() (Resources, bool) {
	resources, has := p.p.QueueProxy()
	return resourcesOf(resources), has
}

// Request returns the whole pod's request for one resource, as the scheduler counts it.
func (p Prediction) Request(name corev1.ResourceName) resource.Quantity {
	return podcost.QuantityOf(name, podcost.Find(p.p.Requests, name))
}

// Cost returns the whole pod's cost, in the form that package rollout takes.
func (p Prediction) Cost() corev1.ResourceList { return podcost.Cost(p.p.Requests, p.p.Limits) }

// QoS returns the pod's quality-of-service class.
func (p Prediction) QoS() corev1.PodQOSClass { return p.p.QoS }

// NotGuaranteed returns the names of the containers that keep the pod from Guaranteed.
func (p Prediction) NotGuaranteed() []string { return p.AppendNotGuaranteed(nil) }

// AppendNotGuaranteed is NotGuaranteed without allocation, if names has room.
func (p Prediction) AppendNotGuaranteed(names []string) []string {
	return append(names, p.p.Unequal...)
}

// EnvoyWorkers returns how many workers istio-proxy starts on a node with so many cores, or 0 if there is no proxy.
func (p Prediction) EnvoyWorkers(nodeCores int) int { return p.p.EnvoyWorkers(nodeCores) }

// Bounds returns the fewest and the most replicas in force. A most of 0 means no limit.
func (p Prediction) Bounds() (fewest, most int) { return p.p.Bounds() }

// Replicas returns the pods that a steady load settles at. The load is the sum over all pods, in
// the target's unit: requests in flight, requests a second, percent of one pod's request, or MiB.
func (p Prediction) Replicas(load float64) int { return p.p.Replicas(load) }

// ActivatorInPath reports whether requests go through the activator with so many ready pods under that load.
func (p Prediction) ActivatorInPath(readyPods int, load float64) bool {
	return p.p.ActivatorInPath(readyPods, load)
}
