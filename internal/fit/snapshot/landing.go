package snapshot

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
)

// Landings finds the pods of workloads that have nodes. It passes once over those with a label key, however many workloads ask.
type Landings struct {
	snapshot *Snapshot
	byKey    map[string]map[string][]placed
}

// Landings returns them for this snapshot.
func (s Snapshot) Landings() *Landings { return &Landings{&s, map[string]map[string][]placed{}} }

// landed returns a part's pods that are there to stay. A suspended workload's are on their way out.
func (l *Landings) landed(c *Claim, part *Part) (pods []placed) {
	if c.Queued != nil {
		return nil
	}
	for _, p := range l.withKey(part.Pods.Key)[part.Pods.Value] {
		if p.isOf(&part.Pods) && part.makes(p) && l.isOfThisPin(part, p) {
			pods = append(pods, p)
		}
	}
	return pods
}

// makes tells a leader's pods from its workers'.
func (part *Part) makes(p placed) bool {
	if part.Leader.Key == "" {
		return true
	}
	value, _ := p.label(part.Leader.Key)
	return (value == part.Leader.Value) == part.Leads
}

// isOfThisPin is false of a pod from before a move, which a snapshot that lags may still have.
func (l *Landings) isOfThisPin(part *Part, p placed) bool {
	attempt, _ := p.label(record.Attempt)
	return attempt == part.Template.Labels[record.Attempt] && l.snapshot.IsIn(part.Template.Spec.NodeSelector, p.nodeName)
}

func (l *Landings) withKey(key string) map[string][]placed {
	if byValue, known := l.byKey[key]; known {
		return byValue
	}
	byValue := map[string][]placed{}
	for _, layer := range l.snapshot.layers {
		for _, posting := range layer.labels.of(key) {
			if p := layer.at(posting.owner); !p.exiting && !p.charged && !l.snapshot.gone.Has(p.number()) {
				byValue[posting.value] = append(byValue[posting.value], p)
			}
		}
	}
	l.byKey[key] = byValue
	return byValue
}

// Awaited returns how many of a part's pods have yet to get a node.
func (l *Landings) Awaited(c *Claim, part *Part) int {
	return max(part.Unfinished-len(l.landed(c, part)), 0)
}

func (l *Landings) awaitsAny(c *Claim) bool {
	return slices.ContainsFunc(slices.Concat(c.Stages...), func(part Part) bool { return l.Awaited(c, &part) > 0 })
}

// Charged returns the snapshot with room taken for what these claims still wait for, as far as there is any. It has no claims left.
func (s Snapshot) Charged(list []*Claim) Snapshot {
	avoided, allowed, landings := s.avoided, s.allowed, s.Landings()
	s.claims, s.avoided, s.allowed = nil, nil, nil
	for _, c := range list {
		if !landings.awaitsAny(c) {
			continue
		}
		loads, running := make([]Load, len(c.Stages)), landings.sharedByStages(&s, c)
		for i, stage := range c.Stages {
			loads[i] = landings.load(&s, c, stage, running)
		}
		s, _ = s.Charge(loads) // The views were opened on it.
	}
	s.avoided, s.allowed = avoided, allowed
	return s
}

// sharedByStages returns the running pods of a claim with several stages, as the snapshot now has them.
// A later stage may use their room, so they become part of their own stage's load.
func (l *Landings) sharedByStages(s *Snapshot, c *Claim) (running []placed) {
	if len(c.Stages) == 1 {
		return nil
	}
	for _, part := range slices.Concat(c.Stages...) {
		for _, p := range l.landed(c, &part) {
			if current, isThere := s.find(p.NamespacedName); isThere {
				running = append(running, current)
			}
		}
	}
	return running
}

// load puts the awaited pods of one stage on the nodes of their pins, in order.
func (l *Landings) load(s *Snapshot, c *Claim, stage []Part, running []placed) Load {
	members := make([]fit.Member, len(stage))
	for i := range stage {
		members[i] = s.Admitted(stage[i].Member)
	}
	// The claim's own running pods would repel the rest.
	load := Load{View: &View{ignoresRepulsion: true}}
	load.View.Open(s, members)
	load.View.own = running
	for _, p := range running {
		load.View.release(p)
	}
	for i := range stage {
		load.add(&stage[i], &members[i], l.landed(c, &stage[i]), running != nil)
	}
	return load
}

// Admitted returns a member as admission leaves it, or as it is if admission would refuse it.
func (s *Snapshot) Admitted(member fit.Member) fit.Member {
	if admitted, problems := s.admission.Admit(member, check.Paths{}); len(problems) == 0 {
		return admitted
	}
	return member
}

func (load *Load) add(part *Part, admitted *fit.Member, landed []placed, withLanded bool) {
	v := load.View
	pod := Placement{
		Namespace: part.Pods.NamespaceOrDefault(), Labels: part.Pods.AllLabels(part.Template.Labels), Affinity: part.Repels,
		Priority: fit.PriorityOf(&admitted.Template.Spec, 0),
		Requests: slices.DeleteFunc(fit.AppendRequests(nil, admitted.Spec()), func(a podcost.Amount) bool { return a.Value <= 0 }),
	}
	put := func(node, count int32) {
		pod.Node, pod.Count = node, count
		load.Pods = append(load.Pods, pod)
		v.Take(node, pod.Requests, int64(count))
	}
	for i := 0; i < len(landed) && withLanded; i++ {
		put(v.numbers[landed[i].nodeName], 1)
	}
	counts := make([]int32, v.Len())
	v.Count(counts, &fit.Rules{OnePerNode: part.OnePerNode}, admitted, pod.Requests, nil)
	left := part.Unfinished + part.Spare - len(landed)
	for _, share := range part.Shares {
		wanted := min(left, share.Pods-v.countIn(share.Domain, landed))
		for node, room := range v.countsIn(counts, share.Domain) {
			count := min(int(room), wanted)
			if count <= 0 {
				continue
			}
			put(int32(node), int32(count))
			counts[node] -= int32(count)
			wanted -= count
			left -= count
		}
	}
}

func (t *topology) countIn(domain map[string]string, pods []placed) (count int) {
	for _, p := range pods {
		if t.IsIn(domain, p.nodeName) {
			count++
		}
	}
	return count
}

// IsIn reports whether a node is known, and has all of a domain's labels.
func (t *topology) IsIn(domain map[string]string, node string) bool {
	number, known := t.numbers[node]
	for key, wanted := range domain {
		if value, present := t.labels.value(number, key); !present || value != wanted {
			return false
		}
	}
	return known
}

// HasNodeIn reports whether any node has the labels of all the domains.
func (t *topology) HasNodeIn(domains ...map[string]string) bool {
	all := labels.Set{}
	for _, domain := range domains {
		if labels.Conflicts(all, domain) {
			return false
		}
		maps.Copy(all, domain)
	}
	counts := make([]int32, len(t.names))
	for node := range counts {
		counts[node] = 1
	}
	for key, value := range all {
		t.labels.require(counts, key, corev1.NodeSelectorOpIn, value)
	}
	return slices.Contains(counts, 1)
}
