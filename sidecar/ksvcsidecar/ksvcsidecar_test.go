package ksvcsidecar_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/ksvcsidecar"
)

const manifest = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: web, annotations: {%s}},
  spec: {template: {metadata: {annotations: {%s}}, spec: {containers: [{image: a}, {image: b, ports: [{containerPort: 80}], resources: {requests: {memory: 1Gi}}}]}}}}`

func TestTypedAndUnstructuredGiveTheSame(t *testing.T) {
	tuning := Must(sidecar.NewTuning().MemoryTargetPercent(75).MinScale(2).HardConcurrency(4).Build())
	const old = `autoscaling.knative.dev/minScale: "1"`
	typed, loose := Parse[servingv1.Service](manifest, "", old), Object(manifest, "", old)
	Must(ksvcsidecar.Apply(typed, tuning, ksvcsidecar.Options{}))
	Must(ksvcsidecar.Apply(loose, tuning, ksvcsidecar.Options{}))
	assert.Equal(t, At(typed), At(Parse[servingv1.Service]("%s", Must(json.Marshal(loose)))))
	Is(t, `{autoscaling.knative.dev/class: hpa.autoscaling.knative.dev, autoscaling.knative.dev/metric: memory,
  autoscaling.knative.dev/target: "768", autoscaling.knative.dev/min-scale: "2"}`, typed.Spec.Template.Annotations)
	Is(t, "sidecar: {autoscaling: {class: hpa.autoscaling.knative.dev, metric: memory, target: 768, minScale: 2, hardConcurrency: 4}}",
		Must(sidecar.FromWorkload(Must(ksvcsidecar.Read(typed, ksvcsidecar.Options{}))).Build()).Settings())
}

func TestSettingsInTheWrongPlace(t *testing.T) {
	findings := Must(ksvcsidecar.Apply(Object(manifest, "sidecar.istio.io/proxyCPU: 100m", ""), sidecar.Tuning{}, ksvcsidecar.Options{}))
	assert.Equal(t, []berth.Code{sidecar.CodeIdleSetting}, Codes(findings))

	obj := Object(manifest, `autoscaling.knative.dev/target: "1"`, `autoscaling.knative.dev/max-scale: "1"`)
	before := obj.DeepCopy()
	_, err := ksvcsidecar.Apply(obj, Must(sidecar.NewTuning().MinScale(2).Build()), ksvcsidecar.Options{})
	Invalid(t, err, "metadata.annotations[autoscaling.knative.dev/target]", "spec.template.metadata.annotations[autoscaling.knative.dev/max-scale]")
	assert.Equal(t, before, obj)
}

func TestTheLiveRevisionsNameIsNotUsedAgain(t *testing.T) {
	const stored = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: a},
  spec: {template: {metadata: {name: %s}, spec: {containers: [{image: i}]}}}, status: {latestCreatedRevisionName: a-0}}`
	always := Must(sidecar.NewTuning().Activator(sidecar.ActivatorAlways).Build())
	_, err := ksvcsidecar.Apply(Object(stored, "a-0"), always, ksvcsidecar.Options{})
	Invalid(t, err, "spec.template.metadata.name")
	_, err = ksvcsidecar.Apply(Object(stored, "a-1"), always, ksvcsidecar.Options{})
	assert.NoError(t, err)
}
