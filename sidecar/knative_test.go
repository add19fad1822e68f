package sidecar_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

const manifest = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: web, annotations: {%s}},
  spec: {template: {metadata: {annotations: {%s}}, spec: {containers: [{image: a}, {image: b, ports: [{containerPort: 80}], resources: {requests: {memory: 1Gi}}}]}}}}`

func TestSettingsInTheWrongPlace(t *testing.T) {
	findings := Must(sidecar.Apply(Object(manifest, "sidecar.istio.io/proxyCPU: 100m", ""), sidecar.Tuning{}, berth.Options{}))
	assert.Equal(t, []berth.Code{sidecar.CodeIdleSetting}, Codes(findings))

	obj := Object(manifest, `autoscaling.knative.dev/target: "1"`, `autoscaling.knative.dev/max-scale: "1"`)
	before := obj.DeepCopy()
	_, err := sidecar.Apply(obj, Must(sidecar.NewTuning().MinScale(2).Build()), berth.Options{})
	Invalid(t, err, "metadata.annotations[autoscaling.knative.dev/target]", "spec.template.metadata.annotations[autoscaling.knative.dev/max-scale]")
	assert.Equal(t, before, obj)
}

func TestTheLiveRevisionsNameIsNotUsedAgain(t *testing.T) {
	const stored = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: a},
  spec: {template: {metadata: {name: %s}, spec: {containers: [{image: i}]}}}, status: {latestCreatedRevisionName: a-0}}`
	always := Must(sidecar.NewTuning().Activator(sidecar.ActivatorAlways).Build())
	_, err := sidecar.Apply(Object(stored, "a-0"), always, berth.Options{})
	Invalid(t, err, "spec.template.metadata.name")
	_, err = sidecar.Apply(Object(stored, "a-1"), always, berth.Options{})
	assert.NoError(t, err)
}
