package pack

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/fit"
)

// Selection is how one template sends its pods to their nodes. Only the required level is hard, so that a pod which
// loses its node may go elsewhere. The exception is where pods that stray could take the only room of others of the gang.
type Selection struct {
	// Shared are the labels that all its nodes must have. Of Required they must meet one, if there are any.
	Shared              []fit.Label
	Required, Preferred []corev1.NodeSelectorTerm
	// Layout is that on the level which is hard.
	Layout Layout
}

// Select returns the selection for all groups of a member. It is zero for one without pods.
func (f *Solver) Select(member int) Selection { return f.selectFor(f.assignmentsOf(member)) }

// SelectGroup returns it for one group.
func (f *Solver) SelectGroup(member, group int) Selection {
	for _, s := range f.assignmentsOf(member) {
		if group < int(s.groups) {
			s.groups = 1
			return f.selectFor([]assignment{s})
		}
		group -= int(s.groups)
	}
	return Selection{}
}

func (f *Solver) selectFor(assignments []assignment) (s Selection) {
	if len(assignments) == 0 {
		return s
	}
	if f.mustKeepExactly(assignments) {
		s.Layout = f.layoutOn(f.level, assignments)
		s.Shared = f.sharedPath(assignments, f.level)
		if len(assignments) > 1 || assignments[0].nodes != nil || assignments[0].parts != nil {
			s.Required = f.exactTerms(assignments, len(s.Shared))
		}
		return s
	}
	s.Layout = f.layoutOn(f.outermost, assignments)
	s.Shared = f.sharedPath(assignments, f.outermost)
	for i := 0; i < len(assignments) && s.Layout.Domains > 1; i++ {
		domain := f.view.Ancestor(placeAt(f.level, assignments[i].bin), f.outermost)
		s.Required = choose(s.Required, f.view.Path(domain)[len(s.Shared):])
	}
	isNarrower := func(at assignment) bool { return f.level < f.outermost || at.parts != nil || at.nodes != nil }
	if slices.ContainsFunc(assignments, isNarrower) {
		s.Preferred = f.exactTerms(assignments, len(s.Shared))
	}
	return s
}

// mustKeepExactly reports whether the required level alone would let some of the gang's pods strand others.
func (f *Solver) mustKeepExactly(assignments []assignment) bool {
	if f.rules.BestEffort {
		return false
	}
	// With one level there is nothing to soften.
	if f.innermost == f.outermost {
		return true
	}
	layout := f.layoutOn(f.outermost, assignments)
	dividesNodes := slices.ContainsFunc(assignments, func(at assignment) bool { return at.nodes != nil })
	excludeEachOther := f.rivals && f.hasSeveralGroups()
	areUneven := layout.Domains > 1 && !layout.OnePerValue
	return dividesNodes || excludeEachOther || areUneven || len(f.shapes) > 1 && slices.ContainsFunc(assignments, f.isContestedOutside)
}

// isContestedOutside reports whether shapes could strand each other if they may go anywhere in an assignment's required domain.
func (f *Solver) isContestedOutside(at assignment) bool {
	required := func(s assignment) place { return f.view.Ancestor(placeAt(f.level, s.bin), f.outermost) }
	// A copy has scratch space of its own.
	wider, domain := *f, f.view.At(required(at))
	h := division{start: domain.Start, nodes: domain.End - domain.Start, demand: make([]int, len(f.shapes))}
	for _, s := range f.assignments {
		if m := &f.members[s.member]; required(s) == required(at) {
			h.demand[m.shape] += int(s.groups) * m.pods.Size
		}
	}
	for shape, pods := range h.demand {
		if pods == 0 {
			continue
		}
		h.wanted = append(h.wanted, shape)
		for _, count := range f.countsOf(shape)[domain.Start:domain.End] {
			h.given = append(h.given, min(count, int32(pods)))
		}
	}
	wider.division = h
	for node := range h.nodes {
		if wider.overflows(node) {
			return true
		}
	}
	return false
}

func (f *Solver) hasSeveralGroups() bool {
	return f.members[f.order[0]].pods.Groups > 1 || len(f.order) > 1 && !f.joint()
}

// sharedPath returns the labels of the narrowest domain, on a level or further out, that has all the assignments.
func (f *Solver) sharedPath(assignments []assignment, level int32) []fit.Label {
	common := f.view.Ancestor(placeAt(f.level, assignments[0].bin), level)
	for _, at := range assignments {
		for f.view.Ancestor(placeAt(f.level, at.bin), common.Level) != common {
			common = f.view.Ancestor(common, common.Level+1)
		}
	}
	return f.view.Path(common)
}

// exactTerms chooses the assignments' own nodes, without so many of the outermost labels.
func (f *Solver) exactTerms(assignments []assignment, shared int) (choices []corev1.NodeSelectorTerm) {
	for i := range assignments {
		at := &assignments[i]
		if at.nodes != nil {
			choices = f.chooseNodes(choices, at.nodes)
			continue
		}
		for _, p := range f.placesOf(at) {
			if path := f.view.Path(p)[shared:]; len(path) > 0 {
				choices = choose(choices, path)
			}
		}
	}
	return choices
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
