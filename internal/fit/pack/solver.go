// Package pack finds domains that hold whole groups of pods, or says how far they fall short.
package pack

import (
	"math"
	"slices"

	"github.com/berth/berth/internal/doubt"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// Solver is one question to a snapshot: its scratch space, and then its answer.
//
// It works in four phases. measure counts, node by node, the pods of each shape
// that fit. Then, level by level, the counts are summed into bins, the domains of
// that level; groups are put into bins, greedily and then by a bounded search; and
// settle narrows each bin to the nodes or inner domains that its groups need.
type Solver struct {
	view  snapshot.View
	rules fit.Rules
	// stepsLeft is what the whole call may still spend on packing greedily. tooLarge says that it was not even tried.
	stepsLeft              int
	tooLarge, lacksColumns bool
	// innermost and outermost are the levels to try.
	innermost, outermost int32
	// alike counts each member as the largest with the same devices. wide keeps none to a part of its bin.
	alike, wide bool
	// tooFew says that the nodes together are too few.
	tooFew bool
	trades []trade
	// within is the nodes that may be used, and outer the domains of the rules' AllKey that are worth a try.
	within snapshot.Span
	outer  []candidate

	members []measuredMember
	shapes  []shape
	amounts []podcost.Amount
	largest [][]podcost.Amount
	labels  []fit.Label
	counts  []int32
	// insight is that of the last count.
	insight

	attempt
	// assignments is the answer. parts and nodes are the slabs that they point into.
	assignments []assignment
	parts       []place
	nodes       []nodeShare
}

// measuredMember is a member, without any of the caller's memory.
type measuredMember struct {
	pods     fit.Pods
	shape    int
	labels   []fit.Label
	priority int32
	insight
}

// insight is what a count has found beside its numbers.
type insight struct {
	// doubts are about volumes. nearOthers says that the required affinity has been counted.
	doubts     doubt.List
	nearOthers bool
}

// shape is the pods that request the same, and fit the same nodes.
type shape struct {
	requests []podcost.Amount
}

// assignment is some groups of one member in one bin.
type assignment struct {
	member, bin, groups int32
	// parts are the inner domains, or nodes the nodes, that they keep to. Without
	// either they have the whole bin.
	parts []place
	nodes []nodeShare
	// contested means that pods of another shape may take room that these need.
	contested bool
}

type nodeShare struct{ node, pods int32 }

func (f *Solver) open(s *snapshot.Snapshot, c *fit.Rules, members []fit.Member) {
	f.lacksColumns = !f.view.Open(s, members)
	f.rules, f.stepsLeft, f.within = *c, mostEffort, snapshot.Span{End: int32(s.Len())}
	f.innermost, f.outermost = int32(len(s.Keys())), int32(len(s.Keys()))
	if len(c.Keys) > 0 {
		f.innermost = int32(slices.Index(s.Keys(), c.Keys[0]))
	}
	if key := c.RequiredKey(); key != "" {
		f.outermost = int32(slices.Index(s.Keys(), key))
	}
	lowest := int32(math.MaxInt32)
	for i := range members {
		lowest = min(lowest, fit.PriorityOf(&members[i].Template.Spec, math.MinInt32))
	}
	f.view.GiveBack(members, lowest)
}

// Solve finds domains that hold all the members' groups at once, and reports whether there are any. The rules' keys must be the
// snapshot's, in their order. It tries inner levels before outer. Where exclusiveness is only preferred, it gives that up before closeness.
func (f *Solver) Solve(s *snapshot.Snapshot, rules *fit.Rules, members []fit.Member) bool {
	f.open(s, rules, members)
	if rules.AllKey != "" {
		return f.solveInOneDomain(rules, members)
	}
	return f.solve(rules, members)
}

func (f *Solver) solve(rules *fit.Rules, members []fit.Member) bool {
	// Without a controller, the pods of one label are one gang.
	f.rules.Whole = rules.Whole || len(members) > 1 && !slices.ContainsFunc(members, func(m fit.Member) bool { return !areOneGang(&m.Pods, &members[0].Pods) })
	whole, joint := f.rules.Whole, members[0].Pods.Controller != nil && members[0].Pods.Controller.Joint
	f.wide = areTied(&f.rules, members)
	f.alike, f.rules.Whole = joint && len(members) == 2 && haveSameDevices(f.requestsOf(&members[0]), f.requestsOf(&members[1])), whole || f.wide && !joint && !rules.Exclusive
	// A leader that counts as one of its workers needs no nodes of its own, and members in one domain meet each other's affinity.
	if (f.alike || f.rules.Whole != whole) && f.climb(members) {
		return true
	}
	f.alike, f.rules.Whole = false, whole
	found := f.climb(members)
	settled := found && !f.Contested() || !found && !f.doubtful && !f.tooLarge
	if settled || len(f.shapes) < 2 {
		return found
	}
	// Shapes that differ only in what is plentiful cannot strand each other, which counting them alike shows.
	f.alike = true
	if f.climb(members) && !f.Contested() {
		return true
	}
	f.alike = false
	return f.climb(members)
}

// MaxCells is the most nodes times shapes of pod that one question may have. Each takes some 30 bytes.
const MaxCells = 5_000_000

// TooLarge reports whether Solve has failed for MaxCells, or for too many kinds of resource. There is no Refusal then.
func (f *Solver) TooLarge() bool { return f.tooLarge }

// MayPart reports whether the answer may keep members apart that must be near each other.
func (f *Solver) MayPart() bool { return f.wide && !f.rules.Whole && len(f.order) > 1 && !f.joint() }

func (f *Solver) climb(members []fit.Member) bool {
	c := &f.rules
	f.doubtful = false
	optional := c.Exclusive && c.BestEffort
	for level := f.innermost; level <= f.outermost; level++ {
		if level == f.innermost || optional {
			f.measure(members, c.Exclusive)
		}
		if f.solveAt(level) {
			return true
		}
		if optional {
			f.measure(members, false)
			if f.solveAt(level) {
				return true
			}
		}
	}
	return false
}

// solveAt tries separate nodes before shared ones.
func (f *Solver) solveAt(level int32) bool {
	if f.tooLarge {
		return false
	}
	found := f.try(level, false) || len(f.shapes) > 1 && f.try(level, true)
	if found {
		f.settle()
	}
	return found
}

func (f *Solver) measure(members []fit.Member, exclusive bool) {
	nodes := f.view.Len()
	f.members, f.shapes, f.amounts, f.labels, f.counts = f.members[:0], f.shapes[:0], f.amounts[:0], f.labels[:0], f.counts[:0]
	f.exclusive, f.rivals, f.tooLarge = exclusive, false, f.lacksColumns
	if f.alike {
		f.findLargest(members)
	}
	for i := range members {
		m := &members[i]
		requests := f.requestsOf(m)
		if f.alike {
			requests = f.largestLike(requests)
		}
		f.counts = slices.Grow(f.counts, nodes)[:len(f.counts)+nodes]
		counts := f.countsOf(len(f.shapes))
		f.count(counts, members, i, requests, nil)
		same := 0
		for same < len(f.shapes) && (!slices.Equal(f.shapes[same].requests, requests) || !slices.Equal(f.countsOf(same), counts)) {
			same++
		}
		if len(f.counts) > MaxCells+nodes {
			f.tooLarge = true
			return
		}
		if same == len(f.shapes) {
			f.shapes = append(f.shapes, shape{requests})
		} else {
			f.counts = f.counts[:len(f.counts)-nodes]
		}
		start := len(f.labels)
		for key, value := range m.Template.Labels {
			f.labels = append(f.labels, fit.Label{Key: key, Value: value})
		}
		f.members = append(f.members, measuredMember{m.Pods, same, slab.Since(f.labels, start), fit.PriorityOf(&m.Template.Spec, 0), f.insight})
		f.rivals = f.rivals || f.exclusive && !f.rules.Whole && m.Pods.MayMeet(m.Template.Labels, f.rules.AgainstPods, true)
	}
	f.tooFew = len(f.shapes) > 1 && (f.overAsked() || f.somePairMisses())
}

// count is Count under the rules of the attempt, which may have given exclusiveness up.
func (f *Solver) count(counts []int32, members []fit.Member, member int, requests []podcost.Amount, why *snapshot.Tally) {
	rules, m := f.rules, &members[member]
	f.insight = insight{}
	rules.Exclusive = f.exclusive
	f.view.Count(counts, &rules, m, requests, why)
	if rules.AllKey != "" {
		f.requireWithin(counts, why)
	}
	f.requireNearOthers(counts, members, m, why)
	f.requireSharedVolumes(counts, members, m, why)
}

func (f *Solver) countsOf(shape int) []int32 {
	nodes := f.view.Len()
	return f.counts[shape*nodes : (shape+1)*nodes]
}

func (f *Solver) roomIn(shape int, d *snapshot.Span) int {
	room := 0
	for _, count := range f.countsOf(shape)[d.Start:d.End] {
		room += int(count)
	}
	return room
}

type place = snapshot.Place

func placeAt(level, index int32) place { return place{Level: level, Index: index} }
