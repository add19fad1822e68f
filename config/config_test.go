package config_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

const service = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: churn, namespace: ml}, spec: {template: {metadata: {labels: {team: risk}},
  spec: {containers: [{image: example.com/churn, resources: {limits: {cpu: "1", memory: 1Gi}}}]}}}}`

func load(text string) (config.Config, error) { return config.Load([]byte(text)) }

func everything() string { return string(Must(os.ReadFile("../examples/testdata/all-settings.yaml"))) }

// effects returns all that the settings do.
func effects(c config.Config) string {
	obj := Object(service)
	findings := Must(c.Apply(obj, config.Options{}))
	budgets, _, _ := c.Budgets(obj, config.Options{})
	autoscaler := Must(c.Gateway.Autoscaler(Parse[appsv1.Deployment]("{metadata: {name: g}, spec: {selector: {matchLabels: {a: b}}, template: {spec: {containers: [{name: istio-proxy}]}}}}")))
	return string(Must(json.Marshal(map[string]any{
		"object": obj, "findings": findings, "budgets": budgets, "policy": c.Policy, "autoscaler": autoscaler, "auth": c.AuthCache, "mode": c.Cluster.KServe.DefaultMode,
	})))
}

func TestEveryKeyTakesEffect(t *testing.T) {
	c := Must(load(everything()))
	all := *Parse[map[string]any]("%s", effects(c))
	Is(t, "{maxUnavailable: 20%, selector: {matchLabels: {serving.knative.dev/service: churn}}}", At(all, "budgets", 0, "spec"))
	Is(t, "{minReady: 1, maxStep: 50}", all["policy"])
	Is(t, "[2, 4]", []any{At(all, "autoscaler", "spec", "minReplicas"), At(all, "autoscaler", "spec", "maxReplicas")})
	assert.Equal(t, Must(sidecar.AuthCache(5*time.Minute)), c.AuthCache)
	assert.Equal(t, berth.Serverless, c.Cluster.KServe.DefaultMode)
	assert.Empty(t, all["findings"])

	obj := Object(service)
	Must(c.Apply(obj, config.Options{}))
	assert.Equal(t, corev1.PodQOSGuaranteed, Must(sidecar.Predict(obj, "", berth.Options{Cluster: c.Cluster})).QoS())
}

func TestTheKeysForSlowServers(t *testing.T) {
	c := Must(load("{sidecar: {drain: 2m}, rollout: {patience: 5m}, cluster: {nodesCanBeAdded: true}}"))
	assert.Equal(t, Must(Must(sidecar.NewTuning().Drain(2*time.Minute).Build()).On(c.Cluster)), c.Tuning)
	Is(t, "{patience: 5m0s}", c.Policy)
	assert.True(t, c.Cluster.NodesCanBeAdded)
}

func TestAFileAsPeopleSaveItGivesTheSame(t *testing.T) {
	clean := everything()
	want := effects(Must(load(clean)))
	asJSON := string(Must(json.Marshal(Parse[config.Settings]("%s", clean))))
	for name, text := range map[string]string{
		"mark and CRLF":   "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"empty documents": "---\n# nothing\n---\n" + clean + "---\n",
		"no quotes":       strings.ReplaceAll(clean, `"`, ""),
		"JSON":            asJSON,
		"other styles": strings.NewReplacer("maxUnavailable", "max_unavailable", "authCache", "AUTH-CACHE", "maxStep", "MaxStep", "cluster:", "Cluster:",
			"minReplicas", "min-replicas", "selectBy", "\u00a0selectBy", "guaranteed", "Guaranteed", "features", "Features").Replace(clean),
	} {
		assert.Equal(t, want, effects(Must(load(text))), name)
	}
	assert.Equal(t, want, effects(Must(config.Of(*Parse[config.Settings]("%s", clean)))), "as a part of a host's configuration")
}

func TestGoroutinesShareAConfig(t *testing.T) {
	c, want, results := Must(load(everything())), effects(Must(load(everything()))), make(chan string)
	const goroutines = 16
	for range goroutines {
		go func() { results <- effects(c) }()
	}
	for range goroutines {
		assert.Equal(t, want, <-results)
	}
}

