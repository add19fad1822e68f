package snapshot

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// A column has an entry for every node, so a resource for each node would take memory by the square. Only the first
// mostColumns resources get one. The rest are rare: they are kept by node, and get a column when a question asks for them.
const mostColumns = 64

// addAmount gives a node that joins its amount of a resource.
func (d *draft) addAmount(s seat, amount podcost.Amount) {
	if len(d.resources) >= mostColumns && !slices.Contains(d.resources, amount.Name) {
		slab.Put(&d.rare, s.Name, append(d.rare[s.Name], amount))
		return
	}
	column := d.addColumn(amount.Name)
	d.capacity[column][s.number], d.base[column][s.number] = amount.Value, amount.Value
}

// withColumnsFor returns the snapshot with a column for each resource that the pods ask for. It reports false if those are too many.
func (s Snapshot) withColumnsFor(members []fit.Member) (_ Snapshot, ok bool) {
	var names []corev1.ResourceName
	for i := range members {
		for _, request := range s.mayLackColumns(&members[i]) {
			if !slices.Contains(s.resources, request.Name) && !slices.Contains(names, request.Name) {
				names = append(names, request.Name)
			}
			if len(names) > mostColumns {
				return s, false
			}
		}
	}
	return s.withColumns(names), true
}

// mayLackColumns returns a member's host ports, which no node lists, and its other requests too if any resource is rare.
func (s *Snapshot) mayLackColumns(m *fit.Member) []podcost.Amount {
	if len(s.rare) == 0 {
		return fit.AppendHostPorts(nil, &m.Template.Spec)
	}
	return fit.AppendRequests(nil, m.Spec())
}

// withColumns takes resources that have none yet.
func (s Snapshot) withColumns(names []corev1.ResourceName) Snapshot {
	if len(names) == 0 {
		return s
	}
	d, own := s.edit(), *s.topology
	own.resources, own.capacity = slices.Clip(own.resources), slices.Clip(own.capacity)
	d.topology, d.base = &own, slices.Clip(d.base)
	for _, name := range names {
		d.addColumn(name)
	}
	for node, amounts := range d.rare {
		for _, amount := range amounts {
			if slices.Contains(names, amount.Name) {
				d.capacity[d.addColumn(amount.Name)][d.numbers[node]] = amount.Value
			}
		}
	}
	d.recount()
	return d.Snapshot
}
