package newpod

import (
	"cmp"
	"strings"

	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/predict"
)

// IsQueued reports whether a pod, or an object, has the labels by which Kueue takes it in.
func IsQueued(labels map[string]string) bool {
	return labels[kueue.QueueLabel] != "" || labels["kueue.x-k8s.io/managed"] == "true"
}

// Queue returns the name of the Kueue queue that the pods wait in, and whether there is one. A default queue may have no name here.
func (p *Pod) Queue() (name string, queued bool) {
	sources := []map[string]string{p.source.Labels(), p.source.Doc().Labels().Strings()}
	if p.sample != nil {
		sources = append(sources, p.sample.Labels)
	}
	for _, labels := range sources {
		name, queued = cmp.Or(name, labels[kueue.QueueLabel]), queued || IsQueued(labels)
	}
	return name, queued
}

// IsFirst reports whether no running pod has shown what the cluster adds to one.
func (p *Pod) IsFirst() bool { return p.sample == nil }

// Doubts returns what the template leaves open, whichever of its pods is counted.
func (p *Pod) Doubts() (doubts doubt.List) {
	doubts.Add(fit.DoubtsOf(&p.PodSpec)...)
	doubts.Add(fit.DoubtsOfFields(p.source.Spec.Value(), p.source.Kind.OwnFields)...)
	doubts.Add(p.source.Group.Doubts()...)
	if name, queued := p.Queue(); queued {
		doubts.Add(doubt.Doubt{
			Direction: doubt.Smaller, Cause: strings.TrimSpace("the pods wait in the Kueue queue "+name) + ", whose quota is not counted",
			Cure: "make sure that its ClusterQueue has quota for the new pods beside the old",
		})
	}
	return doubts
}

// Guesses returns what may make the pod another than it is predicted to be. One that has been made settles them.
func (p *Pod) Guesses() (doubts doubt.List) {
	add := func(holds bool, direction doubt.Direction, cause, cure string) {
		if holds {
			doubts.Add(doubt.Doubt{Direction: direction, Cause: cause, Cure: cure})
		}
	}
	const byFirstPod = "watch whether the first new pod gets a node"
	classIsKnown := p.source.Seen.Rules.RuntimeClasses != nil || p.sample != nil && same(p.RuntimeClassName, p.sample.Spec.RuntimeClassName)
	read := predict.Read(p.source.Template)
	mayGetClass := read.Has().KnativeDefaults && p.RuntimeClassName == nil && p.source.Knative.Deployment["runtime-class-name"] != ""

	add(p.runtimeUnknown && p.source.Cost == nil, doubt.Either, "the model's ServingRuntime was not read", "allow listing servingruntimes and clusterservingruntimes")
	add(p.RuntimeClassName != nil && !classIsKnown, doubt.Either, "the pods' RuntimeClass was not read", "allow listing runtimeclasses")
	add(p.mayRequestLess, doubt.Larger, "from Kubernetes 1.37 the pod requests what its LimitRange gives its containers, and not its own limit", "give the pod requests of its own, or state the cluster's version")
	add(p.IsFirst() && mayGetClass, doubt.Either, "Knative may give the pods a RuntimeClass", byFirstPod)
	add(p.IsFirst() && read.KServe.StorageInitializer, doubt.Smaller, "KServe may bring the model by a LocalModelCache or a ClusterStorageContainer, which are not read", byFirstPod)
	return doubts
}
