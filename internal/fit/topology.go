package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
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
	// rare has, by node name, the resources that got no column.
	rare map[string][]podcost.Amount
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

// divide builds the levels from the labels of the numbered nodes.
func (t *topology) divide() {
	top := len(t.keys)
	t.levels, t.values = make([][]domain, top+1), make([]int, top+1)
	t.levels[top], t.values[top] = []domain{{end: int32(len(t.names)), labelled: true}}, 1
	for level := top - 1; level >= 0; level-- {
		var domains []domain
		postings := t.labels.of(t.keys[level])
		for parent := range t.levels[level+1] {
			above, last := &t.levels[level+1][parent], rank{present: -1}
			above.firstChild = int32(len(domains))
			for node := above.start; node < above.end; node++ {
				var own rank
				if len(postings) > 0 && postings[0].owner == node {
					own, postings = rank{postings[0].value, 1}, postings[1:]
				}
				if own != last {
					domains = append(domains, domain{value: own.value, start: node, parent: int32(parent), labelled: above.labelled && own.present > 0})
				}
				last, domains[len(domains)-1].end = own, node+1
			}
			above.endChild = int32(len(domains))
		}
		t.levels[level], t.values[level] = domains, classify(domains)
	}
}

// classify numbers the domains' values, and returns how many there are.
func classify(domains []domain) int {
	classes := make(map[string]int32, len(domains))
	for i := range domains {
		class, seen := classes[domains[i].value]
		if !seen {
			class = int32(len(classes))
			classes[domains[i].value] = class
		}
		domains[i].class = class
	}
	return len(classes)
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
