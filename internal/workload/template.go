package workload

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
)

// Template is one pod template.
type Template struct {
	Kind *Kind
	// Role tells it from the object's other templates: a KServe component, or a replicated job's name.
	Role string
	// Mode is how serving pods run, which for ModelMesh differs by component. It is empty for a Job's.
	Mode berth.Mode
	// Spec holds the pod's fields, Meta its own labels and annotations, and Entry all that belongs to it.
	Spec, Meta, Entry object.Node
	// Groups is how many groups of pods it makes at least, and Size the pods of each.
	Groups, Size int
	// Job is set for pods that run to completion.
	Job *Job
}

// Job is how the groups of a template run to completion.
type Job struct {
	Indexed bool
	// Completions is -1 if it is not given.
	Completions int
	// After and AfterDone name the roles that must be ready, and complete, first.
	After, AfterDone []string
}

// In returns the same template in another document.
func (t Template) In(doc *object.Doc) Template {
	t.Spec, t.Meta, t.Entry = t.Spec.In(doc), t.Meta.In(doc), t.Entry.In(doc)
	return t
}

// Within returns the template of the same role in another object of the kind, if that is there and has one.
func (t Template) Within(doc *object.Doc) (Template, bool) {
	if doc == nil || !t.In(doc).Spec.Exists() {
		return Template{}, false
	}
	return t.In(doc), true
}

// IsRaw reports whether a Deployment runs the pods, without Knative.
func (t Template) IsRaw() bool { return t.Mode == berth.RawDeployment }

// Doc returns the document that holds the template.
func (t Template) Doc() *object.Doc { return t.Spec.Doc() }

// Component returns the role as KServe's component. It is empty for a Knative Service.
func (t Template) Component() berth.Component { return berth.Component(t.Role) }

// Annotation returns one of the template's own annotations.
func (t Template) Annotation(key string) object.Node { return t.Meta.Field("annotations").Key(key) }

// Labels returns the user's labels that reach the pods.
func (t Template) Labels() map[string]string { return t.inherited("labels") }

// Annotations returns the user's annotations that reach the pods.
func (t Template) Annotations() map[string]string { return t.inherited("annotations") }

func (t Template) inherited(name string) map[string]string {
	merged := map[string]string{}
	if t.Kind.SharesMetadata {
		maps.Copy(merged, object.Get[map[string]string](t.Doc().Field("metadata", name)))
	}
	maps.Copy(merged, object.Get[map[string]string](t.Meta.Field(name)))
	return merged
}

// Selector returns the labels that the controllers give these pods in every revision of the named object.
func (t Template) Selector(name string) map[string]string {
	selector := map[string]string{t.Kind.OwnerLabel: name}
	if t.Kind.RoleLabel != "" {
		selector[t.Kind.RoleLabel] = t.Role
	}
	return selector
}

// Containers returns where the containers of Pod are written.
func (t Template) Containers() []object.Node {
	containers := t.Spec.Field("containers").Items()
	model := t.Model()
	if model == "" {
		return containers
	}
	others := slices.DeleteFunc(containers, func(c object.Node) bool { return c.Field("name").Text() == ModelContainer })
	return append([]object.Node{t.Spec.Field(model)}, others...)
}

// Pod returns the pod as the user wrote it, with a model server as its first
// container. Its spec shares memory with the object.
func (t Template) Pod() (pod corev1.PodTemplateSpec) {
	pod.Labels, pod.Annotations, pod.Spec = t.Labels(), t.Annotations(), object.PodSpec(t.Spec)
	if t.Model() != "" {
		pod.Spec.Containers = nil
		for _, container := range t.Containers() {
			pod.Spec.Containers = append(pod.Spec.Containers, object.Get[corev1.Container](container))
		}
		pod.Spec.Containers[0].Name = ModelContainer
	}
	return pod
}

// Record notes what a core package has said of this template, with each field's place in the object.
func (t Template) Record(findings berth.Findings, err error) { t.Doc().Take(findings, err, t.Locate) }

// Locate returns the place in the object of what a core package calls by this path.
func (t Template) Locate(path string) string {
	if node, known := t.Kind.place(t, path); known {
		return node.Path().String()
	}
	within := strings.TrimPrefix(path, "metadata.")
	if name, key, _ := strings.Cut(strings.TrimSuffix(within, "]"), "["); name == "labels" || name == "annotations" {
		if t.Kind.SharesMetadata && !t.Meta.Field(name).Key(key).Exists() && t.Doc().Field("metadata", name).Key(key).Exists() {
			return "metadata." + within
		}
		return t.Meta.Path().String() + "." + within
	}
	var index int
	if _, err := fmt.Sscanf(path, "spec.containers[%d]", &index); err == nil && index < len(t.Containers()) {
		_, rest, _ := strings.Cut(path, "]")
		return t.Containers()[index].Path().String() + rest
	}
	if rest, ok := strings.CutPrefix(path, "spec"); ok {
		return t.Spec.Path().String() + rest
	}
	return path
}
