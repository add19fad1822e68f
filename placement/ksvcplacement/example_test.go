package ksvcplacement_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/ksvcplacement"
)

func ExampleApply() {
	service := &servingv1.Service{}
	service.Name, service.Spec.Template.Spec.Containers = "router", []corev1.Container{{Image: "example.com/router"}}

	spread, _ := placement.NewSpread().Require(corev1.LabelTopologyZone, 1).SelectBy(placement.ByStableLabels).Build()
	findings, err := ksvcplacement.Apply(service, spread, ksvcplacement.Options{})

	written := service.Spec.Template.Spec.TopologySpreadConstraints[0]
	fmt.Println(written.LabelSelector.MatchLabels, written.MatchLabelKeys, findings, err)
	// Output: map[serving.knative.dev/service:router] [serving.knative.dev/revision] [] <nil>
}
