package backend

import (
	"cmp"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/observe"
)

// Knative does nothing for a revision while a Deployment that it does not control has the name of
// that revision's own. Such a revision is parked: it has no pod and is not ready, whatever its spec asks for.

// placeholders parks the revisions that are about to be born with more pods than their orders allow, until a later step has held them.
//
// They follow the write of the template, and Knative needs several writes of its own to overtake them. If it does, or if the cluster
// refuses one, the revision asks for its minimum until that step. Sent first, one that a killed call left would park the next edit's revision.
func placeholders(orders []Order) (writes []berth.Write) {
	for _, c := range toPark(orders) {
		writes = append(writes, placeholder(c, c.NextRevision()))
	}
	return writes
}

func toPark(orders []Order) (components []*observe.Component) {
	for _, order := range orders {
		if order.IsRaw() || order.TrueBoundsSuit(order.Pods) {
			continue
		}
		if revision := order.NextRevision(); revision != "" && order.Component.Revision(revision) == nil {
			components = append(components, order.Component)
		}
	}
	return components
}

func placeholder(c *observe.Component, revision string) berth.Write {
	own := labels.Set{record.Parked: revision}
	draft := object.New(workload.Deployment.Kind, c.Desired.Namespace(), workload.DeploymentOf(revision))
	draft.Labels().SetStrings(labels.Merge(c.Selector(c.Desired.Name()), labels.Set{record.Parked: revision, workload.RevisionLabel: revision}))
	draft.Annotations().Key(record.Parked).Set(record.Encode(observe.Placeholder{After: c.Generation()}))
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
func park(r *observe.Revision) []berth.Write {
	return r.Deployment.Patch(func(draft *object.Doc) {
		draft.Labels().Key(record.Parked).Set(r.Name)
		draft.Field("spec", "replicas").Set(0)
		for _, owner := range draft.Field("metadata", "ownerReferences").Items() {
			owner.Field("controller").Delete()
		}
	})
}

// remake holds a revision, and lets Knative make its Deployment anew. An old PodAutoscaler would remember that the revision has failed.
func remake(r *observe.Revision, step rollout.Step, original observe.Original) []berth.Write {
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

// Wake touches a revision whose placeholder has gone, once, so that Knative need not wait out its back-off. The annotation reaches no pod.
func Wake(r *observe.Revision) []berth.Write {
	since, unparked := r.Unparked()
	if !unparked || since.IsZero() {
		return nil
	}
	return r.Doc.PatchAnnotations(func(annotations object.Node) {
		annotations.Key("serving.knative.dev/routingStateModified").Set(since.Add(time.Second).UTC().Format(time.RFC3339))
	})
}

// Rewind tells Knative that an older revision is the latest ready one. It searches from there, so a stale write of this does no harm.
func Rewind(c *observe.Component, r *observe.Revision) []berth.Write {
	configuration := object.New(workload.Configuration, c.Desired.Namespace(), c.KnativeService().Name())
	write := configuration.UnguardedPatch(func(draft *object.Doc) { draft.Field("status", "latestReadyRevisionName").Set(r.Name) })
	write.Subresource = "status"
	return []berth.Write{write}
}
