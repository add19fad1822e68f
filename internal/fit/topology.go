package fit

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// topology is the nodes, numbered so that every domain is a range of them.
type topology struct {
	keys []string
	// levels has the domains of each key, and last the whole cluster as one.
	levels [][]domain
	// values is how many distinct label values each level has.
	values  []int
	names   []string
	numbers map[string]int32
	labels  labelIndex
	// scaled are the nodes with a mark of the cluster autoscaler.
	unready, scaled []int32
	// resources names the columns of capacity.
	resources []corev1.ResourceName
	capacity  [][]int64
	// taintsOf gives each node's entry in taintSets, of which the first is empty.
	taintsOf  []int32
	taintSets [][]corev1.Taint
}

// domain is a path of label values: rack r1 in two zones is two domains.
type domain struct {
	value string
	// start and end are its nodes, and firstChild and endChild its domains on the level below.
	start, end, firstChild, endChild int32
	parent                           int32
	// class numbers the value, which is all that pod affinity compares.
	class int32
	// labelled is false if its nodes lack this level's label, or a wider one.
	labelled bool
}

// branch is a domain while the tree is being built.
type branch struct {
	value    string
	present  bool
	children []*branch
	nodes    []int32
}

type branchKey struct {
	parent  *branch
	value   string
	present bool
}

// arrange builds the levels, and returns the index in nodes of each numbered node.
func (t *topology) arrange(nodes []*corev1.Node) []int32 {
	root := &branch{present: true}
	branches := map[branchKey]*branch{}
	// Listed nodes mostly follow a neighbour, which saves the look-up.
	recent := make([]*branch, len(t.keys))
	for i := range nodes {
		at, sameParent := root, i > 0
		for level := len(t.keys) - 1; level >= 0; level-- {
			value, present := nodes[i].Labels[t.keys[level]]
			if sameParent = sameParent && recent[level].value == value && recent[level].present == present; !sameParent {
				key := branchKey{at, value, present}
				if recent[level] = branches[key]; recent[level] == nil {
					recent[level] = &branch{value: value, present: present}
					branches[key], at.children = recent[level], append(at.children, recent[level])
				}
			}
			at = recent[level]
		}
		at.nodes = append(at.nodes, int32(i))
	}

	t.levels, t.values = make([][]domain, len(t.keys)+1), make([]int, len(t.keys)+1)
	order := t.flatten(root, len(t.keys), 0, true, nodes, make([]int32, 0, len(nodes)))
	for level, domains := range t.levels {
		classes := make(map[string]int32, len(domains))
		for i := range domains {
			class, seen := classes[domains[i].value]
			if !seen {
				class = int32(len(classes))
				classes[domains[i].value] = class
			}
			domains[i].class = class
		}
		t.values[level] = len(classes)
	}
	return order
}

// flatten numbers domains by value and nodes by name, so that no answer depends on the order of the input.
func (t *topology) flatten(b *branch, level int, parent int32, labelled bool, nodes []*corev1.Node, order []int32) []int32 {
	d := domain{value: b.value, start: int32(len(order)), parent: parent, labelled: labelled && b.present}
	if level == 0 {
		slices.SortFunc(b.nodes, func(x, y int32) int { return strings.Compare(nodes[x].Name, nodes[y].Name) })
		order = append(order, b.nodes...)
	} else {
		slices.SortFunc(b.children, func(x, y *branch) int {
			if x.value == y.value && !x.present {
				return -1
			} else if x.value == y.value {
				return 1
			}
			return strings.Compare(x.value, y.value)
		})
		d.firstChild = int32(len(t.levels[level-1]))
		for _, child := range b.children {
			order = t.flatten(child, level-1, int32(len(t.levels[level])), d.labelled, nodes, order)
		}
		d.endChild = int32(len(t.levels[level-1]))
	}
	d.end = int32(len(order))
	t.levels[level] = append(t.levels[level], d)
	return order
}

// place is a domain's position in a topology.
type place struct{ level, index int32 }

func (t *topology) at(p place) *domain { return &t.levels[p.level][p.index] }

// ancestor returns the domain on a level at or above p's that holds it.
func (t *topology) ancestor(p place, level int32) place {
	for p.level < level {
		p = place{p.level + 1, t.at(p).parent}
	}
	return p
}

// path returns the labels of a domain and its ancestors, outermost first.
func (t *topology) path(p place) []Label {
	var path []Label
	for ; int(p.level) < len(t.keys); p = t.ancestor(p, p.level+1) {
		path = append(path, Label{t.keys[p.level], t.at(p).value})
	}
	slices.Reverse(path)
	return path
}
