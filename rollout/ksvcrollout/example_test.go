package ksvcrollout_test

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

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

// The whole loop of a host.
func Example_loop() {
	roll := func(ctx context.Context, client rest.Interface, desired *servingv1.Service, policy rollout.Policy) error {
		options := ksvcrollout.Options{Capacity: rollout.PodCapacity(5)}
		reads, err := ksvcrollout.Reads(desired, options)
		for ; err == nil; time.Sleep(time.Second) {
			observed := make([]runtime.Object, len(reads))
			for i, read := range reads {
				if observed[i], err = dynamic.New(client).Resource(read.Resource).Namespace(desired.Namespace).List(ctx, read.Options); err != nil {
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
