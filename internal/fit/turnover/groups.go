package turnover

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/podcost"
)

// GroupQuestion is a Question about whole groups. Its Frontier counts groups.
type GroupQuestion struct {
	// Parts make one new group: a leader's template and its workers', or one for both.
	Parts []Part
	// Rules may have one key, that of the domain which holds a group, and make it exclusive.
	Rules fit.Rules
	Own   []fit.Pods
	// Old has the group that leaves last first.
	Old, New [][]podcost.Pod
	Stuck    []podcost.Pod
	Rivals   []Rival
}

func (q *GroupQuestion) members() (all []fit.Member) {
	for _, part := range q.Parts {
		all = append(all, fit.Member{Template: &corev1.PodTemplateSpec{Spec: part.Pod.Spec}, PodLevel: part.Pod.PodLevel})
	}
	return all
}

// Part is so many pods of each group.
type Part struct {
	Pod  podcost.Pod
	Size int
}

// OfGroups counts each pod as the largest of its group, which is sure in whatever order they land. Where counting
// them as the smallest gives more, the answer is Inexact.
func OfGroups(s *snapshot.Snapshot, q GroupQuestion) Frontier {
	var most, least corev1.ResourceList
	size := 0
	for i, part := range q.Parts {
		requests := requestList(part.Pod)
		most, size = podcost.Larger(most, requests), size+part.Size
		if i == 0 {
			least = requests
		}
		for name, quantity := range least {
			if own := requests[name]; own.Cmp(quantity) < 0 {
				least[name] = own
			}
		}
	}
	answer := groupsOf(s, &q, q.Parts, most, size, true)
	last := q.Parts[len(q.Parts)-1:]
	smallest, ofLast := groupsOf(s, &q, q.Parts, least, size, false), groupsOf(s, &q, last, requestList(last[0].Pod), last[0].Size, true)
	for k, sure := range answer.Pods {
		answer.Inexact = answer.Inexact || min(smallest.Pods[k], ofLast.Pods[k]) > sure
	}
	for _, part := range q.Parts {
		answer.Doubts.Add(doubtsInGroups(s, part.Pod)...)
	}
	return answer
}

func requestList(pod podcost.Pod) corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, amount := range fit.AppendRequests(nil, pod.FullSpec()) {
		list[amount.Name] = podcost.QuantityOf(amount.Name, amount.Value)
	}
	return list
}

// doubtsInGroups returns what is counted for single pods, and not for groups. The caller knows which terms are the group's own.
func doubtsInGroups(s *snapshot.Snapshot, pod podcost.Pod) (doubts doubt.List) {
	if len(fit.HardSpread(&pod.Spec)) > 0 {
		doubts.Add(doubt.Doubt{
			Direction: doubt.Smaller, Field: "topologySpreadConstraints", Cause: "hard spread constraints are not counted for groups", Cure: "make them ScheduleAnyway",
		})
	}
	const several = 2
	for _, mount := range s.Storage.MountsOf(pod.Namespace, &pod.Spec) {
		doubts.Add(mount.Doubts(several)...)
		if mount.Sharing != volume.Shared {
			doubts.Add(mount.MayBeSplit())
		}
	}
	return doubts
}

// groupsOf counts groups of so many pods with these requests, on the nodes that all the parts may use, or any of them.
func groupsOf(s *snapshot.Snapshot, q *GroupQuestion, parts []Part, requests corev1.ResourceList, size int, onCommonNodes bool) Frontier {
	t := &turnover{Question: Question{Own: q.Own, Stuck: q.Stuck, Rivals: q.Rivals}, given: s, rules: q.Rules}
	placed := slices.DeleteFunc(slices.Clone(q.New), func(group []podcost.Pod) bool { return len(t.bound(group)) < len(group) })
	t.New = slices.Concat(placed...)
	var takes []int32
	for _, part := range parts {
		t.Pod = part.Pod
		own := &t.Pod.Spec
		spec := corev1.PodSpec{NodeSelector: own.NodeSelector, Affinity: own.Affinity, Tolerations: own.Tolerations, Volumes: own.Volumes}
		spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}
		t.member = fit.Member{Pods: fit.Pods{Namespace: t.Pod.Namespace}, Template: &corev1.PodTemplateSpec{ObjectMeta: t.Pod.ObjectMeta, Spec: spec}}
		t.measureNodes(false, q.members()...)
		for node, count := range takes {
			if onCommonNodes == (count < t.takes[node]) {
				t.takes[node] = count
			}
		}
		takes = t.takes
	}
	d := t.domainsOf(size)
	for _, group := range placed {
		d.occupy(group, false)
	}
	answer := Frontier{Placed: len(placed), Preempts: t.preempts(), NoPool: !t.hasPool()}
	if t.view.GuessedNamespace {
		answer.Doubts.Add(unreadNamespaces(doubt.Larger))
	}
	lost := t.lost
	if len(q.Rules.Keys) == 0 {
		lost = (lost + size - 1) / size
	}
	for k := 0; ; k++ {
		answer.Pods = append(answer.Pods, len(placed)+max(d.groups-lost, 0))
		if d.partial > 0 && len(d.room) > 1 {
			answer.Doubts.Add(doubt.Doubt{
				Direction: doubt.Smaller, Cause: "a leader may pick a " + d.key + " which holds only part of its group", Cure: "pin the groups first, as gang.Pin does",
			})
		}
		if k == len(q.Old) {
			break
		}
		d.occupy(t.bound(q.Old[k]), true)
	}
	answer.Limit = fmt.Sprintf("whole groups of %d pods, counted as one", size)
	if d.key != "" {
		answer.Limit += " and kept in one " + d.key
	}
	answer.Limit += "; " + t.explain(0, nil)
	return answer
}

// groupDomains keeps the room of each domain, and the sum of the groups that they hold, as pods are added.
type groupDomains struct {
	*turnover
	key  string
	size int
	// room is in pods. taken marks the domains that an exclusive group has.
	room            map[string]int
	taken           map[string]bool
	groups, partial int
}

func (t *turnover) domainsOf(size int) *groupDomains {
	d := &groupDomains{turnover: t, key: cmp.Or(t.rules.Keys...), size: size, room: map[string]int{}, taken: map[string]bool{}}
	for node, count := range t.takes {
		d.change(int32(node), int(count), false)
	}
	return d
}

func (d *groupDomains) change(node int32, pods int, take bool) {
	domain, labelled := d.view.NodeLabel(node, d.key)
	if !labelled && d.key != "" {
		return
	}
	d.tally(domain, -1)
	d.room[domain], d.taken[domain] = d.room[domain]+pods, d.taken[domain] || take
	d.tally(domain, 1)
}

func (d *groupDomains) tally(domain string, sign int) {
	switch room := d.room[domain]; {
	case d.taken[domain] || room == 0:
	case room < d.size:
		d.partial += sign
	case d.rules.Exclusive:
		d.groups += sign
	default:
		d.groups += sign * (room / d.size)
	}
}

// occupy puts a group on its nodes. One that has been charged already only takes its domain.
func (d *groupDomains) occupy(group []podcost.Pod, charge bool) {
	for _, pod := range group {
		node := d.nodeOf(pod)
		before := d.roomOn(node, nil, 0)
		if charge {
			d.take(pod)
		}
		d.change(node, int(d.roomOn(node, nil, 0)-before), d.rules.Exclusive)
	}
}
