package sidecar_test

import (
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

var (
	tune     = sidecar.NewTuning()
	prefixes = strings.NewReplacer("istio/", "sidecar.istio.io/", "queue/", "queue.sidecar.serving.knative.dev/", "scale/", "autoscaling.knative.dev/", "proxy/", "proxy.istio.io/")
)

// annotations reads a YAML mapping whose keys have short prefixes.
func annotations(text string) map[string]string {
	return *Parse[map[string]string]("{%s}", prefixes.Replace(text))
}

func requests(pairs ...string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: Resources(pairs...)}
}

func limits(pairs ...string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Limits: Resources(pairs...)}
}

func everything() sidecar.TuningBuilder {
	return tune.Guaranteed(Resources("cpu", "4", "memory", "1Gi"), Resources("cpu", "2", "memory", "256Mi")).IstioConcurrency(4).BurstCapacity(50.5).
		Metric(sidecar.MetricRPS).Target(0.5).Utilization(90).MinScale(2).MaxScale(8).InitialScale(3).ActivationScale(2).
		Window(90 * time.Second).PanicWindow(20).PanicThreshold(150).ScaleDownDelay(5 * time.Minute).Retention(1500 * time.Millisecond)
}

func TestAnnotate(t *testing.T) {
	const mesh = "istio/proxyMemory: 128Mi, istio/proxyMemoryLimit: 1Gi"
	for name, tc := range map[string]struct {
		builder       sidecar.TuningBuilder
		before, after string
	}{
		"nothing":              {tune, "a: b", "a: b"},
		"one Istio value":      {tune.IstioResources(requests("cpu", "500m")), "", "istio/proxyCPU: 500m, istio/proxyCPULimit: 2, " + mesh},
		"keeps its own limit":  {tune.IstioResources(requests("cpu", "3")), "istio/proxyCPULimit: 4000m", "istio/proxyCPU: 3, istio/proxyCPULimit: 4000m, " + mesh},
		"follows the limit":    {tune.IstioConcurrencyFollowsLimit(), "istio/proxyCPULimit: 2500m", `istio/proxyCPULimit: 2500m, proxy/config: "concurrency: 3\n"`},
		"or the mesh's":        {tune.IstioConcurrencyFollowsLimit(), `proxy/config: "concurrency: 0"`, `proxy/config: "concurrency: 2\n"`},
		"merges into YAML":     {tune.IstioConcurrency(4), `proxy/config: "concurrency: 0\nproxyMetadata: {A: '1'}"`, `proxy/config: "concurrency: 4\nproxyMetadata:\n  A: \"1\"\n"`},
		"merges into JSON":     {tune.IstioConcurrency(4), `proxy/config: '{"a": 1.5}'`, `proxy/config: '{"a":1.5,"concurrency":4}'`},
		"right text stays":     {tune.IstioConcurrency(4).Target(10).MinScale(2), `proxy/config: '{z: 1, concurrency: 4}', scale/target: "10.0", scale/minScale: 2`, `proxy/config: '{z: 1, concurrency: 4}', scale/target: "10.0", scale/minScale: 2`},
		"old spelling goes":    {tune.Activator(sidecar.ActivatorOnlyAtZero), "scale/targetBurstCapacity: 200", "scale/target-burst-capacity: 0"},
		"old spelling wanted":  {tune.OldSpellings().Activator(sidecar.ActivatorAlways).QueuePercentage(20).Target(1), "scale/target-burst-capacity: 0", "scale/targetBurstCapacity: -1, queue/resourcePercentage: 20, scale/target: 1"},
		"some old spellings":   {tune.OldSpellingsOf("minScale").MinScale(1).MaxScale(2), "", "scale/minScale: 1, scale/max-scale: 2"},
		"a host's own text":    {tune.Annotation("autoscaling.knative.dev/target", "1.00").Annotation("autoscaling.knative.dev/maxScale", "4"), "", `scale/target: "1.00", scale/maxScale: 4`},
		"a later method wins":  {tune.Annotation("autoscaling.knative.dev/target", "1.00").Target(2), "", "scale/target: 2"},
		"class follows metric": {tune.Metric(sidecar.MetricCPU), "scale/class: kpa.autoscaling.knative.dev", "scale/class: hpa.autoscaling.knative.dev, scale/metric: cpu"},
		"a foreign class":      {tune.Metric(sidecar.MetricCPU), "scale/class: example.com", "scale/class: example.com, scale/metric: cpu"},
		"everything": {everything(), "", `istio/proxyCPU: 4, istio/proxyCPULimit: 4, istio/proxyMemory: 1Gi, istio/proxyMemoryLimit: 1Gi, proxy/config: "concurrency: 4\n",
queue/cpu-resource-request: 2, queue/cpu-resource-limit: 2, queue/memory-resource-request: 256Mi, queue/memory-resource-limit: 256Mi,
scale/target-burst-capacity: 50.5, scale/class: kpa.autoscaling.knative.dev, scale/metric: rps, scale/target: 0.5, scale/target-utilization-percentage: 90,
scale/min-scale: 2, scale/max-scale: 8, scale/initial-scale: 3, scale/activation-scale: 2, scale/window: 1m30s, scale/panic-window-percentage: 20,
scale/panic-threshold-percentage: 150, scale/scale-down-delay: 5m, scale/scale-to-zero-pod-retention-period: 1.5s`},
	} {
		t.Run(name, func(t *testing.T) {
			have := annotations(tc.before)
			for range 2 {
				require.NoError(t, Must(tc.builder.Build()).Annotate(have))
				assert.Equal(t, annotations(tc.after), have)
			}
		})
	}
}

