package pack

import (
	"slices"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/podcost"
)

// Outlook is what would become of a refusal if the cluster were empty and in good health.
type Outlook struct {
	// Never says that it would certainly stand.
	Never bool
	// Best is, of the domains that are large enough, the one with the most room now. If none is, it is the largest.
	// It is nil if no domain can take a pod at all.
	Best *Room
	// IsScaled says that the nodes which suit the pods may be of a pool that grows.
	IsScaled bool
	// Tenants have what the pods need in the domains that are large enough.
	Tenants []snapshot.Tenant
}

// Outlook follows [Solver.Refusal].
func (f *Solver) Outlook(rules *fit.Rules, members []fit.Member, r *Refusal) (o Outlook) {
	empty := f.view.Emptied()
	var ideal Solver
	if !ideal.Solve(&empty, rules, members) {
		o.Never = !ideal.tooLarge && ideal.Refusal(members).Certain && Doubts(&empty, rules, members) == nil
	}
	requests := f.shapes[f.members[r.Member].shape].requests
	capacity := make([]int32, empty.Len())
	ideal.within = snapshot.Span{End: int32(empty.Len())}
	ideal.count(capacity, members, r.Member, requests, nil)

	o.IsScaled = empty.MayScale(capacity)

	// A domain that is large enough beats any that is not.
	var best [2]int
	for bin, d := range f.bins() {
		size, room := 0, f.room[f.slot(int32(bin), f.members[r.Member].shape)]
		for _, count := range capacity[d.Start:d.End] {
			size += int(count)
		}
		if !d.Labelled || size < r.Need {
			clear(capacity[d.Start:d.End])
		}
		rank := [2]int{min(size, r.Need), room}
		if d.Labelled && size > 0 && slices.Compare(rank[:], best[:]) > 0 {
			best, o.Best = rank, &Room{f.view.Domain(placeAt(f.level, int32(bin))), room}
		}
	}
	if !o.Never {
		o.Tenants = f.tenantsOf(capacity, &members[r.Member].Pods, requests)
	}
	return o
}

// tenantsOf returns those that have one of the devices asked for, or anything if none is, and the groups that keep an exclusive one out.
func (f *Solver) tenantsOf(nodes []int32, pods *fit.Pods, requests []podcost.Amount) (tenants []snapshot.Tenant) {
	scarce := slices.DeleteFunc(slices.Clone(requests), func(a podcost.Amount) bool { return !admit.IsExtended(a.Name) })
	if len(scarce) == 0 {
		scarce = requests
	}
	f.view.EachTenant(nodes, func(t snapshot.Tenant) {
		competes := slices.ContainsFunc(scarce, func(a podcost.Amount) bool { return podcost.Find(t.Requests, a.Name) > 0 })
		if competes || f.rules.Exclusive && t.Label(pods.Key) != "" {
			tenants = append(tenants, t)
		}
	})
	return tenants
}
