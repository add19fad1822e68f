package istio_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/testkit"
)

// Istio links the newest k8s.io/api of all our modules. The oracle's test of that name has the kinds of volume.
func TestEveryFieldOfAPodSpecHasBeenDecidedOn(t *testing.T) {
	var doubted []string
	for _, d := range fit.DoubtsOfFields(testkit.Filled[corev1.PodSpec](), nil) {
		if !strings.HasPrefix(d.Field, "volumes.") {
			doubted = append(doubted, d.Field)
		}
	}
	assert.Equal(t, []string{"schedulingGroup"}, doubted)
}
