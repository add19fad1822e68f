package check

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// NodeTerms returns the terms of a required node affinity.
func NodeTerms(affinity *corev1.Affinity) []corev1.NodeSelectorTerm {
	if affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nil
	}
	return affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
}

const required, preferred = "requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution"

// RequiredNodeAffinity returns what the API server refuses in a pod's. It allocates only to refuse.
func RequiredNodeAffinity(affinity *corev1.Affinity, paths Paths) (problems field.ErrorList) {
	for i, term := range NodeTerms(affinity) {
		problems = append(problems, nodeTerm(&term, func() *field.Path {
			return paths.Spec("affinity", "nodeAffinity", required, "nodeSelectorTerms").Index(i)
		})...)
	}
	return problems
}

func nodeTerm(term *corev1.NodeSelectorTerm, path func() *field.Path) (problems field.ErrorList) {
	for i, e := range term.MatchExpressions {
		if !isWellFormed(e) {
			problems = append(problems, field.Invalid(path().Child("matchExpressions").Index(i), string(e.Operator),
				"In and NotIn need values, Exists and DoesNotExist none, and Gt and Lt one whole number"))
		}
		if !isLabelKey(e.Key) {
			problems = append(problems, LabelKey(path().Child("matchExpressions").Index(i).Child("key"), e.Key)...)
		}
	}
	for i, e := range term.MatchFields {
		comparesName := e.Operator == corev1.NodeSelectorOpIn || e.Operator == corev1.NodeSelectorOpNotIn
		if e.Key != "metadata.name" || len(e.Values) != 1 || !comparesName {
			problems = append(problems, field.Invalid(path().Child("matchFields").Index(i), e.Key, "must be metadata.name, In or NotIn one value"))
		}
	}
	return problems
}

func isWellFormed(e corev1.NodeSelectorRequirement) bool {
	switch e.Operator {
	case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn:
		return len(e.Values) > 0
	case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
		return len(e.Values) == 0
	case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
		if len(e.Values) == 1 {
			_, err := strconv.ParseInt(e.Values[0], 10, 64)
			return err == nil
		}
	}
	return false
}

// Affinity returns what the API server refuses in all of a pod's affinity. A custom resource is stored without that check.
func Affinity(affinity *corev1.Affinity, paths Paths) field.ErrorList {
	if affinity == nil {
		return nil
	}
	problems := RequiredNodeAffinity(affinity, paths)
	if nodes := affinity.NodeAffinity; nodes != nil {
		if nodes.RequiredDuringSchedulingIgnoredDuringExecution != nil && len(NodeTerms(affinity)) == 0 {
			problems = append(problems, field.Required(paths.Spec("affinity", "nodeAffinity", required, "nodeSelectorTerms"), "must have at least one term"))
		}
		for i, term := range nodes.PreferredDuringSchedulingIgnoredDuringExecution {
			path := paths.Spec("affinity", "nodeAffinity", preferred).Index(i)
			problems = append(problems, weight(path, term.Weight)...)
			problems = append(problems, nodeTerm(&term.Preference, func() *field.Path { return path.Child("preference") })...)
		}
	}
	if pods := affinity.PodAffinity; pods != nil {
		problems = append(problems, podTerms(paths.Spec("affinity", "podAffinity"), pods.RequiredDuringSchedulingIgnoredDuringExecution, pods.PreferredDuringSchedulingIgnoredDuringExecution)...)
	}
	if pods := affinity.PodAntiAffinity; pods != nil {
		problems = append(problems, podTerms(paths.Spec("affinity", "podAntiAffinity"), pods.RequiredDuringSchedulingIgnoredDuringExecution, pods.PreferredDuringSchedulingIgnoredDuringExecution)...)
	}
	return problems
}

func weight(term *field.Path, weight int32) field.ErrorList {
	return Range(term.Child("weight").String(), weight, 1, 100)
}

func podTerms(list *field.Path, hard []corev1.PodAffinityTerm, soft []corev1.WeightedPodAffinityTerm) (problems field.ErrorList) {
	for i := range hard {
		problems = append(problems, podTerm(list.Child(required).Index(i), &hard[i])...)
	}
	for i := range soft {
		path := list.Child(preferred).Index(i)
		problems = append(problems, weight(path, soft[i].Weight)...)
		problems = append(problems, podTerm(path.Child("podAffinityTerm"), &soft[i].PodAffinityTerm)...)
	}
	return problems
}

func podTerm(path *field.Path, term *corev1.PodAffinityTerm) field.ErrorList {
	problems := slices.Concat(
		LabelKey(path.Child("topologyKey"), term.TopologyKey),
		Selector(path.Child("labelSelector"), term.LabelSelector),
		Selector(path.Child("namespaceSelector"), term.NamespaceSelector))
	for i, namespace := range term.Namespaces {
		problems = append(problems, Each(path.Child("namespaces").Index(i), namespace, validation.IsDNS1123Label(namespace))...)
	}
	if term.LabelSelector == nil && len(term.MatchLabelKeys)+len(term.MismatchLabelKeys) > 0 {
		problems = append(problems, field.Required(path.Child("labelSelector"), "matchLabelKeys and mismatchLabelKeys need one"))
	}
	return problems
}

// DomainsAllowed returns how many values of a node label a pod's selector and required terms allow at most, if they limit that.
func DomainsAllowed(nodeSelector map[string]string, terms []corev1.NodeSelectorTerm, key string) (count int, limited bool) {
	_, oneDomain := nodeSelector[key]
	_, oneNode := nodeSelector[corev1.LabelHostname]
	if oneDomain || oneNode {
		return 1, true
	}
	count, limited = valuesAllowed(terms, key)
	if nodes, named := valuesAllowed(terms, corev1.LabelHostname); named && (!limited || nodes < count) {
		return nodes, true
	}
	return count, limited
}

func valuesAllowed(terms []corev1.NodeSelectorTerm, key string) (count int, limited bool) {
	var all []string
	for _, term := range terms {
		at := slices.IndexFunc(term.MatchExpressions, func(e corev1.NodeSelectorRequirement) bool {
			return e.Key == key && e.Operator == corev1.NodeSelectorOpIn
		})
		if at < 0 {
			return 0, false
		}
		allowed := sets.New(term.MatchExpressions[at].Values...)
		for _, e := range term.MatchExpressions {
			if e.Key == key && e.Operator == corev1.NodeSelectorOpIn {
				allowed = allowed.Intersection(sets.New(e.Values...))
			} else if e.Key == key && e.Operator == corev1.NodeSelectorOpNotIn {
				allowed.Delete(e.Values...)
			}
		}
		all = append(all, allowed.UnsortedList()...)
	}
	slices.Sort(all)
	return len(slices.Compact(all)), len(terms) > 0
}
