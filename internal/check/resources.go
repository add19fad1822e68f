package check

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/quantity"
)

var sides = [...]string{"requests", "limits"}

// Resources refuses wild and negative amounts, and a request above its limit. With a nil path it allocates only to refuse.
func Resources(path *field.Path, resources *corev1.ResourceRequirements) (problems field.ErrorList) {
	if areFine(resources) {
		return nil
	}
	for side, list := range [...]corev1.ResourceList{resources.Requests, resources.Limits} {
		if name, found := WildIn(list); found {
			return field.ErrorList{wild(path.Child(sides[side]).Key(string(name)))}
		}
	}
	for side, list := range [...]corev1.ResourceList{resources.Requests, resources.Limits} {
		for name, amount := range list {
			why := "must not be negative"
			if limit, limited := resources.Limits[name]; amount.Sign() >= 0 && (!limited || amount.Cmp(limit) <= 0) {
				continue
			} else if amount.Sign() >= 0 {
				why = "is above its limit, " + limit.String() + ", once defaults are filled in"
			}
			problems = append(problems, field.Invalid(path.Child(sides[side]).Key(string(name)), amount.String(), why))
		}
	}
	slices.SortFunc(problems, func(a, b *field.Error) int { return strings.Compare(a.Field, b.Field) })
	return problems
}

func areFine(resources *corev1.ResourceRequirements) bool {
	for _, limit := range resources.Limits {
		if limit.Sign() < 0 || quantity.IsWild(&limit) {
			return false
		}
	}
	for name, request := range resources.Requests {
		if limit, limited := resources.Limits[name]; request.Sign() < 0 || quantity.IsWild(&request) || limited && request.Cmp(limit) > 0 {
			return false
		}
	}
	return true
}

// PodResources is Resources for each container of a pod spec.
func PodResources(spec podcost.Spec, paths Paths) (problems field.ErrorList) {
	checkEach := func(containers []corev1.Container, pathOf func(index int) *field.Path) {
		for i := range containers {
			if resources := &containers[i].Resources; !areFine(resources) {
				problems = append(problems, Resources(pathOf(i).Child("resources"), resources)...)
			}
		}
	}
	checkEach(spec.InitContainers, paths.InitContainer)
	checkEach(spec.Containers, paths.Container)
	if _, found := WildIn(spec.Overhead); found {
		problems = append(problems, Quantities(paths.Spec("overhead"), spec.Overhead)...)
	}
	if spec.PodLevel != nil {
		problems = append(problems, Quantities(paths.Spec("resources"), spec.PodLevel)...)
	}
	return problems
}
