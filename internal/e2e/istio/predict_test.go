package istio_test

import (
	"fmt"
	"maps"
	"math/rand"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	agent "istio.io/istio/pilot/cmd/pilot-agent/config"
	"istio.io/istio/pilot/pkg/features"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/component-helpers/resource"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
)

const nodeCores = 64

// some returns each key, with one of its values, one time in so many.
func some(random *rand.Rand, oneIn int, choices map[string][]string) map[string]string {
	chosen := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(choices)) {
		if random.Intn(oneIn) == 0 {
			chosen[key] = Pick(random, choices[key]...)
		}
	}
	return chosen
}

func randomResources(random *rand.Rand) (resources corev1.ResourceRequirements) {
	if random.Intn(4) == 0 {
		return corev1.ResourceRequirements{Requests: Resources("cpu", "1", "memory", "512Mi"), Limits: Resources("cpu", "1", "memory", "512Mi")}
	}
	list := func(cpus, memories []string) (list corev1.ResourceList) {
		var pairs []string
		for name, amount := range some(random, 2, map[string][]string{"cpu": cpus, "memory": memories}) {
			pairs = append(pairs, name, amount)
		}
		return Resources(pairs...)
	}
	return corev1.ResourceRequirements{Requests: list([]string{"0", "50m", "200m"}, []string{"64Mi", "256Mi"}), Limits: list([]string{"200m", "1", "2500m"}, []string{"256Mi", "2Gi"})}
}

func randomTemplate(random *rand.Rand) *corev1.PodTemplateSpec {
	const istio = "sidecar.istio.io/"
	choice := []string{"true", "true", "false", "False", "yes", ""}
	template := &corev1.PodTemplateSpec{Spec: corev1.PodSpec{HostNetwork: random.Intn(20) == 0}}
	template.Labels = some(random, 4, map[string][]string{istio + "inject": choice})
	template.Annotations = some(random, 4, map[string][]string{
		istio + "inject": choice, istio + "nativeSidecar": {"true", "false", "true", "false", "True"},
		istio + "proxyCPU": {"0", "150m", "1"}, istio + "proxyCPULimit": {"500m", "1", "3"}, istio + "proxyMemory": {"100Mi", "512Mi"}, istio + "proxyMemoryLimit": {"512Mi", "1Gi"},
		"proxy.istio.io/config": {"concurrency: 0", "concurrency: 3", `{"holdApplicationUntilProxyStarts": true}`, "concurency: 5"},
	})
	spec := &template.Spec
	spec.Containers = []corev1.Container{{Name: "model", Image: "example.com/model", Resources: randomResources(random)}}
	for _, own := range []struct {
		name  string
		list  *[]corev1.Container
		oneIn int
	}{{"istio-proxy", Pick(random, &spec.Containers, &spec.Containers, &spec.InitContainers), 2}, {"istio-init", &spec.InitContainers, 10}, {"fetch", &spec.InitContainers, 4}} {
		if random.Intn(own.oneIn) == 0 {
			*own.list = slices.Insert(*own.list, random.Intn(len(*own.list)+1), corev1.Container{Name: own.name, Image: "auto", Resources: randomResources(random)})
		}
	}
	return template
}

func randomTuning(random *rand.Rand) sidecar.TuningBuilder {
	b := sidecar.NewTuning()
	b = Pick(random, b, b.IstioResources(randomResources(random)), b.IstioResources(randomResources(random)), b.IstioResources(corev1.ResourceRequirements{Limits: Resources("cpu", "0")}))
	return Pick(random, b, b, b.IstioConcurrency(1+random.Intn(4)), b.IstioConcurrencyFollowsLimit())
}

// workers asks the proxy's agent, with the environment that the kubelet would give it.
func workers(proxy *corev1.Container) int {
	config := ""
	for _, variable := range proxy.Env {
		switch limit := proxy.Resources.Limits.Cpu(); {
		case variable.Name == "PROXY_CONFIG":
			config = variable.Value
		case variable.Name == "ISTIO_CPU_LIMIT" && limit.IsZero():
			agent.CPULimit = nodeCores
		case variable.Name == "ISTIO_CPU_LIMIT":
			agent.CPULimit = int(limit.Value())
		}
	}
	if workers := Must(agent.ConstructProxyConfig("", "", config, 0)).GetConcurrency().GetValue(); workers > 0 {
		return int(workers)
	}
	return nodeCores
}

