package sidecar_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

func TestTheWorkloadsOwnProxyIsLaidOverIstios(t *testing.T) {
	tuning := Must(tune.IstioResources(requests("cpu", "700m")).Build())
	apply := func(resources string) (*sidecar.Workload, berth.Findings, error) {
		w := workload(sidecar.PlatformKnative, "", "")
		w.Template.Spec.Containers = append(w.Template.Spec.Containers, *Parse[corev1.Container]("{name: istio-proxy, image: auto, resources: %s}", resources))
		findings, err := tuning.Apply(w)
		return w, findings, err
	}
	w, _, err := apply("{limits: {cpu: 300m}}")
	Invalid(t, err, "spec.containers[1].resources.limits[cpu]")
	assert.Empty(t, w.Template.Annotations)

	w, findings, _ := apply("{requests: {cpu: 900m}}")
	assert.Equal(t, []berth.Code{sidecar.CodeShadowed}, Codes(findings))
	proxy, _ := Must(w.Predict(stock)).IstioProxy()
	assert.Equal(t, "900m", proxy.CPURequest.String())
}

func TestInjectIsTrueOrFalse(t *testing.T) {
	for value, unclear := range map[string]bool{"true": false, "false": false, "FALSE": true, "no": true, "enabled": true, "": true} {
		w := workload(sidecar.PlatformKnative, "", "")
		w.Template.Labels = map[string]string{"sidecar.istio.io/inject": value}
		assert.Equal(t, unclear, Must(sidecar.Tuning{}.Apply(w)).Has(sidecar.CodeInjectUnclear), value)
	}
}

func TestALimitCanBeLeftOut(t *testing.T) {
	for _, none := range []string{"0", "none", "None"} {
		settings := Must(config.Load([]byte("sidecar: {istio: {resources: {requests: {cpu: 3}, limits: {cpu: " + none + "}}}}")))
		w := workload(sidecar.PlatformKnative, "istio/proxyCPULimit: 1", "")
		assert.Equal(t, []berth.Code{sidecar.CodeOwnValueReplaced}, Codes(Must(settings.Tuning.Apply(w))))
		assert.Equal(t, annotations("istio/proxyCPU: 3, istio/proxyMemory: 128Mi, istio/proxyMemoryLimit: 1Gi"), w.Template.Annotations)
	}
}

func TestAZeroRequestIsARequest(t *testing.T) {
	w := workload(sidecar.PlatformKnative, "istio/proxyCPU: 0, istio/proxyCPULimit: 3, istio/proxyMemory: 1Gi, istio/proxyMemoryLimit: 1Gi", "")
	assert.Empty(t, Must(Must(tune.Metric(sidecar.MetricCPU).Target(70).Build()).Apply(w)))
	proxy, _ := Must(w.Predict(stock)).IstioProxy()
	Is(t, `{cpu: "0", memory: 1Gi}`, proxy.Requirements().Requests)
}
