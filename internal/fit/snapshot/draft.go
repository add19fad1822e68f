package snapshot

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/podcost"
)

// mostPatches is how many changes to the free room are kept as a list, before the columns are copied.
const mostPatches = 256

// patch is an amount to add to one node's room in a column.
type patch struct {
	column, node int32
	amount       int64
}

func (p patch) applyTo(free [][]int64) {
	free[p.column][p.node] = max(free[p.column][p.node]+p.amount, -podcost.Max)
}

// draft is a snapshot being changed. It copies what it shares before the first write to it.
type draft struct {
	Snapshot
	ownsBase, ownsGone bool
	// huge says that an amount was so large that it may have been wild.
	huge bool
	// stale says that the free room must be worked out anew.
	stale bool
}

func (s Snapshot) edit() *draft {
	own := *s.usage
	s.usage, own.patches, own.layers = &own, slices.Clip(own.patches), slices.Clone(own.layers)
	return &draft{Snapshot: s}
}

// recount works the free room out anew.
func (d *draft) recount() {
	d.base, d.patches, d.ownsBase, d.strays = cloneColumns(d.capacity), nil, true, false
	d.each(d.gone, nil, func(p placed) { d.charge(p.resident, 1) })
}

func (d *draft) finish() Snapshot {
	if d.stale {
		d.recount()
	}
	if last := len(d.layers) - 1; last >= 0 && len(d.layers[last].residents) == 0 {
		d.layers = d.layers[:last]
	} else if last > 0 && d.mergeFrom() < last {
		d.ownGone()
		d.merge(d.mergeFrom())
	}
	return d.Snapshot
}

func (d *draft) noting(amount int64) int64 {
	d.huge = d.huge || amount > podcost.Max/2 || amount < 0
	return amount
}

func (d *draft) apply(p patch) {
	if !d.ownsBase && len(d.patches) == mostPatches {
		d.base, d.patches, d.ownsBase = d.copyFree(nil), nil, true
	}
	if d.ownsBase {
		p.applyTo(d.base)
	} else {
		d.patches = append(d.patches, p)
	}
}

// charge takes so many times a pod's requests from its node, if that is known.
func (d *draft) charge(r *resident, times int64) {
	if node, known := d.numbers[r.nodeName]; known {
		d.chargeNode(node, r.requests, times)
	} else {
		d.strays = true
	}
}

func (d *draft) chargeNode(node int32, requests []podcost.Amount, times int64) {
	for _, request := range requests {
		if column := slices.Index(d.resources, request.Name); column >= 0 {
			d.apply(patch{int32(column), node, -times * request.Value})
		}
	}
}

func (d *draft) ownGone() {
	if !d.ownsGone {
		d.gone, d.ownsGone = slices.Clone(d.gone), true
	}
}

func (d *draft) remove(p placed) {
	d.ownGone()
	if !d.gone.Has(p.number()) {
		d.gone.Put(p.number(), true)
		d.charge(p.resident, -1)
		// So large a pod may have met the floor in applyTo.
		d.stale = d.stale || slices.ContainsFunc(p.requests, func(request podcost.Amount) bool { return request.Value > podcost.Max>>10 })
	}
}

func (d *draft) addLayer(room int) *layer {
	d.layers = append(d.layers, d.newLayer(room))
	return d.layers[len(d.layers)-1]
}

// WithPods returns the snapshot with these pods in place of any of their names. path is that of the list.
// A pod on a node that is not there yet counts from when that comes.
func (s Snapshot) WithPods(pods []podcost.Pod, path *field.Path) (Snapshot, field.ErrorList) {
	// Over half of the time goes to reading the pods' resources, which needs nothing of the rest.
	return s.withPodsOf(startReading(pods), path)
}

func (s Snapshot) withPodsOf(held *reading, path *field.Path) (Snapshot, field.ErrorList) {
	d, pods := s.edit(), held.pods
	l := d.addLayer(len(pods))
	sources, nodes := d.enrol(l, pods), make([]int32, len(l.residents))
	for who := range l.residents {
		if node, known := d.numbers[l.residents[who].nodeName]; !known {
			d.strays = true
		} else if !d.gone.Has(l.first + who) {
			nodes[who] = node + 1
		}
	}
	var problems field.ErrorList
	requests := held.finish()
	for who, i := range sources {
		l.residents[who].requests = requests[i]
		for _, request := range requests[i] {
			if request.Value < 0 {
				problems = append(problems, field.Invalid(path.Index(int(i)).Child("spec"), pods[i].Name, "requests a negative amount"))
			}
			d.noting(request.Value)
			d.huge = false // Anyone may have stored the pod, so a wild amount counts as the largest.
		}
		if nodes[who] > 0 {
			d.chargeNode(nodes[who]-1, requests[i], 1)
		}
	}
	return d.finish(), problems
}

// enrol adds the pods that hold room to a layer, as yet without their requests, and returns their indexes.
func (d *draft) enrol(l *layer, pods []podcost.Pod) []int32 {
	sources := make([]int32, 0, len(pods))
	for i, pod := range pods {
		// The scheduler keeps room for a pod that waits on a preemption.
		r := resident{
			NamespacedName: types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}, nodeName: cmp.Or(pod.Spec.NodeName, pod.Status.NominatedNodeName),
			priority: ptr.Deref(pod.Spec.Priority, 0), exiting: pod.DeletionTimestamp != nil, nominated: pod.Spec.NodeName == "",
		}
		if earlier, found := d.find(r.NamespacedName); found {
			d.remove(earlier)
		}
		if r.nodeName == "" || podcost.Finished(pod.Pod) {
			continue
		}
		who := l.add(r)
		l.addExclusions(who, pod.Spec.Affinity)
		if d.implied != nil {
			l.addExclusions(who, d.implied(pod.Pod))
		}
		sources = append(sources, int32(i))
	}
	if len(sources) > 1 {
		l.labels.reserve(pods[sources[0]].Labels, pods[sources[len(sources)-1]].Labels, len(sources))
	}
	for who, i := range sources {
		l.labels.add(who, pods[i].Labels)
		l.addClaims(who, pods[i].Spec.Volumes)
	}
	return sources
}

// WithoutPods returns the snapshot without the pods of these names.
func (s Snapshot) WithoutPods(names []types.NamespacedName) Snapshot {
	d := s.edit()
	for _, name := range names {
		if p, found := d.find(name); found {
			d.remove(p)
		}
	}
	return d.finish()
}
