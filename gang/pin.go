package gang

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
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
// room. Where one template cannot promise that, there is a finding. The template
// needs the colocation's own terms too, from [Colocation.Apply].
func (fit Fit) Pin(template *corev1.PodTemplateSpec, member int) (berth.Findings, error) {
	f, spots := fit.f, fit.spotsOf(member)
	if f == nil || member < 0 || member >= len(f.teams) {
		return nil, check.Error(field.Invalid(field.NewPath("member"), member, "the fit has no such member"))
	}
	draft := template.DeepCopy()
	if err := unpin(draft); err != nil {
		return nil, err
	}
	findings := notModelled(draft)
	if len(spots) > 0 {
		note := f.restrictNodes(&draft.Spec, spots)
		if len(spots) > 1 {
			findings = append(findings, fit.keepJobsApart(draft, member, &note)...)
		}
		draft.Annotations = record.Put(draft.Annotations, record.Pin, record.Encode(note))
	}
	if slices.ContainsFunc(spots, func(s spot) bool { return s.contested }) {
		findings = append(findings, berth.Finding{
			Code:    CodeSharedNodes,
			Field:   "spec",
			Message: "these pods fit only by sharing nodes with pods of another shape, and the scheduler may fill those nodes so that one is left over",
			Cure:    "free a node, or give the replicated jobs the same requests",
		})
	}
	*template = *draft
	return findings, nil
}

// NeedsSplit reports whether a member's Jobs need a template each to be sure to land whole.
func (fit Fit) NeedsSplit(member int) bool {
	spots := fit.spotsOf(member)
	if len(spots) < 2 {
		return false
	}
	f, values := fit.f, map[int32]bool{}
	for _, s := range spots {
		class := f.bins()[s.bin].class
		if s.jobs > 1 || values[class] {
			return true
		}
		values[class] = true
	}
	return f.spans() || f.colocation.kubernetes.Before(1, 31) && !f.colocation.byAnnotation
}

func (fit Fit) spotsOf(member int) []spot {
	if fit.f == nil {
		return nil
	}
	first, _ := slices.BinarySearchFunc(fit.f.spots, member, func(s spot, member int) int { return int(s.member) - member })
	end := first
	for end < len(fit.f.spots) && int(fit.f.spots[end].member) == member {
		end++
	}
	return fit.f.spots[first:end]
}

// restrictNodes puts what all spots share in the nodeSelector, and the rest in node affinity.
func (f *fitter) restrictNodes(spec *corev1.PodSpec, spots []spot) pinned {
	s := &f.snapshot
	common := place{f.level, spots[0].bin}
	for _, at := range spots {
		for s.ancestor(place{f.level, at.bin}, common.level) != common {
			common = s.ancestor(common, common.level+1)
		}
	}
	var note pinned
	for _, l := range s.path(common) {
		if _, own := spec.NodeSelector[l.key]; !own {
			spec.NodeSelector, note.NodeSelector = withLabel(spec.NodeSelector, l), withLabel(note.NodeSelector, l)
		}
	}
	var choices []corev1.NodeSelectorTerm
	for i := range spots {
		if at := &spots[i]; at.picks != nil {
			choices = f.chooseNodes(choices, at.picks)
		} else if at.parts != nil || len(spots) > 1 {
			for _, p := range f.placesOf(at) {
				choices = choose(choices, s.path(p)[len(s.path(common)):])
			}
		}
	}
	if len(choices) > 0 {
		note.OwnNodeTerms = nodeTerms(spec)
		terms := intersect(note.OwnNodeTerms, choices)
		note.NodeTerms = record.Digest(terms)
		setNodeTerms(spec, terms)
	}
	return note
}

func withLabel(labels map[string]string, l label) map[string]string {
	if labels == nil {
		labels = map[string]string{}
	}
	labels[l.key] = l.value
	return labels
}

