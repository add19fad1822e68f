package oracle_test

import (
	"strings"
	"testing"

	"github.com/mitchellh/mapstructure"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	yamlv2 "gopkg.in/yaml.v2"
	yamlv3 "gopkg.in/yaml.v3"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/config"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

type hostConfig struct {
	Name  string          `json:"name" yaml:"name"`
	Berth config.Settings `json:"berth" yaml:"berth"`
}

const hostFile = `
name: dev
berth:
  topology_spread_constraints:
    - MaxSkew: 1
      TopologyKey: zone
      whenUnsatisfiable: DoNotSchedule
      labelSelector: {matchExpressions: [{key: tier, operator: In, values: [1]}]}
  sidecar: {queue: {resources: {requests: {cpu: 0.5}}}, autoscaling: {target: 2.5, minScale: 1}, oldSpellings: true}
`

func TestSettingsInAHostsOwnConfig(t *testing.T) {
	viaMap := func(unmarshal func([]byte, any) error) func([]byte, any) error {
		return func(data []byte, into any) error {
			var tree map[string]any
			require.NoError(t, unmarshal(data, &tree))
			return mapstructure.Decode(tree, into)
		}
	}
	for name, unmarshal := range map[string]func([]byte, any) error{
		"yaml.v2": yamlv2.UnmarshalStrict, "yaml.v3": yamlv3.Unmarshal, "sigs.k8s.io/yaml": func(data []byte, into any) error { return yaml.UnmarshalStrict(data, into) },
		"mapstructure after yaml.v2": viaMap(yamlv2.Unmarshal), "mapstructure after yaml.v3": viaMap(yamlv3.Unmarshal),
	} {
		t.Run(name, func(t *testing.T) {
			load := func(text string) (host hostConfig) {
				require.NoError(t, unmarshal([]byte(text), &host))
				return host
			}
			host := load(hostFile)
			for _, settings := range []config.Settings{host.Berth, load(string(Must(yamlv3.Marshal(host)))).Berth} {
				Is(t, `[{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: s-00001}, matchExpressions: [{key: tier, operator: In, values: ["1"]}]}}]`,
					Must(Must(config.Of(settings)).Spread.Constraints(Must(placement.KnativeService("s").Build()))))
				assert.Equal(t, map[string]string{"queue.sidecar.serving.knative.dev/cpu-resource-request": "500m", "autoscaling.knative.dev/target": "2.5", "autoscaling.knative.dev/minScale": "1"},
					Must(Must(config.Of(settings)).Tuning.Annotations()))
			}
			const value = "topologySpreadConstraints[0].labelSelector.matchExpressions[0].values[0]"
			for field, edit := range map[string][2]string{value: {"[1]", "[1.10]"}, value + " ": {"[1]", "[null]"}, "topologySpreadConstraints[0].MaxSkwe": {"MaxSkew", "MaxSkwe"}} {
				_, err := config.Of(load(strings.Replace(hostFile, edit[0], edit[1], 1)).Berth)
				Invalid(t, err, strings.TrimSpace(field))
			}
		})
	}
}
