package driver

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/flow"
)

// Audit says of each workload whether its pods could be replaced now, by others like them, and what room it lacks.
// It writes nothing. An empty namespace means all, which needs the rights of a namespace in all of them.
//
// Each is judged as if no other were updated at the same time. What is part of another, such as a revision's Deployment, is left out.
func (d *Driver) Audit(ctx context.Context, namespace string) ([]rollout.Assessment, error) {
	if err := cmp.Or(d.checkClient(), check.Error(checkNamespace("namespace", namespace)...)); err != nil {
		return nil, err
	}
	workloads, err := d.listWorkloads(ctx, namespace)
	if err != nil {
		return nil, err
	}
	all, releaseLast := make([]rollout.Assessment, len(workloads)), func() {}
	defer func() { releaseLast() }()
	for i, live := range workloads {
		// Each look keeps the caches for the next.
		seen, release, err := d.inspect(ctx, Rollout{Desired: d.changed(live)}, i == 0)
		releaseLast()
		releaseLast = release
		switch {
		case apierrors.IsInvalid(err):
			all[i] = rollout.Assessment{Verdict: rollout.VerdictUnknown, Reason: err.Error()}
		case err != nil:
			return nil, errorOf(live, err)
		default:
			all[i] = flow.Assess(seen)
		}
		all[i].Namespace, all[i].APIVersion, all[i].Kind, all[i].Name = live.GetNamespace(), live.GetAPIVersion(), live.GetKind(), live.GetName()
	}
	return all, nil
}

func (d *Driver) listWorkloads(ctx context.Context, namespace string) (all []*unstructured.Unstructured, _ error) {
	for _, kind := range workload.Updated {
		list, err := d.client.List(ctx, kube.Query{Resource: kind.Resource(), Namespace: namespace})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("list %s: %w", kind.Resource().GroupResource(), err)
		}
		for i := range list.Items {
			if live := &list.Items[i]; live.GetDeletionTimestamp() == nil && !isPartOfAnother(kind, live) {
				all = append(all, live)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *unstructured.Unstructured) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return all, nil
}

// isPartOfAnother goes by the label that a kind's controller puts on all that it makes.
func isPartOfAnother(kind *workload.Kind, live metav1.Object) bool {
	return slices.ContainsFunc(workload.Updated, func(other *workload.Kind) bool {
		return other != kind && other.OwnerLabel != "" && live.GetLabels()[other.OwnerLabel] != ""
	})
}

// changed returns a workload whose templates differ from the live ones in nothing that bears on the room.
func (d *Driver) changed(live *unstructured.Unstructured) *unstructured.Unstructured {
	next := live.DeepCopy()
	if w, err := workload.Open(next, workload.Updated, "audited", berth.Options{Cluster: d.options.Cluster}); err == nil {
		for _, t := range w.Templates {
			t.Annotation(record.Audited).Set("true")
			if t.Kind.NamesRevisions {
				t.Meta.Field("name").Delete()
			}
		}
		_, _ = w.Commit() // The rollout's own look reports what is wrong with it.
	}
	return next
}
