package observe

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/planner"
)

// Parts returns the templates of one group: the component's own, and its workers' if they have one.
func (c *Component) Parts() []*Component {
	if c.workers == nil {
		return []*Component{c}
	}
	return []*Component{c, c.workers}
}

// IsMultiNode reports whether it is a predictor with a workerSpec, all of whose pods any write to the service replaces.
func (c *Component) IsMultiNode() bool { return c.OnKServe() && c.Group != nil }

func (c *Component) checkMultiNode() {
	workers := c.Spec.Field("workerSpec")
	switch {
	case c.Stored != nil && workers.Exists() != workers.In(c.Live).Exists():
		workers.Forbid("a live predictor cannot gain or lose its workers in stages; deploy it under another name")
	case c.Leads && !c.IsRaw():
		workers.Forbid("multi-node workers run only in RawDeployment mode")
	case !c.Leads && c.Desired.Templates[0].Leads:
		c.Spec.Forbid("each write for it would replace all pods of the multi-node predictor; make it a service of its own")
	}
}

// sizeWorkers counts a multi-node predictor's pods anew, by the runtime that the cluster has.
func (s *Service) sizeWorkers() (runtimeFound bool) {
	templates := s.Desired.Templates
	if !s.OnKServe() || !templates[0].Leads {
		return false
	}
	runtime := templates[0].Runtime(s.seen.labelled(workload.ServingRuntime, nil), s.seen.labelled(workload.ClusterServingRuntime, nil))
	workload.SizeWorkers(&templates[0], &templates[1], runtime)
	return runtime != nil
}

// measureGroup makes the goal's cost that of a whole group.
func (c *Component) measureGroup() {
	cost := podcost.Plus(nil, c.Goal.Cost, c.Size)
	if w := c.workers; w != nil {
		w.measure()
		cost = podcost.Plus(cost, w.Goal.Cost, w.Size)
	}
	if c.Goal.Cost = cost; c.IsMultiNode() {
		c.Goal.MinReplicas, c.Goal.MaxReplicas = 1, 1
	}
}

// groupsOf sorts pods into their groups, lowest ordinal first. A pod that works alone is a group of one.
func (c *Component) groupsOf(pods []*corev1.Pod) (groups [][]*corev1.Pod) {
	places := map[string]int{}
	for _, pod := range pods {
		if c.Group == nil {
			groups = append(groups, []*corev1.Pod{pod})
			continue
		}
		key := pod.Labels[c.Group.GroupKey]
		if _, known := places[key]; !known {
			places[key], groups = len(groups), append(groups, nil)
		}
		groups[places[key]] = append(groups[places[key]], pod)
	}
	if c.ByPartition() && c.Live != nil {
		ordinal := c.Kind.Update.Ordinal
		slices.SortStableFunc(groups, func(a, b []*corev1.Pod) int { return ordinal(c.Live, a[0]) - ordinal(c.Live, b[0]) })
	}
	return groups
}

func isExiting(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }

// isWhole judges by the pods: LeaderWorkerSet before v0.9 calls a group ready while its workers are Pending.
func (c *Component) isWhole(group []*corev1.Pod) bool {
	size, _ := strconv.Atoi(group[0].Annotations[workload.SetPrefix+"size"]) // Other kinds have none.
	return len(group) >= size && !slices.ContainsFunc(group, func(pod *corev1.Pod) bool { return !isReady(pod) || isExiting(pod) })
}

// countGroups adds whole groups to a revision's counts, and takes its cost from the largest.
func (c *Component) countGroups(r *engine.Revision, pods []*corev1.Pod) {
	var largest []*corev1.Pod
	for _, group := range c.groupsOf(pods) {
		switch {
		case slices.ContainsFunc(group, isExiting):
			r.Terminating++
		case c.isWhole(group):
			r.Ready++
		default:
			r.Starting++
		}
		if len(group) > len(largest) {
			largest = group
		}
	}
	for _, pod := range largest {
		r.Cost = podcost.Plus(r.Cost, rollout.PodCost(pod.Spec), 1)
	}
}

// askNodesForGroups is askNodes for pods that work only together. What it does not count can only take room away, so a lack is certain all the same.
func (c *Component) askNodesForGroups(q engine.NodeQuestion, rivals []turnover.Rival) (room planner.NodeRoom) {
	question := turnover.GroupQuestion{Own: c.ownOnNodes(), Old: c.groupsOf(c.podsOf[q.From]), New: c.groupsOf(slices.DeleteFunc(slices.Clone(c.podsOf[q.To]), isExiting)), Rivals: rivals}
	if q.From == "" {
		question.Old = c.groupsOf(c.outgoing)
	}
	unmodelled := ""
	for _, part := range c.Parts() {
		if pod, guess := part.podFor(""); part.Size > 0 {
			question.Parts, room.MayBeMore = append(question.Parts, turnover.Part{Pod: pod, Size: part.Size}), cmp.Or(room.MayBeMore, guess)
			unmodelled = cmp.Or(unmodelled, turnover.Unmodelled(pod.Spec), c.readTerms(&question.Rules, pod))
		}
	}
	if key := c.Desired.Annotations().Key(c.Group.ExclusiveAnnotation).Text(); key != "" {
		question.Rules.Keys = []string{key}
		excludeOn(&question.Rules, &corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: &metav1.LabelSelector{
			MatchExpressions: []metav1.LabelSelectorRequirement{{Key: c.Group.GroupKey, Operator: metav1.LabelSelectorOpExists}},
		}})
	}
	frontier := turnover.OfGroups(c.snapshot, question)
	room.Pods, room.Placed, room.Limit = frontier.Pods, frontier.Placed, frontier.Limit
	room.MayBeMore = cmp.Or(room.MayBeMore, c.mayBeMore(&question.Parts[0].Pod.Spec, &frontier, false))
	if unmodelled = cmp.Or(unmodelled, frontier.Unmodelled); unmodelled != "" && !c.Written {
		c.Spec.Note(rollout.CodeRoomUncertain, "the room is counted without "+unmodelled+", so a group may be left waiting", "pin the groups first, as group.Pin does")
	}
	return room
}

// readTerms adds to the rules the terms that keep a pod's group together, and others away. It names any other.
func (c *Component) readTerms(rules *fit.Rules, pod *corev1.Pod) (unmodelled string) {
	affinity := cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	for _, term := range cmp.Or(affinity.PodAffinity, &corev1.PodAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution {
		if slices.Contains(term.MatchLabelKeys, c.Group.GroupKey) && (rules.Keys == nil || rules.Keys[0] == term.TopologyKey) {
			rules.Keys = []string{term.TopologyKey}
		} else {
			unmodelled = "required affinity on " + term.TopologyKey
		}
	}
	for _, term := range cmp.Or(affinity.PodAntiAffinity, &corev1.PodAntiAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution {
		if slices.Contains(term.MismatchLabelKeys, c.Group.GroupKey) && slices.Contains(rules.Keys, term.TopologyKey) && term.LabelSelector != nil {
			excludeOn(rules, &term)
		} else {
			unmodelled = "required anti-affinity on " + term.TopologyKey
		}
	}
	return unmodelled
}

func excludeOn(rules *fit.Rules, term *corev1.PodAffinityTerm) {
	rules.Exclusive, rules.ExclusiveKey, rules.Against, rules.AgainstNamespaces = true, term.TopologyKey, term.LabelSelector, term.NamespaceSelector
	rules.AgainstPods, rules.AgainstIn = check.Expressions(term.LabelSelector), check.Expressions(term.NamespaceSelector)
}
