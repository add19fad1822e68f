package ksvcrollout_test

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/ksvcrollout"
)

func ExampleNext() {
	desired := &servingv1.Service{}
	desired.Name, desired.Namespace, desired.Spec.Template.Spec.Containers = "churn", "ml", []corev1.Container{{Image: "example.com/churn"}}

	// Nothing is observed, so the first step makes the service.
	turn, _ := ksvcrollout.Next(desired, nil, rollout.Policy{}, ksvcrollout.Options{Capacity: rollout.PodCapacity(2)})
	fmt.Println(turn.Step, turn.Writes)
	// Output: create the new revision with 1 pod(s) [POST services/churn]
}

// A host that keeps a snapshot of the nodes gives that in place of a capacity.
func ExampleOptions_snapshot() {
	gpus := func(count string) corev1.ResourceList {
		return corev1.ResourceList{"nvidia.com/gpu": resource.MustParse(count)}
	}
	node := corev1.Node{Status: corev1.NodeStatus{Allocatable: gpus("1"), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
	node.Name, node.Status.Allocatable["pods"], node.Status.Allocatable["cpu"], node.Status.Allocatable["memory"] = "a", resource.MustParse("110"), resource.MustParse("8"), resource.MustParse("32Gi")
	snapshot, _ := gang.NewSnapshot([]corev1.Node{node}, nil, corev1.LabelHostname)

	desired := &servingv1.Service{}
	desired.Name, desired.Namespace = "churn", "ml"
	desired.Spec.Template.Spec.Containers = []corev1.Container{{Image: "example.com/churn", Resources: corev1.ResourceRequirements{Limits: gpus("2")}}}
	observed := []runtime.Object{&schedulingv1.PriorityClassList{}} // There is none, so no pod can preempt.
	turn, _ := ksvcrollout.Next(desired, observed, rollout.Policy{}, ksvcrollout.Options{Snapshot: snapshot})
	fmt.Println(turn.Step.NoFit.Shortfalls[0])
	// Output: the nodes hold 0 new pod(s) beside 0 old, and must hold 1 (1 of 1 node(s): too little nvidia.com/gpu)
}

// The whole loop of a host.
func Example_loop() {
	roll := func(ctx context.Context, client rest.Interface, desired *servingv1.Service, policy rollout.Policy) error {
		options := ksvcrollout.Options{}
		reads, err := ksvcrollout.Reads(desired, options)
		for ; err == nil; time.Sleep(time.Second) {
			observed := make([]runtime.Object, len(reads))
			for i, read := range reads {
				if observed[i], err = dynamic.New(client).Resource(read.Resource).Namespace(read.In(desired.Namespace)).List(ctx, read.Options); err != nil && !read.Skips(err) {
					return err
				}
			}
			options.Now = time.Now()
			var turn rollout.Turn
			if turn, err = ksvcrollout.Next(desired, observed, policy, options); turn.Step.Ends() {
				return turn.Step.Err()
			}
			for _, w := range turn.Writes {
				if err := client.Verb(w.Method).AbsPath(w.Path()).SetHeader("Content-Type", w.ContentType()).Body(w.Body).Do(ctx).Error(); w.Stale(err) {
					break
				} else if err != nil {
					return err
				}
			}
		}
		return err
	}
	_ = roll // It needs a cluster.
}

// The service was deleted during an outage of an earlier release, and the finalizer still holds its old revision.
func ExampleRelease() {
	service, revision := &servingv1.Service{}, &servingv1.Revision{}
	service.Name, service.Namespace, revision.Name, revision.Namespace = "churn", "ml", "churn-00001", "ml"
	revision.Labels, revision.Finalizers = map[string]string{"serving.knative.dev/service": "churn"}, []string{"berth.berth.github.io/outage"}
	revision.ResourceVersion = "7"

	fmt.Println(ksvcrollout.Release(service, []runtime.Object{revision}))
	// Output: [PATCH revisions/churn-00001] <nil>
}
