package object

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
)

// PodSpec decodes a pod spec for reading. Where the linked type lacks pod-level
// resources they are carried as overhead, so that the pod's cost stays right.
func PodSpec(n Node) corev1.PodSpec {
	spec := Get[corev1.PodSpec](n)
	podcost.FoldPodLevel(&spec, Get[corev1.ResourceRequirements](n.Field("resources")))
	return spec
}

// Reader decodes many core objects, without copying them first.
type Reader struct {
	doc Doc
}

func (r *Reader) open(content map[string]any) Node {
	r.doc.root, r.doc.problems = content, nil
	return r.doc.Field()
}

// Decode decodes an object.
func Decode[T any](r *Reader, content map[string]any) (T, error) {
	decoded := Get[T](r.open(content))
	return decoded, r.doc.Err()
}

// Pod decodes a Pod, as PodSpec does its spec.
func (r *Reader) Pod(content map[string]any) (corev1.Pod, error) {
	root := r.open(content)
	pod := Get[corev1.Pod](root)
	podcost.FoldPodLevel(&pod.Spec, Get[corev1.ResourceRequirements](root.Field("spec", "resources")))
	return pod, r.doc.Err()
}
