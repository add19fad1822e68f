package predict

import (
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
)

// FromCluster marks a value that no workload or tuning set.
const FromCluster = "cluster"

// Cluster is a [berth.Cluster] in numbers, with the stock values where that says nothing.
type Cluster struct {
	// Values holds the defaults of annotations.
	Values         Values
	istio, Knative berth.Version

	// NoIstio and AllIstio say that the cluster is stated to inject no pod but those that ask, and every pod.
	NoIstio, AllIstio, nativeSidecars bool
	// ProxyOutlivesPod says that the cluster is stated to stop the proxy only after the pod's own containers. HasSleepAction says that a hook can sleep without a program.
	ProxyOutlivesPod, HasSleepAction bool
	// ProgressDeadline is Knative's, as it is written, or "". Timeout and MaxTimeout are its default and its limit for a request, in seconds.
	ProgressDeadline      string
	Timeout, MaxTimeout   float64
	AllowZeroInitialScale bool
	NoScaleToZero         bool
	modelGiven            bool

	concurrencyTarget, concurrencyUtilization, rpsTarget float64
	maxScaleLimit, hardConcurrency, HardConcurrencyLimit float64

	Model, storageInitializer, agent corev1.ResourceRequirements
}

// Stock is a stock cluster. It is never written to.
var Stock = stockSettings()

func stockSettings() *Cluster {
	requirements := func(cpuRequest, cpuLimit, memoryRequest, memoryLimit string) corev1.ResourceRequirements {
		return corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpuRequest), corev1.ResourceMemory: resource.MustParse(memoryRequest)},
			Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpuLimit), corev1.ResourceMemory: resource.MustParse(memoryLimit)},
		}
	}
	s := &Cluster{
		concurrencyTarget: 100, concurrencyUtilization: 0.7, rpsTarget: 200, HardConcurrencyLimit: 1000, nativeSidecars: true,
		HasSleepAction: true, Timeout: 300, MaxTimeout: 600,
		Model:              requirements("1", "1", "2Gi", "2Gi"),
		storageInitializer: requirements("100m", "1", "100Mi", "1Gi"),
		agent:              requirements("100m", "1", "100Mi", "1Gi"),
	}
	for k, text := range map[Key]string{
		IstioCPURequest: "100m", IstioCPULimit: "2", IstioMemoryRequest: "128Mi", IstioMemoryLimit: "1Gi",
		QueueCPURequest: "25m", BurstCapacity: "211", ClassKey: string(ClassKPA), MinScale: "0", MaxScale: "0",
	} {
		s.Values[k] = k.Parse(text, FromCluster)
	}
	return s
}

// Read makes the settings those of a cluster. They share memory with its resources. It allocates only to refuse.
func (s *Cluster) Read(cluster *berth.Cluster) field.ErrorList {
	*s = *Stock
	problems := s.readKnative(&cluster.Knative)
	problems = append(problems, s.readIstio(&cluster.Istio, cluster.Kubernetes)...)
	return append(problems, s.readKServe(&cluster.KServe)...)
}

func (s *Cluster) readKnative(knative *berth.Knative) field.ErrorList {
	s.Knative = knative.Version
	r := configReader{problems: check.Release("cluster.knative.version", s.Knative)}

	r.name, r.data = "autoscaler", knative.Autoscaler
	r.value(&s.Values, BurstCapacity, "target-burst-capacity")
	r.value(&s.Values, ClassKey, "pod-autoscaler-class")
	r.value(&s.Values, MinScale, "min-scale")
	r.value(&s.Values, MaxScale, "max-scale")
	r.number(&s.maxScaleLimit, "max-scale-limit", 0, math.MaxInt32)
	r.number(&s.concurrencyTarget, "container-concurrency-target-default", 0.01, math.MaxInt32)
	r.number(&s.rpsTarget, "requests-per-second-target-default", 0.01, math.MaxInt32)
	r.number(&s.concurrencyUtilization, "container-concurrency-target-percentage", 0.001, 100)
	if s.concurrencyUtilization > 1 { // Up to 1 it is a fraction here, unlike in the annotation.
		s.concurrencyUtilization /= 100
	}
	s.AllowZeroInitialScale = r.flag("allow-zero-initial-scale", false)
	s.NoScaleToZero = !r.flag("enable-scale-to-zero", true)

	r.name, r.data = "defaults", knative.Defaults
	r.number(&s.HardConcurrencyLimit, "container-concurrency-max-limit", 1, math.MaxInt32)
	r.number(&s.hardConcurrency, "container-concurrency", 0, s.HardConcurrencyLimit)

	if strings.EqualFold(knative.Features["queueproxy.resource-defaults"], "enabled") {
		s.Values[QueueCPULimit] = QueueCPULimit.Parse("1", FromCluster)
		s.Values[queueMemoryRequest] = queueMemoryRequest.Parse("400Mi", FromCluster)
		s.Values[QueueMemoryLimit] = QueueMemoryLimit.Parse("800Mi", FromCluster)
	}
	r.number(&s.Timeout, "revision-timeout-seconds", 0, math.MaxInt32)
	r.number(&s.MaxTimeout, "max-revision-timeout-seconds", 0, math.MaxInt32)
	s.ProgressDeadline = knative.Deployment["progress-deadline"]
	r.name, r.data = "deployment", knative.Deployment
	for i, names := range queueConfigKeys {
		r.value(&s.Values, QueueCPURequest+Key(i), names[1])
		r.value(&s.Values, QueueCPURequest+Key(i), names[0])
	}
	return r.problems
}

