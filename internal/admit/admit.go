// Package admit restates what the API server's admission does to a pod, and why it refuses one. It cannot
// be asked: a dry run fails under the very quota that a rollout is to make room in. The tests ask it.
package admit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// The kinds outside the core group that bear on a pod's admission.
var (
	PriorityClass         = object.Kind{APIVersion: "scheduling.k8s.io/v1", Name: "PriorityClass", GoPackage: "api/scheduling/v1"}
	RuntimeClass          = object.Kind{APIVersion: "node.k8s.io/v1", Name: "RuntimeClass", GoPackage: "api/node/v1"}
	ResourceClaim         = object.Kind{APIVersion: "resource.k8s.io/v1", Name: "ResourceClaim", GoPackage: "api/resource/v1"}
	ResourceClaimTemplate = object.Kind{APIVersion: ResourceClaim.APIVersion, Name: "ResourceClaimTemplate", GoPackage: ResourceClaim.GoPackage}
)

// Rules are the objects that admission goes by in one namespace. A nil list has not been read.
type Rules struct {
	Quotas          []corev1.ResourceQuota
	LimitRanges     []corev1.LimitRange
	PriorityClasses []schedulingv1.PriorityClass
	RuntimeClasses  []nodev1.RuntimeClass
}

// Refusal is one reason for which the API server would not create a pod.
type Refusal struct {
	// Container is empty if it is about the pod. Field is below the one or the other.
	Container string
	Field     Field
	Why       string
	// Demanded says that a quota misses a value, which a LimitRange could supply.
	Demanded bool
}

// Field is one of a pod's or a container's, or one of its amounts.
type Field struct {
	Name string
	// Resource is set for an amount.
	Resource corev1.ResourceName
}

const requests, limits = "resources.requests", "resources.limits"

func requestField(name corev1.ResourceName) Field { return Field{requests, name} }

func limitField(name corev1.ResourceName) Field { return Field{limits, name} }

// IsAmount reports whether the field is a request or a limit.
func (f Field) IsAmount() bool { return f.Name == requests || f.IsLimit() }

// IsLimit reports whether the field is a limit.
func (f Field) IsLimit() bool { return f.Name == limits }

// Below returns the field's path, given that of its pod or container.
func (f Field) Below(owner *field.Path) *field.Path {
	if f.IsAmount() {
		return owner.Child(f.Name).Key(string(f.Resource))
	}
	return owner.Child(f.Name)
}

func (f Field) String() string { return f.Below(nil).String() }

// Containers returns all of a pod's, the init containers last.
func Containers(spec *corev1.PodSpec) (all []*corev1.Container) {
	for _, list := range [...][]corev1.Container{spec.Containers, spec.InitContainers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

// Fill adds the entries that a list lacks.
func Fill(list *corev1.ResourceList, defaults corev1.ResourceList) {
	for name, quantity := range defaults {
		if _, given := (*list)[name]; !given {
			slab.Put(list, name, quantity)
		}
	}
}

// RequestLimits gives each limit that has no request one of the same size.
func RequestLimits(spec *corev1.PodSpec) {
	for _, c := range Containers(spec) {
		Fill(&c.Resources.Requests, c.Resources.Limits)
	}
}

// Admit changes the pod as admission does, and returns why it would be refused. Lack of quota is not among the reasons.
func (r *Rules) Admit(pod podcost.Spec) []Refusal {
	RequestLimits(pod.PodSpec)
	podcost.RequestPodLevel(pod)
	r.fillLimits(pod.PodSpec)
	ofClasses := slices.Concat(r.resolvePriority(pod.PodSpec), r.resolveRuntime(pod.PodSpec))
	return slices.Concat(ofClasses, CheckResources(pod.PodSpec), checkWithinLimits(pod), r.checkLimits(pod), r.checkDemands(pod))
}

func (r *Rules) resolvePriority(spec *corev1.PodSpec) (refusals []Refusal) {
	if r.PriorityClasses == nil {
		return nil
	}
	var chosen *schedulingv1.PriorityClass
	for i := range r.PriorityClasses {
		// Of several defaults the lowest holds.
		if class := &r.PriorityClasses[i]; class.Name == spec.PriorityClassName || spec.PriorityClassName == "" && class.GlobalDefault && (chosen == nil || class.Value < chosen.Value) {
			chosen = class
		}
	}
	if chosen == nil && spec.PriorityClassName != "" {
		return []Refusal{{Field: Field{Name: "priorityClassName"}, Why: "there is no PriorityClass " + spec.PriorityClassName}}
	}
	chosen = cmp.Or(chosen, &schedulingv1.PriorityClass{})
	policy := ptr.Deref(chosen.PreemptionPolicy, corev1.PreemptLowerPriority)
	if ptr.Deref(spec.Priority, chosen.Value) != chosen.Value {
		refusals = append(refusals, Refusal{Field: Field{Name: "priority"}, Why: fmt.Sprintf("only a PriorityClass may set it, and this pod gets %d", chosen.Value)})
	}
	if ptr.Deref(spec.PreemptionPolicy, policy) != policy {
		refusals = append(refusals, Refusal{Field: Field{Name: "preemptionPolicy"}, Why: "only a PriorityClass may set it, and this pod gets " + string(policy)})
	}
	spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = chosen.Name, ptr.To(chosen.Value), chosen.PreemptionPolicy
	return refusals
}

func (r *Rules) resolveRuntime(spec *corev1.PodSpec) []Refusal {
	name := ptr.Deref(spec.RuntimeClassName, "")
	if r.RuntimeClasses == nil || name == "" {
		return nil
	}
	at := slices.IndexFunc(r.RuntimeClasses, func(class nodev1.RuntimeClass) bool { return class.Name == name })
	if at < 0 {
		return []Refusal{{Field: Field{Name: "runtimeClassName"}, Why: "there is no RuntimeClass " + name}}
	}
	spec.Overhead = maps.Clone(ptr.Deref(r.RuntimeClasses[at].Overhead, nodev1.Overhead{}).PodFixed)
	scheduling := ptr.Deref(r.RuntimeClasses[at].Scheduling, nodev1.Scheduling{})
	spec.Tolerations = append(spec.Tolerations, scheduling.Tolerations...)
	return Confine(spec, scheduling.NodeSelector, "the RuntimeClass "+name)
}

// NodeSelectorOf returns the one that PodNodeSelector admission adds to a namespace's pods.
func NodeSelectorOf(namespace *object.Doc) labels.Set {
	text := namespace.Annotations().Key("scheduler.alpha.kubernetes.io/node-selector").Text()
	selector, err := labels.ConvertSelectorToLabelsMap(text)
	if err != nil {
		return nil // No pod is then created, and the wait says so.
	}
	return selector
}

// Confine adds another's node selector to the pod's.
func Confine(spec *corev1.PodSpec, selector labels.Set, whose string) []Refusal {
	if labels.Conflicts(spec.NodeSelector, selector) {
		return []Refusal{{Field: Field{Name: "nodeSelector"}, Why: "it contradicts " + selector.String() + " of " + whose}}
	}
	spec.NodeSelector = labels.Merge(spec.NodeSelector, selector)
	return nil
}

// ContainerNamed returns a container or an init container, or nil.
func ContainerNamed(spec *corev1.PodSpec, name string) *corev1.Container {
	for _, c := range Containers(spec) {
		if c.Name == name {
			return c
		}
	}
	return nil
}
