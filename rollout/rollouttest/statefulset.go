package rollouttest

import (
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/record"
)

// ordinals is what a StatefulSet and the leaders of a LeaderWorkerSet have in common: a pod for each ordinal, replaced from the top down to a partition.
type ordinals struct {
	owner metav1.Object
	kind  *kind
	// current is the revision that was last whole, and update the one of the spec.
	current, update     string
	replicas, partition int
	inOrder             bool
	revisionLabel       string
	// templateOf returns that of an ordinal's pod in a revision.
	templateOf func(revision string, ordinal int) *corev1.PodTemplateSpec
}

func ordinalOf(pod *corev1.Pod) int {
	ordinal, _ := strconv.Atoi(pod.Name[strings.LastIndexByte(pod.Name, '-')+1:]) // syncOrdinals names them.
	return ordinal
}

// syncOrdinals is the StatefulSet controller. It returns the revision that is now the last to have been whole.
func (c *Cluster) syncOrdinals(s ordinals) (current string) {
	byOrdinal, highest := map[int]*corev1.Pod{}, -1
	for _, pod := range c.podsOf(s.owner) {
		byOrdinal[ordinalOf(pod)], highest = pod, max(highest, ordinalOf(pod))
	}
	for ordinal := range s.replicas {
		if byOrdinal[ordinal] == nil {
			byOrdinal[ordinal] = c.createOrdinal(s, ordinal)
		}
		if pod := byOrdinal[ordinal]; pod == nil || s.inOrder && !isReady(pod) {
			return s.current
		}
	}
	for ordinal := highest; ordinal >= s.replicas; ordinal-- {
		if pod := byOrdinal[ordinal]; pod != nil {
			c.delete(pods, pod)
		}
		if s.inOrder {
			return s.current
		}
	}
	for ordinal := s.replicas - 1; ordinal >= 0; ordinal-- {
		pod := byOrdinal[ordinal]
		isOutdated := pod.Labels[s.revisionLabel] != s.update
		if isOutdated && ordinal >= s.partition {
			c.delete(pods, pod)
		}
		if isOutdated || !isReady(pod) {
			return s.current
		}
	}
	return s.update
}

// createOrdinal returns nil if the pod is refused.
func (c *Cluster) createOrdinal(s ordinals, ordinal int) *corev1.Pod {
	revision := s.update
	if ordinal < s.partition {
		revision = s.current
	}
	template := s.templateOf(revision, ordinal)
	template.Labels = labels.Merge(template.Labels, labels.Set{s.revisionLabel: revision})
	pod, _ := c.createPod(fmt.Sprint(s.owner.GetName(), "-", ordinal), template, s.owner, s.kind) // Only an event tells why.
	return pod
}

func (c *Cluster) runStatefulSet(s *appsv1.StatefulSet) {
	if s.DeletionTimestamp != nil {
		return
	}
	status := appsv1.StatefulSetStatus{ObservedGeneration: s.Generation, UpdateRevision: s.Name + "-" + record.Digest(&s.Spec.Template)}
	c.templates[status.UpdateRevision] = s.Spec.Template.DeepCopy()
	current := s.Status.CurrentRevision
	if c.templates[current] == nil {
		current = status.UpdateRevision
	}
	rolling := ptr.Deref(s.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
	status.CurrentRevision = c.syncOrdinals(ordinals{
		owner: s, kind: statefulSets, current: current, update: status.UpdateRevision, revisionLabel: appsv1.StatefulSetRevisionLabel,
		replicas: int(*s.Spec.Replicas), partition: int(ptr.Deref(rolling.Partition, 0)), inOrder: s.Spec.PodManagementPolicy != appsv1.ParallelPodManagement,
		templateOf: func(revision string, _ int) *corev1.PodTemplateSpec { return c.templates[revision].DeepCopy() },
	})
	own := c.podsOf(s)
	status.Replicas, status.ReadyReplicas = int32(len(own)), int32(countReady(own))
	for _, pod := range own {
		if pod.Labels[appsv1.StatefulSetRevisionLabel] == status.UpdateRevision && !isExiting(pod) {
			status.UpdatedReplicas++
		}
	}
	set(c, s, &s.Status, status)
}
