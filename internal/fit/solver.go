package fit

import (
	"math"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	snapshot Snapshot
	// origin is the usage of the snapshot as it was given.
	origin *usage
	rules  Rules
	// stepsLeft is what the whole call may still spend on packing greedily. tooLarge says that it was not even tried.
	stepsLeft              int
	tooLarge, lacksColumns bool
	// innermost and outermost are the levels to try.
	innermost, outermost int32
	// free is the snapshot's, or a copy in scratch with the absent pods given back. Those are the gang's own, and nominated ones that it outranks.
	free, scratch [][]int64
	copied        bool
	absent        slab.Bits
	own           []placed
	ownNodes      []int32
	selector      []metav1.LabelSelectorRequirement
	value         [1]string
	// alike counts each member as the largest with the same devices. wide keeps none to a part of its bin.
	alike, wide bool
	// tooFew says that the nodes together are too few.
	tooFew bool
	trades []trade

	members  []measuredMember
	shapes   []shape
	amounts  []podcost.Amount
	largest  [][]podcost.Amount
	labels   []Label
	counts   []int32
	held     map[Label]struct{}
	heldKeys []string
	// before and matched serve count.
	before, matched []int32

	attempt
	// assignments is the answer. parts and nodes are the slabs that they point into.
	assignments []assignment
	parts       []place
	nodes       []nodeShare
}

// measuredMember is a member, without any of the caller's memory.
type measuredMember struct {
	pods     Pods
	shape    int
	labels   []Label
	priority int32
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

func (f *Solver) open(s *Snapshot, c *Rules, members []Member) {
	var hasColumns bool
	f.snapshot, hasColumns = s.withColumnsFor(members)
	f.origin, f.rules, f.stepsLeft, f.lacksColumns = s.usage, *c, mostEffort, !hasColumns
	f.innermost, f.outermost = int32(len(s.keys)), int32(len(s.keys))
	if len(c.Keys) > 0 {
		f.innermost = int32(slices.Index(s.keys, c.Keys[0]))
	}
	if key := c.RequiredKey(); key != "" {
		f.outermost = int32(slices.Index(s.keys, key))
	}
	lowest := int32(math.MaxInt32)
	for i := range members {
		lowest = min(lowest, priorityOf(&members[i].Template.Spec, math.MinInt32))
	}
	f.giveBack(members, lowest)
}

// giveBack frees the room of the members' own pods, and that which is kept for nominated pods of a lower priority.
func (f *Solver) giveBack(members []Member, priority int32) {
	s := &f.snapshot
	f.free, f.copied, f.absent, f.own, f.ownNodes = s.base, false, append(f.absent[:0], s.gone...), f.own[:0], f.ownNodes[:0]
	if len(s.patches) > 0 {
		f.copyFree()
	}
	for i := range members {
		pods := &members[i].Pods
		if i > 0 && members[i-1].Pods.Key == pods.Key && members[i-1].Pods.Value == pods.Value {
			continue
		}
		f.value[0] = pods.Value
		f.selector = append(f.selector[:0], metav1.LabelSelectorRequirement{Key: pods.Key, Operator: metav1.LabelSelectorOpIn, Values: f.value[:]})
		s.each(f.absent, f.selector, func(p placed) {
			if node, known := s.numbers[p.nodeName]; known && !p.charged && slices.ContainsFunc(members[i:], func(m Member) bool { return m.Pods.owns(p) }) {
				f.own, f.ownNodes = append(f.own, p), append(f.ownNodes, node)
				f.release(p)
			}
		})
	}
	slices.Sort(f.ownNodes)
	s.eachUnsettled(f.absent, func(p placed) {
		if p.nominated && p.priority < priority {
			f.release(p)
		}
	})
}

func (p *Pods) owns(pod placed) bool {
	if pod.Namespace != p.namespace() {
		return false
	} else if value, present := pod.label(p.Key); !present || value != p.Value || p.Controller == nil {
		return present && value == p.Value
	}
	role, _ := pod.label(p.Controller.RoleKey)
	return role == p.Role || p.SplitFrom != "" && role == p.SplitFrom
}

func (f *Solver) copyFree() {
	if !f.copied {
		f.scratch = f.snapshot.copyFree(f.scratch)
		f.free, f.copied = f.scratch, true
	}
}

func (f *Solver) release(p placed) {
	if node, known := f.snapshot.numbers[p.nodeName]; known {
		f.copyFree()
		f.absent.Put(p.number(), true)
		f.snapshot.take(f.free, node, p.requests, -1)
	}
}

func (f *Solver) hasOwnPods(d *domain) bool {
	if len(f.ownNodes) == 0 {
		return false
	}
	at, _ := slices.BinarySearch(f.ownNodes, d.start)
	return at < len(f.ownNodes) && f.ownNodes[at] < d.end
}

// Solve finds domains that hold all the members' groups at once, and reports whether there are any. The rules' keys must be the
// snapshot's, in their order. It tries inner levels before outer. Where exclusiveness is only preferred, it gives that up before closeness.
func (f *Solver) Solve(s *Snapshot, rules *Rules, members []Member) bool {
	f.open(s, rules, members)
	// Without a controller, the pods of one label are one gang.
	f.rules.Whole = rules.Whole || len(members) > 1 && !slices.ContainsFunc(members, func(m Member) bool { return !m.Pods.isGangWith(&members[0].Pods) })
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

func (f *Solver) climb(members []Member) bool {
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
			if f.measure(members, false); f.solveAt(level) {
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

func (f *Solver) measure(members []Member, exclusive bool) {
	nodes := len(f.snapshot.names)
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
		f.count(counts, m, requests, nil)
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
			f.labels = append(f.labels, Label{key, value})
		}
		f.members = append(f.members, measuredMember{m.Pods, same, slab.Since(f.labels, start), priorityOf(&m.Template.Spec, 0)})
		f.rivals = f.rivals || f.exclusive && !f.rules.Whole && m.Pods.MayMeet(m.Template.Labels, f.rules.AgainstPods, true)
	}
	f.tooFew = len(f.shapes) > 1 && (f.overAsked() || f.somePairMisses())
}

func (f *Solver) countsOf(shape int) []int32 {
	nodes := len(f.snapshot.names)
	return f.counts[shape*nodes : (shape+1)*nodes]
}

func (f *Solver) roomIn(shape int, d *domain) int {
	room := 0
	for _, count := range f.countsOf(shape)[d.start:d.end] {
		room += int(count)
	}
	return room
}
