package istio_test

import (
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"istio.io/istio/pilot/pkg/config/kube/crd"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/rollouttest"
	"github.com/berth/berth/sidecar"
)

func TestAGatewayGetsItsResources(t *testing.T) {
	in := newInjected(t)
	deployments := in.kube.AppsV1().Deployments(in.namespace)
	// The annotation is the control: a gateway's template does not read it.
	stored := Must(deployments.Create(t.Context(), Parse[appsv1.Deployment](`{metadata: {name: ingress}, spec: {replicas: 0, selector: {matchLabels: {istio: ingress}}, template: {
  metadata: {labels: {istio: ingress, sidecar.istio.io/inject: "true"}, annotations: {inject.istio.io/templates: gateway, sidecar.istio.io/proxyCPU: "3"}},
  spec: {containers: [{name: istio-proxy, image: auto, resources: {requests: {cpu: 100m}, limits: {cpu: 2}}}]}}}}`), metav1.CreateOptions{}))
	Is(t, `{requests: {cpu: 100m}, limits: {cpu: "2"}}`, proxyOf(Must(in.admit(&stored.Spec.Template))).Resources)

	gateway := Must(sidecar.NewGateway().Resources(corev1.ResourceRequirements{Requests: Resources("cpu", "3"), Limits: Resources("cpu", "3")}).Replicas(2, 5).RequireOnePodPerNode(6).Build())
	stored.ResourceVersion = ""
	patch, _, err := gateway.Patch(stored)
	require.NoError(t, err)
	patched := Must(deployments.Patch(t.Context(), stored.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}))
	pod := Must(in.admit(&patched.Spec.Template))
	Is(t, `{requests: {cpu: "3"}, limits: {cpu: "3"}}`, proxyOf(pod).Resources)
	assert.Equal(t, 3, workers(proxyOf(pod)))
	assert.Len(t, pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, 1)
	_, err = in.kube.AutoscalingV2().HorizontalPodAutoscalers(in.namespace).Create(t.Context(), Must(gateway.Autoscaler(patched)), metav1.CreateOptions{})
	assert.NoError(t, err)
}

func TestIstioAcceptsTheWeightsOfARollout(t *testing.T) {
	const text = `{apiVersion: networking.istio.io/v1beta1, kind: VirtualService, metadata: {name: front, namespace: ml},
  spec: {hosts: [front.example.com], gateways: [ingress], http: [{timeout: 5s, route: [{destination: {host: a, port: {number: 80}}}%s]}]}}`
	_, _, err := crd.ParseInputs(string(Must(Object(text, ", {destination: {host: b}}").MarshalJSON())))
	require.ErrorContains(t, err, "weight", "the control: a second destination without weights")

	cluster := rollouttest.New(rollouttest.Options{})
	require.NoError(t, cluster.Apply(Object(text, "")))
	server := httptest.NewServer(cluster)
	defer server.Close()
	config := &rest.Config{Host: server.URL}
	router, from := Must(driver.New(config, driver.Options{})).VirtualService(driver.Route{Namespace: "ml", Name: "front", Backends: []driver.Backend{{Old: "a", New: "b"}}}), 0
	for _, to := range []int{1, 50, 100, 0} {
		require.NoError(t, router.SetPercent(t.Context(), from, to))
		stored := Must(Must(dynamic.NewForConfig(config)).Resource(workload.VirtualService.Resource()).Namespace("ml").Get(t.Context(), "front", metav1.GetOptions{}))
		configs, _, err := crd.ParseInputs(string(Must(stored.MarshalJSON())))
		require.NoError(t, err)
		assert.Len(t, configs, 1)
		from = to
	}
}
