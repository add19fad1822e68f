package rollouttest

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

func (c *Cluster) podsWith(beside metav1.Object, selector map[string]string) []*corev1.Pod {
	matches := labels.ValidatedSetSelector(selector).Matches
	return slices.DeleteFunc(all[*corev1.Pod](c, pods), func(pod *corev1.Pod) bool {
		return pod.Namespace != beside.GetNamespace() || !matches(labels.Set(pod.Labels))
	})
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func countReady(list []*corev1.Pod) int {
	return len(slices.DeleteFunc(slices.Clone(list), func(pod *corev1.Pod) bool { return !isReady(pod) }))
}

// values returns the objects of a kind in a namespace, or with none in all. It is never nil.
func values[T any](c *Cluster, k *kind, namespace string) []T {
	found := []T{}
	for _, obj := range c.objects[k] {
		if namespace == "" || obj.GetNamespace() == namespace {
			found = append(found, *any(obj).(*T))
		}
	}
	return found
}

// nodeFor returns any node that takes the pod, or "".
func (c *Cluster) nodeFor(pod *corev1.Pod) string {
	if len(c.objects[nodes]) == 0 {
		return "node"
	}
	room, _ := snapshot.New(values[corev1.Node](c, nodes, ""), values[corev1.Pod](c, pods, ""), nil, nil) // Names are unique here.
	if len(fit.CheckPod(podcost.SpecOf(&pod.Spec), check.Paths{})) > 0 {
		return ""
	}
	for _, k := range storageKinds {
		change := volume.Change{Kind: k.Kind}
		for _, obj := range c.objects[k] {
			change.Docs = append(change.Docs, object.Open(new(check.Report), obj.(runtime.Object), k.Kind, nil))
		}
		room.Storage = room.Storage.With(change)
	}
	for _, namespace := range c.objects[namespaces] {
		slab.Put(&room.Namespaces, namespace.GetName(), namespace.GetLabels())
	}
	candidates := turnover.NodesFor(&room, podcost.PodOf(pod))
	if len(candidates) == 0 {
		return ""
	}
	return candidates[c.random.Intn(len(candidates))]
}

// createPod makes one of a template, unless admission or a quota refuses it.
func (c *Cluster) createPod(name string, template *corev1.PodTemplateSpec, owner metav1.Object, ownerKind *kind) (*corev1.Pod, error) {
	template = template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: *template.Spec.DeepCopy(), Status: corev1.PodStatus{Phase: corev1.PodPending}}
	pod.Name, pod.Namespace, pod.OwnerReferences = name, owner.GetNamespace(), ownedBy(owner, ownerKind)
	if err := cmp.Or(c.admitPod(pod.Namespace, &pod.Spec), c.chargeQuota(pod.Namespace, &pod.Spec)); err != nil {
		return nil, err
	}
	noteDefaults(pod, &template.Spec)
	return pod, c.create(pods, pod)
}

func ownedBy(owner metav1.Object, k *kind) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: k.APIVersion, Kind: k.Name, Name: owner.GetName(), UID: owner.GetUID(), Controller: ptr.To(true)}}
}

func (c *Cluster) podsOf(owner metav1.Object) []*corev1.Pod {
	return slices.DeleteFunc(all[*corev1.Pod](c, pods), func(pod *corev1.Pod) bool { return !metav1.IsControlledBy(pod, owner) })
}

func isExiting(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }

// isAvailable reports whether a pod has been ready for so many seconds. Without a clock it has.
func (c *Cluster) isAvailable(pod *corev1.Pod, minReadySeconds int32) bool {
	if !isReady(pod) || minReadySeconds == 0 || c.options.Now == nil {
		return isReady(pod)
	}
	return c.now().Sub(pod.Status.Conditions[0].LastTransitionTime.Time) >= time.Duration(minReadySeconds)*time.Second
}

// runPod is the scheduler and the kubelet.
func (c *Cluster) runPod(pod *corev1.Pod) {
	switch {
	case c.lostNodes[pod.Spec.NodeName]:
		// The control plane evicts the pod, and no kubelet says that it has gone.
		c.report(pod, corev1.ConditionFalse, pod.Status.ContainerStatuses)
		c.delete(pods, pod)
	case isExiting(pod):
		c.remove(pods, pod)
	case podcost.Finished(pod):
	case pod.Spec.NodeName == "":
		c.schedule(pod)
	case c.crashes != nil && c.crashes(pod):
		c.report(pod, corev1.ConditionFalse, crashLoopOf(pod))
	case c.options.Ready != nil && !c.options.Ready(pod):
		c.report(pod, corev1.ConditionFalse, nil)
	default:
		c.report(pod, corev1.ConditionTrue, nil)
	}
}

func (c *Cluster) schedule(pod *corev1.Pod) {
	if len(pod.Spec.SchedulingGates) > 0 {
		set(c, pod, &pod.Status.Conditions, []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonSchedulingGated}})
		return
	}
	set(c, pod, &pod.Spec.NodeName, c.nodeFor(pod))
	var conditions []corev1.PodCondition
	if pod.Spec.NodeName == "" {
		conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: "no node is available"}}
	}
	set(c, pod, &pod.Status.Conditions, conditions)
}

// report gives a pod the status of one that runs.
func (c *Cluster) report(pod *corev1.Pod, ready corev1.ConditionStatus, containers []corev1.ContainerStatus) {
	condition := corev1.PodCondition{Type: corev1.PodReady, Status: ready, LastTransitionTime: c.now()}
	if before := pod.Status.Conditions; len(before) == 1 && before[0].Type == condition.Type && before[0].Status == ready {
		condition = before[0]
	}
	status := corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{condition}, ContainerStatuses: containers}
	status.StartTime = cmp.Or(pod.Status.StartTime, c.timestamp())
	set(c, pod, &pod.Status, status)
}

func crashLoopOf(pod *corev1.Pod) []corev1.ContainerStatus {
	return []corev1.ContainerStatus{{
		Name: pod.Spec.Containers[0].Name, RestartCount: 3,
		State:                corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
		LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error"}},
	}}
}

func hasCrashed(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.LastTerminationState.Terminated != nil })
}

func isUnschedulable(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && len(pod.Status.Conditions) > 0
}
