package check

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/tree"
)

// ResourcesValid reports, without allocating, whether Resources would find nothing.
func ResourcesValid(resources *corev1.ResourceRequirements) bool {
	for name, request := range resources.Requests {
		if limit, limited := resources.Limits[name]; request.Sign() < 0 || limited && request.Cmp(limit) > 0 {
			return false
		}
	}
	for _, limit := range resources.Limits {
		if limit.Sign() < 0 {
			return false
		}
	}
	return true
}

// Resources refuses negative amounts, and a request above its limit.
func Resources(path *field.Path, resources *corev1.ResourceRequirements) field.ErrorList {
	var problems field.ErrorList
	for _, name := range tree.SortedKeys(resources.Requests) {
		request, at := resources.Requests[name], path.Child("requests").Key(string(name))
		if limit, limited := resources.Limits[name]; request.Sign() < 0 {
			problems = append(problems, field.Invalid(at, request.String(), "must not be negative"))
		} else if limited && request.Cmp(limit) > 0 {
			problems = append(problems, field.Invalid(at, request.String(), "is above its limit, "+limit.String()+", once defaults are filled in"))
		}
	}
	for _, name := range tree.SortedKeys(resources.Limits) {
		if limit := resources.Limits[name]; limit.Sign() < 0 {
			problems = append(problems, field.Invalid(path.Child("limits").Key(string(name)), limit.String(), "must not be negative"))
		}
	}
	return problems
}

// PodResources is Resources for each container of a pod spec, which is at "spec".
func PodResources(spec *corev1.PodSpec) field.ErrorList {
	var problems field.ErrorList
	for side, containers := range [...][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			if resources := &containers[i].Resources; !ResourcesValid(resources) {
				path := field.NewPath("spec", [...]string{"initContainers", "containers"}[side]).Index(i).Child("resources")
				problems = append(problems, Resources(path, resources)...)
			}
		}
	}
	return problems
}
