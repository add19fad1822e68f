package snapshot

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// renumber takes the nodes of some names out, and fits others in among the rest.
func (d *draft) renumber(leaving map[string]bool, joining []*corev1.Node) {
	old, free := d.topology, d.copyFree(nil)
	seats := old.inOrder(joining)
	moved, size := old.makeWay(leaving, seats)
	d.topology = &topology{
		keys: old.keys, names: moveEntries(old.names, moved, size), numbers: make(map[string]int32, size), labels: labelIndex{},
		unready: moveNumbers(old.unready, moved), scaled: moveNumbers(old.scaled, moved), resources: slices.Clip(old.resources), taintsOf: make([]int32, size),
		taintSets: [][]corev1.Taint{nil},
	}
	d.base, d.patches, d.ownsBase = nil, nil, true
	for column := range old.resources {
		d.capacity, d.base = append(d.capacity, moveEntries(old.capacity[column], moved, size)), append(d.base, moveEntries(free[column], moved, size))
	}
	d.addColumn(corev1.ResourcePods)
	d.rare = maps.Clone(old.rare)
	for name := range leaving {
		delete(d.rare, name)
	}
	signatures := map[string]int32{"": 0}
	for was, number := range moved {
		if number < 0 {
			d.strays = d.strays || free[SlotsColumn][was] != old.capacity[SlotsColumn][was]
		} else if set := old.taintsOf[was]; set > 0 {
			d.taintsOf[number] = d.internTaints(old.taintSets[set], signatures)
		}
	}
	if len(seats) > 0 {
		d.labels.reserve(seats[0].Labels, seats[len(seats)-1].Labels, len(seats))
	}
	for _, s := range seats {
		d.addNode(s, signatures)
	}
	for number, name := range d.names {
		d.numbers[name] = int32(number)
	}
	d.labels.addMoved(old.labels, moved)
	d.divide()
	// Only a pass over all pods finds those that have waited for their node, or ask for a new kind of resource.
	d.stale = d.strays && len(seats) > 0 || len(d.resources) > len(old.resources)
}

func (d *draft) addNode(s seat, signatures map[string]int32) {
	var room [8]corev1.Taint
	d.names[s.number], d.taintsOf[s.number] = s.Name, d.internTaints(blockingTaints(room[:0], s.Node), signatures)
	d.labels.add(int(s.number), s.Labels)
	for name, quantity := range s.Status.Allocatable {
		d.addAmount(s, podcost.Amount{Name: name, Value: d.noting(podcost.ValueOf(name, quantity))})
	}
	if !isReady(s.Node) {
		d.unready = append(d.unready, s.number)
	}
	if isScaled(s.Node) {
		d.scaled = append(d.scaled, s.number)
	}
}

func (d *draft) addColumn(name corev1.ResourceName) int {
	column := slices.Index(d.resources, name)
	if column < 0 {
		column, d.resources = len(d.resources), append(d.resources, name)
		d.capacity, d.base = append(d.capacity, make([]int64, len(d.names))), append(d.base, make([]int64, len(d.names)))
	}
	return column
}

// internTaints returns their entry in taintSets.
func (t *topology) internTaints(taints []corev1.Taint, signatures map[string]int32) int32 {
	signature := make([]byte, 0, 256)
	for _, taint := range taints {
		for _, part := range [...]string{taint.Key, taint.Value, string(taint.Effect)} {
			signature = append(append(signature, part...), 0)
		}
	}
	entry, known := signatures[string(signature)]
	if !known {
		entry = int32(len(t.taintSets))
		signatures[string(signature)], t.taintSets = entry, append(t.taintSets, slices.Clone(taints))
	}
	return entry
}

// seat is a node that joins.
type seat struct {
	*corev1.Node
	address []rank
	number  int32
}

// rank is a node's value on one level. Its address is those from the outermost on, and then its name.
type rank struct {
	value string
	// present is 0 for a node without the label, which thus comes before one with an empty value, and 1 for any other.
	present int
}

func byRank(a, b rank) int { return cmp.Or(strings.Compare(a.value, b.value), a.present-b.present) }

func (t *topology) appendAddress(address []rank, name string, label func(key string) (string, bool)) []rank {
	for level := len(t.keys) - 1; level >= 0; level-- {
		var own rank
		if value, present := label(t.keys[level]); present {
			own = rank{value, 1}
		}
		address = append(address, own)
	}
	return append(address, rank{value: name})
}

// inOrder sorts nodes by address, so that no answer depends on the order of the input.
func (t *topology) inOrder(nodes []*corev1.Node) []seat {
	seats, ranks := make([]seat, len(nodes)), make([]rank, 0, len(nodes)*(len(t.keys)+1))
	for i, node := range nodes {
		start := len(ranks)
		ranks = t.appendAddress(ranks, node.Name, func(key string) (string, bool) {
			value, present := node.Labels[key]
			return value, present
		})
		seats[i] = seat{Node: node, address: slab.Since(ranks, start)}
	}
	slices.SortFunc(seats, func(a, b seat) int { return slices.CompareFunc(a.address, b.address, byRank) })
	return seats
}

// makeWay numbers the seats. It returns the new number of each known node, or -1, and how many there then are.
func (t *topology) makeWay(leaving map[string]bool, seats []seat) (moved []int32, size int32) {
	moved = make([]int32, len(t.names))
	for name := range leaving {
		if number, known := t.numbers[name]; known {
			moved[number] = -1
		}
	}
	was, address := 0, []rank(nil)
	moveUpTo := func(end int) {
		for ; was < end; was++ {
			if moved[was] == 0 {
				moved[was], size = size, size+1
			}
		}
	}
	for i := range seats {
		moveUpTo(sort.Search(len(moved), func(number int) bool {
			address = t.appendAddress(address[:0], t.names[number], func(key string) (string, bool) { return t.labels.value(int32(number), key) })
			return slices.CompareFunc(address, seats[i].address, byRank) > 0
		}))
		seats[i].number, size = size, size+1
	}
	moveUpTo(len(moved))
	return moved, size
}

// moveEntries returns a column with each node's entry at its new number.
func moveEntries[T any](entries []T, moved []int32, size int32) []T {
	column := make([]T, size)
	for was, number := range moved {
		if number >= 0 {
			column[number] = entries[was]
		}
	}
	return column
}

func moveNumbers(numbers, moved []int32) (kept []int32) {
	for _, was := range numbers {
		if moved[was] >= 0 {
			kept = append(kept, moved[was])
		}
	}
	return kept
}
