package workload

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/internal/object"
)

// Group is what the controllers do for pods that work only together.
type Group struct {
	// Name tells it from the object's other kinds of group.
	Name string
	// Key and Value, and RoleKey and Role if they are set, are the labels on the pods of all its groups.
	Key, Value, RoleKey, Role string
	// GroupKey is the label that differs from group to group. It is empty if there is only ever one.
	GroupKey string
	// LeaderKey and LeaderValue are the label on each group's first pod.
	LeaderKey, LeaderValue string
	// Size is the pods of one group, and Surge the groups that an update adds. SurgesAtStart says that creating the object adds them too.
	Size, Surge   int
	SurgesAtStart bool
	// Growth is the groups that an autoscaler may add.
	Growth int
	// ExclusiveAnnotation is that by which the controller gives each group a domain. It counts in the object's
	// metadata, and in OwnMetadata if the group has that.
	ExclusiveAnnotation string
	OwnMetadata         *object.Node
	// SubgroupAnnotation has the controller give each part of a group a domain to itself. SubgroupKey is that domain's, or "".
	SubgroupAnnotation, SubgroupKey string
	// MakesPodGroups says that only the controller can give each group a PodGroup.
	MakesPodGroups bool
	// IsElastic says that the group works with fewer pods than its Size, or may get more.
	IsElastic bool
}

// Doubts returns what the controller does to the room of a group, which may be nil, and is not counted.
func (g *Group) Doubts() doubt.List {
	if g == nil || g.SubgroupKey == "" {
		return nil
	}
	return doubt.List{{
		Direction: doubt.Smaller, Cause: "each subgroup needs a " + g.SubgroupKey + " to itself, which is not counted",
		Cure: "make sure that there is a free one for each",
	}}
}

// Makes reports whether a pod of the template's groups, with these labels, is made of this template.
func (t Template) Makes(labels map[string]string) bool {
	return !t.Leads && !t.Follows || t.Leads == (labels[t.Group.LeaderKey] == t.Group.LeaderValue)
}

// NativeGang returns the field by which the pods are in a group of Kubernetes' own scheduler, if they are.
func (t Template) NativeGang() (object.Node, bool) {
	fields := []object.Node{t.Spec.Field("schedulingGroup"), t.Spec.Field("workloadRef")}
	if t.Job != nil {
		fields = append(fields, t.Doc().Field("spec", "scheduling"))
	}
	if t.Kind.MakesJobPerGroup() {
		fields = append(fields, t.Entry.Field("template", "spec", "scheduling"))
	}
	for _, node := range fields {
		if node.Exists() {
			return node, true
		}
	}
	return object.Node{}, false
}

// The keys by which a pod names its group, for the schedulers that bind no pod until all exist.
const (
	ACKGroupLabel          = "pod-group.scheduling.sigs.k8s.io/name"
	CoschedulingGroupLabel = "scheduling.x-k8s.io/pod-group"
	VolcanoGroupAnnotation = "scheduling.k8s.io/group-name"
)

// VolcanoQueueAnnotation names the queue of a PodGroup that Volcano, or a workload's controller, makes.
const VolcanoQueueAnnotation = "scheduling.volcano.sh/queue-name"

// InGang reports whether a template has any of them.
func InGang(template *corev1.PodTemplateSpec) bool {
	return cmp.Or(template.Labels[ACKGroupLabel], template.Labels[CoschedulingGroupLabel], template.Annotations[VolcanoGroupAnnotation]) != ""
}

// Unit names what a rollout counts, for messages.
func Unit(inGroups bool) string {
	if inGroups {
		return "group"
	}
	return "pod"
}

// WorksInGroups reports whether the template's controller makes, replaces and labels its pods group by group.
// A multi-node predictor's head and workers are two Deployments, which know nothing of each other.
func (t Template) WorksInGroups() bool { return t.Group != nil && t.Mode == "" }
