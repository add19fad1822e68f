package fit

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// NodeTerms returns the terms of a pod's required node affinity.
func NodeTerms(spec *corev1.PodSpec) []corev1.NodeSelectorTerm {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil || spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nil
	}
	return spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
}

// UsesVolumeClaims reports whether a pod has a volume that may attach to only some nodes.
func UsesVolumeClaims(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil })
}

// UsesHostPorts reports whether a pod takes a port of its node.
func UsesHostPorts(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(slices.Concat(spec.Containers, spec.InitContainers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.HostPort != 0 || spec.HostNetwork })
	})
}

// CheckPod refuses a pod, at "spec", whose resources or node affinity cannot be counted.
func CheckPod(spec *corev1.PodSpec) field.ErrorList {
	problems := check.PodResources(spec)
	for i, term := range NodeTerms(spec) {
		at := func(list string, j int) *field.Path {
			return field.NewPath("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms").Index(i).Child(list).Index(j)
		}
		for j, e := range term.MatchExpressions {
			if !wellFormed(e) {
				problems = append(problems, field.Invalid(at("matchExpressions", j), string(e.Operator),
					"In and NotIn need values, Exists and DoesNotExist none, and Gt and Lt one whole number"))
			}
		}
		for j, e := range term.MatchFields {
			if e.Key != "metadata.name" || len(e.Values) != 1 || e.Operator != corev1.NodeSelectorOpIn && e.Operator != corev1.NodeSelectorOpNotIn {
				problems = append(problems, field.Invalid(at("matchFields", j), e.Key, "must be metadata.name, In or NotIn one value"))
			}
		}
	}
	return problems
}

func wellFormed(e corev1.NodeSelectorRequirement) bool {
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
