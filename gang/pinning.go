package gang

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/pack"
	"github.com/berth/berth/internal/record"
)

// pinned records what Pin wrote, so that Reset can take it out.
type pinned struct {
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// NodeTerms is the digest of the required node affinity that it wrote, and
	// OwnNodeTerms what the template had before.
	NodeTerms    string                    `json:"nodeTerms,omitempty"`
	OwnNodeTerms []corev1.NodeSelectorTerm `json:"ownNodeTerms,omitempty"`
	PodTerms     []string                  `json:"podTerms,omitempty"`
}

// Pin writes a member's domains into its template, so that whichever node the
// scheduler gives each first pod, the rest fit, as long as no other pod takes the
// room. Where one template cannot promise that, it is an error. The template
// needs the colocation's own terms too, from [Colocation.Apply].
func (f Fit) Pin(template *corev1.PodTemplateSpec, member int) (berth.Findings, error) {
	if member < 0 || member >= len(f.answer().pods) {
		return nil, check.Error(field.Invalid(field.NewPath("member"), member, "the fit has no such member"))
	}
	draft := draftOf(template)
	if err := unpin(draft); err != nil {
		return nil, err
	}
	var report check.Report
	noteUnmodelled(&report, f.found.doubtsOf(draft, member))
	layout := f.found.solver.Layout(member)
	if why := f.found.unpinned; why != "" {
		layout = pack.Layout{}
		report.Note(CodeNotPinned, "spec", why+", so the first pod chooses", "use a gang scheduler, or be ready to retry")
	}
	if layout.Domains > 0 {
		f.checkSpread(&report, draft, member)
		note := f.restrictNodes(&draft.Spec, member)
		if layout.Domains > 1 {
			f.keepJobsApart(&report, draft, member, &note)
		}
		draft.Annotations = record.Put(draft.Annotations, record.Pin, record.Encode(note))
	}
	if layout.Contested {
		report.Forbid(field.NewPath("spec"), "these pods fit only by sharing nodes with pods of another shape, and the scheduler may fill those nodes so that one is left over; "+
			"free a node, or give the templates the same requests")
	}
	if err := report.Err(); err != nil {
		return nil, err
	}
	*template = *draft
	return report.Findings, nil
}

// NeedsSplit reports whether a member's Jobs need a template each to be sure to land whole.
func (f Fit) NeedsSplit(member int) bool {
	a := f.answer()
	layout := a.solver.Layout(member)
	return a.unpinned == "" && layout.Domains > 1 && (!layout.OnePerValue || a.colocation.kubernetes.Before(1, 31) && !a.colocation.rules.ByController)
}

// isSafe reports whether Pin will take the layout of every member.
func (f Fit) isSafe() bool {
	for member := range f.found.pods {
		if f.NeedsSplit(member) {
			return false
		}
	}
	return f.found.unpinned != "" || !f.found.solver.Contested()
}

// restrictNodes puts what all the member's nodes share in the nodeSelector, and the rest in node affinity.
func (f Fit) restrictNodes(spec *corev1.PodSpec, member int) (note pinned) {
	shared, choices := f.found.solver.Nodes(member)
	for _, l := range shared {
		if _, own := spec.NodeSelector[l.Key]; !own {
			added := labels.Set{l.Key: l.Value}
			spec.NodeSelector, note.NodeSelector = labels.Merge(spec.NodeSelector, added), labels.Merge(note.NodeSelector, added)
		}
	}
	if len(choices) > 0 {
		note.OwnNodeTerms = check.NodeTerms(spec.Affinity)
		terms := intersect(note.OwnNodeTerms, choices)
		note.NodeTerms = record.Digest(terms)
		setNodeTerms(spec, terms)
	}
	return note
}

// intersect returns the terms that a node meets if it meets one of each list.
func intersect(own, choices []corev1.NodeSelectorTerm) []corev1.NodeSelectorTerm {
	if len(own) == 0 {
		return choices
	}
	var terms []corev1.NodeSelectorTerm
	for _, theirs := range own {
		for i := 0; i < len(choices) && len(theirs.MatchExpressions)+len(theirs.MatchFields) > 0; i++ {
			term, ours := *theirs.DeepCopy(), choices[i].DeepCopy()
			term.MatchExpressions, term.MatchFields = append(term.MatchExpressions, ours.MatchExpressions...), append(term.MatchFields, ours.MatchFields...)
			terms = append(terms, term)
		}
	}
	return terms
}

