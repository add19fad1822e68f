package platform

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
)

// Knative does nothing for a revision while a Deployment that it does not control has the name of
// that revision's own. Such a revision is parked: it has no pod and is not ready, whatever its spec asks for.

// Placeholder is the record on a Deployment that stands in for that of a revision which is yet to come.
type Placeholder struct {
	// After is the service's generation before the write that makes the revision.
	After int `json:"after"`
}

// placeholders parks the revisions that are about to be born with more pods than their orders allow, until a later step has held them.
//
// They follow the write of the template, and Knative needs several writes of its own to overtake them. If it does, or if the cluster
// refuses one, the revision asks for its minimum until that step. Sent first, one that a killed call left would park the next edit's revision.
func placeholders(orders []Order) (writes []berth.Write) {
	for _, c := range toPark(orders) {
		writes = append(writes, placeholder(c, c.revisions.nextRevision()))
	}
	return writes
}

func toPark(orders []Order) (components []*Component) {
	for _, order := range orders {
		if !order.surgesAtOnce && order.revisions.wouldOutgrow(order.Pods) {
			components = append(components, order.Component)
		}
	}
	return components
}

// wouldOutgrow reports whether writing the desired template makes a revision that asks for more than so many pods.
func (p *revisions) wouldOutgrow(pods int) bool {
	if max(p.Goal.MinReplicas, p.bound(p.Annotations(), workload.InitialScale), 1) <= pods {
		return false
	}
	name := p.nextRevision()
	return name != "" && p.named(name) == nil
}

// nextRevision returns the name of the revision that a write of the desired template will make, or "".
func (p *revisions) nextRevision() string {
	return p.front.podsOfGeneration(p.lastGeneration("") + 1).Revision()
}

func placeholder(c *Component, revision string) berth.Write {
	own := labels.Set{record.Parked: revision}
	draft := object.New(workload.Deployment.Kind, c.Desired.Namespace(), workload.DeploymentOf(revision))
	draft.Labels().SetStrings(labels.Merge(c.Selector(c.Desired.Name()), labels.Set{record.Parked: revision, workload.RevisionLabel: revision}))
	draft.Annotations().Key(record.Parked).Set(record.Encode(Placeholder{After: c.Generation()}))
	if owner := cmp.Or(c.Live, c.Replaced); owner != nil && owner.AsOwner() != nil {
		draft.Field("metadata", "ownerReferences").Set(owner.AsOwner())
	}
	draft.Field("spec").Set(appsv1.DeploymentSpec{
		Replicas: new(int32), Selector: &metav1.LabelSelector{MatchLabels: own},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: own},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "placeholder", Image: "none"}}},
		},
	})
	write := draft.Creation()
	write.Optional = true
	return write
}

// park takes a revision's Deployment out of its control. It still goes with the revision.
func park(r *Revision) []berth.Write {
	return r.Deployment.Patch(func(draft *object.Doc) {
		draft.Labels().Key(record.Parked).Set(r.Name)
		draft.Field("spec", "replicas").Set(0)
		for _, owner := range draft.Field("metadata", "ownerReferences").Items() {
			owner.Field("controller").Delete()
		}
	})
}

// remake holds a revision, and lets Knative make its Deployment anew. An old PodAutoscaler would remember that the revision has failed.
func remake(r *Revision, step rollout.Step, original Original) []berth.Write {
	fresh := *r
	fresh.Autoscaler = r.Doc
	writes := append(rescale(&fresh, original.Annotations, &step, original), Delete(r.Deployment)...)
	if r.PodAutoscaler != nil {
		forget := r.PodAutoscaler.Deletion(metav1.DeletePropagationBackground)
		forget.Optional = true
		writes = append(writes, forget)
	}
	return writes
}

func (p *revisions) placeholders() []*object.Doc {
	return slices.DeleteFunc(p.seen.Labelled(workload.Deployment.Kind, p.Selector(p.Desired.Name())), func(deployment *object.Doc) bool {
		return !deployment.Labels().Key(record.Parked).Exists() || listed.IsGone(deployment)
	})
}
