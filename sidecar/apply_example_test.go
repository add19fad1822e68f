package sidecar_test

import (
	"fmt"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

func ExampleApply() {
	service := testkit.Object(`{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, spec: {predictor: {sklearn: {}}}}`)
	tuning, _ := sidecar.NewTuning().Target(10).MinScale(2).Build()

	findings, err := sidecar.Apply(service, tuning, berth.Options{})
	prediction, _ := sidecar.Predict(service, "predictor", berth.Options{})

	fmt.Println(testkit.At(service, "spec", "predictor", "minReplicas"), prediction.Replicas(50), findings, err)
	// Output: 2 8 [] <nil>
}

func ExamplePredict() {
	deployment := testkit.Sample("deployment")
	tuning, _ := sidecar.NewTuning().IstioConcurrency(3).Build()
	_, _ = sidecar.Apply(deployment, tuning, berth.Options{})

	prediction, err := sidecar.Predict(deployment, "", berth.Options{})
	fmt.Println(prediction.EnvoyWorkers(64), err)
	// Output: 3 <nil>
}
