package fit

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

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
	// Rivals are yet to be scheduled, and may land wherever that hurts most.
	Rivals []Rival
}

// Rival is some pods of another template.
type Rival struct {
	Spec *corev1.PodSpec
	Pods int
}

// Frontier is the answer to a Turnover.
type Frontier struct {
	// Pods[k] is how many new pods fit for sure, the Placed ones included, while k bound old ones stay. It never rises with k.
	Pods   []int
	Placed int
	// Displaced is the most new pods that one more old pod can cost, wherever it lands. It is 0 if that is not known.
	Displaced int
	// Inexact says that the work reached its bound, so that more may fit. Preempts says that the pod outranks others on its nodes.
	Inexact, Preempts bool
	// Exiting says that a plan which does not fit would, once the others' terminating pods have gone.
	Exiting bool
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
	// lost is the room that goes to the rivals.
	oldPods, lost int
	limits        []*domainLimit
	answer        Frontier
}

// occupiedNode is a node with old pods. takes[i] is its room while i of them stay.
type occupiedNode struct {
	node  int32
	takes []int32
}

// Turnover answers the question in two phases. worstCase is a formula, and is exact for most pods. Where
// it gives only a lower bound, and that is too low for the plan, explore plays every choice through.
func (s *Snapshot) Turnover(question Turnover) Frontier {
	t := s.open(question, false)
	more, exact := t.solve()
	if !t.suffices(more) && slices.ContainsFunc(s.layers, func(l *layer) bool { return len(l.unsettled) > 0 }) {
		later := s.open(question, true)
		then, _ := later.solve()
		t.answer.Exiting = later.suffices(then)
	}
	t.answer.Pods, t.answer.Inexact = make([]int, len(more)), !exact
	// What has been placed beside more old pods stays.
	for k, most := len(more)-1, 0; k >= 0; k-- {
		most = max(most, more[k])
		t.answer.Pods[k] = t.answer.Placed + most
	}
	// A limit that allows the next pod may still be what stops a later stage.
	stopLater := func() bool { return !t.suffices(more) && s.sufficesWithoutLimits(question) }
	t.answer.Preempts, t.answer.Limit, t.answer.Displaced = t.preempts(), t.explain(more[t.oldPods], stopLater), t.displaced()
	return t.answer
}

func (s *Snapshot) sufficesWithoutLimits(question Turnover) bool {
	t := s.open(question, false)
	t.limits = nil
	more, _ := t.solve()
	return t.suffices(more)
}

func (t *turnover) solve() (more []int, exact bool) {
	more, exact = t.worstCase()
	if !exact && t.lost == 0 && !t.suffices(more) {
		exact = t.explore(more)
	}
	for k := range more {
		more[k] = max(more[k]-t.lost, 0)
	}
	return more, exact
}

func (s *Snapshot) open(question Turnover, afterExits bool) *turnover {
	t := &turnover{Turnover: question, Solver: Solver{snapshot: *s}}
	// With no key of its own, every label of the pod is known as it stands.
	t.member = Member{Pods: Pods{Namespace: t.Pod.Namespace}, Template: &corev1.PodTemplateSpec{ObjectMeta: t.Pod.ObjectMeta, Spec: t.Pod.Spec}}
	t.Old, t.New = t.bound(t.Old), t.bound(t.New)
	t.answer.Placed, t.oldPods, t.answer.Unmodelled = len(t.New), len(t.Old), unmodelled(&t.Pod.Spec)
	t.measureNodes(afterExits)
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
	return append(podcost.AppendHeld(nil, pod), podcost.Amount{Name: corev1.ResourcePods, Value: 1})
}

