package workload

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
)

var kinds = []*Kind{KnativeService, InferenceService, LLMInferenceService, Deployment, StatefulSet, LeaderWorkerSet, JobSet, Job, MPIJob, PyTorchJob}

// The kinds that are spread and tuned, kept together, rolled out, and submitted.
var (
	Serving = kindsWith(func(k *Kind) bool { return k.serves })
	Grouped = kindsWith(func(k *Kind) bool { return k.hasGroups })
	Updated = kindsWith(func(k *Kind) bool { return k.Update != nil || k.Makes != nil })
	Batched = kindsWith(func(k *Kind) bool { return k.Batch != nil })
)

func kindsWith(has func(*Kind) bool) []*Kind {
	return slices.DeleteFunc(slices.Clone(kinds), func(k *Kind) bool { return !has(k) })
}

// KindOf returns the kind of an object, in any version, or refuses it by name. done says what the kinds can be, such as "tuned".
func KindOf(obj runtime.Object, among []*Kind, done string) (*Kind, error) {
	return kindAt(nil, obj, among, done)
}

func kindAt(root *field.Path, obj runtime.Object, among []*Kind, done string) (*Kind, error) {
	path := root.Child("kind")
	if object.IsNil(obj) {
		return nil, check.Error(field.Required(path, "the object is nil"))
	}
	written := obj.GetObjectKind().GroupVersionKind()
	is := func(k *Kind) bool { return k.Has(obj) || k.GroupKind() == written.GroupKind() }
	if at := slices.IndexFunc(among, is); at >= 0 {
		return among[at], nil
	}
	name := object.KindName(obj)
	if at := slices.IndexFunc(kinds, is); at >= 0 && kinds[at].whyNotUpdated != "" && slices.Equal(among, Updated) {
		return nil, check.Error(field.Invalid(path, name, kinds[at].whyNotUpdated))
	}
	var names []string
	for _, k := range among {
		names = append(names, k.GroupKind().String())
	}
	return nil, check.Error(field.Invalid(path, name, "only these can be "+done+": "+strings.Join(names, ", ")))
}

// GroupKind returns the kind without its version.
func (k *Kind) GroupKind() schema.GroupKind {
	return schema.FromAPIVersionAndKind(k.APIVersion, k.Name).GroupKind()
}

// Owns reports whether a pod is of the named object of a kind that can be rolled out.
func (k *Kind) Owns(name string, pod *corev1.Pod) bool {
	if k.OwnerLabel != "" {
		return pod.Labels[k.OwnerLabel] == name
	}
	return k.Update.Owns(name, pod)
}
