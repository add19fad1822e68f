package main

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/record"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/berth/berth/rollout/driver"
)

const rolledOut = "RolledOut"

// Reconciler has one driver for all Models, so that their rollouts take turns where GPUs are short.
type Reconciler struct {
	Client client.Client
	Driver *driver.Driver
	Events record.EventRecorder
}

// Reconcile takes one step where another operator would apply the workload.
func (r *Reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var model Model
	if err := r.Client.Get(ctx, request.NamespacedName, &model); err != nil || model.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	progress := r.Driver.Step(ctx, driver.Rollout{
		Desired:      workloadOf(&model),
		FieldManager: operatorName,
		StepTimeout:  model.Spec.StepTimeout.Duration,
	})

	before := model.DeepCopy()
	condition := progress.Condition(rolledOut, model.Generation)
	if meta.SetStatusCondition(&model.Status.Conditions, condition) {
		if err := r.Client.Status().Patch(ctx, &model, client.MergeFrom(before)); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		r.Events.Event(&model, eventTypeOf(progress), condition.Reason, condition.Message)
	}
	for _, finding := range progress.Event.Findings {
		r.Events.Event(&model, corev1.EventTypeWarning, "Finding", finding.String())
	}
	return ctrl.Result{RequeueAfter: progress.After}, nil
}

func eventTypeOf(progress driver.Progress) string {
	if progress.Err != nil {
		return corev1.EventTypeWarning
	}
	return corev1.EventTypeNormal
}

func (r *Reconciler) register(manager ctrl.Manager) error {
	controller := ctrl.NewControllerManagedBy(manager).
		For(&Model{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&appsv1.Deployment{})
	if _, err := manager.GetRESTMapper().RESTMapping(inferenceServiceKind.GroupKind()); err == nil {
		service := &unstructured.Unstructured{}
		service.SetGroupVersionKind(inferenceServiceKind)
		controller = controller.Owns(service)
	} else if !meta.IsNoMatchError(err) {
		return err
	}
	return controller.Complete(r)
}
