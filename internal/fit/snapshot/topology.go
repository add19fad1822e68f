package snapshot

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/podcost"
)

// topology is the nodes, numbered so that every domain is a range of them.
type topology struct {
	keys []string
	// levels has the domains of each key, and last the whole cluster as one.
	levels [][]Span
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
	// rare has, by node name, the resources that got no column.
	rare map[string][]podcost.Amount
	// taintsOf gives each node's entry in taintSets, of which the first is empty.
	taintsOf  []int32
	taintSets [][]corev1.Taint
}

// Span is the nodes of one domain, which is a path of label values: rack r1 in two zones is two domains.
type Span struct {
	value string
	// Start and End are its nodes, and FirstChild and EndChild its domains on the level below.
	Start, End, FirstChild, EndChild int32
	parent                           int32
	// Class numbers the value, which is all that pod affinity compares.
	Class int32
	// Labelled is false if its nodes lack this level's label, or a wider one.
	Labelled bool
}

// divide builds the levels from the labels of the numbered nodes.
func (t *topology) divide() {
	top := len(t.keys)
	t.levels, t.values = make([][]Span, top+1), make([]int, top+1)
	t.levels[top], t.values[top] = []Span{{End: int32(len(t.names)), Labelled: true}}, 1
	for level := top - 1; level >= 0; level-- {
		var domains []Span
		postings := t.labels.of(t.keys[level])
		for parent := range t.levels[level+1] {
			above, last := &t.levels[level+1][parent], rank{present: -1}
			above.FirstChild = int32(len(domains))
			for node := above.Start; node < above.End; node++ {
				var own rank
				if len(postings) > 0 && postings[0].owner == node {
					own, postings = rank{postings[0].value, 1}, postings[1:]
				}
				if own != last {
					domains = append(domains, Span{value: own.value, Start: node, parent: int32(parent), Labelled: above.Labelled && own.present > 0})
				}
				last, domains[len(domains)-1].End = own, node+1
			}
			above.EndChild = int32(len(domains))
		}
		t.levels[level], t.values[level] = domains, classify(domains)
	}
}

// classify numbers the domains' values, and returns how many there are.
func classify(domains []Span) int {
	classes := make(map[string]int32, len(domains))
	for i := range domains {
		class, seen := classes[domains[i].value]
		if !seen {
			class = int32(len(classes))
			classes[domains[i].value] = class
		}
		domains[i].Class = class
	}
	return len(classes)
}

// Place is a domain's position in a topology.
type Place struct{ Level, Index int32 }

// At returns the domain at a place.
func (t *topology) At(p Place) *Span { return &t.levels[p.Level][p.Index] }

// Ancestor returns the domain on a level at or above p's that holds it.
func (t *topology) Ancestor(p Place, level int32) Place {
	for p.Level < level {
		p = Place{p.Level + 1, t.At(p).parent}
	}
	return p
}

// Path returns the labels of a domain and its ancestors, outermost first.
func (t *topology) Path(p Place) []fit.Label {
	var path []fit.Label
	for ; int(p.Level) < len(t.keys); p = t.Ancestor(p, p.Level+1) {
		path = append(path, fit.Label{Key: t.keys[p.Level], Value: t.At(p).value})
	}
	slices.Reverse(path)
	return path
}

// Domain is a place in a snapshot's topology. The zero value is the whole cluster.
type Domain struct {
	topology *topology
	place    Place
}

// Path returns the labels of the domain and its ancestors, outermost first.
func (d Domain) Path() []fit.Label {
	if d.topology == nil {
		return nil
	}
	return d.topology.Path(d.place)
}

// Domain returns the one at a place.
func (t *topology) Domain(p Place) Domain { return Domain{t, p} }

// Level returns the domains of one of the keys, or after those the whole cluster as one.
func (t *topology) Level(level int32) []Span { return t.levels[level] }

// Classes returns how many distinct label values a level has.
func (t *topology) Classes(level int32) int { return t.values[level] }

// NodeName returns the name of a numbered node.
func (t *topology) NodeName(node int32) string { return t.names[node] }

// NodeNumber returns the number of a named node.
func (t *topology) NodeNumber(name string) (node int32, known bool) {
	node, known = t.numbers[name]
	return node, known
}

// NodeLabel returns a node's value of a label.
func (t *topology) NodeLabel(node int32, key string) (value string, present bool) {
	return t.labels.value(node, key)
}

// RequireLabel zeroes the counts of the nodes that lack a label.
func (t *topology) RequireLabel(counts []int32, key string) {
	t.labels.require(counts, key, corev1.NodeSelectorOpExists)
}

// EachLabelled visits, in order, the nodes that have a label.
func (t *topology) EachLabelled(key string, visit func(node int32, value string)) {
	for _, p := range t.labels.of(key) {
		visit(p.owner, p.value)
	}
}

// Resources names the columns of the free room.
func (t *topology) Resources() []corev1.ResourceName { return t.resources }

// Column returns that of a resource, or -1 if no node has it.
func (t *topology) Column(name corev1.ResourceName) int { return slices.Index(t.resources, name) }
