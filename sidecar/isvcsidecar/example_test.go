package isvcsidecar_test

import (
	"fmt"

	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/isvcsidecar"
)

func ExampleApply() {
	service := &v1beta1.InferenceService{}
	service.Spec.Predictor.SKLearn = &v1beta1.SKLearnSpec{}
	tuning, _ := sidecar.NewTuning().Target(10).MinScale(2).Build()

	findings, err := isvcsidecar.Apply(service, tuning, isvcsidecar.Options{})
	workload, _ := isvcsidecar.Read(service, berth.Predictor, isvcsidecar.Options{})
	prediction, _ := sidecar.Cluster{}.Predict(workload)

	fmt.Println(*service.Spec.Predictor.MinReplicas, prediction.Replicas(50), findings, err)
	// Output: 2 8 [] <nil>
}