func TestAWordInAnotherStyleGivesTheSame(t *testing.T) {
	const constraint = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: z, whenUnsatisfiable: "
	for text, words := range map[string][]string{
		"selectBy: %s":      {"app", "stable"},
		constraint + "%s}]": {"DoNotSchedule", "ScheduleAnyway"},
		constraint + "DoNotSchedule, nodeTaintsPolicy: %s, nodeAffinityPolicy: %[1]s}]":             {"Honor", "Ignore"},
		constraint + "DoNotSchedule, labelSelector: {matchExpressions: [{key: k, operator: %s}]}}]": {"Exists", "DoesNotExist"},
		"sidecar: {activator: %s}":                                     {"onlyAtZero", "always"},
		"sidecar: {istio: {concurrency: %s}}":                          {"followLimit"},
		"sidecar: {autoscaling: {class: %s}}":                          {"kpa", "hpa"},
		"sidecar: {autoscaling: {metric: %s, target: 50}}":             {"concurrency", "rps", "cpu", "memory"},
		"sidecar: {autoscaling: {class: kpa, metric: %s}}":             {"rps"},
		"sidecar: {autoscaling: {metric: %s, memoryTargetPercent: 8}}": {"memory"},
		"sidecar: {autoscaling: {memoryTargetRounding: %s}}":           {"up", "nearest"},
		"{sidecar: {drain: %s}, rollout: {patience: %[1]s}}":           {"2m", "90s"},
		"rollout: {strategy: %s}":                                      {"availability", "resourceUtil"},
		"gateway: {onePodPerNode: %s}":                                 {"prefer"},
		"gateway: {onePodPerNode: %s, nodes: 3}":                       {"require"},
		"cluster: {defaultMode: %s}":                                   {"Serverless", "Knative", "RawDeployment", "Standard", "ModelMesh"},
	} {
		loaded := func(word string) []any {
			c, err := load(fmt.Sprintf(text, word))
			require.NoError(t, err, text)
			return []any{c.Spread, c.Tuning, c.Policy, c.Gateway, c.Cluster.KServe.DefaultMode}
		}
		for _, word := range words {
			assert.Equal(t, loaded(word), loaded(strings.ToUpper(word)), text)
			assert.Equal(t, loaded(word), loaded(strings.ToLower(word)), text)
		}
	}
}

func TestUnderHPAAMetricInAnotherStyleIsACustomOne(t *testing.T) {
	for name, codes := range map[string][]berth.Code{"CPU": {sidecar.CodeIdleSetting}, "Memory": {sidecar.CodeIdleSetting}, "queue_length": nil} {
		obj := Object(service)
		findings := Must(Must(load("sidecar: {autoscaling: {class: hpa, target: 50, metric: "+name+"}}")).Apply(obj, config.Options{}))
		assert.Equal(t, codes, Codes(findings), name)
		assert.Equal(t, name, At(obj.Object, "spec", "template", "metadata", "annotations", "autoscaling.knative.dev/metric"))
	}
}

func TestAnErrorHasTheKeyAsWrittenAndItsLine(t *testing.T) {
	for text, field := range map[string]string{
		"Budget:\n  Min_Available: 120%":                          "Budget.Min_Available",
		"budget: {minAvailable: 1,\n  max-unavailable: 1}":        "budget.max-unavailable",
		"budget: {minAvailable: 1,\n  select_also: ['a b']}":      "budget.select_also[0]",
		"ROLLOUT:\n  max_step: 0":                                 "ROLLOUT.max_step",
		"rollout:\n  Patience: 120":                               "rollout.Patience",
		"sidecar:\n  Drain: 120":                                  "sidecar.Drain",
		"rollout:\n  abort: true":                                 "rollout.abort",
		"rollout:\n  Strategy: fast":                              "rollout.Strategy",
		"gateway: {min_replicas: 3,\n  max_replicas: 2}":          "gateway.max_replicas",
		"gateway:\n  one_pod_per_node: always":                    "gateway.one_pod_per_node",
		"auth_cache:\n  Lifetime: 300":                            "auth_cache.Lifetime",
		"cluster:\n  default_mode: raw":                           "cluster.default_mode",
		"cluster:\n  Kubernetes: latest":                          "cluster.Kubernetes",
		"cluster: {knative: {autoscaler: {\n  max-scale: many}}}": "cluster.knative.autoscaler[max-scale]",
		"cluster: {istio: {\n  resources: {limits: {cpu: -1}}}}":  "cluster.istio.resources.limits[cpu]",
		"sidecar: {auto_scaling: {\n  min_scale: -1}}":            "sidecar.auto_scaling.min_scale",
		"sidecar: {guaranteed: true, istio: {resources: {requests: {cpu: 1},\n  Limits: {cpu: 2}}}}":      "sidecar.istio.resources.Limits[cpu]",
		"topology_spread_constraints:\n- {max_skew: 0, topologyKey: z, whenUnsatisfiable: DoNotSchedule}": "topology_spread_constraints[0].max_skew",
		"selectBy: app\nsidecar.activator: always":                                                        "sidecar.activator",
		"sidecar:\n  autoscaling.minScale: 1":                                                             "sidecar.autoscaling.minScale",
		"rollout: {<<: [{minReady: 1},\n  {max_step: 0}]}":                                                "rollout.max_step",
		"cluster: {knative: {autoscaler: {max-scale: 1,\n  max_scale: 2}}}":                               "cluster.knative.autoscaler[max_scale]",
		"cluster: {knative: {autoscaler: {\n  maxScale: many}}}":                                          "cluster.knative.autoscaler[maxScale]",
		"cluster: {knative: {features: {\n  multi-container: true}}}":                                     "cluster.knative.features[multi-container]",
		"selectBy: app\nbugdet: {}":                                                                       "bugdet",
	} {
		for ends, line := range map[string]string{"": "(line 2)", "\ufeff---\r\n": "(line 3)"} {
			_, err := load(ends + text)
			if assert.Error(t, err, text) {
				assert.Contains(t, err.Error(), field+":", text)
				assert.Contains(t, err.Error(), line, text)
			}
		}
	}
}