func TestBuildChecksTheLimits(t *testing.T) {
	for field, builders := range map[string][]sidecar.TuningBuilder{
		"istio.concurrency":                         {tune.IstioConcurrency(0)},
		"istio.resources.requests[cpu]":             {tune.IstioResources(requests("cpu", "-1")), tune.Guaranteed(Resources("memory", "1Gi"), Resources("cpu", "1", "memory", "1Gi"))},
		"istio.resources.limits[ephemeral-storage]": {tune.IstioResources(limits("ephemeral-storage", "1Gi"))},
		"queue.resources.requests[memory]":          {tune.QueueResources(corev1.ResourceRequirements{Requests: Resources("memory", "2"), Limits: Resources("memory", "1")})},
		"queue.percentage":                          {tune.QueuePercentage(0.05), tune.QueuePercentage(101)},
		"activator":                                 {tune.Activator("never"), tune.BurstCapacity(-0.5)},
		"autoscaling.class":                         {tune.Class("keda.autoscaling.knative.dev"), tune.Class("")},
		"autoscaling.metric":                        {tune.Metric("latency"), tune.Class(sidecar.ClassKPA).Metric(sidecar.MetricCPU), tune.MemoryTargetPercent(5).Metric(sidecar.MetricCPU)},
		"autoscaling.target":                        {tune.Target(0), tune.Target(math.NaN()), tune.Target(math.Inf(1))},
		"autoscaling.memoryTargetPercent":           {tune.MemoryTargetPercent(0)},
		"autoscaling.hardConcurrency":               {tune.HardConcurrency(-1)},
		"autoscaling.maxScale":                      {tune.MinScale(3).MaxScale(2)},
		"autoscaling.activationScale":               {tune.ActivationScale(1), tune.MinScale(3).ActivationScale(2)},
		"autoscaling.window":                        {tune.Window(5 * time.Second), tune.Window(6500 * time.Millisecond)},
		"autoscaling.retention":                     {tune.Retention(-1), tune.Retention(2 * time.Hour)},
	} {
		for _, builder := range builders {
			_, err := builder.Build()
			Invalid(t, err, "sidecar."+field)
		}
	}
}

func TestAClusterHasLimitsOfItsOwn(t *testing.T) {
	old := berth.Cluster{Knative: berth.Knative{Version: berth.Version{Major: 1, Minor: 7}, Autoscaler: map[string]string{"max-scale-limit": "5"}}}
	for field, builder := range map[string]sidecar.TuningBuilder{
		"queue.resources":             tune.QueueResources(requests("cpu", "1")),
		"autoscaling.maxScale":        tune.MaxScale(0),
		"autoscaling.initialScale":    tune.InitialScale(0),
		"autoscaling.hardConcurrency": tune.HardConcurrency(1001),
	} {
		_, err := Must(builder.Build()).On(old)
		Invalid(t, err, "sidecar."+field)
	}
	_, err := Must(tune.InitialScale(0).Build()).Apply(workload(sidecar.PlatformKnative, "", ""))
	Invalid(t, err, "sidecar.autoscaling.initialScale")
}

func TestALaterValueReplacesABadOne(t *testing.T) {
	bad := tune.Activator("never").IstioResources(requests("gpu", "1")).QueueResources(requests("gpu", "1"))
	_, err := bad.Activator(sidecar.ActivatorAlways).IstioResources(requests("cpu", "1")).QueueResources(requests("cpu", "1")).Build()
	assert.NoError(t, err)
}

