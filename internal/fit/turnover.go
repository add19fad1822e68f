package fit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/tree"
)

// Turnover asks how many pods of one template fit while other pods leave. Someone
// else chooses which of those goes next, and the scheduler where each new one lands.
type Turnover struct {
	// Pod is a new pod as admission leaves it, with its namespace and all its labels.
	Pod *corev1.Pod
	// Own is the workload's pods. They are taken out of the snapshot, and Old and New stand in for them. Unbound ones do not count.
	Own      []Pods
	Old, New []*corev1.Pod
	// Want is the new pods at the end, and Keep the fewest of both kinds on the way.
	Keep, Want int
	// Reserved is taken from every node, for pods that may land on any.
	Reserved corev1.ResourceList
}

// Frontier is the answer to a Turnover.
type Frontier struct {
	// Pods[k] is how many new pods fit for sure, the Placed ones included, while k bound old ones stay. It never rises with k.
	Pods   []int
	Placed int
	// Inexact says that the work reached its bound, so that more may fit. Preempts says that the pod outranks others on its nodes.
	Inexact, Preempts bool
	// Unmodelled is something that the scheduler will weigh, and this did not.
	Unmodelled string
	// Limit says what keeps further pods off the nodes now.
	Limit string
}

// turnover is the work on one such question.
type turnover struct {
	Turnover
	Solver
	member   Member
	requests []podcost.Amount
	// takes is how many more new pods each node has room for without its old ones, and occupied the nodes that have such.
	takes    []int32
	occupied []occupiedNode
	oldPods  int
	limits   []*domainLimit
	answer   Frontier
}

// occupiedNode is a node with old pods. takes[i] is its room while i of them stay.
type occupiedNode struct {
	node  int32
	takes []int32
}

// Turnover answers the question in two phases. worstCase is a formula, and is exact for most pods. Where
// it gives only a lower bound, and that is too low for the plan, explore plays every choice through.
func (s *Snapshot) Turnover(question Turnover) Frontier {
	t := s.open(question)
	more, exact := t.worstCase()
	if !exact && !t.suffices(more) {
		exact = t.explore(more)
	}
	t.answer.Pods, t.answer.Inexact = make([]int, len(more)), !exact
	// What has been placed beside more old pods stays.
	for k, most := len(more)-1, 0; k >= 0; k-- {
		most = max(most, more[k])
		t.answer.Pods[k] = t.answer.Placed + most
	}
	t.answer.Preempts, t.answer.Limit = t.preempts(), t.explain(more[t.oldPods])
	return t.answer
}

func (s *Snapshot) open(question Turnover) *turnover {
	t := &turnover{Turnover: question, Solver: Solver{snapshot: *s}}
	// With no key of its own, every label of the pod is known as it stands.
	t.member = Member{Pods: Pods{Namespace: t.Pod.Namespace}, Template: &corev1.PodTemplateSpec{ObjectMeta: t.Pod.ObjectMeta, Spec: t.Pod.Spec}}
	t.Old, t.New = t.bound(t.Old), t.bound(t.New)
	t.answer.Placed, t.oldPods, t.answer.Unmodelled = len(t.New), len(t.Old), unmodelled(&t.Pod.Spec)
	t.measureNodes()
	t.readLimits()
	return t
}

func (t *turnover) bound(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		_, known := t.snapshot.numbers[pod.Spec.NodeName]
		return !known
	})
}

func (t *turnover) nodeOf(pod *corev1.Pod) int32 { return t.snapshot.numbers[pod.Spec.NodeName] }

func slotAndRequests(pod *corev1.Pod) []podcost.Amount {
	return append(podcost.Append(nil, &pod.Spec, podcost.Requests), podcost.Amount{Name: corev1.ResourcePods, Value: 1})
}