// measureNodes leaves free as the nodes are now, with all old pods on them.
func (t *turnover) measureNodes(afterExits bool) {
	t.snapshot, _ = t.snapshot.withColumnsFor([]Member{t.member}) // Without its columns, no node takes the pod.
	s := &t.snapshot
	var own []Member
	for _, pods := range t.Own {
		own = append(own, Member{Pods: pods})
	}
	t.giveBack(own, priorityOf(&t.Pod.Spec, math.MinInt32))
	t.copyFree()
	s.eachUnsettled(t.absent, func(p placed) {
		if afterExits && p.exiting {
			t.release(p)
		}
	})
	for _, pod := range t.New {
		s.take(t.free, t.nodeOf(pod), slotAndRequests(pod), 1)
	}
	t.requests, t.takes = t.requestsOf(&t.member), make([]int32, len(s.names))
	t.count(t.takes, &t.member, t.requests, nil)
	t.lost = t.lostToRivals()

	slices.SortStableFunc(t.Old, func(a, b *corev1.Pod) int { return int(t.nodeOf(a) - t.nodeOf(b)) })
	for i, pod := range t.Old {
		node := t.nodeOf(pod)
		if i == 0 || node != t.nodeOf(t.Old[i-1]) {
			t.occupied = append(t.occupied, occupiedNode{node, []int32{t.takes[node]}})
		}
		s.take(t.free, node, slotAndRequests(pod), 1)
		last := &t.occupied[len(t.occupied)-1]
		last.takes = append(last.takes, t.roomOn(node, nil, 0))
	}
	t.lost = max(t.lost, t.lostToRivals())
}

// roomOn returns how many new pods a node takes as free has it, beside so many others.
func (t *turnover) roomOn(node int32, others []podcost.Amount, count int32) int32 {
	room := max(min(int64(t.takes[node]), t.free[slotsColumn][node]-int64(count)), 0)
	for _, request := range t.requests {
		if column := slices.Index(t.snapshot.resources, request.Name); column >= 0 {
			room = min(room, max(t.free[column][node]-int64(count)*podcost.Find(others, request.Name), 0)/request.Value)
		}
	}
	return int32(room)
}

// lostToRivals returns the most new pods that the rivals can displace: for each, its count at the worst rate of any node.
func (t *turnover) lostToRivals() (lost int) {
	for _, rival := range t.Rivals {
		member, fitting, most := Member{Pods: t.member.Pods, Template: &corev1.PodTemplateSpec{Spec: *rival.Spec}}, make([]int32, len(t.takes)), 0
		requests := t.requestsOf(&member)
		t.count(fitting, &member, requests, nil)
		for node := range int32(len(fitting)) {
			for count := int32(1); t.takes[node] > 0 && count <= min(fitting[node], int32(rival.Pods)); count++ {
				most = max(most, int(t.roomOn(node, nil, 0)-t.roomOn(node, requests, count))*rival.Pods/int(count))
			}
		}
		lost += most
	}
	return lost
}

// displaced is known where an old pod takes no more than its resources, and one place under a fixed cap for each domain.
func (t *turnover) displaced() (most int) {
	capped := len(t.limits) == 1 && !t.limits[0].floats && t.limits[0].perNew > 0
	if len(t.Old) == 0 || t.answer.Unmodelled != "" || len(t.limits) > 0 && !capped {
		return 0
	}
	old := slotAndRequests(t.Old[0])
	for _, request := range t.requests {
		most = max(most, int(min((podcost.Find(old, request.Name)+request.Value-1)/request.Value, plenty)))
	}
	return max(most, 1)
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

func (t *turnover) preempts() (outranks bool) {
	if ptr.Deref(t.Pod.Spec.PreemptionPolicy, "") == corev1.PreemptNever {
		return false
	}
	allowed := sync.OnceValue(func() []int32 { return t.allowedNodes(true, true) })
	t.snapshot.eachBelow(ptr.Deref(t.Pod.Spec.Priority, 0), func(p placed) {
		if !outranks && !p.nominated && !p.charged {
			node, known := t.snapshot.numbers[p.nodeName]
			outranks = known && allowed()[node] > 0
		}
	})
	return outranks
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

// explain names what rules nodes out now, given that so many more pods fit. limitsStopLater may be nil.
func (t *turnover) explain(more int, limitsStopLater func() bool) string {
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
	if t.lost > 0 {
		parts = append(parts, fmt.Sprintf("room for %d is kept for other components or rollouts", t.lost))
	}
	limited := len(t.limits) > 0 && (more+t.lost < byResources || limitsStopLater != nil && limitsStopLater())
	for _, limit := range t.limits {
		if limited && !slices.Contains(parts, limit.name) {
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