func (f *fitter) chooseNodes(choices []corev1.NodeSelectorTerm, picks []pick) []corev1.NodeSelectorTerm {
	for _, p := range picks {
		// A field selector takes one name a term, so the label is shorter where it is the name.
		name := f.snapshot.names[p.node]
		if host, _ := f.snapshot.labels.value(p.node, corev1.LabelHostname); host == name {
			choices = choose(choices, []label{{corev1.LabelHostname, host}})
			continue
		}
		choices = append(choices, corev1.NodeSelectorTerm{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{name}}},
		})
	}
	return choices
}

// choose adds a path to the choices, joining it to the last one if only its innermost value differs.
func choose(choices []corev1.NodeSelectorTerm, path []label) []corev1.NodeSelectorTerm {
	var term corev1.NodeSelectorTerm
	for _, l := range path {
		term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: l.key, Operator: corev1.NodeSelectorOpIn, Values: []string{l.value}})
	}
	if len(choices) == 0 {
		return append(choices, term)
	}
	last, inner := choices[len(choices)-1].MatchExpressions, len(path)-1
	sameParent := func(e corev1.NodeSelectorRequirement, l label) bool { return e.Key == l.key && e.Values[0] == l.value }
	if len(last) != len(path) || last[inner].Key != path[inner].key || !slices.EqualFunc(last[:inner], path[:inner], sameParent) {
		return append(choices, term)
	}
	last[inner].Values = append(last[inner].Values, path[inner].value)
	return choices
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
func (fit Fit) keepJobsApart(template *corev1.PodTemplateSpec, member int, note *pinned) berth.Findings {
	f, pods := fit.f, &fit.f.teams[member].pods
	// A required term of the template's own would combine with ours.
	if fit.NeedsSplit(member) || f.colocation.bestEffort && hasOwnTerms(template, 0) {
		return berth.Findings{{
			Code:    CodeNeedsSplit,
			Field:   "replicas",
			Message: fmt.Sprintf("the %d Jobs fit, but one template cannot tell each where to go, so the scheduler may start too many in one domain and strand them", pods.replicas),
			Cure:    "split the replicated job into one for each Job, as jobsetgang's Options.Split does",
		}}
	}
	if f.colocation.byAnnotation {
		return nil
	}
	key, t := f.snapshot.keys[f.level], &terms{keysExist: true}
	ours := &corev1.Affinity{PodAffinity: &corev1.PodAffinity{}, PodAntiAffinity: &corev1.PodAntiAffinity{}}
	if key != f.colocation.requiredKey() {
		ours.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution = []corev1.PodAffinityTerm{t.together(key, pods, false)}
	}
	if !f.rivals || f.colocation.bestEffort {
		t.want(workload.ReplicatedJobLabel, metav1.LabelSelectorOpIn, pods.job)
		siblings := t.sameSet(key, pods, "")
		siblings.MismatchLabelKeys = []string{workload.JobKeyLabel}
		ours.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution = []corev1.PodAffinityTerm{siblings}
	}
	addTerms(&template.Spec, ours, &note.PodTerms)
	return nil
}

// Reset takes out of a template what Pin and Colocation.Apply wrote, so that its
// pods can be fitted anew.
func Reset(template *corev1.PodTemplateSpec) error {
	draft := template.DeepCopy()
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
	if terms := nodeTerms(spec); note.NodeTerms != "" && len(terms) > 0 && record.Digest(terms) != note.NodeTerms {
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

func nodeTerms(spec *corev1.PodSpec) []corev1.NodeSelectorTerm {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil || spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nil
	}
	return spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
}

func setNodeTerms(spec *corev1.PodSpec, terms []corev1.NodeSelectorTerm) {
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	if spec.Affinity.NodeAffinity == nil {
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	nodes := spec.Affinity.NodeAffinity
	if nodes.RequiredDuringSchedulingIgnoredDuringExecution = nil; len(terms) > 0 {
		nodes.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: terms}
	} else if len(nodes.PreferredDuringSchedulingIgnoredDuringExecution) == 0 {
		spec.Affinity.NodeAffinity = nil
	}
}
