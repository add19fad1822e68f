package gang

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// manyPods is where affinity on every pod starts to cost the scheduler tens of seconds.
const manyPods = 1000

// inspection looks for the ways in which a template and a colocation defeat each other.
type inspection struct {
	c        *Colocation
	pods     *Pods
	template *corev1.PodTemplateSpec
	check.Report
}

func (in *inspection) run() {
	p := in.pods
	if own, ok := in.template.Labels[p.id.Key]; ok && p.id.Controller == nil && own != p.id.Value {
		in.Forbid(in.pods.paths.Label(p.id.Key), "must be the gang's label, "+p.id.Value)
	}
	in.Fail(check.Affinity(in.template.Spec.Affinity, in.pods.paths)...)
	in.Fail(fit.CheckPod(podcost.SpecOf(&in.template.Spec), in.pods.paths)...)
	if affinity := in.template.Spec.Affinity; affinity != nil && in.Err() == nil {
		lists := listsOf(affinity.DeepCopy())
		for i := range *lists[0].required {
			in.attraction(&(*lists[0].required)[i], requiredPath(in.pods.paths, lists[0].name).Index(i))
		}
		for i := range *lists[1].required {
			in.repulsion(&(*lists[1].required)[i], requiredPath(in.pods.paths, lists[1].name).Index(i))
		}
	}
	if key := kueueTopologyOf(in.template); key != "" && (in.c.rules.RequiredKey() != "" || in.c.rules.OnePerNode) {
		in.Forbid(in.pods.paths.Annotation(key), "Kueue pins pods without looking at their affinity, so required terms can strand them; use one or the other")
	}
	in.spread()
	in.exclusion()
	in.strength()
}

func requiredPath(paths check.Paths, list string) *field.Path {
	return paths.Spec("affinity", list, "requiredDuringSchedulingIgnoredDuringExecution")
}

// attraction checks a required term of the user's. The scheduler counts a placed
// pod only if it matches all required terms at once, so they are not independent.
func (in *inspection) attraction(term *corev1.PodAffinityTerm, path *field.Path) {
	switch {
	case in.c.rules.RequiredKey() == "":
	case !in.selectsOwnPods(term):
		in.Forbid(path, "a pod counts only if it matches every required term, and none can match both this and the colocation, so nothing would ever be scheduled; make it preferred, or use a nodeSelector")
	case in.c.rules.Whole && in.singlesOutJob(term):
		in.Forbid(path, "a pod counts only if it matches every required term, so this narrows the colocation to each Job, and the JobSet would silently part; make it preferred")
	case !in.c.rules.Whole && in.pods.id.Groups > 1 && !in.singlesOutJob(term):
		in.Forbid(path, "a pod counts only if it matches every required term, so the colocation narrows this to each Job, and it would silently stop holding the Jobs together; use a nodeSelector")
	}
}

// repulsion checks a required anti-affinity term of the user's.
func (in *inspection) repulsion(term *corev1.PodAffinityTerm, path *field.Path) {
	required := in.c.rules.RequiredKey()
	if required == "" || term.TopologyKey != required || !in.selectsOwnPods(term) {
		return
	}
	if len(term.MismatchLabelKeys) == 0 && in.c.gangSize(in.pods) > 1 || in.c.rules.Whole && in.pods.id.Groups > 1 && slices.ContainsFunc(term.MismatchLabelKeys, namesJob) {
		in.Forbid(path, fmt.Sprintf("it keeps the gang's own pods out of one %s, where the colocation needs them all", required))
	}
}

// spread checks the hard constraints, which count every domain that the pods' node selector allows, whatever their affinity.
func (in *inspection) spread() {
	required := in.c.rules.RequiredKey()
	for i, constraint := range in.template.Spec.TopologySpreadConstraints {
		key := constraint.TopologyKey
		countsLeaders := workload.CountsLeaders(constraint.LabelSelector)
		gathered := in.c.gangSize(in.pods)
		if countsLeaders && in.c.rules.Whole {
			gathered = in.pods.id.Groups
		} else if countsLeaders {
			gathered = 1
		}
		if !isHard(constraint) || gathered <= int(constraint.MaxSkew) || !in.matches(constraint.LabelSelector) || in.countsOneDomain(&constraint) {
			continue
		}
		why := fmt.Sprintf("it lets one %s have only %d more of these pods than another", key, constraint.MaxSkew)
		switch {
		case key == required || required == corev1.LabelHostname:
			in.Forbid(spreadPath(in.pods.paths, i), why+", so they could never gather in one "+required+"; remove it, or spread on a narrower key")
		case slices.Contains(in.c.rules.Keys, key) || required != "" && key != corev1.LabelHostname:
			in.Note(CodeSpreadFightsColocation, spreadPath(in.pods.paths, i).String(), why+", so they may be unable to gather", "remove it, or spread on a narrower key")
		}
	}
}

// countsOneDomain reports whether the user's own rules leave a constraint one domain, and so no skew.
func (in *inspection) countsOneDomain(constraint *corev1.TopologySpreadConstraint) bool {
	own := draftOf(in.template)
	_ = unpin(own, in.pods.paths) // Pin reports a bad record.
	count, limited := check.DomainsAllowed(own.Spec.NodeSelector, check.NodeTerms(own.Spec.Affinity), constraint.TopologyKey)
	countsAllNodes := ptr.Deref(constraint.NodeAffinityPolicy, "") == corev1.NodeInclusionPolicyIgnore
	return limited && count == 1 && !countsAllNodes && ptr.Deref(constraint.MinDomains, 1) == 1
}

