package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
)

// Charge returns the snapshot with the answers' pods on it, each node with the most that any one answer takes there.
// It reports whether they all came from this very snapshot. repels gives the anti-affinity of an answer's member, or nil.
func (s Snapshot) Charge(fits []*Solver, repels func(answer, member int) *corev1.Affinity) (Snapshot, bool) {
	if len(fits) == 0 || slices.ContainsFunc(fits, func(f *Solver) bool { return s.usage == nil || f.origin != s.usage }) {
		return s, len(fits) == 0
	}
	for _, f := range fits {
		s = s.withColumns(slices.DeleteFunc(slices.Clone(f.snapshot.resources), func(name corev1.ResourceName) bool { return slices.Contains(s.resources, name) }))
	}
	d := s.edit()
	d.addLayer(0)
	most := map[cell]int64{}
	for answer, f := range fits {
		for _, p := range f.own {
			d.remove(p) // Their room is now the fit's.
		}
		load := load{pods: map[cell]int32{}, amounts: map[cell]int64{}}
		for i := range f.assignments {
			d.addAssignment(f, &f.assignments[i], load, repels(answer, int(f.assignments[i].member)))
		}
		// Each resident holds what its answer takes beyond the earlier ones, so that the sum is right wherever it is worked out again.
		l := d.layers[len(d.layers)-1]
		for i := len(l.residents) - 1; i >= 0 && l.residents[i].requests == nil; i-- {
			r := &l.residents[i]
			r.requests = []podcost.Amount{}
			for column, name := range d.resources {
				if at := (cell{int32(column), d.numbers[r.nodeName]}); load.amounts[at] > most[at] {
					r.requests, most[at] = append(r.requests, podcost.Amount{Name: name, Value: load.amounts[at] - most[at]}), load.amounts[at]
				}
			}
			d.charge(r, 1)
		}
	}
	return d.finish(), true
}

// cell is one node's entry for a resource, or for a shape.
type cell struct{ column, node int32 }

// load is what one answer puts on the nodes: pods by shape, and amounts by resource.
type load struct {
	pods    map[cell]int32
	amounts map[cell]int64
}

func (d *draft) addAssignment(f *Solver, at *assignment, load load, repelling *corev1.Affinity) {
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
	l, left := d.layers[len(d.layers)-1], at.groups*int32(t.pods.Size)
	for _, p := range f.nodesOf(at) {
		pods := min(left, p.pods-load.pods[cell{int32(t.shape), p.node}])
		if pods <= 0 {
			continue
		}
		left -= pods
		load.pods[cell{int32(t.shape), p.node}] += pods
		for _, request := range requests {
			load.amounts[cell{int32(slices.Index(d.resources, request.Name)), p.node}] += int64(pods) * request.Value
		}
		r := resident{nodeName: d.names[p.node], priority: t.priority, charged: true}
		r.Namespace = t.pods.namespace()
		who := l.add(r)
		l.labels.add(int(who), labels)
		l.addExclusions(who, repelling)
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
