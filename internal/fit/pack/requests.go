package pack

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// requestsOf returns a member's requests, in the order of their names.
func (f *Solver) requestsOf(m *fit.Member) []podcost.Amount {
	start := len(f.amounts)
	f.amounts = fit.AppendRequests(f.amounts, m.Spec())
	return f.largestSince(start)
}

// largestSince keeps, of the amounts from start on, the largest of each name.
func (f *Solver) largestSince(start int) []podcost.Amount {
	kept := slices.DeleteFunc(f.amounts[start:], func(a podcost.Amount) bool { return a.Value <= 0 })
	slices.SortFunc(kept, func(a, b podcost.Amount) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.Value, a.Value))
	})
	f.amounts = f.amounts[:start+len(slices.CompactFunc(kept, func(a, b podcost.Amount) bool { return a.Name == b.Name }))]
	return slab.Since(f.amounts, start)
}

// findLargest works out, for each of the first few sets of devices, the largest requests of the members that have it.
func (f *Solver) findLargest(members []fit.Member) {
	f.largest = f.largest[:0]
	for i := range members {
		own := f.requestsOf(&members[i])
		if at := f.indexOfLargest(own); at >= 0 {
			start := len(f.amounts)
			f.amounts = append(append(f.amounts, own...), f.largest[at]...)
			f.largest[at] = f.largestSince(start)
		} else if len(f.largest) < manyShapes {
			f.largest = append(f.largest, own)
		}
	}
}

func (f *Solver) indexOfLargest(requests []podcost.Amount) int {
	return slices.IndexFunc(f.largest, func(other []podcost.Amount) bool { return haveSameDevices(requests, other) })
}

func (f *Solver) largestLike(requests []podcost.Amount) []podcost.Amount {
	if at := f.indexOfLargest(requests); at >= 0 {
		return f.largest[at]
	}
	return requests
}

func haveSameDevices(a, b []podcost.Amount) bool {
	differs := func(device podcost.Amount) bool {
		return strings.Contains(string(device.Name), "/") && podcost.Find(a, device.Name) != podcost.Find(b, device.Name)
	}
	return !slices.ContainsFunc(a, differs) && !slices.ContainsFunc(b, differs)
}
