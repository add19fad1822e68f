package gang

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/pack"
	"github.com/berth/berth/internal/record"
)

// Pin writes a member's domains into its template, so that whichever node the
// scheduler gives each first pod, the rest fit, as long as no other pod takes the
// room. Where one template cannot promise that, it is an error. A level that the colocation
// only prefers is only preferred. The template needs the colocation's own terms too, from [Colocation.Apply].
func (f Fit) Pin(template *corev1.PodTemplateSpec, member int) (berth.Findings, error) {
	if member < 0 || member >= len(f.answer().pods) {
		return nil, check.Error(field.Invalid(field.NewPath("member"), member, "the fit has no such member"))
	}
	draft, pods := draftOf(template), &f.found.pods[member]
	if err := unpin(draft, pods.paths); err != nil {
		return nil, err
	}
	p := pinner{answer: f.found, member: member, pods: pods, template: draft}
	p.run()
	if err := p.Err(); err != nil {
		return nil, err
	}
	*template = *draft
	return p.Findings, nil
}

// pinner writes the pin of one template.
type pinner struct {
	*answer
	check.Report
	member    int
	pods      *Pods
	template  *corev1.PodTemplateSpec
	selection pack.Selection
	note      pinned
}

func (p *pinner) run() {
	noteUnmodelled(&p.Report, p.doubtsOf(p.template, p.member), p.pods.paths)
	if p.unpinned != "" {
		p.Note(CodeNotPinned, p.pods.paths.Spec().String(), p.unpinned+", so the first pod chooses", "use a gang scheduler")
		return
	}
	p.selection = p.solver.Select(p.member)
	if p.selection.Layout.Domains == 0 {
		return
	}
	checkSpread(&p.Report, p.template, p.pods, p.selection)
	p.note = restrictNodes(&p.template.Spec, p.selection)
	if p.selection.Layout.Domains > 1 {
		p.keepJobsApart()
	} else {
		p.preferJobsApart()
	}
	p.makeMovable()
	p.template.Annotations = record.Put(p.template.Annotations, record.Pin, record.Encode(p.note))
	if p.selection.Layout.Contested {
		p.Forbid(p.pods.paths.Spec(), "these pods fit only by sharing nodes with pods of another shape, and the scheduler may fill those nodes so that one is left over; "+
			"free a node, or give the templates the same requests")
	}
}

// makeMovable leaves nothing in a job's template that would tie it to its first domain, or says why it must.
func (p *pinner) makeMovable() {
	key := p.colocation.rules.RequiredKey()
	switch isOneGroup := p.pods.id.Groups == 1 || p.colocation.rules.Whole; {
	case p.pods.inJobSet() && p.note.NodeTerms != "":
		p.Note(CodeCannotMove, p.pods.paths.Spec("affinity", nodeAffinity).String(), "the pin names several domains or nodes, which a JobSet cannot change, so it cannot move if one is lost",
			"let package submit create it, which pins each Job by itself")
	case !p.pods.areOfAJob() || key == "" || p.colocation.rules.ByController:
	case isOneGroup:
		p.note.SoleKey = key
	case p.colocation.hasLabelKeys():
		// A move may give each Job a domain of its own, so they keep their term.
		setAttempt(p.template, "0")
	}
}

// NeedsSplit reports whether a member's Jobs need a template each to be sure to land where they were fitted.
func (f Fit) NeedsSplit(member int) bool {
	a := f.answer()
	return a.mayStrand(a.solver.Layout(member))
}

// mayStrand reports whether one template cannot tell each of its Jobs where to go.
func (a *answer) mayStrand(layout pack.Layout) bool {
	canKeepApart := a.colocation.hasLabelKeys() || a.colocation.rules.ByController
	return a.unpinned == "" && layout.Domains > 1 && (!layout.OnePerValue || !canKeepApart)
}

// isSafe reports whether Pin will take the layout of every member.
func (f Fit) isSafe() bool {
	a := f.found
	for member := range a.pods {
		if a.mayStrand(a.solver.Select(member).Layout) {
			return false
		}
	}
	return a.unpinned != "" || !a.solver.Contested()
}

// keepJobsApart makes each of several Jobs take one of the chosen domains, whole and to itself.
func (p *pinner) keepJobsApart() {
	layout, rules := p.selection.Layout, &p.colocation.rules
	if p.mayStrand(layout) {
		p.Forbid(p.pods.paths.Input(check.InputReplicas), fmt.Sprintf(
			"the %d %ss fit, but one template cannot tell each where to go, so the scheduler may start too many in one domain and strand them; %s", p.pods.id.Groups, p.pods.noun(), splitCure(p.pods)))
		return
	}
	if rules.ByController {
		return
	}
	ours := &corev1.Affinity{PodAffinity: &corev1.PodAffinity{}, PodAntiAffinity: &corev1.PodAntiAffinity{}}
	if layout.Key != rules.RequiredKey() {
		t := &terms{keysExist: true}
		ours.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution = []corev1.PodAffinityTerm{t.together(layout.Key, p.pods, false)}
	}
	if !layout.Rivals {
		ours.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution = []corev1.PodAffinityTerm{p.siblings(layout.Key)}
	}
	addTerms(&p.template.Spec, ours, &p.note.PodTerms)
}

// preferJobsApart is keepJobsApart on a level that is only preferred.
func (p *pinner) preferJobsApart() {
	switch layout := p.solver.Layout(p.member); {
	case p.mayStrand(layout):
		p.Note(CodeBestEffortIsWeak, p.pods.paths.Input(check.InputReplicas).String(),
			fmt.Sprintf("the pin has room for all %d %ss, but one template cannot tell each where to go, so some may span domains", p.pods.id.Groups, p.pods.noun()), splitCure(p.pods))
	case layout.Domains > 1:
		apart := []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: p.siblings(layout.Key)}}
		addTerms(&p.template.Spec, &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: apart}}, &p.note.PodTerms)
	}
}

// siblings selects the pods of the template's other Jobs.
func (p *pinner) siblings(topologyKey string) corev1.PodAffinityTerm {
	t := &terms{keysExist: true}
	t.wantRole(p.pods)
	term := t.sameSet(topologyKey, p.pods, "")
	term.MismatchLabelKeys = []string{p.pods.id.Controller.GroupKey}
	return term
}

func splitCure(pods *Pods) string {
	if pods.inGroups() {
		return "free a domain for each group, or make an object of the groups in each domain"
	}
	return "split the replicated job into one for each Job, as the colocation's AllowSplit does, or free a domain for each Job"
}

// checkSpread refuses a hard spread that the pin could make impossible. One within a single domain, or over nodes, is only not modelled.
func checkSpread(report *check.Report, template *corev1.PodTemplateSpec, pods *Pods, selection pack.Selection) {
	if len(selection.Shared)+len(selection.Required) == 0 {
		return
	}
	layout := selection.Layout
	for i, constraint := range template.Spec.TopologySpreadConstraints {
		wantsOtherDomains := ptr.Deref(constraint.MinDomains, 1) > 1 || ptr.Deref(constraint.NodeAffinityPolicy, "") == corev1.NodeInclusionPolicyIgnore
		evenByItself := layout.Domains == 1 || constraint.TopologyKey == corev1.LabelHostname || constraint.TopologyKey == layout.Key && layout.OnePerValue
		if pods.maySkew(template, &constraint) && (wantsOtherDomains || !evenByItself) {
			report.Forbid(spreadPath(pods.paths, i), "a pin is chosen without it, and the two together could leave pods Pending for good; make it ScheduleAnyway, or pin first and spread last")
		}
	}
}
