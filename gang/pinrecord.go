package gang

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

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
	// Preferred has the digests of the preferred node terms.
	Preferred []string `json:"preferred,omitempty"`
	// SoleKey is the level on which the nodeSelector stands in for the colocation's required term.
	SoleKey string `json:"soleKey,omitempty"`
}

// pinOf is zero for a template without a pin, or with a bad record, which unpin reports.
func pinOf(template *corev1.PodTemplateSpec) pinned {
	note := record.Peek[pinned](template.Annotations, record.Pin)
	return note
}

// restrictNodes puts what all the nodes share in the nodeSelector, and the rest in node affinity.
func restrictNodes(spec *corev1.PodSpec, selection pack.Selection) (note pinned) {
	for _, l := range selection.Shared {
		if _, own := spec.NodeSelector[l.Key]; !own {
			added := labels.Set{l.Key: l.Value}
			spec.NodeSelector, note.NodeSelector = labels.Merge(spec.NodeSelector, added), labels.Merge(note.NodeSelector, added)
		}
	}
	editNodeAffinity(spec, func(nodes *corev1.NodeAffinity) {
		if len(selection.Required) > 0 {
			note.OwnNodeTerms = check.NodeTerms(spec.Affinity)
			terms := intersect(note.OwnNodeTerms, selection.Required)
			note.NodeTerms = record.Digest(terms)
			nodes.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: terms}
		}
		var preferred []corev1.PreferredSchedulingTerm
		for _, term := range selection.Preferred {
			preferred = append(preferred, corev1.PreferredSchedulingTerm{Weight: 100, Preference: term})
		}
		addMissing(&nodes.PreferredDuringSchedulingIgnoredDuringExecution, preferred, nodeAffinity, &note.Preferred)
	})
	return note
}

const nodeAffinity = "nodeAffinity"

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

// Reset takes out of a template what Pin and Colocation.Apply wrote, so that its
// pods can be fitted anew.
func Reset(template *corev1.PodTemplateSpec) error { return reset(template, check.Paths{}) }

func reset(template *corev1.PodTemplateSpec, paths check.Paths) error {
	draft := draftOf(template)
	if err := unpin(draft, paths); err != nil {
		return err
	}
	if problems := removeColocation(draft, paths); len(problems) > 0 {
		return check.Error(problems...)
	}
	setAttempt(draft, "")
	*template = *draft
	return nil
}

// setAttempt removes the label if the value is empty.
func setAttempt(template *corev1.PodTemplateSpec, value string) {
	if template.Labels[record.Attempt] != value {
		template.Labels = record.Put(maps.Clone(template.Labels), record.Attempt, value)
	}
}

func unpin(template *corev1.PodTemplateSpec, paths check.Paths) error {
	if template == nil {
		return check.Error(field.Required(field.NewPath("template"), ""))
	}
	if _, ok := template.Annotations[record.Pin]; !ok {
		return nil
	}
	spec := &template.Spec
	note, problems := record.Read[pinned](template.Annotations, record.Pin, paths)
	terms := check.NodeTerms(spec.Affinity)
	hasOurTerms := note.NodeTerms != "" && len(terms) > 0
	if hasOurTerms && record.Digest(terms) != note.NodeTerms {
		problems = append(problems, field.Forbidden(requiredPath(paths, nodeAffinity), "was edited after it was pinned, so the pin cannot be told from it; start from the unpinned template"))
	}
	if len(problems) > 0 {
		return check.Error(problems...)
	}
	maps.DeleteFunc(spec.NodeSelector, func(key, value string) bool {
		ours, isOurs := note.NodeSelector[key]
		return isOurs && ours == value
	})
	editNodeAffinity(spec, func(nodes *corev1.NodeAffinity) {
		if hasOurTerms {
			nodes.RequiredDuringSchedulingIgnoredDuringExecution = nodeSelectorOf(note.OwnNodeTerms)
		}
		dropRecorded(&nodes.PreferredDuringSchedulingIgnoredDuringExecution, nodeAffinity, note.Preferred)
	})
	dropTerms(spec, note.PodTerms)
	delete(template.Annotations, record.Pin)
	return nil
}

func nodeSelectorOf(terms []corev1.NodeSelectorTerm) *corev1.NodeSelector {
	if len(terms) == 0 {
		return nil
	}
	return &corev1.NodeSelector{NodeSelectorTerms: terms}
}

// editNodeAffinity lets edit work on one that is there, and drops it if that leaves it empty.
func editNodeAffinity(spec *corev1.PodSpec, edit func(*corev1.NodeAffinity)) {
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	if spec.Affinity.NodeAffinity == nil {
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	nodes := spec.Affinity.NodeAffinity
	edit(nodes)
	if len(nodes.PreferredDuringSchedulingIgnoredDuringExecution) == 0 {
		nodes.PreferredDuringSchedulingIgnoredDuringExecution = nil
	}
	if nodes.RequiredDuringSchedulingIgnoredDuringExecution == nil && nodes.PreferredDuringSchedulingIgnoredDuringExecution == nil {
		spec.Affinity.NodeAffinity = nil
	}
	if *spec.Affinity == (corev1.Affinity{}) {
		spec.Affinity = nil
	}
}

// preferredTerms returns those that a pin has written into a template.
func preferredTerms(template *corev1.PodTemplateSpec) (terms []corev1.NodeSelectorTerm) {
	digests := pinOf(template).Preferred
	if len(digests) == 0 || template.Spec.Affinity == nil || template.Spec.Affinity.NodeAffinity == nil {
		return nil
	}
	for _, term := range template.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
		if slices.Contains(digests, termDigest(nodeAffinity, term)) {
			terms = append(terms, term.Preference)
		}
	}
	return terms
}
