package sidecar_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

func TestMemoryTargetRounding(t *testing.T) {
	const key = "autoscaling.knative.dev/target"
	target := func(builder sidecar.TuningBuilder, before string) string {
		w := &sidecar.Workload{Platform: sidecar.PlatformKnative}
		w.Template.Annotations = annotations(before)
		w.Template.Spec.Containers = append(w.Template.Spec.Containers, *Parse[corev1.Container]("{name: m, resources: {requests: {memory: 512Mi}}}"))
		Must(Must(builder.MemoryTargetPercent(70).Build()).Apply(w))
		return w.Template.Annotations[key]
	}
	const running = "scale/class: hpa.autoscaling.knative.dev, scale/metric: memory, scale/target: "
	assert.Equal(t, "359", target(tune, ""))
	assert.Equal(t, "358", target(tune.RoundMemoryTargetToNearest(), ""))
	assert.Equal(t, "358", target(tune, running+"358"), "what is there restarts no pod for a rounding")
	assert.Equal(t, "359", target(tune, running+"357"))
}

func TestKeptOutputIsCheckedAndSurvivesTheSettings(t *testing.T) {
	for field, builder := range map[string]sidecar.TuningBuilder{
		"sidecar.oldSpellings[1]":                              tune.OldSpellingsOf("minScale", "minScales"),
		"metadata.annotations[autoscaling.knative.dev/targte]": tune.Annotation("autoscaling.knative.dev/targte", "1"),
		"sidecar.autoscaling.target":                           tune.Annotation("autoscaling.knative.dev/target", "-1.00"),
	} {
		_, err := builder.Build()
		Invalid(t, err, field)
	}
}
