package volume

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// zoneLabels are those that hold a volume to nodes, each with the label that a node may have in its place.
var zoneLabels = [...]struct{ key, successor string }{
	{corev1.LabelTopologyZone, ""},
	{corev1.LabelTopologyRegion, ""},
	{corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyZone},
	{corev1.LabelFailureDomainBetaRegion, corev1.LabelTopologyRegion},
}

type requirements = []corev1.NodeSelectorRequirement

func oneOf(key string, values ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}

func absent(key string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpDoesNotExist}
}

func nodeNamed(name string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: requirements{oneOf(metav1.ObjectNameField, name)}}}}
}

// nodesOfVolume returns the selectors that a node must all meet: the volume's affinity, and one for each of its zone labels.
func nodesOfVolume(volume *corev1.PersistentVolume) (all []corev1.NodeSelector) {
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		all = append(all, *affinity.Required)
	}
	// A node with none of the labels is taken to be in a cluster of one zone.
	var unzoned corev1.NodeSelectorTerm
	for _, label := range zoneLabels {
		unzoned.MatchExpressions = append(unzoned.MatchExpressions, absent(label.key))
	}
	for _, label := range zoneLabels {
		if volume.Labels[label.key] == "" {
			continue
		}
		zones := strings.Split(volume.Labels[label.key], "__")
		terms := []corev1.NodeSelectorTerm{unzoned, {MatchExpressions: requirements{oneOf(label.key, zones...)}}}
		if label.successor != "" {
			terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: requirements{absent(label.key), oneOf(label.successor, zones...)}})
		}
		all = append(all, corev1.NodeSelector{NodeSelectorTerms: terms})
	}
	return all
}

func nodesOfTopologies(allowed []corev1.TopologySelectorTerm) []corev1.NodeSelector {
	if len(allowed) == 0 {
		return nil
	}
	terms := make([]corev1.NodeSelectorTerm, len(allowed))
	for i, topology := range allowed {
		for _, expression := range topology.MatchLabelExpressions {
			terms[i].MatchExpressions = append(terms[i].MatchExpressions, oneOf(expression.Key, expression.Values...))
		}
	}
	return []corev1.NodeSelector{{NodeSelectorTerms: terms}}
}
