package listed

import (
	"slices"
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
		HostNetwork: spec.HostNetwork, Volumes: slimVolumes(spec.Volumes),
		Overhead: spec.Overhead, Containers: slimContainers(spec.Containers, spec.HostNetwork), InitContainers: slimContainers(spec.InitContainers, spec.HostNetwork),
	}}
	if a := spec.Affinity; a != nil && (a.PodAffinity != nil || a.PodAntiAffinity != nil) {
		slim.Spec.Affinity = &corev1.Affinity{PodAffinity: a.PodAffinity, PodAntiAffinity: a.PodAntiAffinity}
	}
	slim.Status.NominatedNodeName = pod.Status.NominatedNodeName
	if podcost.Finished(pod.Pod) {
		slim.Status.Phase = pod.Status.Phase
	}
	kept := podcost.Pod{Pod: slim, PodLevel: pod.PodLevel}
	if isResizing := !sameAmounts(podcost.AppendHeld(nil, pod), podcost.AppendHeld(nil, kept)); isResizing {
		keepSizes(&slim.Status, &pod.Status)
	}
	return kept
}

func sameAmounts(a, b []podcost.Amount) bool {
	differs := func(amount podcost.Amount) bool { return podcost.Find(a, amount.Name) != podcost.Find(b, amount.Name) }
	return !slices.ContainsFunc(a, differs) && !slices.ContainsFunc(b, differs)
}

// keepSizes keeps what tells how far a resize has come.
func keepSizes(slim, whole *corev1.PodStatus) {
	slim.Resize = whole.Resize
	for _, status := range slices.Concat(whole.ContainerStatuses, whole.InitContainerStatuses) {
		slim.ContainerStatuses = append(slim.ContainerStatuses, corev1.ContainerStatus{Name: status.Name, Resources: status.Resources, AllocatedResources: status.AllocatedResources})
	}
	for _, condition := range whole.Conditions {
		if condition.Type == podcost.ResizePending {
			slim.Conditions = append(slim.Conditions, corev1.PodCondition{Type: condition.Type, Reason: condition.Reason})
		}
	}
}

func slimVolumes(volumes []corev1.Volume) (slim []corev1.Volume) {
	for _, v := range volumes {
		if v.PersistentVolumeClaim != nil {
			slim = append(slim, v)
		}
	}
	return slim
}

func slimContainers(containers []corev1.Container, hostNetwork bool) (slim []corev1.Container) {
	for _, c := range containers {
		kept := corev1.Container{Name: c.Name, Resources: c.Resources, RestartPolicy: c.RestartPolicy}
		for _, port := range c.Ports {
			if port.HostPort != 0 || hostNetwork {
				kept.Ports = append(kept.Ports, port)
			}
		}
		slim = append(slim, kept)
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
