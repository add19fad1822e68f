package gang

import (
	"cmp"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// ownerMarks records what Mark wrote, so that the next one can take it out.
type ownerMarks struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// markOwner names the queue on the object itself. Unless the call covers the whole object, an earlier one stays.
func (v *view) markOwner(markers *Markers) {
	note := v.Annotations().Key(record.Markers)
	earlier := record.At[ownerMarks](note)
	queue := v.volcanoQueue(markers)
	if child := v.teams[0].first().Child.Kind; queue != "" && child != nil {
		v.Forbid(field.NewPath("queue"), "KServe does not hand Volcano's queue on to its "+child.Name+", so the gang would run in the default one; "+
			"name it in the namespace's annotation "+workload.VolcanoQueueAnnotation)
	}
	annotations := record.Put(nil, workload.VolcanoQueueAnnotation, queue)
	ours := ownerMarks{
		Labels:      put(v.Labels(), earlier.Labels, markers.OwnerLabels(), v.allChosen()),
		Annotations: put(v.Annotations(), earlier.Annotations, annotations, v.allChosen()),
	}
	if len(ours.Labels)+len(ours.Annotations) > 0 {
		note.Set(record.Encode(ours))
	} else {
		note.Delete()
	}
}

// volcanoQueue returns the queue for an object whose controller makes the PodGroups, or "".
func (v *view) volcanoQueue(markers *Markers) (queue string) {
	for _, p := range partsOf(v.active()) {
		if markers.scheduler == Volcano && p.Group.MakesPodGroups {
			queue = cmp.Or(markers.queue, queue, p.draft.Annotations[workload.VolcanoQueueAnnotation])
		}
	}
	return queue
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
			entry.Note(CodeMarkerCaveat, "the "+entries.Doc().Kind.Name+" was in the queue "+old+", and is now in "+value, "give that queue to keep it there")
		}
		if old != value {
			entry.Set(value)
			ours[key] = value
		}
	}
	return ours
}

// finishPodGroup adds what only the whole object shows: its label, and a queue that is named further out.
func (v *view) finishPodGroup(podGroup *unstructured.Unstructured, markers *Markers, first *team) {
	podGroup.SetLabels(map[string]string{first.Key: first.Value})
	if markers.scheduler != Volcano {
		return
	}
	spec := podGroup.Object["spec"].(map[string]any)
	queue := cmp.Or(v.ownAnnotations(first).Key(workload.VolcanoQueueAnnotation).Text(), v.Annotations().Key(workload.VolcanoQueueAnnotation).Text())
	if queue != "" && spec["queue"] == nil {
		spec["queue"] = queue
	}
	// Volcano charges the queue for minResources at once, so a gang that waits for something else gets none.
	startsLater := first.job() != nil && len(first.job().After) > 0
	if startsLater || object.Get[bool](v.Field("spec", "suspend")) {
		delete(spec, "minResources")
	}
}
