package driver

import (
	"context"
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
)

var budgetKind = workload.DisruptionBudget

// settings is what a run needs to apply the operator's, and what came of that.
type settings struct {
	related  map[object.Kind]kube.Objects
	applied  bool
	findings berth.Findings
	// budgets are those of the services as they were last seen, but for the ones that the cluster has.
	budgets   []*object.Doc
	ofBudgets berth.Findings
}

// followRelated subscribes to the objects that bear on the settings.
func (r *run) followRelated(ctx context.Context, desired []*workload.Workload) {
	if r.request.Settings == nil {
		return
	}
	var kinds []object.Kind
	if needsRuntime(desired) {
		kinds = append(kinds, workload.ServingRuntime, workload.ClusterServingRuntime)
	}
	// A budget must not select a neighbour's pods.
	if r.request.Settings.Budget != nil {
		kinds = append(kinds, budgetKind, listed.Autoscaler)
		for _, kind := range workload.Updated {
			kinds = append(kinds, kind.Kind)
		}
	}
	r.settings.related = map[object.Kind]kube.Objects{}
	for _, kind := range kinds {
		read := rollout.Read{Resource: kind.Resource(), ClusterWide: listed.IsClusterScoped(kind)}
		r.settings.related[kind] = r.sources.watch(ctx, queryOf(read, desired[0].Namespace()))
	}
}

// applySettings changes the run's own copies of the services, once. It works out the budgets at each look, since those name the live service as their owner.
func (r *run) applySettings(lists []runtime.Object) error {
	if r.request.Settings == nil {
		return nil
	}
	related, err := r.settings.readRelated()
	if err != nil {
		return err
	}
	options := make([]berth.Options, len(r.desired))
	for i, w := range r.desired {
		options[i] = berth.Options{Cluster: r.config.cluster, Related: related}
		if live, _ := liveIn(lists, w); live != nil {
			options[i].Live = live
		}
	}
	if !r.settings.applied {
		if err := r.applyToCopies(options); err != nil {
			return err
		}
	}
	r.settings.budgets, r.settings.ofBudgets = nil, nil
	for i, s := range r.request.Services {
		budgets, findings, err := r.request.Settings.Budgets(s.Desired, options[i])
		if err != nil {
			return err
		}
		r.settings.ofBudgets = append(r.settings.ofBudgets, findings...)
		r.settings.keepMissing(budgets, related)
	}
	return nil
}

func (r *run) applyToCopies(options []berth.Options) (err error) {
	r.request.copyServices()
	for i, s := range r.request.Services {
		findings, err := r.request.Settings.Apply(s.Desired, options[i])
		if err != nil {
			return err
		}
		r.settings.findings = append(r.settings.findings, findings...)
	}
	r.desired, err = r.call().Open()
	r.recorder.version, r.settings.applied = versionOf(r.desired), true
	return err
}

// readRelated does without the runtimes and the neighbours if they are withheld. A budget that was written blindly could block all evictions.
func (s *settings) readRelated() (related []runtime.Object, _ error) {
	for kind, cache := range s.related {
		objects, err := cache.List()
		if err != nil && !need(kind == budgetKind).excuses(err) {
			return nil, err
		}
		related = append(related, objects...)
	}
	return related, nil
}

func (s *settings) keepMissing(budgets []*policyv1.PodDisruptionBudget, related []runtime.Object) {
	for _, budget := range budgets {
		wanted := object.Open(new(check.Report), budget, budgetKind, nil).Plain()
		wanted.Field("status").Delete()
		wanted.DropNulls()
		isStored := func(obj runtime.Object) bool {
			stored, isWhole := obj.(*unstructured.Unstructured)
			return isWhole && budgetKind.Has(stored) && stored.GetName() == budget.Name && workload.Holds(object.Of(stored.Object).Field(), wanted.Field())
		}
		if !slices.ContainsFunc(related, isStored) {
			s.budgets = append(s.budgets, wanted)
		}
	}
}

func (r *run) writeBudgets(ctx context.Context) error {
	for _, budget := range r.settings.budgets {
		if _, err := r.patchAs(ctx, record.FieldManager, types.ApplyPatchType, applying(budget)); err != nil {
			return err
		}
	}
	return nil
}
