package fit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
)

// Charge returns the snapshot with the answers' pods on it, each node with the most that any one answer takes there.
// It reports whether they all came from this very snapshot. repels gives the anti-affinity of an answer's member, or nil.
func (s Snapshot) Charge(fits []*Solver, repels func(answer, member int) *corev1.Affinity) (Snapshot, bool) {
	for _, f := range fits {
		if s.topology == nil || f.snapshot.topology != s.topology || &f.snapshot.free[0] != &s.free[0] {
			return Snapshot{}, false
		}
	}
	if len(fits) == 0 {
		return s, true
	}
	before := cloneColumns(s.free)
	s.residents, s.exclusions, s.podLabels = slices.Clone(s.residents), slices.Clip(s.exclusions), s.podLabels.fork()
	for i := range s.residents {
		if r := &s.residents[i]; slices.ContainsFunc(fits, func(f *Solver) bool { return f.isOwn(int32(i)) }) {
			s.take(before, r.node, r.requests, -1)
			r.requests = nil // Their room is now the fit's.
		}
	}
	least := cloneColumns(before)
	for answer, f := range fits {
		s.free = cloneColumns(before)
		used := make([]int32, len(f.counts))
		for i := range f.assignments {
			s.chargeAssignment(f, &f.assignments[i], used, repels(answer, int(f.assignments[i].member)))
		}
		for column := range least {
			for node, left := range s.free[column] {
				least[column][node] = min(least[column][node], left)
			}
		}
	}
	s.free = least
	return s, true
}

func cloneColumns(columns [][]int64) [][]int64 {
	clone := make([][]int64, len(columns))
	for i := range columns {
		clone[i] = slices.Clone(columns[i])
	}
	return clone
}

func (s *Snapshot) chargeAssignment(f *Solver, at *assignment, used []int32, repelling *corev1.Affinity) {
	t := &f.members[at.member]
	requests := append(slices.Clone(f.shapes[t.shape].requests), podcost.Amount{Name: corev1.ResourcePods, Value: 1})
	labels := map[string]string{}
	for _, l := range t.labels {
		labels[l.Key] = l.Value
	}
	if labels[t.pods.Key] = t.pods.Value; t.pods.Controller != nil {
		if key := t.pods.Controller.RoleKey; key != "" {
			labels[key] = t.pods.Role
		}
		for _, key := range t.pods.Controller.Always {
			labels[key] = ""
		}
	}
	used = used[t.shape*len(s.names):]
	left := at.groups * int32(t.pods.Size)
	for _, p := range f.nodesOf(at) {
		pods := min(left, p.pods-used[p.node])
		if pods <= 0 {
			continue
		}
		left, used[p.node] = left-pods, used[p.node]+pods
		s.take(s.free, p.node, requests, int64(pods))
		namespace := cmp.Or(t.pods.Namespace, corev1.NamespaceDefault)
		s.addExclusions(s.addResident(resident{node: p.node, namespace: namespace}, labels), p.node, namespace, repelling)
	}
}

// nodesOf returns the nodes that an assignment may use, and the pods that each takes.
func (f *Solver) nodesOf(at *assignment) []nodeShare {
	if at.nodes != nil {
		return at.nodes
	}
	var nodes []nodeShare
	counts := f.countsOf(f.members[at.member].shape)
	for _, p := range f.placesOf(at) {
		for node := f.snapshot.at(p).start; node < f.snapshot.at(p).end; node++ {
			nodes = append(nodes, nodeShare{node, counts[node]})
		}
	}
	return nodes
}

func (f *Solver) placesOf(at *assignment) []place {
	if at.parts != nil {
		return at.parts
	}
	return []place{{f.level, at.bin}}
}
