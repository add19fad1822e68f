package snapshot

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/slab"
)

// View is a snapshot as one question sees it, with the room of the asker's own pods given back. It keeps
// its memory from one Open to the next, and serves one goroutine at a time.
type View struct {
	Snapshot
	// Free has a column for each of the Resources, with an entry for every node. It must be changed only by Take.
	Free [][]int64
	// GuessedNamespace says that a count has taken anti-affinity to cover a namespace whose labels are not known.
	GuessedNamespace bool

	// origin is the snapshot as it was given.
	origin Snapshot
	// scratch is the memory of Free, once that differs from the snapshot's.
	scratch [][]int64
	copied  bool
	// absent are the pods that take no room here.
	absent   slab.Bits
	own      []placed
	ownNodes []int32

	// These serve Count.
	ignoresRepulsion bool
	selector         []metav1.LabelSelectorRequirement
	value            [1]string
	held             map[fit.Label]struct{}
	heldKeys         []string
	before, matched  []int32
}

// SlotsColumn is that of the pods that a node still takes.
const SlotsColumn = 0

// Open starts from a snapshot, for the resources that the members ask for. It reports false if those are too many to count.
func (v *View) Open(s *Snapshot, members []fit.Member) (ok bool) {
	v.Snapshot, ok = s.withColumnsFor(members)
	v.origin, v.Free, v.copied = *s, v.base, false
	v.absent, v.own, v.ownNodes = append(v.absent[:0], v.gone...), v.own[:0], v.ownNodes[:0]
	v.GuessedNamespace = false
	if len(v.patches) > 0 {
		v.ownFree()
	}
	for column, name := range v.resources {
		if fit.IsHostPort(name) {
			v.openPort(column)
		}
	}
	return ok
}

// openPort gives every node a port's shares. The snapshot's column has only what the pods take.
func (v *View) openPort(column int) {
	v.ownFree()
	for node := range v.Free[column] {
		v.Free[column][node] += fit.PortShares
	}
}

// GiveBack frees the room of the members' running pods, and that which is kept for nominated pods of a lower priority.
func (v *View) GiveBack(members []fit.Member, priority int32) {
	for i := range members {
		pods := &members[i].Pods
		if i > 0 && members[i-1].Pods.Key == pods.Key && members[i-1].Pods.Value == pods.Value {
			continue
		}
		v.value[0] = pods.Value
		v.selector = append(v.selector[:0], metav1.LabelSelectorRequirement{Key: pods.Key, Operator: metav1.LabelSelectorOpIn, Values: v.value[:]})
		v.each(v.absent, v.selector, func(p placed) {
			node, known := v.numbers[p.nodeName]
			isOwn := func(m fit.Member) bool { return p.isOf(&m.Pods) }
			if known && !p.charged && slices.ContainsFunc(members[i:], isOwn) {
				v.own, v.ownNodes = append(v.own, p), append(v.ownNodes, node)
				v.release(p)
			}
		})
	}
	slices.Sort(v.ownNodes)
	v.eachUnsettled(v.absent, func(p placed) {
		if p.nominated && p.priority < priority {
			v.release(p)
		}
	})
}

// GiveBackExiting frees the room of all terminating pods.
func (v *View) GiveBackExiting() {
	v.eachUnsettled(v.absent, func(p placed) {
		if p.exiting {
			v.release(p)
		}
	})
}

func (p placed) isOf(pods *fit.Pods) bool {
	value, present := p.label(pods.Key)
	if p.Namespace != pods.NamespaceOrDefault() || !present || value != pods.Value {
		return false
	}
	if pods.Controller == nil {
		return true
	}
	role, _ := p.label(pods.Controller.RoleKey)
	return role == pods.Role || pods.SplitFrom != "" && role == pods.SplitFrom
}

func (v *View) ownFree() {
	if !v.copied {
		v.scratch = v.copyFree(v.scratch)
		v.Free, v.copied = v.scratch, true
	}
}

func (v *View) release(p placed) {
	if node, known := v.numbers[p.nodeName]; known {
		v.absent.Put(p.number(), true)
		v.Take(node, p.requests, -1)
	}
}

// Take subtracts so many pods' requests from a node's room.
func (v *View) Take(node int32, requests []podcost.Amount, pods int64) {
	v.ownFree()
	for _, request := range requests {
		if column := v.Column(request.Name); column >= 0 {
			patch{int32(column), node, -pods * request.Value}.applyTo(v.Free)
		}
	}
}

// HasOwnPods reports whether GiveBack has found a pod of the members in a domain.
func (v *View) HasOwnPods(d *Span) bool {
	at, _ := slices.BinarySearch(v.ownNodes, d.Start)
	return at < len(v.ownNodes) && v.ownNodes[at] < d.End
}

// Pod is one that takes room on a node of the snapshot.
type Pod struct {
	Namespace string
	Node      int32
	Exiting   bool
}

// EachPod visits those that meet a selector, and have not been given back.
func (v *View) EachPod(selector []metav1.LabelSelectorRequirement, visit func(Pod)) {
	v.each(v.absent, selector, func(p placed) {
		if node, known := v.numbers[p.nodeName]; known {
			visit(Pod{p.Namespace, node, p.exiting})
		}
	})
}

// Tenant is a pod that takes room, or the share of a claim on one node.
type Tenant struct {
	Namespace, Name string
	Requests        []podcost.Amount
	placed          placed
}

// Label returns the value of one of its labels, or "".
func (t Tenant) Label(key string) string {
	value, _ := t.placed.label(key)
	return value
}

// EachTenant visits those on the nodes whose count is above zero.
func (v *View) EachTenant(counts []int32, visit func(Tenant)) {
	v.each(v.absent, nil, func(p placed) {
		if node, known := v.numbers[p.nodeName]; known && counts[node] > 0 {
			visit(Tenant{p.Namespace, p.Name, p.requests, p})
		}
	})
}

// NodesUsing returns those of the pods that mount a claim, and have not been given back.
func (v *View) NodesUsing(namespace, claim string) (nodes []int32) {
	v.EachPod([]metav1.LabelSelectorRequirement{{Key: claimKey(claim), Operator: metav1.LabelSelectorOpExists}}, func(p Pod) {
		if p.Namespace == namespace {
			nodes = append(nodes, p.Node)
		}
	})
	return nodes
}

// EachVictim visits the node of each running pod that a priority could preempt.
func (s *Snapshot) EachVictim(priority int32, visit func(node int32)) {
	s.eachBelow(priority, func(p placed) {
		if node, known := s.numbers[p.nodeName]; known && !p.nominated && !p.charged {
			visit(node)
		}
	})
}
