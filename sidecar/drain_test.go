package sidecar_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

var twoMinutes = sidecar.NewTuning().Drain(2 * time.Minute)

// server returns a Deployment with more fields for its container, its pod and its annotations.
func server(container, pod, annotations string) *unstructured.Unstructured {
	return Object(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: m}, spec: {selector: {matchLabels: {app: m}},
  template: {metadata: {labels: {app: m}, annotations: {%s}}, spec: {containers: [{name: c, image: i, %s}], %s}}}}`, annotations, container, pod)
}

func knativeServer(spec string) *unstructured.Unstructured {
	return Object("{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m}, spec: {template: {spec: {containers: [{image: i}], %s}}}}", spec)
}

func TestADrainKeepsTheTimesConsistent(t *testing.T) {
	const ownHook = "{exec: {command: [/drain.sh]}}"
	for name, tc := range map[string]struct {
		container, pod, annotations string
		cluster                     berth.Cluster
		keepOwn                     bool
		preStop, proxy              string
		grace                       int64
		codes                       []berth.Code
	}{
		"any server": {preStop: "{sleep: {seconds: 130}}", grace: 135, proxy: "terminationDrainDuration: 130s\n"},
		"as kubectl get prints it": {
			pod: "terminationGracePeriodSeconds: 30", preStop: "{sleep: {seconds: 130}}", grace: 135, proxy: "terminationDrainDuration: 130s\n",
		},
		"before the sleep action": {cluster: OnKubernetes(29), preStop: "{exec: {command: [sleep, '130']}}", grace: 135, proxy: "terminationDrainDuration: 130s\n"},
		"without a proxy":         {annotations: "sidecar.istio.io/inject: 'false'", preStop: "{sleep: {seconds: 130}}", grace: 135},
		"vLLM": {
			container: "command: [vllm, serve]", preStop: "{sleep: {seconds: 130}}", grace: 135, proxy: "terminationDrainDuration: 130s\n",
			codes: []berth.Code{sidecar.CodeServerDoesNotDrain},
		},
		"vLLM that drains": {
			container: "command: [sh, -c, 'vllm serve --shutdown-timeout 120']", preStop: "{sleep: {seconds: 10}}", grace: 135, proxy: "terminationDrainDuration: 130s\n",
		},
		"longer times stay": {
			container: "lifecycle: {preStop: {exec: {command: [/bin/sh, -c, sleep 200]}}}", pod: "terminationGracePeriodSeconds: 600", annotations: "proxy.istio.io/config: 'terminationDrainDuration: 5m'",
			preStop: "{exec: {command: [/bin/sh, -c, sleep 200]}}", grace: 600, proxy: "terminationDrainDuration: 5m",
		},
		"shorter ones do not": {
			container: "lifecycle: {preStop: {exec: {command: [sleep, '5']}}}", pod: "terminationGracePeriodSeconds: 60", annotations: `proxy.istio.io/config: '{"concurrency":2}'`,
			preStop: "{sleep: {seconds: 130}}", grace: 135, proxy: `{"concurrency":2,"terminationDrainDuration":"130s"}`, codes: []berth.Code{sidecar.CodeOwnValueReplaced},
		},
		"unless they are kept": {
			container: "lifecycle: {preStop: {sleep: {seconds: 5}}}", keepOwn: true,
			preStop: "{sleep: {seconds: 5}}", codes: []berth.Code{sidecar.CodeShadowed},
		},
		"a hook that does more": {
			container: "lifecycle: {preStop: " + ownHook + "}", preStop: ownHook, grace: 135, proxy: "terminationDrainDuration: 130s\n", codes: []berth.Code{sidecar.CodeShadowed},
		},
	} {
		t.Run(name, func(t *testing.T) {
			builder := twoMinutes
			if tc.keepOwn {
				builder = builder.KeepOwn()
			}
			obj, tuning, options := server(tc.container, tc.pod, tc.annotations), Must(builder.Build()), berth.Options{Cluster: tc.cluster}
			assert.Equal(t, tc.codes, Codes(Must(sidecar.Apply(obj, tuning, options))))

			template := At(obj.Object, "spec", "template")
			grace, _ := At(template, "spec", "terminationGracePeriodSeconds").(int64)
			proxy, _ := At(template, "metadata", "annotations", "proxy.istio.io/config").(string)
			Is(t, tc.preStop, At(template, "spec", "containers", 0, "lifecycle", "preStop"))
			assert.Equal(t, tc.grace, grace)
			assert.Equal(t, tc.proxy, proxy)

			again := obj.DeepCopy()
			Must(sidecar.Apply(again, tuning, options))
			assert.Equal(t, obj, again)
		})
	}
}

func TestOnKnativeTheTimeoutIsTheDrain(t *testing.T) {
	for spec, want := range map[string]any{"": nil, "timeoutSeconds: 60": int64(130), "timeoutSeconds: 500": int64(500)} {
		obj := knativeServer(spec)
		Must(sidecar.Apply(obj, Must(twoMinutes.Build()), berth.Options{}))
		template := At(obj.Object, "spec", "template")
		assert.Equal(t, want, At(template, "spec", "timeoutSeconds"), spec)
		assert.Nil(t, At(template, "spec", "containers", 0, "lifecycle"), "Knative refuses a hook")
		assert.Equal(t, "terminationDrainDuration: 150s\n", At(template, "metadata", "annotations", "proxy.istio.io/config"))
	}

	long, obj := Must(sidecar.NewTuning().Drain(10*time.Minute).Build()), knativeServer("")
	_, err := sidecar.Apply(obj, long, berth.Options{})
	Invalid(t, err, "sidecar.drain")
	assert.Equal(t, knativeServer(""), obj)
	Must(sidecar.Apply(obj, long, berth.Options{Cluster: berth.Cluster{Knative: berth.Knative{Defaults: map[string]string{"max-revision-timeout-seconds": "3600"}}}}))
	assert.Equal(t, int64(610), At(obj.Object, "spec", "template", "spec", "timeoutSeconds"))
}

func TestKServeGetsTheDrainOfItsMode(t *testing.T) {
	for mode, want := range map[berth.Mode]string{
		berth.Serverless:    "{timeout: 310, model: {modelFormat: {name: llm}}}",
		berth.RawDeployment: "{terminationGracePeriodSeconds: 315, model: {modelFormat: {name: llm}, lifecycle: {preStop: {sleep: {seconds: 310}}}}}",
	} {
		obj := Object(`{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, labels: {sidecar.istio.io/inject: 'false'}},
  spec: {predictor: {model: {modelFormat: {name: llm}}}}}`)
		Must(sidecar.Apply(obj, Must(sidecar.NewTuning().Drain(5*time.Minute).Build()), berth.Options{Cluster: InMode(mode)}))
		Is(t, want, At(obj.Object, "spec", "predictor"))
	}
}

func TestAReplacedTimeoutIsNamedAsItsKindSpellsIt(t *testing.T) {
	for want, obj := range map[string]*unstructured.Unstructured{
		"spec.template.spec.timeoutSeconds": knativeServer("timeoutSeconds: 60"),
		"spec.predictor.timeout": Object(`{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m},
  spec: {predictor: {timeout: 60, model: {modelFormat: {name: llm}}}}}`),
	} {
		var replaced []string
		for _, finding := range Must(sidecar.Apply(obj, Must(twoMinutes.Build()), berth.Options{})) {
			if finding.Code == sidecar.CodeOwnValueReplaced {
				replaced = append(replaced, finding.Field)
			}
		}
		assert.Equal(t, []string{want}, replaced)
	}
}

func TestABadDrainIsNamed(t *testing.T) {
	for _, drain := range []time.Duration{-time.Second, 25 * time.Hour} {
		_, err := sidecar.NewTuning().Drain(drain).Build()
		Invalid(t, err, "sidecar.drain")
	}
	Invalid(t, Must(twoMinutes.Build()).Annotate(map[string]string{}), "sidecar.drain")
}

func TestWhatCutsAStartOrAStopShortIsAFinding(t *testing.T) {
	const gpu, halfAnHour = "resources: {limits: {nvidia.com/gpu: 1}}", "startupProbe: {periodSeconds: 10, failureThreshold: 180}"
	patient := server(halfAnHour, "", "")
	patient.Object["spec"].(map[string]any)["progressDeadlineSeconds"] = int64(1800)
	for name, tc := range map[string]struct {
		obj  *unstructured.Unstructured
		want []berth.Code
	}{
		"a GPU and no probe":     {server(gpu, "", ""), []berth.Code{sidecar.CodeNoReadinessProbe}},
		"a GPU and a probe":      {server(gpu+", readinessProbe: {}", "", ""), nil},
		"a long startup probe":   {server(halfAnHour, "", ""), []berth.Code{sidecar.CodeStartOutlastsDeadline}},
		"and as long a deadline": {patient, nil},
		"a long grace period":    {server("", "terminationGracePeriodSeconds: 600", ""), []berth.Code{sidecar.CodeProxyStopsEarly}},
		"and no proxy":           {server("", "terminationGracePeriodSeconds: 600", "sidecar.istio.io/inject: 'false'"), nil},
	} {
		assert.Equal(t, tc.want, Codes(Must(sidecar.Apply(tc.obj, sidecar.Tuning{}, berth.Options{}))), name)
	}

	obj := server("", "terminationGracePeriodSeconds: 600", "")
	assert.Contains(t, fmt.Sprint(Must(sidecar.Apply(obj, sidecar.Tuning{}, berth.Options{}))), "set sidecar.drain")
	assert.Empty(t, Must(sidecar.Apply(obj, Must(twoMinutes.Build()), berth.Options{})), "the drain mends it")
}
