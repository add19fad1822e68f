package sidecar_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

func gateway(spec string) *appsv1.Deployment {
	return Parse[appsv1.Deployment](`{metadata: {name: gw, namespace: edge, resourceVersion: "3"}, spec: {selector: {matchLabels: {app: gw}}, template: {spec: {
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: own}]}},
  containers: [{name: other}, {name: istio-proxy, resources: {limits: {cpu: 2}}}]}}, %s}}`, spec)
}

func TestGatewayPatchDoesWhatApplyDoes(t *testing.T) {
	patched, applied := gateway(""), gateway("")
	base := sidecar.NewGateway().Resources(requests("cpu", "1"))
	for _, builder := range []sidecar.GatewayBuilder{base.RequireOnePodPerNode(3), base.RequireOnePodPerNode(3), base.PreferOnePodPerNode(), base.Resources(limits("cpu", "0"))} {
		patch, _, err := Must(builder.Build()).Patch(patched)
		require.NoError(t, err)
		assert.Contains(t, string(patch), `"resourceVersion":"3"`)
		patched = Parse[appsv1.Deployment]("%s", Must(strategicpatch.StrategicMergePatch(Must(json.Marshal(patched)), patch, appsv1.Deployment{})))
		Must(Must(builder.Build()).Apply(applied))
		assert.Equal(t, At(applied), At(patched))
	}
	Is(t, `{requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: own}],
  preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: gw}}}}]}`, applied.Spec.Template.Spec.Affinity.PodAntiAffinity)
	Is(t, `{requests: {cpu: "1"}, limits: {cpu: "2"}}`, applied.Spec.Template.Spec.Containers[1].Resources)
}

func TestGatewayAutoscaler(t *testing.T) {
	Is(t, `{scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: gw}, minReplicas: 1, maxReplicas: 10,
  metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 90}}}]}`,
		Must(Must(sidecar.NewGateway().Replicas(1, 10).CPUTarget(90).Build()).Autoscaler(gateway(""))).Spec)
}

func TestGatewayDeadlock(t *testing.T) {
	deadlock, three := []berth.Code{sidecar.CodeGatewayDeadlock}, sidecar.NewGateway().RequireOnePodPerNode(3)
	for _, tc := range []struct {
		builder sidecar.GatewayBuilder
		spec    string
		want    []berth.Code
	}{
		{three, "replicas: 3", deadlock},
		{three, "replicas: 2", nil},
		{three.RequireOnePodPerNode(4), "replicas: 4", nil},
		{three, "replicas: 3, strategy: {rollingUpdate: {maxUnavailable: 1}}", nil},
		{three, "replicas: 3, strategy: {type: Recreate}", nil},
		{three.Replicas(1, 4).CPUTarget(80), "", []berth.Code{sidecar.CodeGatewayPending, sidecar.CodeGatewayDeadlock}},
		{three.PreferOnePodPerNode(), "replicas: 3", nil},
	} {
		assert.Equal(t, tc.want, Codes(Must(Must(tc.builder.Build()).Apply(gateway(tc.spec)))), tc.spec)
	}
}

func TestBadGatewayInput(t *testing.T) {
	_, err := sidecar.NewGateway().Replicas(0, 0).CPUTarget(0).RequireOnePodPerNode(0).Build()
	Invalid(t, err, "replicas.fewest", "replicas.most", "cpuTarget", "nodes")
	deployment := gateway("")
	_, err = Must(sidecar.NewGateway().Resources(requests("cpu", "3")).PreferOnePodPerNode().Build()).Apply(deployment)
	Invalid(t, err, "spec.template.spec.containers[1].resources.requests[cpu]")
	assert.Equal(t, gateway(""), deployment)
	_, _, err = sidecar.Gateway{}.Patch(&appsv1.Deployment{})
	Invalid(t, err, "metadata.name", "spec.selector", "spec.template.spec.containers")
}

func TestTheCPUTargetHasADefaultAndNeedsBounds(t *testing.T) {
	autoscaler := Must(Must(sidecar.NewGateway().Replicas(1, 3).Build()).Autoscaler(gateway("")))
	assert.EqualValues(t, 80, *autoscaler.Spec.Metrics[0].Resource.Target.AverageUtilization)
	_, err := sidecar.NewGateway().CPUTarget(50).Build()
	Invalid(t, err, "replicas")
}
