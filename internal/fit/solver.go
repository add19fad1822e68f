package fit

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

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
	rules    Rules
	// innermost and outermost are the levels to try.
	innermost, outermost int32
	// free is the snapshot's, or a copy with the gang's own pods given back.
	free, freed [][]int64
	own         []bool
	ownNodes    []int32

	members  []measuredMember
	shapes   []shape
	amounts  []podcost.Amount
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
	pods   Pods
	shape  int
	labels []Label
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
	f.snapshot, f.rules = *s, *c
	f.innermost, f.outermost = int32(len(s.keys)), int32(len(s.keys))
	if len(c.Keys) > 0 {
		f.innermost = int32(slices.Index(s.keys, c.Keys[0]))
	}
	if key := c.RequiredKey(); key != "" {
		f.outermost = int32(slices.Index(s.keys, key))
	}
	f.giveBackOwn(members)
}

func (f *Solver) giveBackOwn(members []Member) {
	s := &f.snapshot
	f.free, f.ownNodes = s.free, f.ownNodes[:0]
	for i := range members {
		pods := &members[i].Pods
		for _, p := range s.podLabels.of(pods.Key) {
			r := &s.residents[p.owner]
			if p.value != pods.Value || r.requests == nil || r.namespace != cmp.Or(pods.Namespace, corev1.NamespaceDefault) || f.isOwn(p.owner) {
				continue
			}
			// A role that has been split keeps its pods.
			if pods.Controller != nil {
				if role, _ := s.podLabels.value(p.owner, pods.Controller.RoleKey); role != pods.Role && !strings.HasPrefix(pods.Role, role+"-") {
					continue
				}
			}
			if len(f.ownNodes) == 0 {
				f.own, f.freed = slab.Zeroed(f.own, len(s.residents)), slab.Sized(f.freed, len(s.free))
				for column := range s.free {
					f.freed[column] = append(f.freed[column][:0], s.free[column]...)
				}
				f.free = f.freed
			}
			f.own[p.owner], f.ownNodes = true, append(f.ownNodes, r.node)
			s.take(f.freed, r.node, r.requests, -1)
		}
	}
	slices.Sort(f.ownNodes)
}

func (f *Solver) isOwn(resident int32) bool {
	return len(f.ownNodes) > 0 && resident >= 0 && f.own[resident]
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
	found := f.try(level, false) || len(f.shapes) > 1 && f.try(level, true)
	if found {
		f.settle()
	}
	return found
}

func (f *Solver) measure(members []Member, exclusive bool) {
	nodes := len(f.snapshot.names)
	f.members, f.shapes, f.amounts, f.labels, f.counts = f.members[:0], f.shapes[:0], f.amounts[:0], f.labels[:0], f.counts[:0]
	f.exclusive, f.rivals = exclusive, false
	for i := range members {
		m := &members[i]
		requests := f.requestsOf(m)
		f.counts = slices.Grow(f.counts, nodes)[:len(f.counts)+nodes]
		counts := f.countsOf(len(f.shapes))
		f.count(counts, m, requests, nil)
		same := 0
		for same < len(f.shapes) && (!slices.Equal(f.shapes[same].requests, requests) || !slices.Equal(f.countsOf(same), counts)) {
			same++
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
		f.members = append(f.members, measuredMember{m.Pods, same, slab.Since(f.labels, start)})
		f.rivals = f.rivals || f.exclusive && !f.rules.Whole && m.Pods.MayMeet(m.Template.Labels, f.rules.AgainstPods, true)
	}
}

func (f *Solver) requestsOf(m *Member) []podcost.Amount {
	start := len(f.amounts)
	f.amounts = podcost.Append(f.amounts, &m.Template.Spec, podcost.Requests)
	kept := slices.DeleteFunc(f.amounts[start:], func(a podcost.Amount) bool { return a.Value <= 0 })
	f.amounts = f.amounts[:start+len(kept)]
	podcost.Sort(kept)
	return slab.Since(f.amounts, start)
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
