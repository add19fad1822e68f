package object

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/quantity"
)

// PodSpec reads a pod spec. PodLevel has the field that the linked type may lack.
func PodSpec(spec Node) corev1.PodSpec { return Get[corev1.PodSpec](spec) }

// PodLevel reads the pod-level resources of a pod spec, or returns nil.
func PodLevel(spec Node) *corev1.ResourceRequirements {
	return Get[*corev1.ResourceRequirements](spec.Field("resources"))
}

// Pod reads a Pod. Anyone may have stored it, so an amount that is too large to calculate with counts as the largest.
func Pod(doc *Doc) podcost.Pod {
	var trial check.Report
	pod := podIn(doc.Reopen(&trial))
	if trial.Err() == nil {
		return pod
	}
	tamed := doc.Plain()
	tamed.Report = doc.Report
	for _, part := range []string{"spec", "status"} {
		content, _ := plain.Rewrite(tamed.Field(part).Raw(), 0, func(leaf any) (any, error) { // It is plain data.
			if text, isText := leaf.(string); isText {
				return quantity.Tame(text), nil
			}
			return leaf, nil
		})
		tamed.Field(part).Set(content)
	}
	return podIn(tamed)
}

func podIn(doc *Doc) podcost.Pod {
	pod := Get[corev1.Pod](doc.Field())
	return podcost.Pod{Pod: &pod, PodLevel: PodLevel(doc.Field("spec"))}
}
