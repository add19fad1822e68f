package trial

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
)

// Model returns a service in the namespace ml whose pods take one GPU each.
func Model(platform Platform, name string, version, replicas int) *unstructured.Unstructured {
	const pod = "containers: [{image: 'model:%[2]d', resources: {limits: {nvidia.com/gpu: 1}}}]"
	if !slices.Contains(Platforms, platform) {
		return counted(platform, name, version, replicas)
	}
	if platform == Knative {
		return testkit.Object(`{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: %s, namespace: ml},
  spec: {template: {metadata: {annotations: {autoscaling.knative.dev/min-scale: '%[3]d'}}, spec: {`+pod+`}}}}`, name, version, replicas)
	}
	return testkit.Object(`{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: %s, namespace: ml, annotations: {%[4]s}},
  spec: {predictor: {minReplicas: %[3]d, `+pod+`}}}`, name, version, replicas, map[Platform]string{Raw: "serving.kserve.io/deploymentMode: RawDeployment"}[platform])
}

// GPUNode returns a ready node.
func GPUNode(name string, gpus int) *unstructured.Unstructured {
	return testkit.Object(`{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {kubernetes.io/hostname: %[1]s}},
  status: {allocatable: {cpu: 1000, memory: 1Ti, pods: 110, nvidia.com/gpu: %d}, conditions: [{type: Ready, status: 'True'}]}}`, name, gpus)
}

// GPUQuota returns one for the namespace ml.
func GPUQuota(gpus int) *unstructured.Unstructured {
	return testkit.Object("{apiVersion: v1, kind: ResourceQuota, metadata: {name: gpus, namespace: ml}, spec: {hard: {requests.nvidia.com/gpu: %d}}}", gpus)
}

// Pods counts those of the namespace ml. Ready has them by the service's name, and Images has all by their image.
// Pending leaves out a Deployment's, which does not wait for room.
type Pods struct {
	All, Pending  int
	Ready, Images map[string]int
}

// CountPods is the census for several services.
func CountPods(cluster Cluster) Pods {
	count := Pods{Ready: map[string]int{}, Images: map[string]int{}}
	list := testkit.Must(cluster.List("ml", rollout.Read{Resource: corev1.SchemeGroupVersion.WithResource("pods")}))[0]
	for _, item := range list.(*unstructured.UnstructuredList).Items {
		var pod corev1.Pod
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &pod) // It was a pod before.
		count.All++
		count.Images[pod.Spec.Containers[0].Image]++
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil {
				count.Ready[cmp.Or(pod.Labels["serving.kserve.io/inferenceservice"], pod.Labels["serving.knative.dev/service"])]++
			} else if c.Reason == corev1.PodReasonUnschedulable && pod.Labels["serving.knative.dev/revision"] != "" {
				count.Pending++
			}
		}
	}
	return count
}