// measureNodes leaves free as the nodes are now, with all old pods on them.
func (t *turnover) measureNodes() {
	s := &t.snapshot
	var own []Member
	for _, pods := range t.Own {
		own = append(own, Member{Pods: pods})
	}
	if t.giveBackOwn(own); len(t.ownNodes) == 0 {
		t.free = cloneColumns(s.free)
	}
	for _, pod := range t.New {
		s.take(t.free, t.nodeOf(pod), slotAndRequests(pod), 1)
	}
	for name, quantity := range t.Reserved {
		reserved := []podcost.Amount{{Name: name, Value: podcost.ValueOf(name, quantity)}}
		for node := range int32(len(s.names)) {
			s.take(t.free, node, reserved, 1)
		}
	}
	t.requests, t.takes = t.requestsOf(&t.member), make([]int32, len(s.names))
	t.count(t.takes, &t.member, t.requests, nil)

	slices.SortStableFunc(t.Old, func(a, b *corev1.Pod) int { return int(t.nodeOf(a) - t.nodeOf(b)) })
	for i, pod := range t.Old {
		node := t.nodeOf(pod)
		if i == 0 || node != t.nodeOf(t.Old[i-1]) {
			t.occupied = append(t.occupied, occupiedNode{node, []int32{t.takes[node]}})
		}
		s.take(t.free, node, slotAndRequests(pod), 1)
		left := []int32{int32(max(min(int64(t.takes[node]), t.free[slotsColumn][node]), 0))}
		for _, request := range t.requests {
			if column := slices.Index(s.resources, request.Name); column >= 0 {
				limitBy(left, t.free[column][node:], request.Value)
			}
		}
		last := &t.occupied[len(t.occupied)-1]
		last.takes = append(last.takes, left[0])
	}
}

// suffices reports whether so many more pods are enough to finish with Keep pods at all times.
func (t *turnover) suffices(more []int) bool {
	for k, pods := range more {
		if pods += t.answer.Placed; k == 0 && pods < t.Want || k > 0 && pods+k <= t.Keep {
			return false
		}
	}
	return true
}

func unmodelled(spec *corev1.PodSpec) string {
	switch {
	case len(spec.ResourceClaims) > 0:
		return "devices asked for by claim"
	case UsesVolumeClaims(spec):
		return "where volumes can attach"
	case UsesHostPorts(spec):
		return "host ports"
	case spec.Affinity != nil && spec.Affinity.PodAffinity != nil && len(spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0:
		return "required affinity to other pods"
	case spec.NodeName != "":
		return "a fixed node"
	case cmp.Or(spec.SchedulerName, corev1.DefaultSchedulerName) != corev1.DefaultSchedulerName:
		return "the rules of the scheduler " + spec.SchedulerName
	}
	return ""
}

func (t *turnover) preempts() bool {
	priority := ptr.Deref(t.Pod.Spec.Priority, 0)
	outranked := func(lowest int32) bool { return lowest < priority }
	if ptr.Deref(t.Pod.Spec.PreemptionPolicy, "") == corev1.PreemptNever || !slices.ContainsFunc(t.snapshot.humblest, outranked) {
		return false
	}
	for node, allowed := range t.allowedNodes(true, true) {
		if allowed > 0 && outranked(t.snapshot.humblest[node]) {
			return true
		}
	}
	return false
}

// allowedNodes has 1 for each node that the pod's selectors, and its tolerations, let it use.
func (t *turnover) allowedNodes(selectors, taints bool) []int32 {
	allowed := make([]int32, len(t.takes))
	for node := range allowed {
		allowed[node] = 1
	}
	if taints {
		t.requireTolerations(allowed, t.Pod.Spec.Tolerations, nil)
	}
	if selectors {
		t.requireSelectors(allowed, &t.Pod.Spec, nil)
	}
	return allowed
}

// explain names what rules nodes out now, given that so many more pods fit.
func (t *turnover) explain(more int) string {
	counts, why := make([]int32, len(t.takes)), &tally{reasons: make([]string, len(t.takes))}
	t.count(counts, &t.member, t.requests, why)
	ruledOut, byResources := map[string]int{}, 0
	for node, reason := range why.reasons {
		if byResources += int(counts[node]); reason == reasonHeld {
			ruledOut["near a pod whose anti-affinity repels them"]++
		} else if reason != "" {
			ruledOut[reason]++
		}
	}
	var parts []string
	for _, limit := range t.limits {
		if more < byResources && !slices.Contains(parts, limit.name) {
			parts = append(parts, limit.name)
		}
	}
	reasons := tree.SortedKeys(ruledOut)
	slices.SortStableFunc(reasons, func(a, b string) int { return ruledOut[b] - ruledOut[a] })
	for _, reason := range reasons[:min(len(reasons), mostReasons)] {
		parts = append(parts, fmt.Sprintf("%d of %d node(s): %s", ruledOut[reason], len(counts), reason))
	}
	if len(parts) == 0 {
		return fmt.Sprintf("the free resources of %d node(s)", len(counts))
	}
	return strings.Join(parts, ", ")
}

const mostReasons = 5
