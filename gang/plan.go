package gang

import (
	"errors"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/record"
)

// plan is what a suspended job is to do.
type plan struct {
	// stages is where it goes, or nil.
	stages []stage
	// tries says that it goes with colocation alone, since only its pods can show whether there is room.
	tries bool
	noFit *NoFitError
	// ahead must move on before it may.
	ahead []*snapshot.Claim
}

func (f *follower) mayRetry() bool {
	return !f.hasClock() || f.state.RetryAt == nil || !f.now.Before(*f.state.RetryAt)
}

// demand needs the drafts to have been set aside.
func (f *follower) demand() demand {
	d := demand{colocation: f.colocation, avoided: f.avoided(), mayRepeat: f.mayRetry()}
	for _, teams := range f.stages(f.colocation.rules.KeepsAllTogether()) {
		d.stages = append(d.stages, f.asMade(partsOf(teams)))
	}
	for _, shares := range f.state.Shares {
		d.claimed = append(d.claimed, domainsOf(shares)...)
	}
	return d
}

func (f *follower) uncreated() bill { return f.bill(f.countByRole(f.pods.live)) }

// place returns where the job goes in a room, or nil.
func (f *follower) place(d demand, r room) []stage {
	if len(r.quotas) > 0 && r.shortage(f.bill(nil), f.uncreated()) != nil {
		return nil
	}
	fits := d.choose(r.Snapshot)
	if fits == nil {
		return nil
	}
	stages := make([]stage, len(fits))
	for i, teams := range f.stages(f.colocation.rules.KeepsAllTogether()) {
		stages[i] = stage{parts: partsOf(teams), fit: fits[i]}
	}
	return stages
}

// explain returns why place finds nothing.
func (f *follower) explain(r room) error {
	s := r.Snapshot
	if d := f.demand(); !d.mayRepeat {
		s = d.withoutAvoided(s)
	}
	_, err := f.fitStages(s, f.colocation)
	return f.withQuota(err, r, f.uncreated)
}

// mayTry reports whether the job may start without a pin now.
func (f *follower) mayTry() bool { return f.hasClock() && f.mayRetry() && f.keepsColocationUnpinned() }

func (f *follower) keepsColocationUnpinned() bool {
	for _, template := range f.written {
		hasTerms := template.Annotations[record.Colocation] != "" || f.colocation.rules.ByController
		if !hasTerms || pinOf(&template).SoleKey != "" {
			return false
		}
	}
	return true
}

func (f *follower) plan() (p plan, _ error) {
	q, d := f.queue(), f.demand()
	r := f.roomBeside(f.snapshot, q.started)
	p.stages = f.place(d, r)
	if p.stages == nil {
		if err := f.explain(r); !errors.As(err, &p.noFit) {
			return p, err
		}
		p.tries = p.noFit.needsPods && f.mayTry()
	} else if !areSafe(p.stages) && f.mayTry() {
		p.stages, p.tries = nil, true
	}
	if p.tries {
		return f.planTry(p, q, d), nil
	}
	if p.stages == nil {
		return p, nil
	}

	var served []*snapshot.Claim
	p.stages, served = f.placeAfter(q.elders, d, r, p.stages)
	if p.stages == nil {
		return plan{ahead: served}, nil
	}
	own := f.claimFor(p.stages)
	if rivals := q.rivalsOf(own, slices.Concat(q.started, q.elders)); len(rivals) > 0 {
		return plan{ahead: rivals}, nil
	}
	// A younger job yields once it sees this one. But it may not have yet, and be about to start.
	p.ahead = q.rivalsOf(own, q.younger)
	if len(p.ahead) == 0 {
		p.ahead = f.conflictingClaims(q, d, p.stages)
	}
	return p, nil
}

