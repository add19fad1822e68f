package gang

import (
	"cmp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// chooseQueue takes the one that the templates name, unless the markers do. Volcano reads that annotation only for PodGroups of its own making.
func (g *marking) chooseQueue(report *check.Report) {
	g.queue = g.Markers.queue
	for i := 0; i < len(g.members) && g.scheduler == Volcano; i++ {
		own := g.members[i].Template.Annotations[workload.VolcanoQueueAnnotation]
		path := g.members[i].paths(i).Annotation(workload.VolcanoQueueAnnotation)
		g.queue = cmp.Or(g.queue, own)
		switch {
		case own == "" || own == g.queue:
		case g.Markers.queue == "":
			report.Fail(field.Invalid(path, own, "the gang is in one queue, and another of its templates names "+g.queue))
		default:
			report.Note(CodeMarkerCaveat, path.String(), "it names the queue "+own+", and the gang is in "+g.queue, "give that queue to keep it there")
		}
	}
}

// podGroup returns nil if the scheduler needs none from us. It counts the resources of the members as they will be made.
func (g *marking) podGroup(made []Member) *unstructured.Unstructured {
	apiVersion := map[Scheduler]string{Coscheduling: "scheduling.x-k8s.io/v1alpha1", Volcano: "scheduling.volcano.sh/v1beta1"}[g.scheduler]
	if apiVersion == "" || g.byController() {
		return nil
	}
	spec := map[string]any{"minMember": int64(g.size)}
	// Where less than minResources is free, coscheduling lets no pod preempt.
	preempts := g.scheduler == Coscheduling && g.members[0].Template.Spec.PriorityClassName != ""
	if resources := minResources(made); len(resources) > 0 && !preempts {
		spec["minResources"] = resources
	}
	if g.timeout > 0 {
		spec["scheduleTimeoutSeconds"] = int64(g.timeout / time.Second)
	}
	if g.queue != "" {
		spec["queue"] = g.queue
	}
	if class := g.members[0].Template.Spec.PriorityClassName; class != "" && g.scheduler == Volcano {
		spec["priorityClassName"] = class
	}
	podGroup := &unstructured.Unstructured{Object: map[string]any{"apiVersion": apiVersion, "kind": "PodGroup", "spec": spec}}
	podGroup.SetName(g.name)
	podGroup.SetNamespace(g.members[0].Pods.id.Namespace)
	return podGroup
}

func minResources(members []Member) map[string]any {
	var totals corev1.ResourceList
	for _, member := range members {
		totals = podcost.Plus(totals, podcost.List(member.spec(), podcost.Requests), member.Pods.id.Groups*member.Pods.id.Size)
	}
	resources := map[string]any{}
	for name, total := range totals {
		resources[string(name)] = total.String()
	}
	return resources
}

// legalName returns a name that is a DNS label. One that had to change ends in a digest of the original.
func legalName(name string) string {
	if len(validation.IsDNS1123Label(name)) == 0 {
		return name
	}
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	stem, digest := strings.Join(words, "-"), record.Digest([]byte(name))
	return strings.TrimLeft(strings.TrimRight(stem[:min(len(stem), validation.DNS1123LabelMaxLength-1-len(digest))], "-")+"-"+digest, "-")
}
