package sidecar_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

const guaranteedModel = "{limits: {cpu: 4, memory: 2Gi}, requests: {cpu: 4, memory: 2Gi}}"

var stock berth.Cluster

func workload(platform sidecar.Platform, annotationText, resources string) *sidecar.Workload {
	w := &sidecar.Workload{Platform: platform}
	w.Template.Annotations, w.Template.Spec = annotations(annotationText), *Parse[corev1.PodSpec]("containers: [{name: model, resources: %s}]", cmp.Or(resources, guaranteedModel))
	return w
}

func predict(annotationText string) sidecar.Prediction {
	return Must(workload(sidecar.PlatformKnative, annotationText, "").Predict(stock))
}

func TestQueueProxyResources(t *testing.T) {
	configured := berth.Cluster{Knative: berth.Knative{Features: map[string]string{"queueproxy.resource-defaults": "Enabled"}, Deployment: map[string]string{"queueSidecarCPURequest": "1m", "queue-sidecar-cpu-request": "50m"}}}
	for _, tc := range []struct {
		cluster                  berth.Cluster
		annotations, model, want string
	}{
		{stock, "", "", "{requests: {cpu: 25m}}"},
		{stock, "queue/resourcePercentage: 50", "", "{requests: {cpu: 100m, memory: 200Mi}, limits: {cpu: 500m, memory: 500Mi}}"},
		{stock, "queue/resource-percentage: 29, queue/memory-resource-limit: 1Gi", "{requests: {cpu: 200m}}", "{requests: {cpu: 57m, memory: 1Gi}, limits: {memory: 1Gi}}"},
		{configured, "", "", `{requests: {cpu: 50m, memory: 400Mi}, limits: {cpu: "1", memory: 800Mi}}`},
	} {
		queue, ok := Must(workload(sidecar.PlatformKnative, tc.annotations, tc.model).Predict(tc.cluster)).QueueProxy()
		assert.True(t, ok)
		Is(t, tc.want, queue.Requirements())
	}
}

func TestQoSAndCost(t *testing.T) {
	p := predict("")
	assert.Equal(t, corev1.PodQOSBurstable, p.QoS())
	assert.Equal(t, []string{"queue-proxy", "istio-init", "istio-proxy"}, p.NotGuaranteed())

	w := workload(sidecar.PlatformKServeServerless, "", "{}")
	tuning := Must(tune.Guaranteed(Resources("cpu", "2", "memory", "1Gi"), Resources("cpu", "500m", "memory", "256Mi")).Build())
	assert.Empty(t, Must(tuning.Apply(w)))
	assert.Equal(t, corev1.PodQOSGuaranteed, Must(w.Predict(stock)).QoS())

	w.KServe.StorageInitializer = true
	assert.Equal(t, []berth.Code{sidecar.CodeNotGuaranteed}, Codes(Must(tuning.Apply(w))))
	p = Must(w.Predict(stock))
	assert.Equal(t, []string{"storage-initializer"}, p.NotGuaranteed())
	Is(t, `{cpu: 3500m, memory: 3328Mi, limits.cpu: 3500m, limits.memory: 3328Mi, pods: "1"}`, p.Cost())

	// A native sidecar runs beside the init containers too.
	heavy := berth.Cluster{KServe: berth.KServe{StorageInitializerResources: ptr.To(requests("cpu", "3"))}}
	for native, want := range map[bool]string{false: "3500m", true: `"5"`} {
		heavy.Istio.NativeSidecars = &native
		Is(t, want, Must(w.Predict(heavy)).Request("cpu"))
	}
	assert.Equal(t, corev1.PodQOSBestEffort, Must(workload(sidecar.PlatformPlainPods, "istio/inject: 'false'", "{}").Predict(stock)).QoS())
}

func TestEnvoyWorkers(t *testing.T) {
	old := berth.Cluster{Istio: berth.Istio{Version: berth.Version{Major: 1, Minor: 17}}}
	for text, want := range map[string][2]int{
		"":                           {2, 2},
		"istio/proxyCPULimit: 2500m": {2, 3},
		"istio/proxyCPU: 1":          {2, 64},
		"istio/proxyCPU: 3, proxy/config: 'concurrency: 0'":      {3, 64},
		"istio/proxyCPULimit: 4, proxy/config: 'concurrency: 0'": {4, 64},
		`proxy/config: '{"concurrency": "7"}'`:                   {7, 7},
		"istio/inject: 'false'":                                  {0, 0},
	} {
		assert.Equal(t, want, [2]int{Must(workload("", text, "").Predict(old)).EnvoyWorkers(64), predict(text).EnvoyWorkers(64)}, text)
	}
}

