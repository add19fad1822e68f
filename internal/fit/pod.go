package fit

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
)

// CheckPod refuses a pod whose resources or node affinity the API server would. It allocates only to refuse.
func CheckPod(spec podcost.Spec, paths check.Paths) field.ErrorList {
	problems := check.PodResources(spec, paths)
	if len(problems) == 0 {
		problems = problemsOf(spec.PodSpec, admit.CheckResources(spec.PodSpec), paths)
	}
	return append(problems, check.RequiredNodeAffinity(spec.Affinity, paths)...)
}
