package snapshot

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
)

// Load is pods that have been fitted into a view, and are yet to run.
type Load struct {
	View *View
	Pods []Placement
}

// Placement is so many pods of one template on one node.
type Placement struct {
	Node, Count int32
	Namespace   string
	Labels      map[string]string
	Priority    int32
	// Requests are those of each pod, and Affinity may repel others.
	Requests []podcost.Amount
	Affinity *corev1.Affinity
}

// cell is one node's entry in a column.
type cell struct{ column, node int32 }

// Charge returns the snapshot with the loads on it, each node with the most that any one of them takes there.
// It reports whether all views were opened on this very snapshot.
func (s Snapshot) Charge(loads []Load) (Snapshot, bool) {
	if len(loads) == 0 {
		return s, true
	}
	// The loads lie beside the claims where those were charged for them.
	if origin := &loads[0].View.origin; s.claims != nil && origin.unclaimed == s.usage {
		s.topology, s.usage, s.claims = origin.topology, origin.usage, nil
	}
	if slices.ContainsFunc(loads, func(load Load) bool { return s.usage == nil || load.View.origin.usage != s.usage }) {
		return s, false
	}
	for _, load := range loads {
		isKnown := func(name corev1.ResourceName) bool { return s.Column(name) >= 0 }
		s = s.withColumns(slices.DeleteFunc(slices.Clone(load.View.resources), isKnown))
	}
	d := s.edit()
	l, most := d.addLayer(0), map[cell]int64{}
	for _, load := range loads {
		for _, p := range load.View.own {
			d.remove(p) // Their room is now the load's.
		}
		amounts := d.amountsOf(load.Pods)
		for _, p := range load.Pods {
			r := resident{nodeName: d.names[p.Node], priority: p.Priority, charged: true, requests: d.excess(p.Node, amounts, most)}
			r.Namespace = p.Namespace
			who := l.add(r)
			l.labels.add(int(who), p.Labels)
			l.addExclusions(who, p.Affinity)
			d.charge(&r, 1)
		}
	}
	return d.finish(), true
}

func (d *draft) amountsOf(placements []Placement) map[cell]int64 {
	amounts := map[cell]int64{}
	for _, p := range placements {
		amounts[cell{SlotsColumn, p.Node}] += int64(p.Count)
		for _, request := range p.Requests {
			amounts[cell{int32(d.Column(request.Name)), p.Node}] += int64(p.Count) * request.Value
		}
	}
	return amounts
}

// excess returns what a load takes of a node beyond the most so far, and raises that. One resident
// holds all of it, so that the sum is right wherever it is worked out again.
func (d *draft) excess(node int32, amounts, most map[cell]int64) (requests []podcost.Amount) {
	for column, name := range d.resources {
		at := cell{int32(column), node}
		if amounts[at] > most[at] {
			requests = append(requests, podcost.Amount{Name: name, Value: amounts[at] - most[at]})
			most[at] = amounts[at]
		}
	}
	return requests
}
