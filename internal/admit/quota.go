package admit

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/sorted"
)

// checkDemands finds the containers that lack a value which a quota counts. It demands only CPU and memory, and nothing of a pod with resources of its own.
func (r *Rules) checkDemands(spec podcost.Spec) (refusals []Refusal) {
	if spec.HasPodLevel() {
		return nil
	}
	for i := range r.Quotas {
		quota := &r.Quotas[i]
		for _, key := range sorted.Keys(quota.Spec.Hard) {
			text, isLimit := strings.CutPrefix(string(podcost.PlainName(key)), "limits.")
			name := corev1.ResourceName(text)
			if name != corev1.ResourceCPU && name != corev1.ResourceMemory || !InScope(quota, spec) {
				continue
			}
			for _, c := range Containers(spec.PodSpec) {
				list, field := c.Resources.Requests, requestField(name)
				if isLimit {
					list, field = c.Resources.Limits, limitField(name)
				}
				if _, given := list[name]; !given {
					refusals = append(refusals, Refusal{c.Name, field, "the ResourceQuota " + quota.Name + " counts " + string(key) + ", and so demands it of every container", true})
				}
			}
		}
	}
	return refusals
}

// InScope reports whether a quota counts a pod.
func InScope(quota *corev1.ResourceQuota, pod podcost.Spec) bool {
	var scopes []corev1.ScopedResourceSelectorRequirement
	for _, scope := range quota.Spec.Scopes {
		scopes = append(scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if quota.Spec.ScopeSelector != nil {
		scopes = append(scopes, quota.Spec.ScopeSelector.MatchExpressions...)
	}
	return !slices.ContainsFunc(scopes, func(scope corev1.ScopedResourceSelectorRequirement) bool { return !meetsScope(scope, pod) })
}

func meetsScope(scope corev1.ScopedResourceSelectorRequirement, pod podcost.Spec) bool {
	switch scope.ScopeName {
	case corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating:
		return (pod.ActiveDeadlineSeconds != nil) == (scope.ScopeName == corev1.ResourceQuotaScopeTerminating)
	case corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort:
		bare := pod.WithoutOverhead()
		amounts := podcost.Append(podcost.Append(nil, bare, podcost.Requests), bare, podcost.Limits)
		bestEffort := !slices.ContainsFunc(amounts, func(amount podcost.Amount) bool {
			return amount.Value > 0 && (amount.Name == corev1.ResourceCPU || amount.Name == corev1.ResourceMemory)
		})
		return bestEffort == (scope.ScopeName == corev1.ResourceQuotaScopeBestEffort)
	case corev1.ResourceQuotaScopePriorityClass:
		expression := metav1.LabelSelectorRequirement{Operator: metav1.LabelSelectorOperator(scope.Operator), Values: scope.Values}
		return check.Satisfies(&expression, pod.PriorityClassName, pod.PriorityClassName != "")
	case corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return pod.Affinity != nil && crossesNamespaces(pod.Affinity)
	}
	return false
}

func crossesNamespaces(affinity *corev1.Affinity) bool {
	var terms []corev1.PodAffinityTerm
	for _, lists := range []*corev1.PodAffinity{affinity.PodAffinity, (*corev1.PodAffinity)(affinity.PodAntiAffinity)} {
		if lists == nil {
			continue
		}
		terms = append(terms, lists.RequiredDuringSchedulingIgnoredDuringExecution...)
		for _, weighted := range lists.PreferredDuringSchedulingIgnoredDuringExecution {
			terms = append(terms, weighted.PodAffinityTerm)
		}
	}
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		return len(term.Namespaces) > 0 || term.NamespaceSelector != nil
	})
}

// CountsPods reports whether a quota charges pods under the key. It ignores a bare nvidia.com/gpu.
func CountsPods(key corev1.ResourceName) bool {
	name := string(key)
	return strings.HasPrefix(name, corev1.DefaultResourceRequestsPrefix) && key != corev1.ResourceRequestsStorage ||
		strings.HasPrefix(name, corev1.ResourceHugePagesPrefix) ||
		slices.Contains([]string{"pods", "count/pods", "cpu", "memory", "ephemeral-storage", "limits.cpu", "limits.memory", "limits.ephemeral-storage"}, name)
}
