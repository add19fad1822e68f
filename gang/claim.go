package gang

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
)

// Workload names one among all of a cluster.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// String returns, for example, "JobSet ml/train".
func (w Workload) String() string { return w.Kind + " " + w.Namespace + "/" + w.Name }

func nameOf(doc *object.Doc) snapshot.WorkloadName {
	return snapshot.WorkloadName{Kind: doc.Kind.Name, Namespace: cmp.Or(doc.Namespace(), corev1.NamespaceDefault), Name: doc.Name()}
}

// withClaim returns the snapshot with a claim, which may be nil, in place of the workload's earlier one.
func (s Snapshot) withClaim(claim *snapshot.Claim) Snapshot {
	if claim == nil {
		return s
	}
	replaced := map[snapshot.WorkloadName]bool{claim.Name: claim.Name.Name != ""}
	return Snapshot(s.room().WithClaims(replaced, claim).WithoutMetClaims())
}

// othersClaims returns all of the snapshot's but the workload's own.
func (v *view) othersClaims(s Snapshot) []*snapshot.Claim {
	own := nameOf(v.Doc)
	return slices.DeleteFunc(slices.Clone(s.room().Claims()), func(c *snapshot.Claim) bool { return c.Name == own && own.Name != "" })
}

// claimOf returns nil for a workload that has none.
func claimOf(obj runtime.Object) *snapshot.Claim {
	v, err := open(obj, berth.Options{})
	if err != nil || v.isMadeByAnother() || v.Field("metadata", "deletionTimestamp").Exists() {
		return nil
	}
	if !v.runsToCompletion() {
		return v.claim(standing{})
	}
	state := v.standing()
	if outcome, _ := v.Outcome(); outcome != "" || v.IsSuspended() && !v.isHeld(state) {
		return nil
	}
	if !v.IsSuspended() || !v.Kind.Batch.StartsOver {
		v.leaveOutFinished()
	}
	return v.claim(state)
}

// isMadeByAnother reports whether the workload is part of one whose claim covers it, as a JobSet's Job is.
func (v *view) isMadeByAnother() bool {
	isMaker := func(owner object.Node) bool {
		isGrouped := slices.ContainsFunc(workload.Grouped, func(kind *workload.Kind) bool { return kind.Name == owner.Field("kind").Text() })
		return isGrouped && object.Get[bool](owner.Field("controller"))
	}
	return !v.Labels().Key(record.Gang).Exists() && slices.ContainsFunc(v.Field("metadata", "ownerReferences").Items(), isMaker)
}

// claim returns that of the drafts. It is nil if they have no pin, and the workload does not wait for one.
func (v *view) claim(state standing) *snapshot.Claim {
	c := &snapshot.Claim{Name: nameOf(v.Doc), Since: v.submitted(state)}
	colocation, err := state.Colocation.build()
	isHeld := v.isHeld(state) && err == nil
	stages := v.stages(state.Colocation.AllKey != "" || state.Colocation.Whole)
	isWaiting := isHeld && state.Shares == nil && !state.IsUnpinned
	if !isWaiting {
		c.Stages = v.claimedStages(stages, state)
	}
	if isHeld {
		c.Queued = &snapshot.Queued{Rules: colocation.rules, Avoided: v.avoided(), LacksQuota: state.LacksQuota}
		for _, teams := range stages {
			c.Queued.Stages = append(c.Queued.Stages, v.unpinnedMembers(partsOf(teams)))
		}
	}
	if c.Stages == nil && c.Queued == nil {
		return nil
	}
	return c
}

// stages returns the teams that may run at the same time.
func (v *view) stages(asOne bool) [][]*team {
	if !v.runsToCompletion() {
		return [][]*team{v.active()}
	}
	return v.order().stages(asOne)
}

// detached returns a member that shares no memory with the object. It has no volumes, since a snapshot may know only its asker's.
func detached(m Member) fit.Member {
	template := m.Template.DeepCopy()
	template.Spec.Volumes = nil
	return fit.Member{Pods: m.Pods.id, Template: template, PodLevel: m.spec().PodLevel.DeepCopy()}
}

func (v *view) unpinnedMembers(parts []*part) (members []fit.Member) {
	for _, m := range v.asMade(parts) {
		member := detached(m)
		_ = Reset(member.Template) // With a pin that cannot be taken out, it asks for less than it could use.
		members = append(members, member)
	}
	return members
}