func TestThePredictionIsTheInjectedPod(t *testing.T) {
	in, random, seen := newInjected(t), rand.New(rand.NewSource(1)), map[string]int{}
	for range 1500 {
		native := random.Intn(2) == 0
		features.EnableNativeSidecars = features.NativeSidecarModeDisabled
		if native {
			features.EnableNativeSidecars = features.NativeSidecarModeEnabled
		}
		cluster := berth.Cluster{Istio: berth.Istio{NativeSidecars: &native}}
		w := &sidecar.Workload{Platform: sidecar.PlatformPlainPods, Template: *randomTemplate(random)}
		tuning, err := randomTuning(random).Build()
		if err != nil {
			continue
		}
		// What Apply refuses stays as it was, and is predicted as that.
		_, refusal := Must(tuning.On(cluster)).Apply(w)
		prediction, err := w.Predict(cluster)
		pod, serverErr := in.admit(&w.Template)
		about := fmt.Sprint("native: ", features.EnableNativeSidecars == features.NativeSidecarModeEnabled, "\n", show(&w.Template))
		// Annotations that contradict each other are refused even where no container would get them.
		if hidden := serverErr == nil && (proxyOf(pod) == nil || strings.Contains(about, "name: istio-init")); hidden && err != nil && strings.Contains(err.Error(), "leaves a request of") {
			continue
		}
		require.Equal(t, serverErr == nil, err == nil, "we say %v, and the server %v\n%s", err, serverErr, about)
		require.True(t, refusal != nil || serverErr == nil, about)
		if err != nil {
			seen["refused"]++
			continue
		}
		predicted, injects := prediction.IstioProxy()
		proxy := proxyOf(pod)
		require.Equal(t, proxy != nil, injects, about)
		require.Equal(t, pod.Status.QOSClass, prediction.QoS(), about)
		cpu, total := prediction.Request("cpu"), resource.PodRequests(pod, resource.PodResourcesOptions{})
		require.Equal(t, total.Cpu().MilliValue(), cpu.MilliValue(), about)
		seen[fmt.Sprint(injects, " ", pod.Status.QOSClass)]++
		if injects {
			require.True(t, equality.Semantic.DeepEqual(proxy.Resources, predicted.Requirements()), "%v, not %v\n%s", At(proxy.Resources), At(predicted.Requirements()), about)
			require.Equal(t, workers(proxy), prediction.EnvoyWorkers(nodeCores), about)
		}
	}
	for _, outcome := range []string{"refused", "true Burstable", "true Guaranteed", "false Burstable"} {
		assert.Greater(t, seen[outcome], 10, outcome)
	}
}

func TestWithoutBerthTheSameWishesGoWrong(t *testing.T) {
	in := newInjected(t)
	tuning := Must(sidecar.NewTuning().IstioResources(corev1.ResourceRequirements{Requests: Resources("cpu", "900m")}).Build())
	both := func(containers string) (byHand *corev1.Pod, handErr error, w *sidecar.Workload, err error) {
		w = &sidecar.Workload{Platform: sidecar.PlatformPlainPods, Template: *Parse[corev1.PodTemplateSpec]("spec: {containers: [{name: c, image: example.com/c}, %s]}", containers)}
		annotated := w.Template.DeepCopy()
		annotated.Annotations = map[string]string{"sidecar.istio.io/proxyCPU": "900m"}
		byHand, handErr = in.admit(annotated)
		_, err = tuning.Apply(w)
		return byHand, handErr, w, err
	}
	byHand, _, w, err := both("")
	require.NoError(t, err)
	Is(t, "requests: {cpu: 900m}", proxyOf(byHand).Resources)
	Is(t, `{requests: {cpu: 900m, memory: 128Mi}, limits: {cpu: "2", memory: 1Gi}}`, proxyOf(Must(in.admit(&w.Template))).Resources)

	// The API server makes a lone limit the request too, before the injector sees it.
	byHand, handErr, _, err := both("{name: istio-proxy, image: auto, resources: {limits: {cpu: 300m}}}")
	require.NoError(t, handErr)
	assert.Equal(t, "300m", proxyOf(byHand).Resources.Requests.Cpu().String())
	assert.ErrorContains(t, err, "limits[cpu]")
}
