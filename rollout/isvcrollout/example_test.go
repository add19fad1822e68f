package isvcrollout_test

import (
	"fmt"

	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/isvcrollout"
)

func ExampleNext() {
	desired := &v1beta1.InferenceService{}
	desired.Name, desired.Namespace, desired.Spec.Predictor.SKLearn = "churn", "ml", &v1beta1.SKLearnSpec{}

	reads, _ := isvcrollout.Reads(desired, isvcrollout.Options{})
	fmt.Println(reads[0].Resource.Resource, reads[0].Options.FieldSelector)

	// Nothing is observed, so the first step makes the service.
	turn, _ := isvcrollout.Next(desired, nil, rollout.Policy{}, isvcrollout.Options{})
	fmt.Println(turn.Component, turn.Step.Action, turn.Writes)
	// Output:
	// inferenceservices metadata.name=churn
	// predictor create [POST inferenceservices/churn]
}

// The service was deleted during an outage, and the finalizer still holds its old revision.
func ExampleRelease() {
	service, revision := &v1beta1.InferenceService{}, &servingv1.Revision{}
	service.Name, service.Namespace, revision.Name, revision.Namespace = "churn", "ml", "churn-predictor-00001", "ml"
	revision.Labels, revision.Finalizers = map[string]string{"serving.kserve.io/inferenceservice": "churn"}, []string{"berth.berth.github.io/outage"}
	revision.ResourceVersion = "7"

	fmt.Println(isvcrollout.Release(service, []runtime.Object{revision}))
	// Output: [PATCH revisions/churn-predictor-00001] <nil>
}
