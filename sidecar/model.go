package sidecar

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/podcost"
)

// modelResources returns those of the model's container, with KServe's defaults filled into scratch.
func (w *Workload) modelResources(settings *clusterSettings, scratch *corev1.ResourceRequirements) *corev1.ResourceRequirements {
	index := w.model()
	if index < 0 {
		return nil
	}
	own, defaults := &w.Template.Spec.Containers[index].Resources, &settings.model
	if !w.onKServe() {
		return own
	} else if w.KServe.FromRuntime && w.KServe.RuntimeResources != nil {
		defaults = w.KServe.RuntimeResources
	}
	overlay(&scratch.Requests, defaults.Requests, own.Requests)
	overlay(&scratch.Limits, defaults.Limits, own.Limits)
	for _, name := range resourceNames[:2] {
		if _, requested := own.Requests[name]; w.contradictsGuess(settings, name) && requested {
			delete(scratch.Limits, name)
		} else if w.contradictsGuess(settings, name) {
			delete(scratch.Requests, name)
		}
	}
	return scratch
}

// contradictsGuess reports whether the model's lone request or limit rules out the stock figures, which stand in for an unknown runtime's.
func (w *Workload) contradictsGuess(settings *clusterSettings, name corev1.ResourceName) bool {
	if !w.onKServe() || !w.KServe.FromRuntime || w.KServe.RuntimeResources != nil || settings.modelGiven || w.model() < 0 {
		return false
	}
	own, stock := &w.Template.Spec.Containers[w.model()].Resources, podcost.ValueOf(name, settings.model.Limits[name])
	request, requested := own.Requests[name]
	limit, limited := own.Limits[name]
	return requested && !limited && podcost.ValueOf(name, request) > stock || limited && !requested && podcost.ValueOf(name, limit) < stock
}

func (r *report) runtime(w *Workload, settings *clusterSettings) {
	for _, name := range resourceNames[:2] {
		if w.contradictsGuess(settings, name) {
			stock := settings.model.Limits[name]
			r.add(CodeRuntimeMayClash, field.NewPath("spec", "containers").Index(w.model()).Child("resources"), "give both a request and a limit, or pass the ServingRuntime as a related object",
				"its ServingRuntime fills in the other %s value; with %s, as in most stock ones, the request is above the limit and no pod can be created", name, &stock)
		}
	}
}