// keepJobsApart makes each of several Jobs take one of the chosen domains, whole and to itself.
func (f Fit) keepJobsApart(report *check.Report, template *corev1.PodTemplateSpec, member int, note *pinned) {
	c, pods, layout := &f.found.colocation, &f.found.pods[member], f.found.solver.Layout(member)
	// A required term of the template's own would combine with ours.
	if c.rules.BestEffort && (f.NeedsSplit(member) || hasOwnTerms(template, 0)) {
		report.Note(CodeBestEffortIsWeak, "replicas",
			fmt.Sprintf("the pin holds all %d %ss, but one template cannot tell each where to go, so some may span domains", pods.id.Groups, pods.noun()), splitCure(pods))
		return
	}
	if f.NeedsSplit(member) {
		report.Forbid(field.NewPath("replicas"), fmt.Sprintf(
			"the %d %ss fit, but one template cannot tell each where to go, so the scheduler may start too many in one domain and strand them; %s", pods.id.Groups, pods.noun(), splitCure(pods)))
		return
	}
	if c.rules.ByController {
		return
	}
	key, t := layout.Key, &terms{keysExist: true}
	ours := &corev1.Affinity{PodAffinity: &corev1.PodAffinity{}, PodAntiAffinity: &corev1.PodAntiAffinity{}}
	if key != c.rules.RequiredKey() {
		ours.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution = []corev1.PodAffinityTerm{t.together(key, pods, false)}
	}
	if !layout.Rivals || c.rules.BestEffort {
		t.wantRole(pods)
		siblings := t.sameSet(key, pods, "")
		siblings.MismatchLabelKeys = []string{pods.id.Controller.GroupKey}
		ours.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution = []corev1.PodAffinityTerm{siblings}
	}
	addTerms(&template.Spec, ours, &note.PodTerms)
}

func splitCure(pods *Pods) string {
	if pods.inGroups() {
		return "free a domain for each group, or make an object of the groups in each domain"
	}
	return "split the replicated job into one for each Job, as the colocation's AllowSplit does, or free a domain for each Job"
}

// checkSpread refuses a hard spread that the pin could make impossible. One within a single domain, or over nodes, is only not modelled.
func (f Fit) checkSpread(report *check.Report, template *corev1.PodTemplateSpec, member int) {
	pods, layout := &f.found.pods[member], f.found.solver.Layout(member)
	for i, constraint := range template.Spec.TopologySpreadConstraints {
		wantsOtherDomains := ptr.Deref(constraint.MinDomains, 1) > 1 || ptr.Deref(constraint.NodeAffinityPolicy, "") == corev1.NodeInclusionPolicyIgnore
		evenByItself := layout.Domains == 1 || constraint.TopologyKey == corev1.LabelHostname || constraint.TopologyKey == layout.Key && layout.OnePerValue
		if pods.maySkew(template, &constraint) && (wantsOtherDomains || !evenByItself) {
			report.Forbid(spreadPath(i), "a pin is chosen without it, and the two together could leave pods Pending for good; make it ScheduleAnyway, or pin first and spread last")
		}
	}
}

// Reset takes out of a template what Pin and Colocation.Apply wrote, so that its
// pods can be fitted anew.
func Reset(template *corev1.PodTemplateSpec) error {
	draft := draftOf(template)
	if err := unpin(draft); err != nil {
		return err
	}
	if problems := removeColocation(draft); len(problems) > 0 {
		return check.Error(problems...)
	}
	*template = *draft
	return nil
}

func unpin(template *corev1.PodTemplateSpec) error {
	if template == nil {
		return check.Error(field.Required(field.NewPath("template"), ""))
	}
	if _, ok := template.Annotations[record.Pin]; !ok {
		return nil
	}
	spec := &template.Spec
	note, problems := record.Read[pinned](template.Annotations, record.Pin, annotationsPath())
	if terms := check.NodeTerms(spec.Affinity); note.NodeTerms != "" && len(terms) > 0 && record.Digest(terms) != note.NodeTerms {
		problems = append(problems, field.Forbidden(requiredPath("nodeAffinity"), "was edited after it was pinned, so the pin cannot be told from it; start from the unpinned template"))
	} else if note.NodeTerms != "" && len(terms) > 0 {
		setNodeTerms(spec, note.OwnNodeTerms)
	}
	if len(problems) > 0 {
		return check.Error(problems...)
	}
	for key, value := range note.NodeSelector {
		if spec.NodeSelector[key] == value {
			delete(spec.NodeSelector, key)
		}
	}
	dropTerms(spec, note.PodTerms)
	delete(template.Annotations, record.Pin)
	return nil
}

func setNodeTerms(spec *corev1.PodSpec, terms []corev1.NodeSelectorTerm) {
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	if spec.Affinity.NodeAffinity == nil {
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	nodes := spec.Affinity.NodeAffinity
	nodes.RequiredDuringSchedulingIgnoredDuringExecution = nil
	if len(terms) > 0 {
		nodes.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: terms}
	} else if len(nodes.PreferredDuringSchedulingIgnoredDuringExecution) == 0 {
		spec.Affinity.NodeAffinity = nil
	}
}
