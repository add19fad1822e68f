// Package owner writes the gang markers that belong on a workload itself, not on its pods.
package owner

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// marks records what Mark wrote, so that the next one can take it out.
type marks struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Mark names the queue. Unless the call covers the whole object, an earlier one stays. volcanoQueue is for an object whose controller makes the PodGroups.
func Mark(doc *object.Doc, markers gang.Markers, whole bool, volcanoQueue string) {
	note := doc.Annotations().Key(record.Markers)
	earlier, annotations := record.At[marks](note), map[string]string{}
	if markers.Scheduler() == gang.Volcano {
		record.Put(annotations, workload.VolcanoQueueAnnotation, volcanoQueue)
	}
	ours := marks{put(doc.Labels(), earlier.Labels, markers.OwnerLabels(), whole), put(doc.Annotations(), earlier.Annotations, annotations, whole)}
	if len(ours.Labels)+len(ours.Annotations) > 0 {
		note.Set(record.Encode(ours))
	} else {
		note.Delete()
	}
}

func put(entries object.Node, earlier, wanted map[string]string, whole bool) map[string]string {
	ours := map[string]string{}
	for key, value := range earlier {
		switch entry := entries.Key(key); {
		case entry.Text() != value:
		case wanted[key] == "" && whole:
			entry.Delete()
		default:
			ours[key] = value
		}
	}
	for key, value := range wanted {
		entry := entries.Key(key)
		old := entry.Text()
		if old != "" && old != value {
			entry.Note(gang.CodeMarkerCaveat, "the "+entries.Doc().Kind.Name+" was in the queue "+old+", and is now in "+value, "give that queue to keep it there")
		}
		if old != value {
			entry.Set(value)
			ours[key] = value
		}
	}
	return ours
}

// RefuseNativeGang refuses a second gang for pods that Kubernetes' own scheduler starts together. Kueue only admits them.
func RefuseNativeGang(t workload.Template, markers gang.Markers) {
	if node, native := t.NativeGang(); native && markers.Scheduler() != gang.Kueue {
		node.Forbid("the pods are in a gang of Kubernetes' own scheduler already")
	}
}

// Finish gives a PodGroup what only the whole object shows: its owner's label, and a queue that is named further out.
// Volcano charges the queue for minResources at once, so a gang that waits for something else gets none.
func Finish(podGroup *unstructured.Unstructured, markers gang.Markers, label map[string]string, waits bool, outer ...object.Node) {
	podGroup.SetLabels(label)
	if markers.Scheduler() != gang.Volcano {
		return
	}
	spec := podGroup.Object["spec"].(map[string]any)
	for _, metadata := range outer {
		if queue := metadata.Field("annotations").Key(workload.VolcanoQueueAnnotation).Text(); queue != "" && spec["queue"] == nil {
			spec["queue"] = queue
		}
	}
	if waits || object.Get[bool](outer[0].Doc().Field("spec", "suspend")) {
		delete(spec, "minResources")
	}
}
