package kube

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/quantity"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/workload"
)

// The structs in this file have the fields of a pod and a node that decide the room. Nothing else is decoded.

// slim is such a struct, of which a typed object can be made.
type slim[T item] interface {
	typed() T
	emptyList() runtime.Object
}

func decodeSlim[S slim[T], T item](object []byte) (T, error) {
	var decoded S
	err := quickJSON.Unmarshal(object, &decoded)
	return decoded.typed(), err
}

func decodeSlimPage[S slim[T], T item](page []byte) (runtime.Object, []T, error) {
	var decoded struct {
		Items []S `json:"items"`
	}
	decoded.Items = make([]S, 0, pageSize)
	if err := quickJSON.Unmarshal(page, &decoded); err != nil {
		return nil, nil, err
	}
	items := make([]T, len(decoded.Items))
	for i := range items {
		items[i] = decoded.Items[i].typed()
	}
	return S.emptyList(*new(S)), items, nil
}

func newSlimStore[S slim[T], T item]() *keyed[T] {
	return &keyed[T]{decode: decodeSlim[S], decodePage: decodeSlimPage[S]}
}

type slimMeta struct {
	Name                       string            `json:"name"`
	Namespace                  string            `json:"namespace"`
	Labels                     map[string]string `json:"labels"`
	Annotations                map[string]string `json:"annotations"`
	DeletionTimestamp          *metav1.Time      `json:"deletionTimestamp"`
	DeletionGracePeriodSeconds *int64            `json:"deletionGracePeriodSeconds"`
}

func (m *slimMeta) typed(annotationPrefix string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Name: m.Name, Namespace: m.Namespace, Labels: m.Labels, DeletionTimestamp: m.DeletionTimestamp, DeletionGracePeriodSeconds: m.DeletionGracePeriodSeconds}
	for key, value := range m.Annotations {
		if strings.HasPrefix(key, annotationPrefix) {
			slab.Put(&meta.Annotations, key, value)
		}
	}
	return meta
}

// amounts stay text at first, since anyone may have stored one that would take for ever to parse. To this decoder a Number is a number or any text.
type amounts map[corev1.ResourceName]json.Number

func (a amounts) typed() corev1.ResourceList {
	if a == nil {
		return nil
	}
	list := make(corev1.ResourceList, len(a))
	for name, text := range a {
		amount, err := quantity.Parse(string(text))
		if err != nil {
			amount, _ = quantity.Parse(quantity.Tame(string(text))) // The API server has parsed it.
		}
		list[name] = amount
	}
	return list
}

type slimResources struct {
	Requests amounts `json:"requests"`
	Limits   amounts `json:"limits"`
}

func (r *slimResources) typed() *corev1.ResourceRequirements {
	if r == nil {
		return nil
	}
	return &corev1.ResourceRequirements{Requests: r.Requests.typed(), Limits: r.Limits.typed()}
}

type slimContainer struct {
	Name          string                         `json:"name"`
	Resources     slimResources                  `json:"resources"`
	RestartPolicy *corev1.ContainerRestartPolicy `json:"restartPolicy"`
	Ports         []corev1.ContainerPort         `json:"ports"`
}

func typedContainers(slim []slimContainer) []corev1.Container {
	containers := make([]corev1.Container, len(slim))
	for i, c := range slim {
		containers[i] = corev1.Container{Name: c.Name, Resources: *c.Resources.typed(), RestartPolicy: c.RestartPolicy, Ports: c.Ports}
	}
	return containers
}

// slimContainerStatus tells how far a resize has come.
type slimContainerStatus struct {
	Name      string `json:"name"`
	Resources *struct {
		Requests amounts `json:"requests"`
	} `json:"resources"`
	AllocatedResources amounts `json:"allocatedResources"`
}

type slimCondition struct {
	Type   string                 `json:"type"`
	Status corev1.ConditionStatus `json:"status"`
	Reason string                 `json:"reason"`
}

