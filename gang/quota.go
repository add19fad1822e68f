package gang

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/sorted"
)

// bill is the pods that a workload has yet to create, stage by stage. A quota is charged for its largest stage.
type bill [][]item

// item is so many pods of one template.
type item struct {
	fit.Member
	pods int
}

func billOf(stages [][]fit.Member) (b bill) {
	for _, members := range stages {
		var items []item
		for _, m := range members {
			items = append(items, item{m, m.Pods.Groups * m.Pods.Size})
		}
		b = append(b, items)
	}
	return b
}

// bill returns the workload's, less the pods of each role that exist.
func (v *view) bill(existing map[string]int) (b bill) {
	var apart []item
	for _, t := range v.Templates {
		if t.Group == nil && t.Job != nil {
			pod := t.Pod()
			apart = append(apart, item{fit.Member{Pods: fit.Pods{Namespace: v.Namespace()}, Template: &pod, PodLevel: t.PodLevel()}, t.Size - existing[t.Role]})
		}
	}
	for _, teams := range v.stages(false) {
		items, parts := slices.Clone(apart), partsOf(teams)
		for i, m := range v.asMade(parts) {
			items = append(items, item{fit.Member{Pods: m.Pods.id, Template: m.Template, PodLevel: m.spec().PodLevel}, parts[i].Groups*parts[i].Size - existing[parts[i].Role]})
		}
		b = append(b, items)
	}
	return b
}

// cost returns what a quota is charged.
func (b bill) cost(s *snapshot.Snapshot, quota *corev1.ResourceQuota) (most corev1.ResourceList) {
	for _, items := range b {
		var total corev1.ResourceList
		for _, it := range items {
			if admitted := s.Admitted(it.Member); it.pods > 0 && admit.InScope(quota, admitted.Spec()) {
				total = podcost.Plus(total, admitted.Spec().Cost(), it.pods)
			}
		}
		most = podcost.Larger(most, total)
	}
	return most
}

// room is what the claims of others leave to one workload.
type room struct {
	Snapshot
	// quotas are those of the workload's namespace, and owed what the others there will still be charged.
	quotas []corev1.ResourceQuota
	owed   []bill
}

func (v *view) roomBeside(s Snapshot, claims []*snapshot.Claim) room {
	r := v.quotasBeside(s, claims)
	r.Snapshot = Snapshot(s.room().Charged(claims))
	return r
}

// quotasBeside is roomBeside for a question that is not about the nodes.
func (v *view) quotasBeside(s Snapshot, claims []*snapshot.Claim) room {
	r, namespace := room{Snapshot: s}, nameOf(v.Doc).Namespace
	for _, quota := range s.room().Admission().Quotas {
		if quota.Namespace == namespace {
			r.quotas = append(r.quotas, quota)
		}
	}
	if len(r.quotas) == 0 {
		return r
	}
	landings := s.room().Landings()
	for _, c := range claims {
		if c.Name.Namespace == namespace {
			r.owed = append(r.owed, awaitedBill(landings, c))
		}
	}
	return r
}

// awaitedBill counts a pod that waits for a node as yet to be created. For that moment the quota has it twice, which is the safe side.
func awaitedBill(landings *snapshot.Landings, c *snapshot.Claim) (b bill) {
	for _, stage := range c.Stages {
		var items []item
		for i := range stage {
			items = append(items, item{stage[i].Member, landings.Awaited(c, &stage[i])})
		}
		b = append(b, items)
	}
	return b
}

// shortage is a quota that does not admit a bill.
type shortage struct {
	quota, message string
	// never says that the whole quota is too small.
	never bool
}

// shortage returns nil if the quotas admit what is yet to be created of the whole.
func (r room) shortage(whole, uncreated bill) (found *shortage) {
	for i := range r.quotas {
		quota := &r.quotas[i]
		needed, wanted := whole.cost(r.room(), quota), uncreated.cost(r.room(), quota)
		var owed corev1.ResourceList
		for _, b := range r.owed {
			owed = podcost.Plus(owed, b.cost(r.room(), quota), 1)
		}
		for _, key := range sorted.Keys(quota.Spec.Hard) {
			name := podcost.PlainName(key)
			value := func(list corev1.ResourceList, at corev1.ResourceName) int64 { return podcost.ValueOf(name, list[at]) }
			hard := value(quota.Spec.Hard, key)
			free := max(hard-value(quota.Status.Used, key)-value(owed, name), 0)
			switch {
			case !admit.CountsPods(key):
			case value(needed, name) > hard:
				return &shortage{quota.Name, describeQuota(quota, key, "allows", hard, value(needed, name)), true}
			case value(wanted, name) > free && found == nil:
				found = &shortage{quota.Name, describeQuota(quota, key, "has free", free, value(wanted, name)), false}
			}
		}
	}
	return found
}

func describeQuota(quota *corev1.ResourceQuota, key corev1.ResourceName, verb string, has, needed int64) string {
	name := podcost.PlainName(key)
	given, wanted := podcost.QuantityOf(name, has), podcost.QuantityOf(name, needed)
	return fmt.Sprintf("the ResourceQuota %s %s %s of %s, and the pods need %s", quota.Name, verb, given.String(), key, wanted.String())
}

// withQuota adds a quota's refusal to the nodes' answer. Other errors stay as they are.
func (v *view) withQuota(err error, r room, uncreated func() bill) error {
	noFit := &NoFitError{Name: v.Name()}
	if len(r.quotas) == 0 || err != nil && !errors.As(err, &noFit) {
		return err
	}
	short := r.shortage(v.bill(nil), uncreated())
	if short == nil {
		return err
	}
	noFit.Quota, noFit.ofQuota, noFit.Never = short.quota, short.message, noFit.Never || short.never
	noFit.Certain, noFit.Doubts, noFit.needsPods = true, nil, false
	return noFit
}

// uncreated is for a caller that has no pods to count. Of a workload that exists, all may be there already.
func (v *view) uncreated() bill {
	if v.Stored() || v.Live != nil {
		return nil
	}
	return v.bill(nil)
}
