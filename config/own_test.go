package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/config"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

const (
	annotated = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: m},
  spec: {template: {metadata: {labels: {%s}, annotations: {%s}}, spec: {%s containers: [{image: i, resources: {requests: {cpu: 1, memory: 1Gi}}}]}}}}`
	component = `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m, annotations: {serving.kserve.io/deploymentMode: %s}},
  spec: {%s predictor: {%s containers: [{image: i, resources: {requests: {cpu: 1, memory: 1Gi}}}]}}}`
	scaling = "autoscaling.knative.dev/"
)

func TestTheWorkloadsOwnValuesAreReplacedAloudOrKept(t *testing.T) {
	for name, tc := range map[string]struct {
		settings string
		obj      *unstructured.Unstructured
		replaced []string
	}{
		"bounds": {
			"autoscaling: {minScale: 1, hardConcurrency: 50}", Object(annotated, "", scaling+`minScale: "4"`, "containerConcurrency: 1,"),
			[]string{"4 is replaced by 1", "1 is replaced by 50"},
		},
		"no limit":   {"autoscaling: {hardConcurrency: 8}", Object(annotated, "", "", "containerConcurrency: 0,"), []string{"0 is replaced by 8"}},
		"fields":     {"autoscaling: {minScale: 2, maxScale: 9}", Object(component, "Serverless", "", "minReplicas: 3, maxReplicas: 5,"), []string{"3 is replaced by 2", "5 is replaced by 9"}},
		"raw":        {"autoscaling: {metric: cpu, target: 50}", Object(component, "RawDeployment", "", "scaleMetric: memory, scaleTarget: 70,"), []string{"memory is replaced by cpu", "70 is replaced by 50"}},
		"the metric": {"autoscaling: {metric: rps, target: 30}", Object(annotated, "", scaling+`target: "5"`, ""), []string{"5 is replaced by 30"}},
		"memory":     {"autoscaling: {memoryTargetPercent: 50}", Object(annotated, "", scaling+"class: hpa.autoscaling.knative.dev, "+scaling+"metric: memory, "+scaling+`target: "900"`, ""), []string{"900 is replaced by 512"}},
		"workers":    {"istio: {concurrency: followLimit}", Object(annotated, "", `proxy.istio.io/config: "concurrency: 7"`, ""), []string{"7 is replaced by 2"}},
		"a limit":    {"queue: {resources: {limits: {cpu: none}}}", Object(annotated, "", `queue.sidecar.serving.knative.dev/cpu-resource-limit: "3"`, ""), []string{"3 is replaced by none"}},
		"the same":   {"autoscaling: {window: 1m}", Object(annotated, "", scaling+"window: 60s", ""), nil},
	} {
		t.Run(name, func(t *testing.T) {
			kept := tc.obj.DeepCopy()
			assert.Empty(t, Must(Must(load("sidecar: {keepOwn: true, "+tc.settings+"}")).Apply(kept, config.Options{})))
			assert.Equal(t, tc.obj, kept)

			settings := Must(load("sidecar: {" + tc.settings + "}"))
			findings := Must(settings.Apply(tc.obj, config.Options{}))
			require.Len(t, findings, len(tc.replaced))
			for i, finding := range findings {
				assert.Equal(t, sidecar.CodeOwnValueReplaced, finding.Code)
				assert.Contains(t, finding.Message, tc.replaced[i])
			}
			assert.Empty(t, Must(settings.Apply(tc.obj, config.Options{})))
		})
	}
}

func TestKeepOwnFillsInWhatIsLeftOut(t *testing.T) {
	settings := Must(load("sidecar: {keepOwn: true, istio: {resources: {requests: {cpu: 300m, memory: 200Mi}}}, autoscaling: {metric: rps, target: 9, minScale: 1, maxScale: 6}}"))
	const own = scaling + `min-scale: "4", ` + scaling + `metric: rps, sidecar.istio.io/proxyCPU: "1"`
	const want = "{" + own + ", " + scaling + `max-scale: "6", ` + scaling + `target: "9", ` + scaling + `class: kpa.autoscaling.knative.dev,
  sidecar.istio.io/proxyMemory: 200Mi, sidecar.istio.io/proxyCPULimit: "2", sidecar.istio.io/proxyMemoryLimit: 1Gi}`
	obj := Object(annotated, "", own, "")
	assert.Empty(t, Must(settings.Apply(obj, config.Options{})))
	Is(t, want, At(obj, "spec", "template", "metadata", "annotations"))

	annotations := *Parse[map[string]string]("{%s}", own)
	require.NoError(t, settings.Tuning.Annotate(annotations))
	Is(t, want, annotations)
}

func TestKeepOwnFillsInNothingThatContradictsTheWorkload(t *testing.T) {
	for _, tc := range []struct{ settings, own, leftOut string }{
		{"autoscaling: {minScale: 1, maxScale: 2}", scaling + `min-scale: "3"`, scaling + "max-scale"},
		{"autoscaling: {minScale: 3, maxScale: 9}", scaling + `max-scale: "2"`, scaling + "min-scale"},
		{"istio: {resources: {limits: {memory: 1Gi}}}", "sidecar.istio.io/proxyMemory: 2Gi", "sidecar.istio.io/proxyMemoryLimit"},
		{"istio: {resources: {limits: {cpu: 1}}}", `sidecar.istio.io/proxyCPU: "3"`, "sidecar.istio.io/proxyCPULimit"},
	} {
		obj := Object(annotated, "", tc.own, "")
		_, err := Must(load("sidecar: {keepOwn: true, "+tc.settings+"}")).Apply(obj, config.Options{})
		require.NoError(t, err, tc)
		assert.NotContains(t, At(obj, "spec", "template", "metadata", "annotations"), tc.leftOut)
	}
}

func TestWhatCouldNeverRunIsAnError(t *testing.T) {
	const onTemplate = "spec.template.metadata.annotations"
	plain := func() *unstructured.Unstructured { return Object(annotated, "", "", "") }
	for settings, tc := range map[string]struct {
		obj   *unstructured.Unstructured
		field string
	}{
		"istio: {resources: {requests: {memory: 256m}, limits: {memory: 256m}}}": {plain(), "sidecar.istio.resources.limits[memory]"},
		"queue: {resources: {limits: {memory: 128}}}":                            {plain(), "sidecar.queue.resources.limits[memory]"},
		"": {Object(annotated, "", "sidecar.istio.io/proxyMemoryLimit: 512m", ""), onTemplate + "[sidecar.istio.io/proxyMemoryLimit]"},
		"autoscaling: {class: hpa, metric: cache_use, target: 0.8}": {plain(), "sidecar.autoscaling.target"},
		"autoscaling: {class: hpa, metric: queue, target: 2.5}":     {plain(), "sidecar.autoscaling.target"},
		"autoscaling: {minScale: 2}": {
			Object(component, "Standard", "canary: [{predictor: {name: b, minReplicas: 3}}],", "minReplicas: 4,"), "spec.canary[0].predictor.minReplicas",
		},
	} {
		before := tc.obj.DeepCopy()
		_, err := Must(load("sidecar: {"+settings+"}")).Apply(tc.obj, config.Options{})
		Invalid(t, err, tc.field)
		assert.Equal(t, before, tc.obj)
	}
}

func TestAnAutoscalerThatKeepsAPodSaysSo(t *testing.T) {
	for _, obj := range []*unstructured.Unstructured{Object(annotated, "", "", ""), Object(component, "Serverless", "", ""), Object(component, "RawDeployment", "", "")} {
		findings := Must(Must(load("sidecar: {autoscaling: {metric: cpu, target: 70, minScale: 0, maxScale: 5}}")).Apply(obj, config.Options{}))
		require.Len(t, findings, 1)
		assert.Regexp(t, "min-scale|minReplicas", findings[0].Field)
	}
}

func TestWhichPodsGetIstiosProxy(t *testing.T) {
	const ambient, asks = "istio.io/dataplane-mode: ambient", `sidecar.istio.io/inject: "true"`
	for _, tc := range []struct {
		istio, labels string
		injected      bool
	}{
		{"inject: false", asks, true}, {"inject: false", "", false}, {"", ambient, false}, {"", ambient + ", " + asks, true}, {"inject: true", ambient, true},
		{"inject: false", "istio.io/rev: stable", true},
	} {
		settings := Must(load("{sidecar: {istio: {concurrency: 3}}, cluster: {istio: {" + tc.istio + "}}}"))
		obj := Object(annotated, tc.labels, `sidecar.istio.io/statsHistogramBins: "{}"`, "")
		assert.Equal(t, tc.injected, len(Must(settings.Apply(obj, config.Options{}))) == 0, tc)
		_, injected := Must(sidecar.Predict(obj, "", config.Options{Cluster: settings.Cluster})).IstioProxy()
		assert.Equal(t, tc.injected, injected, tc)
	}
}

func TestNativeSidecarsFollowTheVersions(t *testing.T) {
	for cluster, native := range map[string]bool{
		"": true, `kubernetes: "1.35", istio: {version: "1.31"}`: true, `kubernetes: "1.32"`: false, `istio: {version: "1.26"}`: false,
		`kubernetes: "1.30", istio: {nativeSidecars: true}`: true, "istio: {nativeSidecars: false}": false, "istio: {inject: false}": false,
	} {
		_, err := Must(load("cluster: {"+cluster+"}")).Apply(Object(annotated, "", "", "initContainers: [{name: istio-proxy, image: auto}],"), config.Options{})
		assert.Equal(t, native, err == nil, cluster)
	}
}
