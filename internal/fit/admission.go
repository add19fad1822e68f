package fit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
)

// Admission is what a snapshot was told about the API server's changes to a pod. Its LimitRanges and Quotas are those of all namespaces.
type Admission struct {
	admit.Rules
	// NodeSelectors has those of the namespaces that have one.
	NodeSelectors map[string]labels.Set
	// ToleratesDevices says whether ExtendedResourceToleration is on. It is nil if that is unknown.
	ToleratesDevices *bool
}

// Admit returns the member as admission leaves it, which has the same template if nothing bears on it.
func (a *Admission) Admit(m Member, paths check.Paths) (Member, field.ErrorList) {
	rules := admit.Rules{PriorityClasses: a.PriorityClasses, RuntimeClasses: a.RuntimeClasses}
	for _, limits := range a.LimitRanges {
		if limits.Namespace == m.Pods.NamespaceOrDefault() {
			rules.LimitRanges = append(rules.LimitRanges, limits)
		}
	}
	for _, quota := range a.Quotas {
		if quota.Namespace == m.Pods.NamespaceOrDefault() {
			rules.Quotas = append(rules.Quotas, quota)
		}
	}
	devices := ptr.Deref(a.ToleratesDevices, false)
	hasRules := rules.LimitRanges != nil || rules.Quotas != nil || rules.PriorityClasses != nil
	hasRuntime := rules.RuntimeClasses != nil && m.Template.Spec.RuntimeClassName != nil
	ofNamespace := a.NodeSelectors[m.Pods.NamespaceOrDefault()]
	if !devices && !hasRules && !hasRuntime && ofNamespace == nil {
		return m, nil
	}
	admitted := Member{Pods: m.Pods, Template: m.Template.DeepCopy(), PodLevel: m.PodLevel.DeepCopy()}
	if ofNamespace != nil {
		// A pod that contradicts it can only run where the API server ignores it.
		_ = admit.Confine(&admitted.Template.Spec, ofNamespace, "the namespace")
	}
	problems := problemsOf(&admitted.Template.Spec, rules.Admit(admitted.Spec()), paths)
	if devices {
		TolerateDevices(&admitted.Template.Spec)
	}
	return admitted, problems
}

func problemsOf(spec *corev1.PodSpec, refusals []admit.Refusal, paths check.Paths) (problems field.ErrorList) {
	for _, refusal := range refusals {
		owner := paths.Spec()
		// A container may be without a name.
		if mayBeOfContainer := refusal.Container != "" || refusal.Field.IsAmount(); mayBeOfContainer {
			owner = cmp.Or(paths.ContainerNamed(spec, refusal.Container), owner)
		}
		problems = append(problems, field.Forbidden(refusal.Field.Below(owner), "the API server would create no pod: "+refusal.Why))
	}
	return problems
}

// TolerateDevices does to a pod what ExtendedResourceToleration admission does. It changes no list in place.
func TolerateDevices(spec *corev1.PodSpec) {
	for _, request := range podcost.Append(nil, podcost.Spec{PodSpec: spec}, podcost.Requests) {
		if admit.IsExtended(request.Name) {
			spec.Tolerations = append(slices.Clip(spec.Tolerations), corev1.Toleration{Key: string(request.Name), Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
		}
	}
}

// LacksRuntime reports whether a pod names a RuntimeClass that the snapshot was not given.
func (a *Admission) LacksRuntime(spec *corev1.PodSpec) bool {
	return spec.RuntimeClassName != nil && !slices.ContainsFunc(a.RuntimeClasses, func(class nodev1.RuntimeClass) bool { return class.Name == *spec.RuntimeClassName })
}

// MayGrow reports whether a LimitRange that the snapshot was not given could add to a pod's CPU or memory.
func (a *Admission) MayGrow(spec *corev1.PodSpec) bool {
	open := func(c corev1.Container) bool {
		lacks := func(name corev1.ResourceName) bool {
			_, requested := c.Resources.Requests[name]
			_, limited := c.Resources.Limits[name]
			return !requested && !limited
		}
		return lacks(corev1.ResourceCPU) || lacks(corev1.ResourceMemory)
	}
	return a.LimitRanges == nil && (slices.ContainsFunc(spec.Containers, open) || slices.ContainsFunc(spec.InitContainers, open))
}

// PriorityOf returns a pod's priority, or unknown for a class that admission has not resolved.
func PriorityOf(spec *corev1.PodSpec, unknown int32) int32 {
	if spec.Priority == nil && spec.PriorityClassName != "" {
		return unknown
	}
	return ptr.Deref(spec.Priority, 0)
}