// claimedStages has the pinned parts of each stage that has any.
func (v *view) claimedStages(stages [][]*team, state standing) (claimed [][]snapshot.Part) {
	isDue, whole := func(*team) bool { return true }, v.WholeRoles()
	if v.runsToCompletion() {
		isDue = v.order().isDue
	}
	for _, teams := range stages {
		var parts []snapshot.Part
		for _, t := range teams {
			for _, p := range t.parts {
				if p.draft.Annotations[record.Pin] == "" {
					continue
				}
				part := v.claimedPart(t, p, state)
				part.IsDue = isDue(t)
				// The pods of a whole Job that have finished are not seen, and must not be waited for.
				if whole[p.Role] {
					part.Unfinished = 0
				}
				parts = append(parts, part)
			}
		}
		if len(parts) > 0 {
			claimed = append(claimed, parts)
		}
	}
	return claimed
}

func (v *view) claimedPart(t *team, p *part, state standing) snapshot.Part {
	member := detached(v.asMade([]*part{p})[0])
	claimed := snapshot.Part{Member: member, Unfinished: p.Groups * p.Size, Spare: p.spareGroups * p.Size, Shares: state.Shares[p.Role]}
	if p.Leads || p.Follows {
		claimed.Leader, claimed.Leads = fit.Label{Key: t.LeaderKey, Value: t.LeaderValue}, p.Leads
	}
	claimed.Repels, claimed.OnePerNode = repulsionOf(&member)
	if key := v.exclusiveKey(t); key != "" {
		claimed.Repels = exclusiveByController(&p.pods, key)
	}
	// A job that has started without a pin takes from the quotas, and from no node.
	if claimed.Shares == nil && !state.IsUnpinned {
		claimed.Shares = divide(member.Template, p.Groups+p.spareGroups, p.Size)
	}
	return claimed
}

// repulsionOf sorts a template's required anti-affinity into that against strangers, and whether its own pods keep off each other's nodes.
func repulsionOf(m *fit.Member) (strangers *corev1.Affinity, onePerNode bool) {
	affinity := m.Template.Spec.Affinity
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return nil, false
	}
	var terms []corev1.PodAffinityTerm
	for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		isOwnName := func(e metav1.LabelSelectorRequirement) bool {
			return e.Key == m.Pods.Key && e.Operator == metav1.LabelSelectorOpIn
		}
		selectsOwn := len(term.MatchLabelKeys) > 0 || slices.ContainsFunc(check.Expressions(term.LabelSelector), isOwnName)
		if !selectsOwn {
			terms = append(terms, term)
		} else if term.TopologyKey == corev1.LabelHostname && len(term.MismatchLabelKeys) == 0 {
			onePerNode = true
		}
	}
	return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}, onePerNode
}

// requirePreferred keeps a template to the nodes that its pin prefers, since that is where its pods will go.
func requirePreferred(template *corev1.PodTemplateSpec) {
	if preferred := preferredTerms(template); len(preferred) > 0 {
		terms := intersect(check.NodeTerms(template.Spec.Affinity), preferred)
		template.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nodeSelectorOf(terms)
	}
}

// divide keeps a pinned template to its domains, and returns how its groups are divided among those. If its node affinity lists
// a value for each, such as racks a, b and c for three Jobs, each value takes one group.
func divide(template *corev1.PodTemplateSpec, groups, size int) []snapshot.Share {
	fixed := template.Spec.NodeSelector
	unpinned := draftOf(template)
	_ = unpin(unpinned, check.Paths{}) // All terms then count as the user's.
	own := listedValues(check.NodeTerms(unpinned.Spec.Affinity))
	requirePreferred(template)
	listed := listedValues(check.NodeTerms(template.Spec.Affinity))
	for _, key := range sorted.Keys(listed) {
		isOfPin := !own[key].Equal(listed[key])
		if !isOfPin || groups == 1 || listed[key].Len() < groups {
			continue
		}
		var shares []snapshot.Share
		for _, value := range sets.List(listed[key]) {
			domain := maps.Clone(fixed)
			slab.Put(&domain, key, value)
			shares = append(shares, snapshot.Share{Domain: domain, Pods: size})
		}
		return shares
	}
	return []snapshot.Share{{Domain: maps.Clone(fixed), Pods: groups * size}}
}

// listedValues returns, by key, the values that any of the terms asks for.
func listedValues(terms []corev1.NodeSelectorTerm) map[string]sets.Set[string] {
	listed := map[string]sets.Set[string]{}
	for _, term := range terms {
		// A later requirement on a key is a pin's, and narrows the user's.
		last := map[string][]string{}
		for _, e := range term.MatchExpressions {
			if e.Operator == corev1.NodeSelectorOpIn {
				last[e.Key] = e.Values
			}
		}
		for key, values := range last {
			listed[key] = listed[key].Union(sets.New(values...))
		}
	}
	return listed
}
