package room

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/planner"
)

// askNodesForGroups is askNodes for pods that work only together.
func (r *Room) askNodesForGroups(q engine.NodeQuestion, rivals []turnover.Rival) planner.NodeRoom {
	question := turnover.GroupQuestion{Own: r.Own, Old: r.fullGroups(r.oldPods(q)), New: r.fullGroups(listed.Staying(r.PodsOf[q.To])), Rivals: rivals}
	question.Stuck = r.Seen.AllFull(r.Seen.Stuck(r.Runs))
	doubts, asked := r.doubtsOfOwnVolumes(), counted{isPredicted: true}
	for _, part := range r.Parts {
		if part.Size == 0 {
			continue
		}
		pod := r.newPodOf(part)
		question.Parts = append(question.Parts, turnover.Part{Pod: pod, Size: part.Size})
		asked.pods = append(asked.pods, pod)
		if otherTerm := r.readTerms(&question.Rules, pod.Pod); otherTerm != "" {
			doubts.Add(doubt.Doubt{
				Direction: doubt.Smaller, Field: "affinity", Cause: otherTerm + " is not counted for groups", Cure: "say it with a colocation, and pin the groups as gang.Pin does",
			})
		}
	}
	if r.ExclusiveKey != "" {
		anyGroup := metav1.LabelSelectorRequirement{Key: r.Group.GroupKey, Operator: metav1.LabelSelectorOpExists}
		question.Rules.Keys = []string{r.ExclusiveKey}
		excludeOn(&question.Rules, &corev1.PodAffinityTerm{
			TopologyKey:   r.ExclusiveKey,
			LabelSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{anyGroup}},
		})
	}
	frontier := turnover.OfGroups(r.Snapshot, question)
	frontier.Doubts.Add(doubts...)
	return r.answerOf(&frontier, q, asked)
}

func (r *Room) fullGroups(pods []*corev1.Pod) (groups [][]podcost.Pod) {
	for _, group := range r.GroupsOf(pods) {
		groups = append(groups, r.Seen.AllFull(group))
	}
	return groups
}

// readTerms adds to the rules the terms that keep a pod's group together, and others away. It names any other.
func (r *Room) readTerms(rules *fit.Rules, pod *corev1.Pod) (unmodelled string) {
	affinity := cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	for _, term := range cmp.Or(affinity.PodAffinity, &corev1.PodAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution {
		if slices.Contains(term.MatchLabelKeys, r.Group.GroupKey) && (rules.Keys == nil || rules.Keys[0] == term.TopologyKey) {
			rules.Keys = []string{term.TopologyKey}
		} else {
			unmodelled = "required affinity on " + term.TopologyKey
		}
	}
	for _, term := range cmp.Or(affinity.PodAntiAffinity, &corev1.PodAntiAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution {
		if slices.Contains(term.MismatchLabelKeys, r.Group.GroupKey) && slices.Contains(rules.Keys, term.TopologyKey) && term.LabelSelector != nil {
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
