package gang

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/workload"
)

// Charge returns the snapshot with the gang's pods on it, for placing the next
// gang. The fit must have come from this very snapshot.
//
// It fills the nodes of each domain in order. The scheduler may choose others, which
// leaves the same room for pods of the same shape, but not always for another.
//
// Several fits stand for stages that run one after another: each node gives up the
// most that any one of them takes there. For gangs that run together, fit and charge each in turn.
func (s Snapshot) Charge(fits ...Fit) (Snapshot, error) {
	for _, fit := range fits {
		if f := fit.f; f == nil || s.topology == nil || f.snapshot.topology != s.topology || &f.snapshot.free[0] != &s.free[0] {
			return Snapshot{}, check.Error(field.Invalid(field.NewPath("fit"), field.OmitValueType{}, "must come from this snapshot, or it may count room that is gone"))
		}
	}
	if len(fits) == 0 {
		return s, nil
	}
	before := cloneColumns(s.free)
	s.residents, s.holds, s.podLabels = slices.Clone(s.residents), slices.Clip(s.holds), s.podLabels.fork()
	for i := range s.residents {
		if r := &s.residents[i]; slices.ContainsFunc(fits, func(fit Fit) bool { return fit.f.isOwn(int32(i)) }) {
			s.take(before, r.node, r.requests, -1)
			r.requests = nil // Their room is now the fit's.
		}
	}
	least := cloneColumns(before)
	for _, fit := range fits {
		s.free = cloneColumns(before)
		used := make([]int32, len(fit.f.counts))
		for i := range fit.f.spots {
			s.chargeSpot(fit.f, &fit.f.spots[i], used)
		}
		for column := range least {
			for node, left := range s.free[column] {
				least[column][node] = min(least[column][node], left)
			}
		}
	}
	s.free = least
	return s, nil
}

func cloneColumns(columns [][]int64) [][]int64 {
	clone := make([][]int64, len(columns))
	for i := range columns {
		clone[i] = slices.Clone(columns[i])
	}
	return clone
}

func (s *Snapshot) chargeSpot(f *fitter, at *spot, used []int32) {
	t := &f.teams[at.member]
	requests := append(slices.Clone(f.shapes[t.shape].requests), podcost.Amount{Name: corev1.ResourcePods, Value: 1})
	labels := map[string]string{}
	for _, l := range t.labels {
		labels[l.key] = l.value
	}
	if labels[t.pods.key] = t.pods.value; t.pods.inJobSet {
		labels[workload.ReplicatedJobLabel], labels[workload.JobKeyLabel], labels[workload.JobSetUIDLabel] = t.pods.job, "", ""
	}
	var repelling *corev1.Affinity
	if c := f.colocation; c.byAnnotation {
		repelling = exclusiveOfJobs(c.exclusiveKey)
	} else if c.exclusive {
		c.kubernetes, c.onePerNode = berth.Version{}, false
		repelling, _ = c.Affinity(t.pods) // Neither of its errors can arise now.
	}

	used = used[t.shape*len(s.names):]
	left := at.jobs * int32(t.pods.size)
	for _, p := range f.picksOf(at) {
		pods := min(left, p.pods-used[p.node])
		if pods <= 0 {
			continue
		}
		left, used[p.node] = left-pods, used[p.node]+pods
		s.take(s.free, p.node, requests, int64(pods))
		namespace := cmp.Or(t.pods.namespace, corev1.NamespaceDefault)
		s.addHolds(s.addResident(resident{node: p.node, namespace: namespace}, labels), p.node, namespace, repelling)
	}
}

// picksOf returns the nodes that a spot may use, and the pods that each takes.
func (f *fitter) picksOf(at *spot) []pick {
	if at.picks != nil {
		return at.picks
	}
	var picks []pick
	counts := f.countsOf(f.teams[at.member].shape)
	for _, p := range f.placesOf(at) {
		for node := f.snapshot.at(p).start; node < f.snapshot.at(p).end; node++ {
			picks = append(picks, pick{node, counts[node]})
		}
	}
	return picks
}

func (f *fitter) placesOf(at *spot) []place {
	if at.parts != nil {
		return at.parts
	}
	return []place{{f.level, at.bin}}
}
