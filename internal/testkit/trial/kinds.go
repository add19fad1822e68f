package trial

import (
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth/internal/testkit"
)

// The platforms that have spec.replicas. A group of Groups has two pods.
const (
	Deployment  Platform = "deployment"
	StatefulSet Platform = "statefulset"
	Parallel    Platform = "parallel"
	Groups      Platform = "leaderworkerset"
)

// Kinds lists every way in which a service is updated in place.
var Kinds = []Platform{Knative, KServe, Raw, Deployment, StatefulSet, Parallel, Groups}

// OnKnative reports whether a route moves the traffic.
func (p Platform) OnKnative() bool { return p == Knative || p == KServe }

// HasPartition reports whether pods are replaced under their own names.
func (p Platform) HasPartition() bool { return p == StatefulSet || p == Parallel || p == Groups }

// PodsOf returns how many pods so many replicas are.
func (p Platform) PodsOf(replicas int) int {
	if p == Groups {
		return 2 * replicas
	}
	return replicas
}

// counted is Model for the kinds with spec.replicas.
func counted(platform Platform, name string, version, replicas int) *unstructured.Unstructured {
	pod := fmt.Sprintf("{metadata: {labels: {app: %s}}, spec: {containers: [{name: server, image: 'model:%d', resources: {limits: {nvidia.com/gpu: 1}}}]}}", name, version)
	selected := fmt.Sprintf("selector: {matchLabels: {app: %s}}, template: %s", name, pod)
	kind, spec := "apps/v1, kind: StatefulSet", "serviceName: m, "+selected
	switch platform {
	case Deployment:
		kind, spec = "apps/v1, kind: Deployment", selected
	case Parallel:
		spec += ", podManagementPolicy: Parallel"
	case Groups:
		// By default a group is made anew at its first crash, so that no kubelet ever gives up.
		kind, spec = "leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet", "leaderWorkerTemplate: {size: 2, restartPolicy: None, workerTemplate: "+pod+"}"
	}
	return testkit.Object("{apiVersion: %s, metadata: {name: %s, namespace: ml}, spec: {replicas: %d, %s}}", kind, name, replicas, spec)
}

// VersionOf returns that of a pod of a Model.
func VersionOf(pod *corev1.Pod) int {
	_, tag, _ := strings.Cut(pod.Spec.Containers[0].Image, "model:")
	version, _ := strconv.Atoi(tag) // A stranger's is 0.
	return version
}
