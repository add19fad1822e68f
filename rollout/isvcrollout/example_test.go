package isvcrollout_test

import (
	"fmt"

	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"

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
