package pack

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
)

// Room is how many pods of one member a domain holds.
type Room struct {
	Domain snapshot.Domain
	Pods   int
}

// Domain returns where one group of a member goes. It is zero for a group that has no pods, or is not there.
func (f *Solver) Domain(member, group int) snapshot.Domain {
	for _, s := range f.assignmentsOf(member) {
		if group >= 0 && group < int(s.groups) {
			return f.view.Domain(placeAt(f.level, s.bin))
		}
		group -= int(s.groups)
	}
	return snapshot.Domain{}
}

func (f *Solver) assignmentsOf(member int) []assignment {
	at := func(member int) int {
		index, _ := slices.BinarySearchFunc(f.assignments, member, func(s assignment, member int) int { return int(s.member) - member })
		return index
	}
	return f.assignments[at(member):at(member+1)]
}

// Layout is how a member's groups lie.
type Layout struct {
	// Domains is how many they take, on the level of Key, which is empty for the whole cluster.
	Domains int
	Key     string
	// OnePerValue says that each group has a value of that label to itself, and is whole in it.
	OnePerValue bool
	// Rivals says that the groups already keep each other out, and Contested that pods of another shape may take their room.
	Rivals, Contested bool
}

// Contested reports whether pods of one shape may take the room that those of another need.
func (f *Solver) Contested() bool {
	return slices.ContainsFunc(f.assignments, func(s assignment) bool { return s.contested })
}

// IsTied reports whether the members ask to be near each other, so that none is kept to nodes of its own.
func (f *Solver) IsTied() bool { return f.wide }

// Layout returns that of a member.
func (f *Solver) Layout(member int) Layout {
	assignments, values := f.assignmentsOf(member), map[int32]bool{}
	layout := Layout{Domains: len(assignments), OnePerValue: !f.spans(), Rivals: f.rivals}
	if int(f.level) < len(f.view.Keys()) {
		layout.Key = f.view.Keys()[f.level]
	}
	for _, s := range assignments {
		class := f.bins()[s.bin].Class
		layout.OnePerValue, layout.Contested, values[class] = layout.OnePerValue && s.groups == 1 && !values[class], layout.Contested || s.contested, true
	}
	return layout
}

// Rooms returns the room for a member's pods in each domain of the rules' levels, innermost level first.
func Rooms(s *snapshot.Snapshot, rules *fit.Rules, member fit.Member) (rooms []Room) {
	f, members := new(Solver), []fit.Member{member}
	f.open(s, rules, members)
	f.measure(members, rules.Exclusive && !rules.BestEffort)
	for _, key := range rules.Keys {
		level := int32(slices.Index(s.Keys(), key))
		for index, d := range s.Level(level) {
			if d.Labelled {
				rooms = append(rooms, Room{s.Domain(placeAt(level, int32(index))), f.roomIn(0, &d)})
			}
		}
	}
	return rooms
}

// Nodes returns the labels that all of a member's nodes share, and the terms that choose among those nodes.
func (f *Solver) Nodes(member int) (shared []fit.Label, choices []corev1.NodeSelectorTerm) {
	s, assignments := &f.view, f.assignmentsOf(member)
	common := placeAt(f.level, assignments[0].bin)
	for _, at := range assignments {
		for s.Ancestor(placeAt(f.level, at.bin), common.Level) != common {
			common = s.Ancestor(common, common.Level+1)
		}
	}
	shared = s.Path(common)
	for i := range assignments {
		if at := &assignments[i]; at.nodes != nil {
			choices = f.chooseNodes(choices, at.nodes)
		} else if at.parts != nil || len(assignments) > 1 {
			for _, p := range f.placesOf(at) {
				choices = choose(choices, s.Path(p)[len(shared):])
			}
		}
	}
	return shared, choices
}

func (f *Solver) chooseNodes(choices []corev1.NodeSelectorTerm, nodes []nodeShare) []corev1.NodeSelectorTerm {
	for _, p := range nodes {
		// A field selector takes one name a term, so the label is shorter where it is the name.
		name := f.view.NodeName(p.node)
		if host, _ := f.view.NodeLabel(p.node, corev1.LabelHostname); host == name {
			choices = choose(choices, []fit.Label{{Key: corev1.LabelHostname, Value: host}})
			continue
		}
		choices = append(choices, corev1.NodeSelectorTerm{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{name}}},
		})
	}
	return choices
}

// choose adds a path to the choices, joining it to the last one if only its innermost value differs.
func choose(choices []corev1.NodeSelectorTerm, path []fit.Label) []corev1.NodeSelectorTerm {
	var term corev1.NodeSelectorTerm
	for _, l := range path {
		term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: l.Key, Operator: corev1.NodeSelectorOpIn, Values: []string{l.Value}})
	}
	if len(choices) == 0 {
		return append(choices, term)
	}
	last, inner := choices[len(choices)-1].MatchExpressions, len(path)-1
	sameParent := func(e corev1.NodeSelectorRequirement, l fit.Label) bool {
		return e.Key == l.Key && e.Values[0] == l.Value
	}
	if len(last) != len(path) || last[inner].Key != path[inner].Key || !slices.EqualFunc(last[:inner], path[:inner], sameParent) {
		return append(choices, term)
	}
	last[inner].Values = append(last[inner].Values, path[inner].Value)
	return choices
}
