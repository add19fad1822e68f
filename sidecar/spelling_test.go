package sidecar_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

func TestAHintNamesOnlyAKeyThatIsClose(t *testing.T) {
	for written, cure := range map[string]string{
		"scale/scale-max":       "did you mean scale/max-scale?",
		"scale/delayScaleDown":  "did you mean scale/scale-down-delay?",
		"scale/tagret":          "did you mean scale/target?",
		"scale/initial-sclae":   "did you mean scale/initial-scale?",
		"istio/proxyCpuLimit":   "did you mean istio/proxyCPULimit?",
		"scale/proxyCPU":        "did you mean istio/proxyCPU?",
		"scale/weekend-holiday": "remove it",
	} {
		findings := Must(sidecar.Tuning{}.Apply(workload(sidecar.PlatformKnative, written+": 1", "")))
		assert.Equal(t, prefixes.Replace(cure), findings[0].Cure, written)
	}
}
