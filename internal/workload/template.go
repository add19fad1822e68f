package workload

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
)

// Template is one pod template.
type Template struct {
	Kind *Kind
	// Role tells it from the object's other templates, such as a KServe component or a replicated job's name.
	Role string
	// Mode is how serving pods run, which for ModelMesh differs by component. It is empty outside Knative and an InferenceService.
	Mode berth.Mode
	// Spec holds the pod's fields, Meta its own labels and annotations, and Entry all that belongs to it.
	Spec, Meta, Entry object.Node
	// Groups is how many groups of pods it makes at least, and Size the pods of each.
	Groups, Size int
	// RuntimeResources are those that a related ServingRuntime gives the model, or nil. RuntimeLabels are that one's for the pods.
	RuntimeResources *corev1.ResourceRequirements
	RuntimeLabels    map[string]string
	// Job is set for pods that run to completion.
	Job *Completion

	// Identity has labels that tell these pods, or their groups', from all others. It is nil where placement must predict them.
	// RevisionKey is the label that tells revisions apart, if an update surges.
	Identity    map[string]string
	RevisionKey string
	// Child runs the pods, if the object's controller hands them on.
	Child Child
	// ClaimsDevices says that a controller gives the pods a resource claim that the template does not show.
	ClaimsDevices bool
	// Group is set, and shared, by the templates whose pods make groups together.
	Group *Group
	// Leads and Follows mark the two templates of a group. SharesMeta says that Meta is the leader's too.
	Leads, Follows, SharesMeta bool

	// added are labels that a controller adds, and inherits the places whose labels and annotations reach the pods too.
	added    map[string]string
	inherits []object.Node
	// addedAnnotations are those of the object that its controller hands on.
	addedAnnotations map[string]string
	// runtime is the pod spec of the related ServingRuntime, or nil.
	runtime *object.Node
	// made is the pod as a controller will make it, if that differs from the written one.
	made *corev1.PodSpec
	// standIn is the template that makes these pods in an object without this one.
	standIn *Template
}

// Child is an object that a controller makes.
type Child struct {
	Kind *Kind
	Name string
	// SelectsAllLabels says that every label of the pods goes into its selector, which cannot change.
	SelectsAllLabels bool
}

// Completion is how the groups of a template run to completion.
type Completion struct {
	Indexed bool
	// Completions is -1 if it is not given.
	Completions int
	// After and AfterDone name the roles that must be ready, and complete, first.
	After, AfterDone []string
	// AwaitsFollowers says that a leader's pod is made only once the workers are ready.
	AwaitsFollowers bool
	// InJobs says that the controller makes a Job of each group, and later hands no change of affinity on to that.
	InJobs bool
	// AwaitsExit says that a pod is not replaced while it is terminating.
	AwaitsExit bool
}

// In returns the same template in another document.
func (t Template) In(doc *object.Doc) Template {
	t.Spec, t.Meta, t.Entry, t.made = t.Spec.In(doc), t.Meta.In(doc), t.Entry.In(doc), nil
	return t
}

// Within returns the template of the same role in another object of the kind, if that is there and has one.
func (t Template) Within(doc *object.Doc) (Template, bool) {
	switch {
	case doc != nil && t.In(doc).Spec.Exists():
		return t.In(doc), true
	case t.standIn != nil:
		return t.standIn.Within(doc)
	}
	return Template{}, false
}

// IsRaw reports whether serving pods run without Knative.
func (t Template) IsRaw() bool { return t.Mode == berth.RawDeployment || t.Kind.Update != nil }

// Doc returns the document that holds the template.
func (t Template) Doc() *object.Doc { return t.Spec.Doc() }

// Component returns the role as KServe's component. It is empty for other kinds.
func (t Template) Component() berth.Component {
	if t.Mode == "" {
		return ""
	}
	return berth.Component(t.Role)
}

// Annotation returns one of the template's own annotations.
func (t Template) Annotation(key string) object.Node { return t.Meta.Field("annotations").Key(key) }

// Timeout returns where the longest time for a request is, under Knative or KServe.
func (t Template) Timeout() object.Node { return t.Spec.Field(t.Kind.timeoutField) }

// RecordKey returns the key under which the template keeps one of Berth's records, such as worker-spread.
func (t Template) RecordKey(key string) string {
	if t.SharesMeta {
		return record.Prefix + "worker-" + strings.TrimPrefix(key, record.Prefix)
	}
	return key
}

// PodLabels returns the labels of the pods that are known beforehand, for a template with an Identity.
func (t Template) PodLabels() map[string]string {
	all := labels.Merge(t.added, t.Labels())
	if !t.Child.SelectsAllLabels {
		maps.Copy(all, t.Identity)
	}
	return all
}

// Labels returns the user's labels that reach the pods. Like Annotations, it may be the object's own map, or nil.
func (t Template) Labels() map[string]string { return t.inherited("labels") }

// Annotations returns the user's annotations that reach the pods.
func (t Template) Annotations() map[string]string { return t.inherited("annotations") }

func (t *Template) inherited(name string) (merged map[string]string) {
	take := func(place object.Node) {
		if entries := object.Get[map[string]string](place.Field(name)); len(merged) == 0 {
			merged = entries
		} else if len(entries) > 0 {
			merged = labels.Merge(merged, entries)
		}
	}
	if name == "annotations" {
		merged = t.addedAnnotations
	}
	if t.Kind != nil && t.Kind.SharesMetadata {
		take(t.Doc().Field("metadata"))
	}
	for _, place := range t.inherits {
		take(place.In(t.Doc()))
	}
	take(t.Meta)
	return merged
}

// Selector returns the labels that the controllers give these pods in every revision of the named object.
func (t Template) Selector(name string) map[string]string {
	selector := map[string]string{t.Kind.OwnerLabel: name}
	if t.Group != nil && t.Group.RoleKey != "" {
		selector[t.Group.RoleKey] = t.Group.Role
	} else if t.Kind.RoleLabel != "" {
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
// container. It shares memory with the object.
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

// PodLevel returns the pod-level resources, which Pod may have no field for, or nil.
func (t Template) PodLevel() *corev1.ResourceRequirements { return object.PodLevel(t.Spec) }

// Made returns a copy of the pod's spec, with what a controller is known to add.
func (t Template) Made() *corev1.PodSpec {
	if t.made != nil {
		return t.made.DeepCopy()
	}
	pod := t.Pod()
	return pod.Spec.DeepCopy()
}

// MayInherit reports whether only some releases of the controller give the pods the annotations of another template.
// Those of ours must then be written on both.
func (t Template) MayInherit() bool { return len(t.inherits) > 0 }

// Record adds to the object's report what a rule has said of this template.
func (t Template) Record(findings berth.Findings, err error) { t.Doc().Record(findings, err) }