func spreadPath(paths check.Paths, index int) *field.Path {
	return paths.Spec("topologySpreadConstraints").Index(index)
}

func isHard(c corev1.TopologySpreadConstraint) bool {
	return c.WhenUnsatisfiable == corev1.DoNotSchedule
}

// maySkew reports whether a constraint is hard, and counts enough of the pods to hold one back.
func (p *Pods) maySkew(template *corev1.PodTemplateSpec, constraint *corev1.TopologySpreadConstraint) bool {
	counted := p.id.Groups * max(p.id.Size, p.id.Together)
	if workload.CountsLeaders(constraint.LabelSelector) {
		counted = p.id.Groups
	}
	selectsThem := constraint.LabelSelector != nil && p.id.MayMeet(template.Labels, check.Expressions(constraint.LabelSelector), false)
	return isHard(*constraint) && selectsThem && counted > int(constraint.MaxSkew)
}

func (in *inspection) exclusion() {
	c := in.c
	if !c.rules.Exclusive || c.rules.BestEffort {
		return
	}
	if value, fixed := in.template.Spec.NodeSelector[c.rules.ExclusiveKey]; fixed && !c.rules.Whole && in.pods.id.Groups > 1 && (c.rules.Against == nil || in.matches(c.rules.Against)) {
		in.Forbid(in.pods.paths.Spec("nodeSelector").Key(c.rules.ExclusiveKey), fmt.Sprintf("%d exclusive Jobs cannot all be in %s", in.pods.id.Groups, value))
	}
	// Only JobSet's annotation heeds priorities.
	if in.template.Spec.PriorityClassName != "" && (!c.rules.ByController || !in.pods.inJobSet()) {
		cure := "let the groups share domains, or keep a pool of nodes for each priority"
		if in.pods.inJobSet() {
			cure = "use ExclusiveByAnnotation, which excludes equal priorities only"
		}
		in.Note(CodeBlocksPreemption, in.pods.paths.Spec("priorityClassName").String(),
			fmt.Sprintf("the scheduler does not evict across nodes, so this %s cannot take a domain from an exclusive one of lower priority", in.pods.noun()), cure)
	}
	if c.rules.Against != nil && !slices.ContainsFunc(c.rules.AgainstPods, needsLabel) {
		in.Note(CodeWideExclusion, "exclusiveAgainst.pods",
			"the selector matches pods without any label, so a DaemonSet in those namespaces leaves no domain free, and later pods are kept out too",
			"add an In or Exists requirement")
	}
}

func (in *inspection) strength() {
	c, size := in.c, in.c.gangSize(in.pods)
	const pinFirst = "choose the domain beforehand, with gang.Pin"
	_, pinned := in.template.Annotations[record.Pin]
	_, fixed := in.template.Spec.NodeSelector[c.rules.RequiredKey()]
	switch {
	case len(c.rules.Keys) == 0 || size < 2 || in.pods.id.Groups == 0 || pinned || fixed || in.template.Annotations[ackConstraint] != "":
	case c.rules.BestEffort:
		in.Note(CodeBestEffortIsWeak, in.pods.paths.Spec("affinity", "podAffinity").String(),
			"a preference competes with the scheduler's wish to spread, and above 100 nodes the peers' domain may not be looked at", pinFirst)
	default:
		in.Note(CodeFirstPodChooses, in.pods.paths.Spec("affinity", "podAffinity").String(),
			fmt.Sprintf("the first pod fixes the %s, and if the other %d do not fit there they wait", c.rules.RequiredKey(), size-1), pinFirst)
	}
	if _, allFixed := in.template.Spec.NodeSelector[c.rules.AllKey]; c.rules.AllKey != "" && !pinned && !allFixed {
		in.Note(CodeBestEffortIsWeak, in.pods.paths.Spec("affinity", "podAffinity").String(),
			fmt.Sprintf("pod affinity cannot require both, so one %s for all the %ss is only preferred", c.rules.AllKey, in.pods.noun()), pinFirst)
	}
	if total := in.pods.id.Groups * in.pods.id.Size; total >= manyPods && !c.rules.ByController {
		in.Note(CodeSlowScheduling, in.pods.paths.Spec("affinity").String(), fmt.Sprintf("terms on each of %d pods slow the scheduler several times", total),
			"use ExclusiveByAnnotation, which puts terms on one pod of each Job")
	}
}

func (in *inspection) selectsOwnPods(term *corev1.PodAffinityTerm) bool {
	namespace := in.pods.id.Namespace
	inScope := term.NamespaceSelector != nil || len(term.Namespaces) == 0 || namespace == "" || slices.Contains(term.Namespaces, namespace)
	return inScope && in.matches(term.LabelSelector)
}

// matches reports whether a selector can match the pods.
func (in *inspection) matches(selector *metav1.LabelSelector) bool {
	return selector != nil && in.pods.id.MayMeet(in.template.Labels, check.Expressions(selector), false)
}

func (in *inspection) singlesOutJob(term *corev1.PodAffinityTerm) bool {
	return slices.ContainsFunc(term.MatchLabelKeys, namesJob) || in.c.rules.Whole && check.Mentions(term.LabelSelector, workload.ReplicatedJobLabel)
}

func namesJob(key string) bool {
	isJobsName := strings.HasSuffix(key, "job-name") && key != workload.ReplicatedJobLabel
	return isJobsName || strings.HasSuffix(key, "controller-uid") || workload.NamesGroup(key)
}
