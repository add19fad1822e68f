package gang

import (
	"maps"
	"slices"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
)

// Jobs take turns without a lock. Each works out where the older ones that wait would go, and takes what they leave.
// So all come to the same division, and one that has not yet seen an older one yields when it does.

// demand is what a job asks for, without any pin.
type demand struct {
	colocation Colocation
	stages     [][]Member
	// claimed are the domains that it has now, and avoided those in which it has failed.
	claimed, avoided []map[string]string
	// mayRepeat lets it go back to one of those, if no other holds it.
	mayRepeat bool
}

func demandOf(c *snapshot.Claim) demand {
	d := demand{colocation: Colocation{rules: c.Queued.Rules}, avoided: c.Queued.Avoided}
	for _, stage := range c.Queued.Stages {
		var members []Member
		for _, m := range stage {
			members = append(members, Member{Pods: Pods{id: m.Pods}, Template: m.Template, podLevel: m.PodLevel})
		}
		d.stages = append(d.stages, members)
	}
	for _, part := range slices.Concat(c.Stages...) {
		d.claimed = append(d.claimed, domainsOf(part.Shares)...)
	}
	return d
}

func domainsOf(shares []snapshot.Share) (domains []map[string]string) {
	for _, share := range shares {
		domains = append(domains, share.Domain)
	}
	return domains
}

// choose returns a fit for each stage, or nil. The job stays where it has a claim for as long as that holds it.
func (d demand) choose(s Snapshot) []Fit {
	if len(d.claimed) > 0 {
		if fits := d.fitIn(s.within(d.claimed)); fits != nil {
			return fits
		}
	}
	fits := d.fitIn(d.withoutAvoided(s))
	if fits == nil && d.mayRepeat && len(d.avoided) > 0 {
		return d.fitIn(s)
	}
	return fits
}

func (d demand) withoutAvoided(s Snapshot) Snapshot {
	for _, domain := range d.avoided {
		s = s.Avoiding(NewDomain(domain))
	}
	return s
}

// fitIn spends nothing on why there is no fit.
func (d demand) fitIn(s Snapshot) []Fit {
	fits := make([]Fit, len(d.stages))
	for i, members := range d.stages {
		fits[i].found = new(answer)
		if found, _ := fits[i].found.solve(s, d.colocation, members); !found {
			return nil
		}
	}
	return fits
}

// queue is the other jobs, as one job sees them.
type queue struct {
	// started are not suspended. elders and younger are, from the oldest on.
	started, elders, younger []*snapshot.Claim
	overtaken                map[snapshot.WorkloadName]bool
	nodes                    *snapshot.Snapshot
	landings                 *snapshot.Landings
}

func (f *follower) queue() queue {
	q := queue{overtaken: map[snapshot.WorkloadName]bool{}, nodes: f.snapshot.room(), landings: f.snapshot.room().Landings()}
	own := &snapshot.Claim{Name: nameOf(f.Doc), Since: f.submitted(f.state)}
	for _, name := range f.submission.Overtakes {
		q.overtaken[snapshot.WorkloadName(name)] = true
	}
	for _, c := range f.othersClaims(f.snapshot) {
		switch {
		case c.Queued == nil:
			q.started = append(q.started, c)
		case q.overtaken[c.Name]:
		case snapshot.CompareClaims(c, own) <= 0:
			q.elders = append(q.elders, c)
		default:
			q.younger = append(q.younger, c)
		}
	}
	return q
}

// givingWayTo returns the room that is left once an older job has taken its own, and whether it can.
func (r room) givingWayTo(elder *snapshot.Claim, namespace string, levels *snapshot.Leveller) (_ room, takesAny bool) {
	d, b := demandOf(elder), billOf(elder.Queued.Stages)
	if elder.Name.Namespace == namespace {
		if r.shortage(b, b) != nil {
			return r, false
		}
	} else if elder.Queued.LacksQuota {
		return r, false
	}
	theirs := Snapshot(levels.WithKeys(*r.room(), d.colocation.TopologyKeys()))
	fits := d.choose(theirs)
	if fits == nil {
		return r, false
	}
	left, err := theirs.Charge(fits...)
	if err != nil {
		return r, false
	}
	r.Snapshot = Snapshot(levels.WithKeys(*left.room(), r.room().Keys()))
	if elder.Name.Namespace == namespace {
		r.owed = append(slices.Clip(r.owed), b)
	}
	return r, true
}

// rivalsOf returns the claims whose pods are about to land where a job's are, and could take the very nodes that those need.
//
// The scheduler, and not the claim, chooses the nodes. Four small pods may spread over the two nodes of a rack, and leave neither to a large one.
// Pods that are alike cannot do that to each other.
func (q queue) rivalsOf(own *snapshot.Claim, others []*snapshot.Claim) (rivals []*snapshot.Claim) {
	for _, c := range others {
		isRival := slices.ContainsFunc(slices.Concat(c.Stages...), func(theirs snapshot.Part) bool {
			isLanding := theirs.IsDue && q.landings.Awaited(c, &theirs) > 0
			return isLanding && slices.ContainsFunc(slices.Concat(own.Stages...), func(ours snapshot.Part) bool { return q.mayCrowd(&ours, &theirs) })
		})
		if isRival && !q.overtaken[c.Name] {
			rivals = append(rivals, c)
		}
	}
	return rivals
}

func (q queue) mayCrowd(a, b *snapshot.Part) bool {
	for _, ours := range a.Shares {
		for _, theirs := range b.Shares {
			areInterchangeable := maps.Equal(ours.Domain, theirs.Domain) && areAlike(a, b)
			if !areInterchangeable && q.nodes.HasNodeIn(ours.Domain, a.Template.Spec.NodeSelector, theirs.Domain, b.Template.Spec.NodeSelector) {
				return true
			}
		}
	}
	return false
}

// areAlike reports whether two templates' pods ask for the same, of the same nodes.
func areAlike(a, b *snapshot.Part) bool {
	digest := func(p *snapshot.Part) string {
		requests, spec := fit.AppendRequests(nil, p.Spec()), &p.Template.Spec
		podcost.Sort(requests)
		return record.Digest([]any{requests, spec.NodeSelector, spec.Tolerations, nodeAffinityOf(spec), spec.RuntimeClassName})
	}
	return !a.OnePerNode && !b.OnePerNode && digest(a) == digest(b)
}

func namesOf(claims []*snapshot.Claim) (names []Workload) {
	for _, c := range claims {
		names = append(names, Workload(c.Name))
	}
	return names
}
