package pack

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/podcost"
)

// These bounds come before packing, which is slow to fail.

// overAsked reports whether the shapes together need more of a resource than the
// nodes that they can use have free.
func (f *Solver) overAsked() bool {
	for column, name := range f.view.Resources() {
		// The sums can pass an int64, and the margin covers their rounding.
		const margin = 1 + 1e-9
		need := 0.0
		for i := range f.members {
			t, request := &f.members[i], int64(1)
			if column != snapshot.SlotsColumn {
				request = podcost.Find(f.shapes[t.shape].requests, name)
			}
			need += float64(request) * float64(t.pods.Groups*t.pods.Size)
		}
		free, nodes := 0.0, f.view.Len()
		for node := 0; node < nodes && free < need; node++ {
			for shape := range f.shapes {
				if f.counts[shape*nodes+node] > 0 {
					free += float64(max(f.view.Free[column][node], 0))
					break
				}
			}
		}
		if need > free*margin {
			return true
		}
	}
	return false
}

// trade is so many pods of one shape on a node, and the pods of another that they displace.
type trade struct{ gain, loss int }

func byRate(a, b trade) int { return cmp.Compare(a.loss*b.gain, b.loss*a.gain) }

// somePairMisses reports whether two of the shapes cannot both have their pods, even alone and anywhere.
func (f *Solver) somePairMisses() bool {
	steps := searchEffort
	for a := range f.shapes {
		for b := 0; b < a && steps > 0; b++ {
			if f.mostBeside(a, b, &steps) < f.demandOf(b) {
				return true
			}
		}
	}
	return false
}

// mostBeside bounds the pods of shape b that fit beside all those of a. It takes the cheapest trades first, and a part of the last.
// On nodes of 8 GPUs, a pod of 5 displaces two of 4. So beside 250 of those, 500 nodes hold 500.
func (f *Solver) mostBeside(a, b int, steps *int) (most int) {
	need, others := f.demandOf(a), f.countsOf(b)
	f.trades, *steps = f.trades[:0], *steps-len(f.members)
	for node, count := range f.countsOf(a) {
		start, rest := len(f.trades), int(others[node])
		most, *steps = most+rest, *steps-1-min(int(count), need)
		for pods := 1; pods <= min(int(count), need); pods++ {
			next := trade{1, rest - f.roomBeside(node, a, pods, b)}
			// A cheap pod can come only after the dear ones before it, so they are one trade.
			for rest -= next.loss; len(f.trades) > start && byRate(next, f.trades[len(f.trades)-1]) <= 0; f.trades = f.trades[:len(f.trades)-1] {
				next = trade{next.gain + f.trades[len(f.trades)-1].gain, next.loss + f.trades[len(f.trades)-1].loss}
			}
			f.trades = append(f.trades, next)
		}
	}
	slices.SortFunc(f.trades, byRate)
	for _, t := range f.trades {
		gain := min(t.gain, need)
		most, need = most-(t.loss*gain+t.gain-1)/t.gain, need-gain
	}
	return most
}

// roomBeside returns the pods of shape b that a node takes beside so many of a.
func (f *Solver) roomBeside(node, a, pods, b int) int {
	room := min(int64(f.countsOf(b)[node]), f.view.Free[snapshot.SlotsColumn][node]-int64(pods))
	if f.rules.OnePerNode {
		return 0
	}
	for _, request := range f.shapes[b].requests {
		if taken := podcost.Find(f.shapes[a].requests, request.Name); taken > 0 && room > 0 {
			room = min(room, (f.view.Free[f.view.Column(request.Name)][node]-int64(pods)*taken)/request.Value)
		}
	}
	return int(room)
}