type slimPodSpec struct {
	NodeName              string          `json:"nodeName"`
	Priority              *int32          `json:"priority"`
	PriorityClassName     string          `json:"priorityClassName"`
	ActiveDeadlineSeconds *int64          `json:"activeDeadlineSeconds"`
	HostNetwork           bool            `json:"hostNetwork"`
	Overhead              amounts         `json:"overhead"`
	Resources             *slimResources  `json:"resources"`
	Containers            []slimContainer `json:"containers"`
	InitContainers        []slimContainer `json:"initContainers"`
	Volumes               []struct {
		Claim *corev1.PersistentVolumeClaimVolumeSource `json:"persistentVolumeClaim"`
	} `json:"volumes"`
	Affinity struct {
		PodAffinity     *corev1.PodAffinity     `json:"podAffinity"`
		PodAntiAffinity *corev1.PodAntiAffinity `json:"podAntiAffinity"`
	} `json:"affinity"`
}

func (s *slimPodSpec) typed() corev1.PodSpec {
	spec := corev1.PodSpec{
		NodeName: s.NodeName, Priority: s.Priority, PriorityClassName: s.PriorityClassName, ActiveDeadlineSeconds: s.ActiveDeadlineSeconds,
		HostNetwork: s.HostNetwork, Overhead: s.Overhead.typed(), Containers: typedContainers(s.Containers), InitContainers: typedContainers(s.InitContainers),
	}
	for _, volume := range s.Volumes {
		if volume.Claim != nil {
			spec.Volumes = append(spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: volume.Claim}})
		}
	}
	if a := s.Affinity; a.PodAffinity != nil || a.PodAntiAffinity != nil {
		spec.Affinity = &corev1.Affinity{PodAffinity: a.PodAffinity, PodAntiAffinity: a.PodAntiAffinity}
	}
	return spec
}

type slimPodStatus struct {
	Phase                 corev1.PodPhase        `json:"phase"`
	NominatedNodeName     string                 `json:"nominatedNodeName"`
	Resize                corev1.PodResizeStatus `json:"resize"`
	Conditions            []slimCondition        `json:"conditions"`
	ContainerStatuses     []slimContainerStatus  `json:"containerStatuses"`
	InitContainerStatuses []slimContainerStatus  `json:"initContainerStatuses"`
}

func (s *slimPodStatus) typed() corev1.PodStatus {
	status := corev1.PodStatus{Phase: s.Phase, NominatedNodeName: s.NominatedNodeName, Resize: s.Resize}
	for _, c := range slices.Concat(s.ContainerStatuses, s.InitContainerStatuses) {
		if c.Resources != nil {
			running := &corev1.ResourceRequirements{Requests: c.Resources.Requests.typed()}
			status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{Name: c.Name, Resources: running, AllocatedResources: c.AllocatedResources.typed()})
		}
	}
	for _, c := range s.Conditions {
		if c.Type == string(podcost.ResizePending) {
			status.Conditions = append(status.Conditions, corev1.PodCondition{Type: podcost.ResizePending, Reason: c.Reason})
		}
	}
	return status
}

type slimPod struct {
	Metadata slimMeta      `json:"metadata"`
	Spec     slimPodSpec   `json:"spec"`
	Status   slimPodStatus `json:"status"`
}

func (p slimPod) typed() podcost.Pod {
	pod := &corev1.Pod{ObjectMeta: p.Metadata.typed(workload.ExclusiveAnnotation), Spec: p.Spec.typed(), Status: p.Status.typed()}
	return podcost.Pod{Pod: pod, PodLevel: p.Spec.Resources.typed()}
}

func (slimPod) emptyList() runtime.Object { return new(corev1.PodList) }

type slimNode struct {
	Metadata slimMeta `json:"metadata"`
	Spec     struct {
		Taints        []corev1.Taint `json:"taints"`
		Unschedulable bool           `json:"unschedulable"`
	} `json:"spec"`
	Status struct {
		Allocatable amounts         `json:"allocatable"`
		Conditions  []slimCondition `json:"conditions"`
	} `json:"status"`
}

func (n slimNode) typed() *corev1.Node {
	node := &corev1.Node{ObjectMeta: n.Metadata.typed("cluster-autoscaler.kubernetes.io/")}
	node.Spec.Taints, node.Spec.Unschedulable, node.Status.Allocatable = n.Spec.Taints, n.Spec.Unschedulable, n.Status.Allocatable.typed()
	for _, c := range n.Status.Conditions {
		if c.Type == string(corev1.NodeReady) {
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: c.Status}}
		}
	}
	return node
}

func (slimNode) emptyList() runtime.Object { return new(corev1.NodeList) }