func TestASlipIsNamed(t *testing.T) {
	for text, message := range map[string]string{
		"rollout: {}\nbudget: {}\nrollout: {}":          "key rollout is set twice",
		"{\"rollout\": {},\n\t\"rollout\": {}}":         `duplicate field "rollout"`,
		"budget: {maxUnavailable: 0.2}":                 "must be a number of pods, or a percentage",
		"sidecar: {activator: no}":                      "YAML reads",
		"sidecar: {autoscaling: {minScale: 5}}":         "is below the minimum, 5, which sidecar.autoscaling.minScale sets",
		"topologySpreadConstraints: [{topologyKey: z}]": "maxSkew: Invalid value: 0: must be given",
		"gateway: {resources: {limits: {cpu: 2x}}}":     `Invalid value: "2x": must be a quantity`,
	} {
		c, err := load(text)
		if err == nil {
			_, err = c.Apply(Object("%s", strings.Replace(service, "labels:", "annotations: {autoscaling.knative.dev/max-scale: '4'}, labels:", 1)), config.Options{})
		}
		assert.ErrorContains(t, err, message)
	}
}

func TestAMissingUnitIsAFinding(t *testing.T) {
	for text, fields := range map[string][]string{
		"istio: {resources: {requests: {memory: 256m}}}":                   {"spec.template.metadata.annotations[sidecar.istio.io/proxyMemory]"},
		"queue: {resources: {requests: {memory: 128}}}":                    {"spec.template.metadata.annotations[queue.sidecar.serving.knative.dev/memory-resource-request]"},
		"queue: {resources: {requests: {cpu: 250}}}":                       {"spec.template.metadata.annotations[queue.sidecar.serving.knative.dev/cpu-resource-request]"},
		"istio: {resources: {limits: {cpu: 16, memory: none}}}, queue: {}": nil,
	} {
		var have []string
		for _, finding := range Must(Must(load("sidecar: {"+text+"}")).Apply(Object(service), config.Options{})) {
			if finding.Code == sidecar.CodeUnitMissing {
				have = append(have, finding.Field)
			}
		}
		assert.Equal(t, fields, have, text)
	}
}

func TestTheZeroConfigChangesNothing(t *testing.T) {
	obj := Object(service)
	Must(config.Config{}.Apply(obj, config.Options{}))
	assert.Equal(t, Object(service), obj)
	budgets, _, err := Must(load("{}")).Budgets(obj, config.Options{})
	require.NoError(t, err)
	assert.Empty(t, budgets)
}

func TestABudgetKeepsAHostsLabels(t *testing.T) {
	budgets, _, err := Must(load("budget: {maxUnavailable: 1, selectAlso: [team]}")).Budgets(Object(service), config.Options{})
	require.NoError(t, err)
	Is(t, "{serving.knative.dev/service: churn, team: risk}", budgets[0].Spec.Selector.MatchLabels)
	_, _, err = Must(load("budget: {maxUnavailable: 1, select_also: [teem]}")).Budgets(Object(service), config.Options{})
	Invalid(t, err, "budget.select_also[0]")
}
