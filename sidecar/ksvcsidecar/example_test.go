package ksvcsidecar_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/ksvcsidecar"
)

func ExampleApply() {
	service := &servingv1.Service{}
	service.Spec.Template.Spec.Containers = []corev1.Container{{Image: "example.com/router"}}

	tuning, _ := sidecar.NewTuning().Activator(sidecar.ActivatorOnlyAtZero).HardConcurrency(1).Build()
	findings, _ := ksvcsidecar.Apply(service, tuning, ksvcsidecar.Options{})
	fmt.Println(*service.Spec.Template.Spec.ContainerConcurrency, findings[0].Code)
	// Output: 1 no-burst-capacity
}
