package sidecar

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// classOf returns the class that a built-in metric needs.
func classOf(name string) Class {
	switch Metric(name) {
	case MetricConcurrency, MetricRPS:
		return ClassKPA
	case MetricCPU, MetricMemory:
		return ClassHPA
	}
	return ""
}

const belowMinimum = "is below the minimum, "

// checkScaling holds Knative's rules that span several keys. class is the one in force.
func (vs *values) checkScaling(settings *clusterSettings, inForce value) field.ErrorList {
	var problems field.ErrorList
	fewest, most, activation := vs[minScale], vs[maxScale], vs[activationScale]
	if most.number != 0 && most.number < fewest.number {
		problems = append(problems, maxScale.invalid(most, belowMinimum+fewest.String()))
	}
	if limit := settings.maxScaleLimit; limit > 0 && most.set && (most.number == 0 || most.number > limit) {
		problems = append(problems, maxScale.invalid(most, fmt.Sprintf("must be from 1 to the cluster's max-scale-limit, %v", limit)))
	}
	if activation.set && (activation.number < fewest.number || most.number != 0 && activation.number > most.number) {
		problems = append(problems, activationScale.invalid(activation, "must lie between the minimum and the maximum"))
	}
	if initial := vs[initialScale]; initial.set && initial.number == 0 && !settings.allowZeroInitialScale {
		problems = append(problems, initialScale.invalid(initial, "needs allow-zero-initial-scale in the cluster's config-autoscaler"))
	}
	name, measured := Class(inForce.or(settings.values[class]).text), vs[metric]
	switch {
	case name != ClassKPA && name != ClassHPA && strings.HasSuffix(string(name), ".knative.dev"):
		problems = append(problems, field.NotSupported(class.path(inForce), string(name), []Class{ClassKPA, ClassHPA}))
	case name == ClassKPA && measured.set && classOf(measured.text) != ClassKPA:
		problems = append(problems, metric.invalid(measured, "the KPA class measures only concurrency and rps"))
	}
	return problems
}

// checkPairs refuses a request above its limit, for which Kubernetes would create no pod.
func (vs *values) checkPairs(first, last key) field.ErrorList {
	var problems field.ErrorList
	for k := first; k < last; k += 2 {
		request, limit := vs[k], vs[k+1]
		if !request.set || !limit.set || request.number <= limit.number || vs.unlimited(k+1) {
			continue
		}
		asked, allowed := request.quantity(k), limit.quantity(k)
		detail := fmt.Sprintf("leaves a request of %s above a limit of %s, so no pod could be created; give a limit that is at least the request", &asked, &allowed)
		if request.from == fromCluster {
			problems = append(problems, field.Invalid((k+1).path(limit), allowed.String(), detail))
		} else {
			problems = append(problems, field.Invalid(k.path(request), asked.String(), detail))
		}
	}
	return problems
}
