package sidecar_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

func TestATargetIsNotWrittenInAnotherUnit(t *testing.T) {
	const onMemory = "scale/class: hpa.autoscaling.knative.dev, scale/metric: memory, scale/target: 800"
	w, bare := workload(sidecar.PlatformKnative, onMemory, ""), Must(tune.Target(10).Build())
	assert.Equal(t, []berth.Code{sidecar.CodeShadowed}, Codes(Must(bare.Apply(w))))
	assert.Equal(t, annotations(onMemory), w.Template.Annotations)
	Invalid(t, bare.Annotate(annotations(onMemory)), "sidecar.autoscaling.target")
	assert.NoError(t, bare.Annotate(annotations("scale/metric: rps")))

	w = workload(sidecar.PlatformKServeServerless, "", "")
	w.KServe.ScaleMetric = sidecar.MetricConcurrency
	assert.Contains(t, Codes(Must(Must(tune.MemoryTargetPercent(80).Build()).Apply(w))), sidecar.CodeShadowed)
	assert.Equal(t, annotations("scale/class: kpa.autoscaling.knative.dev"), w.Template.Annotations)
}

func TestATargetIsNotKeptInAnotherUnit(t *testing.T) {
	for _, builder := range []sidecar.TuningBuilder{tune.Metric(sidecar.MetricMemory), tune.Class(sidecar.ClassHPA)} {
		_, err := Must(builder.Build()).Apply(workload(sidecar.PlatformKnative, "scale/target: 10", ""))
		Invalid(t, err, "sidecar.autoscaling.target")
		Invalid(t, Must(builder.Build()).Annotate(annotations("scale/target: 10")), "sidecar.autoscaling.target")
	}
	w := workload(sidecar.PlatformKServeServerless, "", "")
	w.KServe.ScaleTarget = 10
	_, err := Must(tune.MemoryTargetPercent(80).Build()).Apply(w)
	Invalid(t, err, "spec.scaleTarget")
}

func TestRawCPUTarget(t *testing.T) {
	w := workload(sidecar.PlatformKServeRaw, "", "")
	w.KServe.ScaleTarget = 50
	Must(Must(tune.Metric(sidecar.MetricCPU).Build()).Apply(w))
	assert.Equal(t, 50, w.KServe.ScaleTarget)
	Must(Must(tune.Metric(sidecar.MetricCPU).Target(60).Build()).Apply(w))
	assert.Equal(t, 60, w.KServe.ScaleTarget)
}

func TestMemoryTargetFollowsKServesContainer(t *testing.T) {
	w := workload(sidecar.PlatformKServeServerless, "", "")
	w.Template.Spec.Containers = append(w.Template.Spec.Containers, corev1.Container{Name: "kserve-container", Resources: requests("memory", "1Gi")})
	Must(Must(tune.MemoryTargetPercent(50).Build()).Apply(w))
	assert.Equal(t, "512", w.Template.Annotations["autoscaling.knative.dev/target"])
}

func TestMinimumAboveTheClustersMaximum(t *testing.T) {
	codes := func(builder sidecar.TuningBuilder) []berth.Code {
		capped := Must(Must(builder.Build()).On(berth.Cluster{Knative: berth.Knative{Autoscaler: map[string]string{"max-scale": "3"}}}))
		return Codes(Must(capped.Apply(workload("", "", ""))))
	}
	assert.Equal(t, []berth.Code{sidecar.CodeIdleSetting}, codes(tune.MinScale(5)))
	assert.Empty(t, codes(tune.MinScale(5).MaxScale(5)))
}
