package listed

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/workload"
)

// Slim returns what decides the room of a node, or of a pod that is not the rollout's own. Anything else is returned as it is.
func Slim(obj runtime.Object) (runtime.Object, error) {
	var report check.Report
	switch {
	case Pod.Has(obj):
		obj = slimPod(object.Pod(object.Open(&report, obj, Pod, nil)))
	case Node.Has(obj):
		obj = slimNode(object.Get[corev1.Node](object.Open(&report, obj, Node, nil).Field()))
	}
	return obj, report.Err()
}

func slimMeta(meta *metav1.ObjectMeta, annotationPrefix string) metav1.ObjectMeta {
	slim := metav1.ObjectMeta{Name: meta.Name, Namespace: meta.Namespace, Labels: meta.Labels, DeletionTimestamp: meta.DeletionTimestamp, DeletionGracePeriodSeconds: meta.DeletionGracePeriodSeconds}
	for key, value := range meta.Annotations {
		if strings.HasPrefix(key, annotationPrefix) {
			slab.Put(&slim.Annotations, key, value)
		}
	}
	return slim
}

func slimPod(pod podcost.Pod) podcost.Pod {
	spec := &pod.Spec
	slim := &corev1.Pod{ObjectMeta: slimMeta(&pod.ObjectMeta, workload.ExclusiveAnnotation), Spec: corev1.PodSpec{
		NodeName: spec.NodeName, Priority: spec.Priority, PriorityClassName: spec.PriorityClassName, ActiveDeadlineSeconds: spec.ActiveDeadlineSeconds,
		Overhead: spec.Overhead, Containers: slimContainers(spec.Containers), InitContainers: slimContainers(spec.InitContainers),
	}}
	if a := spec.Affinity; a != nil && (a.PodAffinity != nil || a.PodAntiAffinity != nil) {
		slim.Spec.Affinity = &corev1.Affinity{PodAffinity: a.PodAffinity, PodAntiAffinity: a.PodAntiAffinity}
	}
	slim.Status.NominatedNodeName = pod.Status.NominatedNodeName
	if podcost.Finished(pod.Pod) {
		slim.Status.Phase = pod.Status.Phase
	}
	return podcost.Pod{Pod: slim, PodLevel: pod.PodLevel}
}

func slimContainers(containers []corev1.Container) (slim []corev1.Container) {
	for _, c := range containers {
		slim = append(slim, corev1.Container{Resources: c.Resources, RestartPolicy: c.RestartPolicy})
	}
	return slim
}

func slimNode(node corev1.Node) *corev1.Node {
	slim := &corev1.Node{ObjectMeta: slimMeta(&node.ObjectMeta, "cluster-autoscaler.kubernetes.io/")}
	slim.Spec.Taints, slim.Spec.Unschedulable, slim.Status.Allocatable = node.Spec.Taints, node.Spec.Unschedulable, node.Status.Allocatable
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			slim.Status.Conditions = []corev1.NodeCondition{{Type: condition.Type, Status: condition.Status}}
		}
	}
	return slim
}
