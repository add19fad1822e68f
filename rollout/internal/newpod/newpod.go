// Package newpod predicts a pod of the desired template: what controllers, webhooks and admission will make of it, and what it costs.
package newpod

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/listed"
)

// Source is what decides a new pod.
type Source struct {
	workload.Template
	Seen *listed.Objects
	// Cluster and Knative are the platforms' settings.
	Cluster    *predict.Cluster
	Knative    berth.Knative
	Kubernetes berth.Version
	// Cost is the host's own word for what a pod takes, or nil.
	Cost corev1.ResourceList
	// SizedByRuntime says that the ServingRuntime of a multi-node predictor was found.
	SizedByRuntime bool

	// Stored is the template in the live service, or nil.
	Stored *workload.Template
	// Neighbours are pods that show whether Istio injects its proxy here.
	Neighbours []*corev1.Pod
	// Running is nil if the cluster has made nothing of the template yet.
	Running *Running
}

// Running is a stored template, and what the cluster has made of it.
type Running struct {
	workload.Template
	// Made is the Knative Service or the Deployment that a controller has passed it on to, or nil.
	Made *object.Doc
	Pods []*corev1.Pod
}

// Pod is a pod of the desired template, as the controllers and admission will leave it.
type Pod struct {
	corev1.PodSpec
	podLevel *corev1.ResourceRequirements
	Cost     corev1.ResourceList
	// MinReplicas and MaxReplicas are the autoscaler's bounds.
	MinReplicas, MaxReplicas int
	// ConfinedUnseen says that the namespace's node selector has been added, though no pod shows that it is.
	ConfinedUnseen bool
	// runtimeMeta is what its ServingRuntime gives the pod, below the service's own.
	runtimeMeta metav1.ObjectMeta
	// mayRequestLess says that a later Kubernetes than the one counted gives the whole pod a smaller request.
	mayRequestLess bool

	source Source
	// sample is a running pod that showed what the cluster adds, or nil.
	sample *corev1.Pod
	// showsNodes says that it also showed what is added to the selector and the tolerations.
	showsNodes bool
	// unlearnt are the refusals that hold without what the sample showed.
	refusals, unlearnt []admit.Refusal
	// runtimeUnknown says that the model's container is a guess, and noRuntime that KServe will find none.
	runtimeUnknown, noRuntime bool
}

// Predict works out the new pod. Each layer is taken from the objects that decide it if those were read,
// and otherwise from what it did to the running template. Problems are recorded on the template's object.
func Predict(source Source) *Pod {
	p, rules := &Pod{source: source}, &source.Seen.Rules
	prediction, err := new(predict.Buffer).Predict(source.Cluster, p.workloadOf(source.Template, nil))
	if err != nil {
		source.Record(nil, err)
		return p
	}
	p.MinReplicas, p.MaxReplicas = prediction.Bounds()

	spec := asWritten(source.Template)
	hasServer := p.addRuntime(spec)
	p.PodSpec = *p.withSidecars(p.workloadOf(source.Template, spec), hasServer).DeepCopy()
	p.podLevel = source.PodLevel().DeepCopy()
	p.unlearnt = rules.Admit(p.FullSpec().DeepCopy())
	if source.Running != nil {
		p.learnFrom(source.Running)
	}
	p.requestPodLevel()
	p.refusals = p.confine()
	p.refusals = append(p.refusals, rules.Admit(p.FullSpec())...)

	p.Cost = source.Cost
	if p.Cost == nil {
		p.Cost = podcost.Plus(p.FullSpec().Cost(), p.claims(), 1)
	}
	return p
}

// requestPodLevel fills in the requests of a pod that has only limits of its own. Up to Kubernetes 1.36 that comes before
// a LimitRange's defaults, as in admission here. From 1.37 it comes after them, which the cluster's version or a running pod shows.
func (p *Pod) requestPodLevel() {
	if p.podLevel == nil {
		return
	}
	early, late := p.FullSpec().DeepCopy(), podcost.Spec{PodSpec: p.DeepCopy()}
	p.source.Seen.Rules.Admit(early)
	p.source.Seen.Rules.Admit(late)
	late.PodLevel = p.podLevel.DeepCopy()
	podcost.RequestPodLevel(late)
	if same(early.PodLevel, late.PodLevel) {
		return
	}
	var shown *corev1.ResourceRequirements
	if p.sample != nil {
		shown = p.source.Seen.Full(p.sample).PodLevel
	}
	switch version := p.source.Kubernetes; {
	case same(shown, early.PodLevel), version.Before(1, 37):
	case same(shown, late.PodLevel), version != berth.Version{}:
		p.podLevel = late.PodLevel
	default:
		p.mayRequestLess = true
	}
}

// FullSpec shares the pod's memory.
func (p *Pod) FullSpec() podcost.Spec { return podcost.Spec{PodSpec: &p.PodSpec, PodLevel: p.podLevel} }

// asWritten returns a copy of a template's pod, with the names and volumes that the webhooks give it.
func asWritten(t workload.Template) *corev1.PodSpec {
	spec := t.Made()
	completeForKServe(t, spec)
	unnamed := 0
	for i := range spec.Containers {
		container := &spec.Containers[i]
		switch {
		case container.Name != "":
		case len(spec.Containers) == 1:
			container.Name = "user-container"
		default:
			container.Name = "user-container-" + strconv.Itoa(unnamed)
			unnamed++
		}
	}
	return spec
}

// confine applies the namespace's node selector. Only a running pod shows whether the API server heeds it.
func (p *Pod) confine() []admit.Refusal {
	namespace := p.namespace()
	if namespace == nil {
		return nil
	}
	selector := admit.NodeSelectorOf(namespace)
	isIgnored := p.sample != nil && !labels.ValidatedSetSelector(selector).Matches(labels.Set(p.sample.Spec.NodeSelector))
	if len(selector) == 0 || isIgnored {
		return nil
	}
	p.ConfinedUnseen = p.sample == nil
	return admit.Confine(&p.PodSpec, selector, "the namespace")
}

func (p *Pod) namespace() *object.Doc {
	return p.source.Seen.Named(listed.Namespace, p.source.Seen.Namespace)
}
