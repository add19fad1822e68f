package isvcplacement_test

import (
	"fmt"

	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/isvcplacement"
)

func ExampleApply() {
	service := &v1beta1.InferenceService{}
	service.Name, service.Spec.Predictor.SKLearn = "churn", &v1beta1.SKLearnSpec{}
	live := service.DeepCopy()
	live.Status.Components = map[v1beta1.ComponentType]v1beta1.ComponentStatusSpec{"predictor": {LatestCreatedRevision: "churn-predictor-00003"}}
	spread, _ := placement.NewSpread().Require(corev1.LabelTopologyZone, 1).Build()

	findings, err := isvcplacement.Apply(service, spread, isvcplacement.Options{Live: live})

	fmt.Println(service.Spec.Predictor.TopologySpreadConstraints[0].LabelSelector.MatchLabels, findings, err)
	// Output: map[app:churn-predictor-00004] [] <nil>
}
