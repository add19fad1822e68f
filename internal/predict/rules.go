package predict

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// ClassOf returns the class that a built-in metric needs.
func ClassOf(name string) Class {
	switch Metric(name) {
	case MetricConcurrency, MetricRPS:
		return ClassKPA
	case MetricCPU, MetricMemory:
		return ClassHPA
	}
	return ""
}

// CheckScaling holds Knative's rules that span several keys. class is the one in force.
func (vs *Values) CheckScaling(settings *Cluster, inForce Value, paths Paths) field.ErrorList {
	var problems field.ErrorList
	fewest, most, activation := vs[MinScale], vs[MaxScale], vs[ActivationScale]
	if most.Number != 0 && most.Number < fewest.Number {
		detail := "is below the minimum, " + fewest.String()
		if paths.TunedMinimum {
			detail += ", which " + MinScale.SettingPath().String() + " sets"
		}
		problems = append(problems, paths.Invalid(MaxScale, most, detail))
	}
	if limit := settings.maxScaleLimit; limit > 0 && most.Set && (most.Number == 0 || most.Number > limit) {
		problems = append(problems, paths.Invalid(MaxScale, most, fmt.Sprintf("must be from 1 to the cluster's max-scale-limit, %v", limit)))
	}
	if activation.Set && (activation.Number < fewest.Number || most.Number != 0 && activation.Number > most.Number) {
		problems = append(problems, paths.Invalid(ActivationScale, activation, "must lie between the minimum and the maximum"))
	}
	if initial := vs[InitialScale]; initial.Set && initial.Number == 0 && !settings.AllowZeroInitialScale {
		problems = append(problems, paths.Invalid(InitialScale, initial, "needs allow-zero-initial-scale in the cluster's config-autoscaler"))
	}
	name, measured := Class(inForce.Or(settings.Values[ClassKey]).Text), vs[MetricKey]
	switch {
	case name != ClassKPA && name != ClassHPA && strings.HasSuffix(string(name), ".knative.dev"):
		problems = append(problems, field.NotSupported(paths.Of(ClassKey, inForce), string(name), []Class{ClassKPA, ClassHPA}))
	case name == ClassKPA && measured.Set && ClassOf(measured.Text) != ClassKPA:
		problems = append(problems, paths.Invalid(MetricKey, measured, "the KPA class measures only concurrency and rps"))
	}
	return problems
}

// CheckPairs refuses a request above its limit, for which Kubernetes would create no pod.
func (vs *Values) CheckPairs(first, last Key, paths Paths) field.ErrorList {
	var problems field.ErrorList
	for k := first; k < last; k += 2 {
		request, limit := vs[k], vs[k+1]
		if !request.Set || !limit.Set || request.Number <= limit.Number || vs.Unlimited(k+1) {
			continue
		}
		asked, allowed := request.Quantity(k), limit.Quantity(k)
		detail := fmt.Sprintf("leaves a request of %s above a limit of %s, so no pod could be created; give a limit that is at least the request", &asked, &allowed)
		if request.From == FromCluster {
			problems = append(problems, field.Invalid(paths.Of(k+1, limit), allowed.String(), detail))
		} else {
			problems = append(problems, field.Invalid(paths.Of(k, request), asked.String(), detail))
		}
	}
	return problems
}

// Resolve checks a workload's values, and fills in what its sidecars really get.
// model is nil if the model's container is unknown.
func (vs *Values) Resolve(settings *Cluster, model *corev1.ResourceRequirements, paths Paths) field.ErrorList {
	if problems := vs.CheckEach(paths); len(problems) > 0 {
		return problems
	}
	problems := vs.CheckScaling(settings, vs[ClassKey], paths)
	vs.resolveSidecars(settings, model)
	last := QueueStorageLimit
	if model == nil && vs[QueuePercentage].Set {
		last = IstioMemoryLimit // The percentage may stand in for any default.
	}
	return append(problems, vs.CheckPairs(IstioCPURequest, last, paths)...)
}
