// Package turnover works out how many new pods fit for sure while old ones leave, whichever goes first and wherever each new one lands.
package turnover

import (
	"cmp"
	"math"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/podcost"
)

// Question asks how many pods of one template fit while other pods leave. Someone
// else chooses which of those goes next, and the scheduler where each new one lands.
type Question struct {
	// Pod is a new pod as admission leaves it, with its namespace and all its labels.
	Pod podcost.Pod
	// Own is the workload's pods. They are taken out of the snapshot, and Old and New stand in for them. Unbound ones do not count.
	Own      []fit.Pods
	Old, New []podcost.Pod
	// Stuck are those of its pods that keep their room for good.
	Stuck []podcost.Pod
	// Want is the new pods at the end, and Keep the fewest of both kinds on the way.
	Keep, Want int
	// Recreates says that all old pods go before a new one comes.
	Recreates bool
	// Rivals are yet to be scheduled, and may land wherever that hurts most.
	Rivals []Rival
}

// Frontier is the answer to a Question.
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
	// Suffices says that there is a plan. Without one, Confined says that no other node would help, and NoPool that no node is of the pod's kind at all.
	Suffices, Confined, NoPool bool
	// Doubts are those that arise from the cluster. The pod's own are [fit.DoubtsOf].
	Doubts doubt.List
	// Limit says what keeps further pods off the nodes now.
	Limit string
}

// turnover is the work on one such question.
type turnover struct {
	Question
	// given is the snapshot, and view that without the workload's pods.
	given    *snapshot.Snapshot
	view     snapshot.View
	rules    fit.Rules
	member   fit.Member
	requests []podcost.Amount
	// takes is how many more new pods each node has room for without its old ones, and occupied the nodes that have such.
	takes    []int32
	occupied []occupiedNode
	// lost is the room that goes to the rivals.
	oldPods, lost int
	limits        []*domainLimit
	ties          []tie
	soleClaims    []soleClaim
	// neverFits says that a claim is of no use on any node.
	neverFits bool
	answer    Frontier
}

// occupiedNode is a node with old pods. takes[i] is its room while i of them stay.
type occupiedNode struct {
	node  int32
	takes []int32
}

