package sidecar_test

import (
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/sidecar"
)

func ExampleNewTuning() {
	tuning, _ := sidecar.NewTuning().
		IstioResources(corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("4")}}).
		IstioConcurrencyFollowsLimit().
		Activator(sidecar.ActivatorOnlyAtZero).
		Target(10).MinScale(2).ScaleDownDelay(5 * time.Minute).
		Build()

	annotations, _ := tuning.Annotations()
	fmt.Println(annotations["sidecar.istio.io/proxyCPU"], annotations["proxy.istio.io/config"])
	// Output: 100m concurrency: 4
}

func ExampleTuning_Apply() {
	workload := &sidecar.Workload{Platform: sidecar.PlatformKServeRaw}
	tuning, _ := sidecar.NewTuning().MinScale(2).Activator(sidecar.ActivatorAlways).Build()
	findings, _ := tuning.Apply(workload)
	fmt.Println(*workload.KServe.MinReplicas, findings[0].Code, findings[0].Field)
	// Output: 2 idle-in-raw-mode sidecar.activator
}

func ExampleWorkload_Predict() {
	workload := &sidecar.Workload{Platform: sidecar.PlatformKnative}
	workload.Template.Annotations = map[string]string{"autoscaling.knative.dev/target": "10"}

	cluster := berth.Cluster{Knative: berth.Knative{Autoscaler: map[string]string{"target-burst-capacity": "20"}}}
	prediction, _ := workload.Predict(cluster)
	fmt.Println(prediction.Replicas(50), prediction.ActivatorInPath(8, 50), prediction.QoS(), prediction.EnvoyWorkers(64))
	// Output: 8 false Burstable 2
}

func ExampleNewGateway() {
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "ingressgateway"}}
	deployment.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"istio": "ingressgateway"}}
	deployment.Spec.Template.Spec.Containers = []corev1.Container{{Name: "istio-proxy"}}
	oneCPU := corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("1")}}

	gateway, _ := sidecar.NewGateway().Resources(oneCPU).Replicas(1, 3).CPUTarget(90).RequireOnePodPerNode(3).Build()
	patch, findings, _ := gateway.Patch(deployment)
	autoscaler, _ := gateway.Autoscaler(deployment)

	fmt.Println(strings.Contains(string(patch), `"maxUnavailable":"34%"`), autoscaler.APIVersion, findings)
	// Output: true autoscaling/v2 []
}

func ExampleAuthCache() {
	env, _ := sidecar.AuthCache(5 * time.Minute)
	fmt.Println(env[1].Name, env[1].Value)
	// Output: CACHE_EXPIRATION_MINUTES 5
}

func ExampleTuningBuilder_Annotation() {
	tuning, _ := sidecar.NewTuning().
		Annotation("autoscaling.knative.dev/target", "1.00").
		OldSpellingsOf("minScale").MinScale(1).MaxScale(4).
		Build()

	fmt.Println(tuning.Annotations())
	// Output: map[autoscaling.knative.dev/max-scale:4 autoscaling.knative.dev/minScale:1 autoscaling.knative.dev/target:1.00] <nil>
}

func ExampleActivatorInPathBySlices() {
	slice := func(address string) []discoveryv1.EndpointSlice {
		return []discoveryv1.EndpointSlice{{Endpoints: []discoveryv1.Endpoint{{Addresses: []string{address}}}}}
	}
	activator, pod := slice("192.0.2.1"), slice("192.0.2.9")
	fmt.Println(sidecar.ActivatorInPathBySlices(activator, pod))
	fmt.Println(sidecar.ActivatorInPathBySlices(pod, pod))
	// Output:
	// true <nil>
	// false <nil>
}
