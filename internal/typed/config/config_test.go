package config_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	knative "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
)

const service = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: churn, namespace: ml}, spec: {template: {metadata: {labels: {team: risk}},
  spec: {containers: [{image: example.com/churn, resources: {limits: {cpu: "1", memory: 1Gi}}}]}}}}`

func load(text string) (config.Config, error) { return config.Load([]byte(text)) }

func everything() string {
	return string(Must(os.ReadFile("../../../examples/testdata/all-settings.yaml")))
}

func TestApplyIsTuningAndThenSpread(t *testing.T) {
	file := Must(os.ReadFile("../../../examples/testdata/settings.yaml"))
	c := Must(config.Load(file))
	assert.Equal(t, rollout.Policy{}, c.Policy)
	for _, obj := range []runtime.Object{Object(service), Parse[knative.Service](service), Sample("deployment"), Sample("multinode")} {
		want := obj.DeepCopyObject()
		Must(sidecar.Apply(want, c.Tuning, berth.Options{}))
		Must(placement.Apply(want, c.Spread, berth.Options{}))
		Must(c.Apply(obj, config.Options{}))
		assert.Equal(t, want, obj)
	}
}

func TestApplyIsAllOrNothing(t *testing.T) {
	c := Must(load(strings.Replace(everything(), "constraints: enabled", "constraints: disabled", 1)))
	for _, obj := range []runtime.Object{Object(service), Parse[knative.Service](service)} {
		before := obj.DeepCopyObject()
		_, err := c.Apply(obj, config.Options{})
		require.ErrorContains(t, err, "kubernetes.podspec-topologyspreadconstraints")
		assert.Equal(t, before, obj, "it had been tuned by then")
	}
	_, err := c.Apply(nil, config.Options{})
	assert.Error(t, err)
}
