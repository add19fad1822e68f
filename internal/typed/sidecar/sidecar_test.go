package sidecar_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

func Example_knative() {
	service := &servingv1.Service{}
	service.Spec.Template.Spec.Containers = []corev1.Container{{Image: "example.com/router"}}

	tuning, _ := sidecar.NewTuning().Activator(sidecar.ActivatorOnlyAtZero).HardConcurrency(1).Build()
	findings, _ := sidecar.Apply(service, tuning, berth.Options{})
	fmt.Println(*service.Spec.Template.Spec.ContainerConcurrency, findings[0].Code)
	// Output: 1 no-burst-capacity
}

const manifest = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: web, annotations: {%s}},
  spec: {template: {metadata: {annotations: {%s}}, spec: {containers: [{image: a}, {image: b, ports: [{containerPort: 80}], resources: {requests: {memory: 1Gi}}}]}}}}`

func TestTypedAndUnstructuredGiveTheSame(t *testing.T) {
	tuning := Must(sidecar.NewTuning().MemoryTargetPercent(75).MinScale(2).HardConcurrency(4).Build())
	const old = `autoscaling.knative.dev/minScale: "1"`
	typed, loose := Parse[servingv1.Service](manifest, "", old), Object(manifest, "", old)
	Must(sidecar.Apply(typed, tuning, berth.Options{}))
	Must(sidecar.Apply(loose, tuning, berth.Options{}))
	assert.Equal(t, At(typed), At(Parse[servingv1.Service]("%s", Must(json.Marshal(loose)))))
	Is(t, `{autoscaling.knative.dev/class: hpa.autoscaling.knative.dev, autoscaling.knative.dev/metric: memory,
  autoscaling.knative.dev/target: "768", autoscaling.knative.dev/min-scale: "2"}`, typed.Spec.Template.Annotations)
	assert.EqualValues(t, 4, *typed.Spec.Template.Spec.ContainerConcurrency)
}

const kserveManifest = `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, annotations: {%s}},
  spec: {predictor: {%s}, transformer: {containers: [{name: t}]}}}`

func TestEachSettingLandsWhereKServeReadsIt(t *testing.T) {
	bounded := sidecar.NewTuning().MinScale(2).MaxScale(8)
	for _, tc := range []struct {
		mode    berth.Mode
		builder sidecar.TuningBuilder
		want    string
	}{
		{berth.Serverless, bounded.Target(0.5).HardConcurrency(3), `annotations: {autoscaling.knative.dev/target: "0.5"}, containerConcurrency: 3`},
		{berth.RawDeployment, bounded.Metric(sidecar.MetricCPU).Target(60), "scaleMetric: cpu, scaleTarget: 60"},
		{berth.RawDeployment, bounded.MemoryTargetPercent(75), "scaleMetric: memory, scaleTarget: 75"},
		{berth.RawDeployment, bounded.Metric(sidecar.MetricMemory).Target(512), "scaleMetric: memory, scaleTarget: 25"},
		{berth.RawDeployment, bounded.Target(10).HardConcurrency(3), ""},
	} {
		options := berth.Options{Cluster: InMode(tc.mode)}
		typed, loose := Parse[v1beta1.InferenceService](kserveManifest, "", "sklearn: {}"), Object(kserveManifest, "", "sklearn: {}")
		for range 2 {
			Must(sidecar.Apply(typed, Must(tc.builder.Build()), options))
			Must(sidecar.Apply(loose, Must(tc.builder.Build()), options))
			Is(t, "{containers: [{name: t}], minReplicas: 2, maxReplicas: 8, "+tc.want+"}", At(loose, "spec", "transformer"))
			assert.Equal(t, At(typed), At(Parse[v1beta1.InferenceService]("%s", Must(json.Marshal(loose)))))
		}
	}
}
