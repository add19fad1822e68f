package workload

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
)

// gangRecords are those that each template of a group keeps for itself.
var gangRecords = []string{record.Colocation, record.Pin, record.Markers}

// Draft returns the pod for package gang to edit, with the template's own records under their plain keys.
func (t Template) Draft() corev1.PodTemplateSpec {
	pod := t.Pod()
	t.inherits = nil // See MayInherit.
	pod.Annotations = maps.Clone(t.Annotations())
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, record.Prefix) })
	for _, key := range gangRecords {
		pod.Annotations = record.Put(pod.Annotations, key, t.Annotation(t.RecordKey(key)).Text())
	}
	return pod
}

// Save writes back the parts of a Draft that package gang edits.
func (t Template) Save(draft *corev1.PodTemplateSpec) {
	before, spec := t.Draft(), &draft.Spec
	saveEntries(before.Labels, draft.Labels, t.Meta.Field("labels").Key)
	saveEntries(before.Annotations, draft.Annotations, func(key string) object.Node {
		if strings.HasPrefix(key, record.Prefix) {
			key = t.RecordKey(key)
		}
		return t.Annotation(key)
	})
	t.Spec.Field("nodeSelector").SetStrings(spec.NodeSelector)
	t.Spec.Field("schedulerName").SetText(spec.SchedulerName)

	affinity, at := orZero(spec.Affinity), t.Spec.Field("affinity")
	attract, repel := orZero(affinity.PodAffinity), orZero(affinity.PodAntiAffinity)
	object.SetList(at.Field("podAffinity", required), attract.RequiredDuringSchedulingIgnoredDuringExecution)
	object.SetList(at.Field("podAffinity", preferred), attract.PreferredDuringSchedulingIgnoredDuringExecution)
	object.SetList(at.Field("podAntiAffinity", required), repel.RequiredDuringSchedulingIgnoredDuringExecution)
	object.SetList(at.Field("podAntiAffinity", preferred), repel.PreferredDuringSchedulingIgnoredDuringExecution)
	SaveNodeAffinity(t.Spec, spec.Affinity)
}

const required, preferred = "requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution"

// SaveNodeAffinity writes that part of an affinity, which may be nil, into a pod's spec.
func SaveNodeAffinity(spec object.Node, affinity *corev1.Affinity) {
	nodes, at := orZero(orZero(affinity).NodeAffinity), spec.Field("affinity", "nodeAffinity")
	object.SetList(at.Field(preferred), nodes.PreferredDuringSchedulingIgnoredDuringExecution)
	if selector := nodes.RequiredDuringSchedulingIgnoredDuringExecution; selector != nil {
		object.SetList(at.Field(required, "nodeSelectorTerms"), selector.NodeSelectorTerms)
	} else {
		at.Field(required).Delete()
	}
}

// saveEntries writes only the changes, so that what the pods inherit stays where it is.
func saveEntries(before, after map[string]string, at func(key string) object.Node) {
	for key, value := range after {
		if old, had := before[key]; !had || old != value {
			at(key).Set(value)
		}
	}
	for key := range before {
		if _, kept := after[key]; !kept {
			at(key).Delete()
		}
	}
}

func orZero[T any](pointer *T) (zero T) { return ptr.Deref(pointer, zero) }
