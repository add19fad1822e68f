package platform

import (
	"cmp"
	"reflect"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

// madeByKServe returns an object of a kind with the pod that KServe gives the component, as far as the manifest decides it.
// KServe's own webhook lets much through that such an object is refused for.
func (c *Component) madeByKServe(kind object.Kind) *object.Doc {
	made := object.New(kind, c.seen.Namespace, c.NameOf(c.Component()))
	pod := workload.TemplateOf(made).Spec
	pod.Set(fieldsOf[corev1.PodSpec](c.Spec))
	if c.Model() != "" || c.Spec.Field("storageUris").Exists() {
		c.keepOwnContainer(pod)
	}
	if containers := pod.Field("containers").Items(); len(containers) > 0 && len(c.pod.Containers) > 0 {
		if name := containers[0].Field("name"); len(containers) == 1 || name.Text() == "" {
			name.Set(workload.ModelContainer)
		}
		containers[0].Field("resources").Set(c.pod.Containers[0].Resources)
	}
	return made
}

// keepOwnContainer leaves only the model's container, without what must agree with parts that KServe adds.
// It mounts each volume, since Knative refuses one that is not mounted, and the ServingRuntime may do that.
func (c *Component) keepOwnContainer(pod object.Node) {
	own := c.Containers()
	if len(own) == 0 {
		return
	}
	container := fieldsOf[corev1.Container](own[0])
	for _, name := range []string{"ports", "readinessProbe", "livenessProbe", "startupProbe"} {
		delete(container, name)
	}
	var mounts []corev1.VolumeMount
	for i, volume := range c.Spec.Field("volumes").Items() {
		mounts = append(mounts, corev1.VolumeMount{Name: volume.Field("name").Text(), MountPath: "/mnt/" + strconv.Itoa(i), ReadOnly: true})
	}
	container["volumeMounts"], container["image"] = mounts, cmp.Or(own[0].Field("image").Text(), "runtime")
	pod.Field("containers").Set([]any{container})
	for _, init := range pod.Field("initContainers").Items() {
		init.Field("volumeMounts").Delete()
	}
}

// fieldsOf returns those of a node's fields that a Go type has too.
func fieldsOf[T any](node object.Node) map[string]any {
	fields := map[string]any{}
	for name := range decode.LayoutOf(reflect.TypeFor[T]()).Fields {
		if node.Field(name).Exists() {
			fields[name] = node.Field(name).Raw()
		}
	}
	return fields
}
