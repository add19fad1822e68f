package sidecar_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

const kserveManifest = `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, annotations: {%s}},
  spec: {predictor: {%s}, transformer: {containers: [{name: t}]}}}`

var whole = berth.Options{}

func TestOneComponentLeavesTheOthersAsTheyRun(t *testing.T) {
	obj := Object(kserveManifest, `autoscaling.knative.dev/targetBurstCapacity: "5", proxy.istio.io/config: "a: b"`, "sklearn: {}")
	tuning := Must(sidecar.NewTuning().Activator(sidecar.ActivatorAlways).IstioConcurrency(2).Build())
	Must(sidecar.Apply(obj, tuning, berth.Options{Roles: []string{"predictor"}}))
	Is(t, `{proxy.istio.io/config: "a: b"}`, obj.GetAnnotations())
	Is(t, `{autoscaling.knative.dev/target-burst-capacity: "-1", proxy.istio.io/config: "a: b\nconcurrency: 2\n"}`, At(obj, "spec", "predictor", "annotations"))
	Is(t, `{autoscaling.knative.dev/targetBurstCapacity: "5"}`, At(obj, "spec", "transformer", "annotations"))
}

func TestPredictKnowsWhatKServeInjects(t *testing.T) {
	for predictor, want := range map[string][2]bool{
		"model: {storageUri: 's3://m'}":                               {true, false},
		"sklearn: {storageUri: 'pvc://m'}, logger: {}":                {false, true},
		"containers: [{env: [{name: STORAGE_URI, value: 'gs://m'}]}]": {true, false},
	} {
		injected := Must(sidecar.Predict(Object(kserveManifest, "", predictor), "predictor", whole)).NotGuaranteed()
		assert.Equal(t, want, [2]bool{slices.Contains(injected, "storage-initializer"), slices.Contains(injected, "agent")}, predictor)
	}
}

func TestProblemsNameTheirPlace(t *testing.T) {
	tuning := Must(sidecar.NewTuning().MinScale(3).Target(2).Build())
	findings := Must(sidecar.Apply(Object(kserveManifest, "serving.kserve.io/deploymentMode: ModelMesh", "sklearn: {}"), tuning, whole))
	assert.Equal(t, [2]any{sidecar.CodeModelMeshSkipped, "spec.predictor"}, [2]any{findings[0].Code, findings[0].Field})
	findings = Must(sidecar.Apply(Object(kserveManifest, "", "scaleTarget: 1"), tuning, whole))
	assert.Equal(t, [2]any{sidecar.CodeShadowed, "spec.predictor.scaleTarget"}, [2]any{findings[0].Code, findings[0].Field})

	for field, predictor := range map[string]string{
		"spec.predictor.containers[0].resources.requests[cpu]": "model: {}, containers: [{name: helper, resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]",
		"spec.predictor.maxReplicas":                           "maxReplicas: 2",
		"spec.predictor.model.resources.requests[cpu]":         "model: {resources: {requests: {cpu: 2}, limits: {cpu: 1}}}",
	} {
		obj := Object(kserveManifest, "", predictor)
		_, err := sidecar.Apply(obj, tuning, whole)
		Invalid(t, err, field)
		assert.Equal(t, Object(kserveManifest, "", predictor), obj)
	}
	_, err := sidecar.Apply(Object(kserveManifest, "", ""), tuning, berth.Options{Roles: []string{"explainer"}})
	Invalid(t, err, "options.Roles[0]")
}

func TestMetricsThatKServeRefuses(t *testing.T) {
	const hpa, raw = "autoscaling.knative.dev/class: hpa.autoscaling.knative.dev", "serving.kserve.io/deploymentMode: RawDeployment"
	apply := func(annotations, predictor string) error {
		_, err := sidecar.Apply(Object(kserveManifest, annotations, predictor), sidecar.Tuning{}, whole)
		return err
	}
	Invalid(t, apply("", "scaleMetric: cpu, annotations: {"+hpa+"}"), "spec.predictor.scaleMetric")
	Invalid(t, apply(raw, "scaleMetric: rps"), "spec.predictor.scaleMetric")
	assert.NoError(t, apply(hpa, "scaleMetric: cpu"))
	assert.NoError(t, apply(raw+", serving.kserve.io/autoscalerClass: external", "scaleMetric: rps"))
}

func TestALiveServiceKeepsItsMode(t *testing.T) {
	live := Object(kserveManifest, "", "")
	live.Object["status"] = map[string]any{"deploymentMode": "Standard"}
	findings := Must(sidecar.Apply(Object(kserveManifest, "", ""), Must(sidecar.NewTuning().Target(2).Build()), berth.Options{Live: live}))
	assert.Equal(t, []berth.Code{sidecar.CodeIdleInRawMode}, Codes(findings))
}

func TestBoundsThatKServeMisusesAreLeftOut(t *testing.T) {
	const raw, class = "serving.kserve.io/deploymentMode: Standard", ", serving.kserve.io/autoscalerClass: "
	tuning := Must(sidecar.NewTuning().MinScale(3).MaxScale(9).Build())
	for _, tc := range []struct{ annotations, predictor, bounds string }{
		{raw + class + "none", "model: {}, workerSpec: {}", "[null, null]"},
		{raw + class + "none", "model: {}", "[3, null]"},
		{raw + class + "external", "model: {}", "[null, null]"},
		{raw, "model: {}, canaryTrafficPercent: 30", "[3, 9]"},
	} {
		obj := Object(kserveManifest, tc.annotations, tc.predictor)
		codes := Codes(Must(sidecar.Apply(obj, tuning, whole)))
		Is(t, tc.bounds, []any{At(obj, "spec", "predictor", "minReplicas"), At(obj, "spec", "predictor", "maxReplicas")})
		assert.Equal(t, tc.bounds != "[3, 9]", slices.Contains(codes, sidecar.CodeIdleSetting), tc)
		assert.Equal(t, tc.bounds == "[3, 9]", slices.Contains(codes, sidecar.CodeIdleInRawMode), tc)
	}
}

func TestAModelTakesItsDefaultsFromItsRuntime(t *testing.T) {
	apply := func(limit string) (berth.Findings, error) {
		var options berth.Options
		if limit != "" {
			options.Related = append(options.Related, Object(`{apiVersion: serving.kserve.io/v1alpha1, kind: ServingRuntime, metadata: {name: mine},
  spec: {supportedModelFormats: [{name: f}], containers: [{name: kserve-container, resources: {limits: {cpu: %s}}}]}}`, limit))
		}
		return sidecar.Apply(Object(kserveManifest, "", "model: {runtime: mine, modelFormat: {name: f}, resources: {requests: {cpu: 6}}}"), sidecar.Tuning{}, options)
	}
	assert.Equal(t, []berth.Code{sidecar.CodeRuntimeMayClash}, Codes(Must(apply(""))))
	assert.Empty(t, Must(apply("8")))
	_, err := apply("5")
	Invalid(t, err, "spec.predictor.model.resources.requests[cpu]")
}
