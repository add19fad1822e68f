package rollouttest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

type leaderWorkerSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int32        `json:"replicas,omitempty"`
		Group    groupTemplate `json:"leaderWorkerTemplate"`
		Strategy struct {
			Type    string        `json:"type"`
			Rolling *groupRolling `json:"rollingUpdateConfiguration,omitempty"`
		} `json:"rolloutStrategy"`
		StartupPolicy string            `json:"startupPolicy,omitempty"`
		Network       map[string]string `json:"networkConfig,omitempty"`
	} `json:"spec"`
	Status groupsStatus `json:"status"`
}

type groupTemplate struct {
	Leader        *corev1.PodTemplateSpec `json:"leaderTemplate,omitempty"`
	Worker        corev1.PodTemplateSpec  `json:"workerTemplate"`
	Size          int                     `json:"size,omitempty"`
	RestartPolicy string                  `json:"restartPolicy,omitempty"`
	Subgroups     json.RawMessage         `json:"subGroupPolicy,omitempty"`
	Claims        json.RawMessage         `json:"volumeClaimTemplates,omitempty"`
}

type groupRolling struct {
	Partition      int                 `json:"partition"`
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	MaxSurge       *intstr.IntOrString `json:"maxSurge,omitempty"`
}

type groupsStatus struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	Replicas           int   `json:"replicas"`
	ReadyReplicas      int   `json:"readyReplicas"`
	UpdatedReplicas    int   `json:"updatedReplicas"`
}

func defaultLeaderWorkerSet(s *leaderWorkerSet) {
	spec := &s.Spec
	spec.Replicas, spec.StartupPolicy = cmp.Or(spec.Replicas, ptr.To[int32](1)), cmp.Or(spec.StartupPolicy, "LeaderCreated")
	spec.Group.Size, spec.Group.RestartPolicy = cmp.Or(spec.Group.Size, 1), cmp.Or(spec.Group.RestartPolicy, "RecreateGroupOnPodRestart")
	spec.Network = labels.Merge(labels.Set{"subdomainPolicy": "Shared"}, spec.Network)
	rolling := cmp.Or(spec.Strategy.Rolling, new(groupRolling))
	rolling.MaxUnavailable, rolling.MaxSurge = cmp.Or(rolling.MaxUnavailable, ptr.To(intstr.FromInt32(1))), cmp.Or(rolling.MaxSurge, new(intstr.IntOrString))
	spec.Strategy.Type, spec.Strategy.Rolling = "RollingUpdate", rolling
}

// leaders stands for the StatefulSet of a LeaderWorkerSet's leaders, and for its revisions.
type leaders struct {
	ordinals
	groups map[string]groupTemplate
	// whole has the leaders that have had all their workers.
	whole map[types.UID]bool
}

func (c *Cluster) runLeaderWorkerSet(s *leaderWorkerSet) {
	if s.DeletionTimestamp != nil {
		return
	}
	revision := record.Digest([]any{s.Spec.Group, s.Spec.Network})
	l := c.leaders[s.UID]
	if l == nil {
		l = &leaders{groups: map[string]groupTemplate{}, whole: map[types.UID]bool{}}
		l.ordinals = ordinals{
			owner: s, kind: leaderWorkerSets, current: revision, update: revision, replicas: int(*s.Spec.Replicas),
			revisionLabel: workload.LeaderWorkerSet.Update.RevisionLabel, templateOf: l.leaderOf,
		}
		c.leaders[s.UID] = l
	}
	l.groups[revision] = clone(s.Spec.Group)
	c.advanceLeaders(s, l, revision)
	l.current = c.syncOrdinals(l.ordinals)
	status := groupsStatus{ObservedGeneration: s.Generation}
	for _, leader := range c.podsOf(s) {
		c.syncWorkers(l, leader)
		status.Replicas++
		if c.isGroupReady(l, leader) {
			status.ReadyReplicas++
		}
		if leader.Labels[l.revisionLabel] == revision {
			status.UpdatedReplicas++
		}
	}
	set(c, s, &s.Status, status)
}

