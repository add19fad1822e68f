package pack

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/fit/snapshot"
)

// Load returns the answer's pods, for a snapshot to be charged with. It fills the nodes of each domain in order.
// repels gives the anti-affinity of a member's pods, or nil.
func (f *Solver) Load(repels func(member int) *corev1.Affinity) snapshot.Load {
	type shapeOnNode struct {
		shape int
		node  int32
	}
	load, placed := snapshot.Load{View: &f.view}, map[shapeOnNode]int32{}
	for i := range f.assignments {
		at := &f.assignments[i]
		m := &f.members[at.member]
		placement := snapshot.Placement{
			Namespace: m.pods.NamespaceOrDefault(), Labels: m.podLabels(), Priority: m.priority,
			Requests: f.shapes[m.shape].requests, Affinity: repels(int(at.member)),
		}
		left := at.groups * int32(m.pods.Size)
		for _, share := range f.nodesOf(at) {
			key := shapeOnNode{m.shape, share.node}
			placement.Node, placement.Count = share.node, min(left, share.pods-placed[key])
			if placement.Count > 0 {
				left -= placement.Count
				placed[key] += placement.Count
				load.Pods = append(load.Pods, placement)
			}
		}
	}
	return load
}

func (m *measuredMember) podLabels() map[string]string {
	own := map[string]string{}
	for _, l := range m.labels {
		own[l.Key] = l.Value
	}
	return m.pods.AllLabels(own)
}

// nodesOf returns the nodes that an assignment may use, and the pods that each takes.
func (f *Solver) nodesOf(at *assignment) []nodeShare {
	if at.nodes != nil {
		return at.nodes
	}
	var nodes []nodeShare
	counts := f.countsOf(f.members[at.member].shape)
	for _, p := range f.placesOf(at) {
		for node := f.view.At(p).Start; node < f.view.At(p).End; node++ {
			nodes = append(nodes, nodeShare{node, counts[node]})
		}
	}
	return nodes
}

func (f *Solver) placesOf(at *assignment) []place {
	if at.parts != nil {
		return at.parts
	}
	return []place{placeAt(f.level, at.bin)}
}
