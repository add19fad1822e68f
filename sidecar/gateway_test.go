package sidecar_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

func TestAGatewayWithOnePodANodeCanStillRoll(t *testing.T) {
	three := sidecar.NewGateway().RequireOnePodPerNode(3)
	for _, tc := range []struct {
		builder        sidecar.GatewayBuilder
		spec, strategy string
		codes          []berth.Code
	}{
		{three, "replicas: 3", "{type: RollingUpdate, rollingUpdate: {maxUnavailable: 34%}}", nil},
		{three.RequireOnePodPerNode(7), "replicas: 7, strategy: {rollingUpdate: {maxSurge: 2, maxUnavailable: 0}}", "{type: RollingUpdate, rollingUpdate: {maxSurge: 2, maxUnavailable: 15%}}", nil},
		{three, "replicas: 2", "{}", nil},
		{three.RequireOnePodPerNode(4), "replicas: 4", "{}", nil},
		{three, "replicas: 3, strategy: {rollingUpdate: {maxUnavailable: 1}}", "{rollingUpdate: {maxUnavailable: 1}}", nil},
		{three.RequireOnePodPerNode(1), "replicas: 1, strategy: {type: Recreate}", "{type: Recreate}", nil},
		{three.Replicas(1, 4).CPUTarget(80), "", "{type: RollingUpdate, rollingUpdate: {maxUnavailable: 50%}}", []berth.Code{sidecar.CodeGatewayPending}},
		{three.PreferOnePodPerNode(), "replicas: 3", "{}", nil},
	} {
		patch, findings, err := Must(tc.builder.Build()).Patch(gateway(tc.spec))
		require.NoError(t, err)
		assert.Equal(t, tc.codes, Codes(findings), tc.spec)
		patched := Must(strategicpatch.StrategicMergePatch(Must(json.Marshal(gateway(tc.spec))), patch, appsv1.Deployment{}))
		Is(t, tc.strategy, Parse[appsv1.Deployment]("%s", patched).Spec.Strategy)
	}
	_, err := Must(three.RequireOnePodPerNode(1).Build()).Apply(gateway("replicas: 1"))
	Invalid(t, err, "nodes")
}

func TestAGatewayThatIstiodMakesIsRefused(t *testing.T) {
	deployment := gateway("")
	deployment.OwnerReferences = []metav1.OwnerReference{{APIVersion: "gateway.networking.k8s.io/v1beta1", Kind: "Gateway", Name: "public"}}
	_, _, err := Must(sidecar.NewGateway().PreferOnePodPerNode().Build()).Patch(deployment)
	Invalid(t, err, "metadata.ownerReferences[0]")
	assert.ErrorContains(t, err, "parametersRef")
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