func TestIstioSettingsWithoutAProxyAreIdle(t *testing.T) {
	const optOut = `istio/inject: "false"`
	assert.Empty(t, Must(sidecar.Tuning{}.Apply(workload(sidecar.PlatformKnative, optOut, ""))))
	for _, builder := range []sidecar.TuningBuilder{tune.IstioConcurrency(2), tune.IstioResources(requests("cpu", "1"))} {
		assert.Equal(t, []berth.Code{sidecar.CodeIdleSetting}, Codes(Must(Must(builder.Build()).Apply(workload(sidecar.PlatformKnative, optOut, "")))))
	}
}

func TestAnnotateRefusesWhatTheResultCannotRun(t *testing.T) {
	for field, tc := range map[string]struct {
		builder sidecar.TuningBuilder
		before  string
	}{
		"sidecar.istio.resources.requests[cpu]":   {tune.IstioResources(requests("cpu", "3")), ""},
		"sidecar.queue.resources.limits[cpu]":     {tune.QueueResources(limits("cpu", "10m")), ""},
		"metadata.annotations[scale/maxScale]":    {tune.MinScale(3), "scale/maxScale: 2"},
		"metadata.annotations[proxy/config]":      {tune.Target(1).IstioConcurrency(1), "proxy/config: '[1]'"},
		"metadata.annotations[istio/proxyMemory]": {tune.Target(1), "istio/proxyMemory: 1e999999999"},
		"sidecar.autoscaling.hardConcurrency":     {tune.HardConcurrency(1), ""},
		"sidecar.istio.resources.limits[cpu]":     {tune.IstioConcurrencyFollowsLimit(), "istio/proxyCPU: 1"},
	} {
		have := annotations(tc.before)
		Invalid(t, Must(tc.builder.Build()).Annotate(have), prefixes.Replace(field))
		assert.Equal(t, annotations(tc.before), have)
	}
	Invalid(t, sidecar.Tuning{}.Annotate(nil), "annotations")
}

func TestSettingsAndBuilderGiveTheSame(t *testing.T) {
	file := Must(config.Load([]byte(`
Sidecar:
  old_spellings: true
  istio: {concurrency: followLimit, resources: {Requests: {CPU: 0.5}, limits: {cpu: 4}}}
  queue: {percentage: 2.5}
  activator: onlyAtZero
  autoscaling: {class: hpa, memory-target-percent: 80, hardConcurrency: 4, minScale: 2, window: 2m}`)))
	built := tune.OldSpellings().IstioConcurrencyFollowsLimit().IstioResources(corev1.ResourceRequirements{Requests: Resources("cpu", "500m"), Limits: Resources("cpu", "4")}).
		QueuePercentage(2.5).Activator(sidecar.ActivatorOnlyAtZero).Class(sidecar.ClassHPA).MemoryTargetPercent(80).HardConcurrency(4).MinScale(2).Window(2 * time.Minute)
	want, have := workload(sidecar.PlatformKnative, "", ""), workload(sidecar.PlatformKnative, "", "")
	assert.Equal(t, Must(Must(built.Build()).Apply(want)), Must(file.Tuning.Apply(have)))
	assert.Equal(t, want, have)
}

func TestBadSettingsNameTheKey(t *testing.T) {
	for text, field := range map[string]string{
		"istio: {concurency: 2}":                           "istio.concurency",
		"istio: {concurrency: 0}":                          "istio.concurrency",
		"istio: {concurrency: 1.5}":                        "istio.concurrency",
		"queue: {resources: {limits: {cpu: lots}}}":        "queue.resources.limits[cpu]",
		"queue: {resources: {claims: []}}":                 "queue.resources.claims",
		"activator: off":                                   "activator",
		"activator: sometimes":                             "activator",
		"autoscaling: {scaleDownDelay: 300}":               "autoscaling.scaleDownDelay",
		"autoscaling: {minScale: 1.5}":                     "autoscaling.minScale",
		"autoscaling: {target: [1]}":                       "autoscaling.target",
		"autoscaling: {target: 1, memoryTargetPercent: 1}": "autoscaling.memoryTargetPercent",
	} {
		_, err := config.Load([]byte("sidecar: {" + text + "}"))
		Invalid(t, err, "sidecar."+field)
	}
}

func hotAnnotate() func() {
	tuning, before, target := Must(everything().Build()), annotations("scale/minScale: 1, istio/proxyCPU: 100m, other: x"), make(map[string]string, 32)
	return func() {
		clear(target)
		maps.Copy(target, before)
		if err := tuning.Annotate(target); err != nil {
			panic(err)
		}
	}
}

func TestAnnotateAllocatesNothing(t *testing.T) { NoAllocations(t, hotAnnotate()) }

func BenchmarkHotAnnotate(b *testing.B) { Benchmark(b, hotAnnotate()) }
