package podcost

import corev1 "k8s.io/api/core/v1"

// addRunning adds the largest of what a container asks for, what it has and what the kubelet has set aside for it.
// A size that the kubelet has refused does not count. The status may be nil.
func addRunning(dst []Amount, start int, container *corev1.Container, status *corev1.PodStatus, side Side) []Amount {
	running := statusOf(status, container.Name)
	unresized := running == nil || running.Resources == nil
	// Most containers ask for CPU and memory alone, and have just that.
	var asked, other usual
	if side == Requests && asked.read(container.Resources.Requests) && other.read(container.Resources.Limits) &&
		(unresized || other.read(running.Resources.Requests) && other == asked && other.read(running.AllocatedResources) && other == asked) {
		return asked.addTo(dst, start)
	} else if unresized {
		return addContainer(dst, start, &container.Resources, side)
	}
	var room [8]Amount
	most := room[:0]
	if !resizeIsRefused(status) {
		most = addContainer(most, 0, &container.Resources, side)
	}
	for _, list := range [...]corev1.ResourceList{running.Resources.Requests, running.AllocatedResources} {
		most = putAll(most, 0, list, larger)
	}
	for _, amount := range most {
		dst = put(dst, start, amount.Name, amount.Value, add)
	}
	return dst
}

func statusOf(status *corev1.PodStatus, container string) *corev1.ContainerStatus {
	if status == nil {
		return nil
	}
	for _, list := range [...][]corev1.ContainerStatus{status.ContainerStatuses, status.InitContainerStatuses} {
		for i := range list {
			if list[i].Name == container {
				return &list[i]
			}
		}
	}
	return nil
}

// ResizePending is the condition of a pod whose new size the kubelet has not granted.
const ResizePending corev1.PodConditionType = "PodResizePending"

// resizeIsRefused reads the condition that Kubernetes has from 1.33, and the field that it had before.
func resizeIsRefused(status *corev1.PodStatus) bool {
	const infeasible = "Infeasible"
	for i := range status.Conditions {
		if condition := &status.Conditions[i]; condition.Type == ResizePending {
			return condition.Reason == infeasible
		}
	}
	return status.Resize == infeasible
}