func (s *Cluster) readIstio(istio *berth.Istio, kubernetes berth.Version) field.ErrorList {
	s.istio = istio.Version
	s.NoIstio, s.AllIstio = !ptr.Deref(istio.Inject, true), ptr.Deref(istio.Inject, false)
	s.nativeSidecars = ptr.Deref(istio.NativeSidecars, !s.istio.Before(1, 27) && !kubernetes.Before(1, 33))
	s.ProxyOutlivesPod = s.nativeSidecars && (istio.NativeSidecars != nil || istio.Version != berth.Version{})
	s.HasSleepAction = !kubernetes.Before(1, 30)
	problems := check.Release("cluster.istio.version", s.istio)
	if istio.Resources == nil {
		return problems
	}
	clear(s.Values[:QueueCPURequest])
	for side, list := range [...]corev1.ResourceList{istio.Resources.Requests, istio.Resources.Limits} {
		for name, quantity := range list {
			path := func() *field.Path {
				return field.NewPath("cluster", "istio", "resources", sides[side]).Key(string(name))
			}
			at := slices.Index(ResourceNames[:2], name)
			if at < 0 {
				problems = append(problems, field.NotSupported(path(), string(name), ResourceNames[:2]))
				continue
			}
			k := Key(2*at + side)
			s.Values[k] = Value{Number: Milli(quantity), From: FromCluster, Set: true}
			if problem := k.check(s.Values[k], Paths{}); problem != nil {
				problems = append(problems, field.Invalid(path(), quantityValue(quantity).Text, problem.Detail))
			}
		}
	}
	slices.SortFunc(problems, func(a, b *field.Error) int { return strings.Compare(a.Field, b.Field) })
	return problems
}

var sides = [...]string{"requests", "limits"}

func (s *Cluster) readKServe(kserve *berth.KServe) (problems field.ErrorList) {
	take := func(into, given *corev1.ResourceRequirements, name string) {
		if given == nil {
			return
		}
		*into = *given
		if len(check.Resources(nil, given)) > 0 {
			problems = append(problems, check.Resources(field.NewPath("cluster", "kserve", name), given)...)
		}
	}
	s.modelGiven = kserve.ModelResources != nil
	take(&s.Model, kserve.ModelResources, "modelResources")
	take(&s.storageInitializer, kserve.StorageInitializerResources, "storageInitializerResources")
	take(&s.agent, kserve.AgentResources, "agentResources")
	return problems
}

// ClusterOf returns a cluster's settings in memory of their own, with the texts that a tuning may write.
func ClusterOf(cluster *berth.Cluster) (*Cluster, error) {
	if cluster.IsZero() {
		return Stock, nil
	}
	s := new(Cluster)
	if problems := s.Read(cluster); len(problems) > 0 {
		return nil, check.Error(problems...)
	}
	if mesh := cluster.Istio.Resources; mesh != nil {
		s.Values.SetResources("istio", IstioCPURequest, 2, *mesh) // Read has checked them.
		for k := range QueueCPURequest {
			s.Values[k].From = FromCluster
		}
	}
	for resources, given := range map[*corev1.ResourceRequirements]*corev1.ResourceRequirements{
		&s.Model: cluster.KServe.ModelResources, &s.storageInitializer: cluster.KServe.StorageInitializerResources, &s.agent: cluster.KServe.AgentResources,
	} {
		if given != nil {
			*resources = *given.DeepCopy()
		}
	}
	return s, nil
}

// configReader reads one of Knative's ConfigMaps.
type configReader struct {
	name     string
	data     map[string]string
	problems field.ErrorList
}

func (r *configReader) refuse(name, detail string) {
	r.problems = append(r.problems, field.Invalid(field.NewPath("cluster", "knative", r.name).Key(name), r.data[name], detail))
}

func (r *configReader) value(into *Values, k Key, name string) {
	text, ok := r.data[name]
	if !ok {
		return
	}
	into[k] = k.Parse(text, FromCluster)
	if problem := k.check(into[k], Paths{}); problem != nil {
		r.refuse(name, problem.Detail)
	}
}

func (r *configReader) number(into *float64, name string, low, high float64) {
	text, ok := r.data[name]
	if !ok {
		return
	}
	number, err := strconv.ParseFloat(text, 64)
	if err != nil {
		r.refuse(name, "must be a number")
		return
	}
	*into = number
	for _, problem := range check.Range(name, number, low, high) {
		r.refuse(name, problem.Detail)
	}
}

func (r *configReader) flag(name string, fallback bool) bool {
	text, ok := r.data[name]
	if !ok {
		return fallback
	}
	on, err := strconv.ParseBool(text)
	if err != nil {
		r.refuse(name, "must be true or false")
	}
	return on
}