func TestPodsAndActivator(t *testing.T) {
	assert.Equal(t, 2, predict("scale/target: 1").Replicas(1))
	assert.Equal(t, 8, predict("scale/target: 10").Replicas(50))
	assert.Equal(t, 5, predict("scale/target: 10, scale/target-utilization-percentage: 100").Replicas(50))
	bounded := predict("scale/min-scale: 2, scale/max-scale: 4")
	assert.Equal(t, [2]int{2, 4}, [2]int{bounded.Replicas(0), bounded.Replicas(1e300)})

	tight := predict("scale/target-burst-capacity: 200, scale/min-scale: 2")
	assert.Equal(t, [2]bool{false, true}, [2]bool{tight.ActivatorInPath(2, 0), tight.ActivatorInPath(2, 1)})
	assert.Equal(t, [3]bool{true, false, true}, [3]bool{predict("").ActivatorInPath(2, 1), predict("").ActivatorInPath(3, 89), predict("").ActivatorInPath(3, 90)})
	never := predict("scale/target-burst-capacity: 0")
	assert.Equal(t, [2]bool{true, false}, [2]bool{never.ActivatorInPath(0, 1), never.ActivatorInPath(1, 1e6)})
	assert.True(t, predict("scale/target-burst-capacity: -1").ActivatorInPath(100, 1))
	assert.Equal(t, 1, sidecar.Prediction{}.Replicas(1), "the zero value does not panic")
}

func TestActivatorInPathBySlices(t *testing.T) {
	parse := func(text string) []discoveryv1.EndpointSlice { return *Parse[[]discoveryv1.EndpointSlice]("%s", text) }
	const activator, pod = "{endpoints: [{addresses: [192.0.2.1]}]}", "{endpoints: [{addresses: [192.0.2.9], conditions: {ready: true}}]}"
	const leaving = "{endpoints: [{addresses: [192.0.2.9], conditions: {ready: false}}]}"
	for public, want := range map[string]bool{activator: true, pod: false, "{}, " + pod: false, leaving + "," + activator: true} {
		assert.Equal(t, want, Must(sidecar.ActivatorInPathBySlices(parse("["+public+"]"), parse("[{}, "+pod+"]"))), public)
	}
	_, err := sidecar.ActivatorInPathBySlices(parse("["+leaving+"]"), nil)
	Invalid(t, err, "public.endpoints")
}

func TestFindings(t *testing.T) {
	shadowed := workload(sidecar.PlatformKServeServerless, "", "")
	shadowed.KServe.ScaleTarget = 5
	for name, tc := range map[string]struct {
		builder  sidecar.TuningBuilder
		workload *sidecar.Workload
		code     berth.Code
		says     string
	}{
		"clamped":             {tune.QueuePercentage(50), workload("", "", ""), sidecar.CodePercentageClamped, "a CPU request of 100m, not 2, a CPU limit of 500m, not 2"},
		"raw":                 {tune.Activator(sidecar.ActivatorAlways), workload(sidecar.PlatformKServeRaw, "", ""), sidecar.CodeIdleInRawMode, "sidecar.activator"},
		"raw, annotated":      {tune, workload(sidecar.PlatformKServeRaw, "scale/target: x", ""), sidecar.CodeIdleInRawMode, "remove it"},
		"raw, from zero":      {tune.MinScale(0), workload(sidecar.PlatformKServeRaw, "", ""), sidecar.CodeIdleInRawMode, "raises a minimum of 0 to 1"},
		"misspelt":            {tune, workload("", "scale/min_scal: 1", ""), sidecar.CodeUnknownKey, "did you mean autoscaling.knative.dev/min-scale?"},
		"misspelt in config":  {tune, workload("", "proxy/config: 'concurency: 1'", ""), sidecar.CodeUnknownKey, "did you mean concurrency?"},
		"no burst capacity":   {tune.Activator(sidecar.ActivatorOnlyAtZero).HardConcurrency(1), workload("", "", ""), sidecar.CodeNoBurstCapacity, "503 once 10"},
		"CPU without request": {tune.Metric(sidecar.MetricCPU).Target(80), workload("", "", "{}"), sidecar.CodeAutoscalerWithoutRequest, "model has no cpu request"},
		"a worker per core":   {tune, workload("", "proxy/config: 'concurrency: 0'", ""), sidecar.CodeWorkerPerCore, "every core"},
		"partial Istio":       {tune, workload("", "istio/proxyCPU: 1", ""), sidecar.CodeIstioResourcesPartial, "proxyCPULimit"},
		"dropped by KServe":   {tune, workload(sidecar.PlatformKServeServerless, "scale/min-scale: 3", ""), sidecar.CodeIdleSetting, "use minReplicas"},
		"pointless retention": {tune.Retention(time.Minute), workload(sidecar.PlatformKServeServerless, "", ""), sidecar.CodeIdleSetting, "never scales to zero"},
		"shadowed":            {tune.Target(10), shadowed, sidecar.CodeShadowed, "spec.scaleTarget: its 5 wins over the 10"},
	} {
		t.Run(name, func(t *testing.T) {
			findings := Must(Must(tc.builder.Build()).Apply(tc.workload))
			require.Equal(t, []berth.Code{tc.code}, Codes(findings))
			assert.Contains(t, findings[0].String(), tc.says)
		})
	}
}