// OfPods answers the question in two phases. worstCase is a formula, and is exact for most pods. Where
// it gives only a lower bound, and that is too low for the plan, explore plays every choice through.
func OfPods(s *snapshot.Snapshot, question Question) Frontier {
	t := open(s, question, false)
	more, exact := t.solve()
	oldPodsGoFirst := t.oldPods > 0 && (t.Recreates || more[1] == 0)
	if oldPodsGoFirst && slices.ContainsFunc(t.ties, func(tie tie) bool { return tie.endsWithOldPods() }) {
		more[0] = t.solveWithoutOldPods()
	}
	if !t.suffices(more) && s.HasUnsettledPods() {
		later := open(s, question, true)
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
	stopLater := func() bool { return !t.suffices(more) && sufficesWithoutLimits(s, question) }
	t.answer.Preempts, t.answer.Limit, t.answer.Displaced = t.preempts(), t.explain(more[t.oldPods], stopLater), t.displaced()
	t.answer.Suffices = t.suffices(more)
	t.answer.Confined, t.answer.NoPool = t.isConfined(more), more[0] == 0 && !t.hasPool()
	if t.view.GuessedNamespace {
		t.answer.Doubts.Add(unreadNamespaces(doubt.Larger))
	}
	return t.answer
}

// solveWithoutOldPods returns how many fit once no tie holds them to where the old ones were, and takes on the doubts of that.
func (t *turnover) solveWithoutOldPods() int {
	question := t.Question
	question.Old = nil
	alone := open(t.given, question, false)
	more, _ := alone.solve()
	t.answer.Doubts = slices.DeleteFunc(t.answer.Doubts, func(d doubt.Doubt) bool {
		return slices.ContainsFunc(t.ties, func(tie tie) bool { return tie.unlucky == d && !slices.Contains(alone.answer.Doubts, d) })
	})
	for _, tie := range alone.ties {
		if slices.Contains(alone.answer.Doubts, tie.unlucky) {
			t.answer.Doubts.Add(tie.unlucky)
		}
	}
	return more[0]
}

// isConfined reports whether a volume is what stands in the way.
func (t *turnover) isConfined(more []int) bool {
	isOfOldPod := func(claim soleClaim) bool { return claim.ofOldPod }
	isAttached := func(tie tie) bool { return tie.unenforced && !tie.isLoose() }
	heldByOldPod := slices.ContainsFunc(t.soleClaims, isOfOldPod) || slices.ContainsFunc(t.ties, isAttached)
	return t.neverFits || len(t.soleClaims) > 0 && t.Want > 1 || heldByOldPod && t.answer.Placed+more[0] >= t.Want
}

// hasPool reports whether any node meets the pod's selectors and has its devices, however full it is.
func (t *turnover) hasPool() bool {
	pool := t.allowedNodes(true, false)
	for _, request := range t.requests {
		if !fit.IsHostPort(request.Name) {
			t.view.RequireListed(pool, request.Name)
		}
	}
	return slices.Contains(pool, 1)
}

func sufficesWithoutLimits(s *snapshot.Snapshot, question Question) bool {
	t := open(s, question, false)
	t.limits = nil
	more, _ := t.solve()
	return t.suffices(more)
}

func (t *turnover) solve() (more []int, exact bool) {
	more, exact = t.worstCase()
	if !exact && t.lost == 0 && !t.suffices(more) {
		exact = t.explore(more)
	}
	most := plenty
	for i := range t.ties {
		if t.ties[i].isLoose() {
			most = min(most, t.mostInOneDomain(&t.ties[i]))
		}
	}
	for k := range more {
		more[k] = min(max(more[k]-t.lost, 0), most)
		for _, claim := range t.soleClaims {
			more[k] = min(more[k], claim.most(k))
		}
	}
	return more, exact
}

func open(s *snapshot.Snapshot, question Question, afterExits bool) *turnover {
	t := measure(s, question, afterExits)
	t.readAffinity()
	t.readVolumes()
	t.readLimits()
	return t
}

func measure(s *snapshot.Snapshot, question Question, afterExits bool) *turnover {
	t := &turnover{Question: question, given: s}
	// With no key of its own, every label of the pod is known as it stands.
	t.member = fit.Member{Pods: fit.Pods{Namespace: t.Pod.Namespace}, Template: &corev1.PodTemplateSpec{ObjectMeta: t.Pod.ObjectMeta, Spec: t.Pod.Spec}}
	t.member.PodLevel = t.Pod.PodLevel
	t.Old, t.New = t.bound(t.Old), t.bound(t.New)
	t.answer.Placed, t.oldPods = len(t.New), len(t.Old)
	t.measureNodes(afterExits)
	return t
}

func (t *turnover) bound(pods []podcost.Pod) []podcost.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod podcost.Pod) bool {
		_, known := t.given.NodeNumber(pod.Spec.NodeName)
		return !known
	})
}

func (t *turnover) nodeOf(pod podcost.Pod) int32 {
	node, _ := t.given.NodeNumber(pod.Spec.NodeName)
	return node
}

// take puts a pod on its node.
func (t *turnover) take(pod podcost.Pod) { t.view.Take(t.nodeOf(pod), fit.AppendHeld(nil, pod), 1) }

// requestsOf returns those above zero, in the order of their names.
func requestsOf(spec podcost.Spec) []podcost.Amount {
	requests := slices.DeleteFunc(fit.AppendRequests(nil, spec), func(a podcost.Amount) bool { return a.Value <= 0 })
	slices.SortFunc(requests, func(a, b podcost.Amount) int { return cmp.Compare(a.Name, b.Name) })
	return requests
}