// advanceLeaders chooses the leaders' count and partition. The partition only falls, until the template changes again.
func (c *Cluster) advanceLeaders(s *leaderWorkerSet, l *leaders, revision string) {
	wanted, rolling := int(*s.Spec.Replicas), s.Spec.Strategy.Rolling
	surge, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxSurge, wanted, true)
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, wanted, false)
	surge = min(surge, wanted)
	isNewUpdate := l.update != revision
	l.update = revision
	ready, done := c.groupStates(l)
	switch {
	case isNewUpdate:
		l.partition = min(wanted, l.replicas)
	case l.replicas >= wanted:
		l.partition = min(l.partition, lowestPartition(ready, done, unavailable+l.replicas-wanted))
	}
	isUpdating := l.partition > 0 || l.replicas != wanted
	left := 0
	for ordinal := range wanted {
		if ordinal >= len(done) || !done[ordinal] {
			left++
		}
	}
	switch {
	case !isUpdating || l.replicas < wanted:
		l.replicas = wanted
	case left <= surge:
		l.replicas = wanted + max(left-unavailable, 0)
	default:
		l.replicas = wanted + surge
	}
	l.partition = max(l.partition, rolling.Partition)
}

// groupStates tells for each ordinal whether its group is ready, and whether it is ready on the present template.
func (c *Cluster) groupStates(l *leaders) (ready, done []bool) {
	ready, done = make([]bool, l.replicas), make([]bool, l.replicas)
	for _, leader := range c.podsOf(l.owner) {
		if ordinal := ordinalOf(leader); ordinal < l.replicas {
			ready[ordinal] = c.isGroupReady(l, leader)
			done[ordinal] = ready[ordinal] && leader.Labels[l.revisionLabel] == l.update
		}
	}
	return ready, done
}

// lowestPartition lets so many groups be replaced below those that are done. An unready one further down uses up one of them.
func lowestPartition(ready, done []bool, atOnce int) int {
	top := len(done)
	for top > 0 && done[top-1] {
		top--
	}
	floor := max(top-atOnce, 0)
	partition := floor
	for _, isReady := range ready[:floor] {
		if !isReady {
			partition++
		}
	}
	// To replace a group that is not ready costs nothing.
	for ordinal := min(partition, len(ready)-1); ordinal >= floor && (!ready[ordinal] || done[ordinal]); ordinal-- {
		partition = ordinal
	}
	return partition
}

func (c *Cluster) isGroupReady(l *leaders, leader *corev1.Pod) bool {
	return isReady(leader) && countReady(c.podsOf(leader)) == l.groups[leader.Labels[l.revisionLabel]].Size-1
}

func (l *leaders) leaderOf(revision string, ordinal int) *corev1.PodTemplateSpec {
	group := l.groups[revision]
	return l.memberOf(cmp.Or(group.Leader, &group.Worker), revision, ordinal, 0)
}

func (l *leaders) memberOf(written *corev1.PodTemplateSpec, revision string, ordinal, index int) *corev1.PodTemplateSpec {
	template, name := written.DeepCopy(), l.owner.GetName()
	template.Annotations = labels.Merge(template.Annotations, labels.Set{workload.SetPrefix + "size": strconv.Itoa(l.groups[revision].Size)})
	template.Labels = labels.Merge(template.Labels, labels.Set{
		workload.SetNameLabel: name, workload.GroupKeyLabel: record.Digest(fmt.Sprint(name, "/", ordinal)), l.revisionLabel: revision,
		workload.GroupIndexLabel: strconv.Itoa(ordinal), workload.WorkerIndexLabel: strconv.Itoa(index),
	})
	return template
}

// syncWorkers makes a leader's workers, or has the group made anew if one of its pods has crashed or gone.
func (c *Cluster) syncWorkers(l *leaders, leader *corev1.Pod) {
	revision, workers := leader.Labels[l.revisionLabel], c.podsOf(leader)
	group := l.groups[revision]
	hasLostPod := l.whole[leader.UID] && (len(workers) < group.Size-1 || slices.ContainsFunc(workers, isExiting))
	if group.RestartPolicy != "None" && (hasLostPod || slices.ContainsFunc(append(workers, leader), hasCrashed)) {
		c.delete(pods, leader)
	}
	if isExiting(leader) {
		return
	}
	l.whole[leader.UID] = len(workers) == group.Size-1
	for index := 1; index < group.Size; index++ {
		if name := fmt.Sprint(leader.Name, "-", index); c.get(pods, leader.Namespace, name) == nil {
			_, _ = c.createPod(name, l.memberOf(&group.Worker, revision, ordinalOf(leader), index), leader, pods) // Only an event tells of a refusal.
		}
	}
}
