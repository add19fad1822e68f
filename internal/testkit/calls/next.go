package main

import (
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	autoscaling "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
)

// halfway returns a service whose rollout has reached 50%, and what the cluster then has, typed.
func halfway() (desired *servingv1.Service, observed []runtime.Object) {
	cluster, options := rollouttest.New(rollouttest.Options{}), trial.Options{SkipRoom: true, Capacity: rollout.PodCapacity(5)}
	desired = knativeService(8)
	desired.Spec.Template.Annotations = map[string]string{workload.MinScale: "4"}
	for _, pause := range []rollout.PolicyBuilder{rollout.NewPolicy(), rollout.NewPolicy().PauseAt(50)} {
		desired.Spec.Template.Spec.Containers[0].Image += "1"
		for turn := (rollout.Turn{}); turn.Step.Action != rollout.ActionDone && turn.Step.Action != rollout.ActionPaused; cluster.Tick() {
			observed = Must(cluster.List("ml", Must(trial.Reads(desired, options))...))
			turn = Must(trial.Next(desired, observed, Must(pause.Build()), options))
			for _, write := range turn.Writes {
				Must(0, cluster.Write(write))
			}
		}
	}
	var typed []runtime.Object
	for _, list := range observed {
		for _, item := range list.(*unstructured.UnstructuredList).Items {
			obj := map[string]runtime.Object{
				"Service": &servingv1.Service{}, "Revision": &servingv1.Revision{}, "PodAutoscaler": &autoscaling.PodAutoscaler{}, "Deployment": &appsv1.Deployment{}, "Pod": &corev1.Pod{},
				"Lease": &coordinationv1.Lease{},
			}[item.GetKind()]
			typed = append(typed, Must(obj, json.Unmarshal(Must(item.MarshalJSON()), obj)))
		}
	}
	return desired, typed
}

// nextCall is a step of that rollout beside so many idle revisions, each with its autoscaler and Deployment, and strangers' pods.
func nextCall(revisions, strangers int) call {
	desired, observed := halfway()
	copied := map[string]bool{}
	for _, obj := range observed {
		kind, count := fmt.Sprintf("%T", obj), revisions-2
		if _, isPod := obj.(*corev1.Pod); isPod {
			count = strangers
		}
		for i := 0; i < count && !copied[kind] && obj.(metav1.Object).GetLabels()[workload.ServiceLabel] != ""; i++ {
			observed = append(observed, idle(obj.DeepCopyObject(), fmt.Sprint("churn-idle-", i)))
		}
		copied[kind] = true
	}
	options := trial.Options{SkipRoom: true, Capacity: rollout.PodCapacity(5)}
	return call{"next", func(int) {
		if len(Must(trial.Next(desired, observed, rollout.Policy{}, options)).Writes) == 0 {
			panic("the step writes nothing")
		}
	}, func(int) {
		kept = desired.DeepCopy()
		for _, obj := range observed {
			kept = obj.DeepCopyObject()
		}
	}, nil}
}

func idle(obj runtime.Object, name string) runtime.Object {
	meta := obj.(metav1.Object)
	meta.SetName(name)
	meta.SetAnnotations(map[string]string{workload.MinScale: "4"})
	labels := meta.GetLabels()
	labels[workload.RevisionLabel], labels[workload.GenerationLabel], labels["serving.knative.dev/routingState"] = name, "0", "reserve"
	switch obj := obj.(type) {
	case *corev1.Pod:
		labels[workload.ServiceLabel] = "stranger"
	case *appsv1.Deployment:
		obj.Spec.Replicas = new(int32)
	}
	return obj
}