// measureNodes leaves free as the nodes are now, with all old pods on them. It has columns for the requests of some other members too.
func (t *turnover) measureNodes(afterExits bool, others ...fit.Member) {
	t.view.Open(t.given, append(others, t.member)) // Without its columns, no node takes the pod.
	var own []fit.Member
	for _, pods := range t.Own {
		own = append(own, fit.Member{Pods: pods})
	}
	t.view.GiveBack(own, fit.PriorityOf(&t.Pod.Spec, math.MinInt32))
	if afterExits {
		t.view.GiveBackExiting()
	}
	for _, pod := range slices.Concat(t.New, t.bound(t.Stuck)) {
		t.take(pod)
	}
	t.requests, t.takes = requestsOf(t.member.Spec()), make([]int32, t.view.Len())
	t.view.Count(t.takes, &t.rules, &t.member, t.requests, nil)
	t.lost = t.lostToRivals()

	slices.SortStableFunc(t.Old, func(a, b podcost.Pod) int { return int(t.nodeOf(a) - t.nodeOf(b)) })
	for i, pod := range t.Old {
		node := t.nodeOf(pod)
		if i == 0 || node != t.nodeOf(t.Old[i-1]) {
			t.occupied = append(t.occupied, occupiedNode{node, []int32{t.takes[node]}})
		}
		t.take(pod)
		last := &t.occupied[len(t.occupied)-1]
		last.takes = append(last.takes, t.roomOn(node, nil, 0))
	}
	t.lost = max(t.lost, t.lostToRivals())
}

// roomOn returns how many new pods a node takes as free has it, beside so many others.
func (t *turnover) roomOn(node int32, others []podcost.Amount, count int32) int32 {
	room := max(min(int64(t.takes[node]), t.view.Free[snapshot.SlotsColumn][node]-int64(count)), 0)
	for _, request := range t.requests {
		if column := t.view.Column(request.Name); column >= 0 {
			room = min(room, max(t.view.Free[column][node]-int64(count)*podcost.Find(others, request.Name), 0)/request.Value)
		}
	}
	return int32(room)
}

// displaced is known where an old pod takes no more than its resources, and one place under a fixed cap for each domain.
func (t *turnover) displaced() (most int) {
	capped := len(t.limits) == 1 && !t.limits[0].floats && t.limits[0].perNew > 0
	if len(t.Old) == 0 || len(t.ties)+len(t.soleClaims) > 0 || len(t.limits) > 0 && !capped {
		return 0
	}
	most = t.displacedBy(fit.AppendHeld(nil, t.Old[0]))
	return max(most, 1)
}

// suffices reports whether so many more pods are enough to finish with Keep pods at all times.
func (t *turnover) suffices(more []int) bool {
	for k, pods := range more {
		pods += t.answer.Placed
		if k == 0 && pods < t.Want || k > 0 && pods+k <= t.Keep {
			return false
		}
	}
	return true
}

func (t *turnover) preempts() (outranks bool) {
	if ptr.Deref(t.Pod.Spec.PreemptionPolicy, "") == corev1.PreemptNever {
		return false
	}
	allowed := sync.OnceValue(func() []int32 { return t.allowedNodes(true, true) })
	t.given.EachVictim(ptr.Deref(t.Pod.Spec.Priority, 0), func(node int32) { outranks = outranks || allowed()[node] > 0 })
	return outranks
}

// allowedNodes has 1 for each node that the pod's selectors, and its tolerations, let it use.
func (t *turnover) allowedNodes(selectors, taints bool) []int32 {
	allowed := make([]int32, len(t.takes))
	for node := range allowed {
		allowed[node] = 1
	}
	if taints {
		t.view.RequireTolerations(allowed, t.Pod.Spec.Tolerations, nil)
	}
	if selectors {
		t.view.RequireSelectors(allowed, &t.Pod.Spec, nil)
	}
	return allowed
}
