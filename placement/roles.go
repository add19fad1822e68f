package placement

import (
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
)

// Role is one pod template of a workload, and the pods that it will make.
type Role struct {
	// Name is empty for an object's only template. Otherwise it is, for example, predictor, leader or prefill-worker.
	Name string
	// ChildKind and ChildName name the object that runs the pods, for an LLMInferenceService.
	ChildKind, ChildName string
	// Groups is how many groups there are at least, and Size the template's pods in each.
	Groups, Size int
	// Labels are those of the pods that are known beforehand.
	Labels map[string]string
	Pods   Pods
}

// Roles returns the pods that a serving workload has, or that writing it will give. Call it after [Apply].
func Roles(obj runtime.Object, options berth.Options) ([]Role, error) {
	v, err := open(obj, options)
	if err != nil {
		return nil, err
	}
	var roles []Role
	for _, t := range v.chosen {
		if t.HasNoPods() {
			continue
		}
		pods, known := v.podsOf(t)
		if !known {
			requireGeneration(v.Doc)
		}
		roles = append(roles, roleOf(t, pods))
	}
	return check.Built(roles, v.Problems)
}

func roleOf(t workload.Template, pods Pods) Role {
	role := Role{Name: t.Role, ChildName: t.Child.Name, Groups: t.Groups, Size: t.Size, Pods: pods}
	if t.Child.Kind != nil {
		role.ChildKind = t.Child.Kind.Name
	}
	role.Labels = labels.Merge(labels.Merge(t.RuntimeLabels, t.PodLabels()), role.Pods.StableLabels())
	if app := role.Pods.AppLabel(); app != "" {
		role.Labels[appLabel] = app
	}
	return role
}

func (v *view) podsOf(t workload.Template) (_ Pods, known bool) {
	if t.Identity == nil {
		return v.jobOf(t).predictPods()
	}
	pods, err := labelled(t).build(t.Paths())
	t.Record(nil, err)
	return pods, true
}
