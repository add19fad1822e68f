package newpod

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// learnFrom adds what the cluster added to a running pod, on top of the template that it was made from.
func (p *Pod) learnFrom(running *Running) {
	sample := p.sampleOf(running)
	if sample == nil {
		return
	}
	p.sample = sample
	rules := &p.source.Seen.Rules
	if rules.LimitRanges != nil {
		admit.WithoutDefaults(sample)
	}
	// The controller holds each worker to the domain of its own leader.
	if group := p.source.Group; group != nil {
		delete(sample.Spec.NodeSelector, running.Doc().Annotations().Key(group.ExclusiveAnnotation).Text())
	}
	before, hasServer := p.originOf(sample, running)
	written, after := p.PodSpec, sample.Spec
	// What another RuntimeClass has added cannot be told from the rest.
	p.showsNodes = after.RuntimeClassName == nil || same(before.Template.Spec.RuntimeClassName, p.RuntimeClassName)
	if !p.showsNodes {
		after.NodeSelector, after.Tolerations = before.Template.Spec.NodeSelector, before.Template.Spec.Tolerations
	}
	// Kueue chooses the nodes anew for each pod.
	if IsQueued(sample.Labels) {
		after.NodeSelector = before.Template.Spec.NodeSelector
	}
	after.Volumes = slices.DeleteFunc(slices.Clone(after.Volumes), func(v corev1.Volume) bool { return p.isNotAddedAgain(&v, running) })
	inherit(&p.PodSpec, p.withSidecars(before, hasServer), &after)
	if rules.PriorityClasses != nil {
		p.PriorityClassName, p.Priority, p.PreemptionPolicy = written.PriorityClassName, written.Priority, written.PreemptionPolicy
	}
}

// isNotAddedAgain reports whether a running pod's volume is its very own, or has a model that the new pod does not load.
func (p *Pod) isNotAddedAgain(v *corev1.Volume, running *Running) bool {
	isOwn := slices.ContainsFunc(running.ClaimTemplates(), func(template corev1.PersistentVolumeClaim) bool { return template.Name == v.Name })
	if !strings.HasPrefix(v.Name, workload.ModelVolume) {
		return isOwn
	}
	isOfStoredTemplate := p.sample.Annotations[record.Goal] == running.Stamp()
	return len(p.source.AddedVolumes()) > 0 || !isOfStoredTemplate || !slices.Equal(running.ModelURIs(), p.source.ModelURIs())
}

// sampleOf returns a copy of a pod, if it can of the running template itself, or nil.
func (p *Pod) sampleOf(running *Running) *corev1.Pod {
	pods := slices.DeleteFunc(slices.Clone(running.Pods), func(pod *corev1.Pod) bool { return !p.source.Makes(pod.Labels) })
	if len(pods) == 0 {
		return nil
	}
	// After an update without a stamp, the youngest is of the live template.
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	latest := running.Stamp()
	if running.Made != nil {
		latest = cmp.Or(running.Made.Field("status", "latestCreatedRevisionName").Text(), latest)
	}
	at := slices.IndexFunc(pods, func(pod *corev1.Pod) bool {
		return cmp.Or(pod.Labels[workload.RevisionLabel], pod.Annotations[record.Goal]) == latest
	})
	return pods[max(at, 0)].DeepCopy()
}

// originOf returns the template from which a pod was made, as nearly as that is known, and whether it has the runtime's server.
func (p *Pod) originOf(sample *corev1.Pod, running *Running) (origin *predict.Workload, hasServer bool) {
	origin = p.workloadOf(running.Template, asWritten(running.Template))
	spec, stamp := &origin.Template.Spec, sample.Annotations[record.Goal]
	revision := p.source.Seen.Named(workload.Revision, sample.Labels[workload.RevisionLabel])
	switch {
	case revision != nil && revision.Field("spec").Exists():
		*spec = object.PodSpec(revision.Field("spec"))
		origin.Template.Annotations = revision.Annotations().Strings()
	case isDeploymentOf(running.Made, stamp):
		*spec = object.PodSpec(workload.TemplateOf(running.Made).Spec)
	case stamp != running.Stamp():
		// Its own template is gone, so it shows only which containers are injected.
		*spec = sample.Spec
		spec.Containers = slices.DeleteFunc(slices.Clone(spec.Containers), func(own corev1.Container) bool {
			return admit.ContainerNamed(&p.PodSpec, own.Name) == nil
		})
		spec.InitContainers, spec.Tolerations, spec.NodeSelector = nil, nil, nil
	default:
		return origin, false
	}
	return origin, true
}

func isDeploymentOf(made *object.Doc, stamp string) bool {
	if made == nil || made.Kind != workload.Deployment.Kind {
		return false
	}
	t := workload.TemplateOf(made)
	return t.Stamp() == stamp && t.Spec.Exists()
}

// ChangesShape reports whether the new pods may take other room than the old ones give back.
func (p *Pod) ChangesShape() bool {
	if p.sample == nil {
		return false
	}
	old := p.source.Seen.Full(p.sample).FullSpec()
	return !same(podcost.List(old, podcost.Requests), podcost.List(p.FullSpec(), podcost.Requests)) || !same(old.NodeSelector, p.NodeSelector)
}

// KnowsPriority reports whether a spec without a priority is known to get none.
func (p *Pod) KnowsPriority(spec *corev1.PodSpec) bool {
	return spec.Priority != nil || spec.PriorityClassName == "" && p.sample != nil
}

// ShowsTolerationsFor reports whether a running pod has shown what is tolerated by one that asks for a resource.
func (p *Pod) ShowsTolerationsFor(name corev1.ResourceName) bool {
	if !p.showsNodes {
		return false
	}
	_, asks := podcost.List(p.source.Seen.Full(p.sample).FullSpec(), podcost.Requests)[name]
	return asks
}

// ForNodes returns the spec to ask the nodes about.
func (p *Pod) ForNodes() podcost.Spec {
	spec := podcost.Spec{PodSpec: ptr.To(p.PodSpec), PodLevel: p.podLevel}
	if p.source.Cost != nil {
		whole := corev1.Container{Resources: corev1.ResourceRequirements{Requests: requestsIn(p.source.Cost)}}
		for _, container := range spec.Containers {
			whole.Ports = append(whole.Ports, container.Ports...)
		}
		spec.Containers = []corev1.Container{whole}
		spec.InitContainers, spec.Overhead, spec.PodLevel = nil, nil, nil
	}
	return spec
}

// requestsIn returns the part of a cost that a node must have.
func requestsIn(cost corev1.ResourceList) corev1.ResourceList {
	requests := corev1.ResourceList{}
	for key, amount := range cost {
		name := podcost.PlainName(key)
		if name != corev1.ResourcePods && !strings.HasPrefix(string(name), "limits.") && !podcost.IsOfClaims(name) {
			requests[name] = amount
		}
	}
	return requests
}

// AddAdmitted gives the spec of another template what the cluster adds to this pod's selector, tolerations and priority.
func (p *Pod) AddAdmitted(spec *corev1.PodSpec) {
	added, own := maps.Clone(p.NodeSelector), p.source.Pod().Spec.NodeSelector
	maps.DeleteFunc(added, func(key, _ string) bool { return own[key] != "" })
	inherit(spec, &corev1.PodSpec{}, &corev1.PodSpec{NodeSelector: added, Tolerations: p.Tolerations, Priority: p.Priority})
}