func TestApplyIsAllOrNothing(t *testing.T) {
	for field, tc := range map[string]struct {
		builder  sidecar.TuningBuilder
		platform sidecar.Platform
		model    string
	}{
		"sidecar.istio.resources.requests[cpu]":         {tune.IstioResources(requests("cpu", "3")), sidecar.PlatformKnative, ""},
		"sidecar.istio.resources.limits[cpu]":           {tune.IstioResources(limits("cpu", "50m")), sidecar.PlatformKnative, ""},
		"spec.containers[0].resources.requests[cpu]":    {tune, sidecar.PlatformKServeRaw, "{requests: {cpu: 4}}"},
		"spec.containers[0].resources.requests[memory]": {tune.MemoryTargetPercent(50), sidecar.PlatformKnative, "{}"},
		"sidecar.autoscaling.target":                    {tune.Metric(sidecar.MetricMemory).Target(4096), sidecar.PlatformKServeRaw, ""},
		"platform":                                      {tune, "Nomad", ""},
	} {
		w := workload(tc.platform, "", tc.model)
		_, err := Must(tc.builder.MinScale(1).Build()).Apply(w)
		Invalid(t, err, field)
		assert.Equal(t, workload(tc.platform, "", tc.model), w)
	}
}

func TestAClustersBadSettingsAreRefused(t *testing.T) {
	_, err := sidecar.Tuning{}.On(berth.Cluster{
		Knative: berth.Knative{
			Version: berth.Version{Minor: 48}, Deployment: map[string]string{"queueSidecarCPULimit": "x"},
			Autoscaler: map[string]string{"target-burst-capacity": "-2", "max-scale-limit": "x", "enable-scale-to-zero": "no way"},
		},
		KServe: berth.KServe{AgentResources: ptr.To(requests("cpu", "-1"))},
	})
	const autoscaler = "cluster.knative.autoscaler"
	Invalid(t, err, "cluster.knative.version", "cluster.kserve.agentResources.requests[cpu]", "cluster.knative.deployment[queueSidecarCPULimit]",
		autoscaler+"[target-burst-capacity]", autoscaler+"[max-scale-limit]", autoscaler+"[enable-scale-to-zero]")
}

func TestAuthCache(t *testing.T) {
	Is(t, `[{name: CACHE_ENABLED, value: "true"}, {name: CACHE_EXPIRATION_MINUTES, value: "5"}]`, Must(sidecar.AuthCache(5*time.Minute)))
	for _, lifetime := range []time.Duration{0, -time.Minute, 30 * time.Second, 90 * time.Second} {
		_, err := sidecar.AuthCache(lifetime)
		Invalid(t, err, "lifetime")
	}
}

func hotPredict() func() {
	w, buffer, names := workload(sidecar.PlatformKServeServerless, "istio/nativeSidecar: 'true'", ""), new(sidecar.Buffer), make([]string, 0, 8)
	w.KServe.StorageInitializer = true
	Must(Must(everything().Build()).Apply(w))
	cluster := berth.Cluster{Knative: berth.Knative{Autoscaler: map[string]string{"max-scale-limit": "50"}, Deployment: map[string]string{"queue-sidecar-cpu-request": "50m"}}}
	return func() {
		p := Must(w.PredictInto(buffer, cluster))
		queue, _ := p.QueueProxy()
		cpu := p.Request(corev1.ResourceCPU)
		if queue.CPULimit.IsZero() || cpu.IsZero() || p.Replicas(2)+p.EnvoyWorkers(64) != 9 || !p.ActivatorInPath(2, 1) || len(p.AppendNotGuaranteed(names)) != 1 {
			panic("not the prediction that is meant to be timed")
		}
	}
}

func TestPredictIntoBufferAllocatesNothing(t *testing.T) { NoAllocations(t, hotPredict()) }

func BenchmarkHotPredict(b *testing.B) { Benchmark(b, hotPredict()) }
