package predict

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
)

// ModelResources returns those of the model's container, with KServe's defaults filled into scratch.
func (w *Workload) ModelResources(settings *Cluster, scratch *corev1.ResourceRequirements) *corev1.ResourceRequirements {
	index := w.Model()
	if index < 0 {
		return nil
	}
	own, defaults := &w.Template.Spec.Containers[index].Resources, &settings.Model
	if !w.Has().ModelContainers {
		return own
	} else if w.KServe.FromRuntime && w.KServe.RuntimeResources != nil {
		defaults = w.KServe.RuntimeResources
	}
	overlay(&scratch.Requests, defaults.Requests, own.Requests)
	overlay(&scratch.Limits, defaults.Limits, own.Limits)
	for _, name := range ResourceNames[:2] {
		if _, requested := own.Requests[name]; w.ContradictsGuess(settings, name) && requested {
			delete(scratch.Limits, name)
		} else if w.ContradictsGuess(settings, name) {
			delete(scratch.Requests, name)
		}
	}
	return scratch
}

// ContradictsGuess reports whether the model's lone request or limit rules out the stock figures, which stand in for an unknown runtime's.
func (w *Workload) ContradictsGuess(settings *Cluster, name corev1.ResourceName) bool {
	if !w.Has().ModelContainers || !w.KServe.FromRuntime || w.KServe.RuntimeResources != nil || settings.modelGiven || w.Model() < 0 {
		return false
	}
	own, stock := &w.Template.Spec.Containers[w.Model()].Resources, podcost.ValueOf(name, settings.Model.Limits[name])
	request, requested := own.Requests[name]
	limit, limited := own.Limits[name]
	return requested && !limited && podcost.ValueOf(name, request) > stock || limited && !requested && podcost.ValueOf(name, limit) < stock
}
