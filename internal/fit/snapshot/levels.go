package snapshot

import (
	"slices"
	"strings"

	"github.com/berth/berth/internal/slab"
)

// A Leveller gives snapshots other levels. That takes a sort of all nodes, which it remembers for as long as the nodes stay the same.
// The zero value is ready, and serves one goroutine at a time.
type Leveller struct{ known map[levelling]renumbering }

type levelling struct {
	from *topology
	keys string
}

type renumbering struct {
	to *topology
	// moved has each node's new number.
	moved []int32
}

const mostLevellings = 16

// WithKeys returns the snapshot with the levels of these keys.
func (l *Leveller) WithKeys(s Snapshot, keys []string) Snapshot {
	if len(keys) == 0 || slices.Equal(keys, s.keys) {
		return s
	}
	r, d := l.renumbering(s.topology, keys), s.edit()
	free := d.copyFree(nil)
	d.topology, d.base, d.patches = r.to, nil, nil
	for _, column := range free {
		d.base = append(d.base, moveEntries(column, r.moved, int32(len(column))))
	}
	return d.Snapshot
}

func (l *Leveller) renumbering(from *topology, keys []string) renumbering {
	there := levelling{from, strings.Join(keys, ",")}
	if r, isKnown := l.known[there]; isKnown {
		return r
	}
	if len(l.known) >= mostLevellings {
		clear(l.known)
	}
	r := from.renumberedBy(keys)
	back := renumbering{from, make([]int32, len(r.moved))}
	for was, number := range r.moved {
		back.moved[number] = int32(was)
	}
	slab.Put(&l.known, there, r)
	l.known[levelling{r.to, strings.Join(from.keys, ",")}] = back
	return r
}

func (t *topology) renumberedBy(keys []string) renumbering {
	to := *t
	to.keys = slices.Clone(keys)
	moved, size := to.numbersByAddress(), int32(len(t.names))
	to.names, to.taintsOf = moveEntries(t.names, moved, size), moveEntries(t.taintsOf, moved, size)
	to.unready, to.scaled = moveNumbers(t.unready, moved), moveNumbers(t.scaled, moved)
	to.numbers, to.labels, to.capacity = make(map[string]int32, size), t.labels.reordered(moved), nil
	for number, name := range to.names {
		to.numbers[name] = int32(number)
	}
	for _, column := range t.capacity {
		to.capacity = append(to.capacity, moveEntries(column, moved, size))
	}
	to.divide()
	return renumbering{&to, moved}
}

// numbersByAddress returns the number that each node is to have under the keys.
func (t *topology) numbersByAddress() []int32 {
	seats := make([]seat, len(t.names))
	for number, name := range t.names {
		address := t.appendAddress(nil, name, func(key string) (string, bool) { return t.labels.value(int32(number), key) })
		seats[number] = seat{address: address, number: int32(number)}
	}
	slices.SortFunc(seats, func(a, b seat) int { return slices.CompareFunc(a.address, b.address, byRank) })
	moved := make([]int32, len(seats))
	for number, s := range seats {
		moved[s.number] = int32(number)
	}
	return moved
}