// planTry has pods without a pin wait for those that are landing, and for their share of the quotas.
func (f *follower) planTry(p plan, q queue, d demand) plan {
	lacksQuotaBeside := func(claims []*snapshot.Claim) bool {
		return f.quotasBeside(f.snapshot, slices.Concat(q.started, claims)).shortage(f.bill(nil), f.uncreated()) != nil
	}
	if elders := withClaims(q.elders); lacksQuotaBeside(elders) {
		return plan{ahead: elders}
	}
	p.ahead = q.rivalsOf(claimToAll(d), slices.Concat(q.started, q.elders, q.younger))
	if all := withClaims(slices.Concat(q.elders, q.younger)); lacksQuotaBeside(all) {
		p.ahead = all
	}
	return p
}

func withClaims(queued []*snapshot.Claim) []*snapshot.Claim {
	return slices.DeleteFunc(slices.Clone(queued), func(c *snapshot.Claim) bool { return c.Stages == nil })
}

// claimToAll stands for pods without a pin, which may take any node that suits them.
func claimToAll(d demand) *snapshot.Claim {
	var parts []snapshot.Part
	for _, m := range slices.Concat(d.stages...) {
		parts = append(parts, snapshot.Part{Member: detached(m), Shares: []snapshot.Share{{}}})
	}
	return &snapshot.Claim{Stages: [][]snapshot.Part{parts}}
}

// areSafe reports whether pins are sure to make the stages land.
func areSafe(stages []stage) bool {
	return !slices.ContainsFunc(stages, func(s stage) bool { return s.fit.found.unpinned != "" || s.fit.found.solver.Contested() })
}

// placeAfter returns where the job goes once its elders have taken their room, and the elders that took any. alone is where it would go without them.
func (f *follower) placeAfter(elders []*snapshot.Claim, d demand, r room, alone []stage) (_ []stage, served []*snapshot.Claim) {
	var levels snapshot.Leveller
	for _, elder := range elders {
		left, takesAny := r.givingWayTo(elder, nameOf(f.Doc).Namespace, &levels)
		if !takesAny {
			continue
		}
		r = left
		served = append(served, elder)
		// Of a long queue only the first few need a look.
		if hasClaim := elder.Stages != nil; !hasClaim && f.place(d, r) == nil {
			return nil, served
		}
	}
	if len(served) == 0 {
		return alone, nil
	}
	return f.place(d, r), served
}

// conflictingClaims returns the claims of suspended jobs, unless the stages fit beside all of them as they are written.
func (f *follower) conflictingClaims(q queue, d demand, stages []stage) []*snapshot.Claim {
	written := withClaims(slices.Concat(q.elders, q.younger))
	if len(written) == 0 {
		return nil
	}
	shares := sharesOf(stages)
	d.claimed = nil
	for _, list := range shares {
		d.claimed = append(d.claimed, domainsOf(list)...)
	}
	beside := f.place(d, f.roomBeside(f.snapshot, slices.Concat(q.started, written)))
	if beside != nil && reflect.DeepEqual(sharesOf(beside), shares) {
		return nil
	}
	return written
}

// sharesOf returns, by role, how many pods go to each domain.
func sharesOf(stages []stage) map[string][]snapshot.Share {
	all := map[string][]snapshot.Share{}
	for _, s := range stages {
		for member, p := range s.parts {
			var shares []snapshot.Share
			for group := range p.Groups {
				domain := s.fit.Domain(member, group).Labels()
				if len(shares) == 0 || !maps.Equal(shares[len(shares)-1].Domain, domain) {
					shares = append(shares, snapshot.Share{Domain: domain})
				}
				shares[len(shares)-1].Pods += p.Size
			}
			all[p.Role] = shares
		}
	}
	return all
}

// claimFor returns the claim that the job would have.
func (f *follower) claimFor(stages []stage) *snapshot.Claim {
	unpinned := map[*part]corev1.PodTemplateSpec{}
	for _, s := range stages {
		for member, p := range s.parts {
			unpinned[p] = p.draft
			p.draft = f.steered(p, s.fit.found.solver.Select(member))
		}
	}
	claim := f.claim(standing{Shares: sharesOf(stages)})
	for p, draft := range unpinned {
		p.draft = draft
	}
	return claim
}
