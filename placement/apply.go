package placement

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// written records what Apply did to one constraint.
type written struct {
	slot
	// Labels and MatchLabelKey are what it added.
	Labels        map[string]string `json:"labels,omitempty"`
	MatchLabelKey string            `json:"matchLabelKey,omitempty"`
	// Digest is that of an operator's constraint before the additions. It is
	// empty for the workload's own.
	Digest string `json:"digest,omitempty"`
}

// entry is one constraint on its way into a template.
type entry struct {
	constraint corev1.TopologySpreadConstraint
	// index is its place in the list that it came from.
	index int
	// operator marks the operator's constraints, and selects those that get our selector.
	operator, selects bool
}

// Apply merges the constraints into the template of the pods.
//
// The template's own constraints stay, and win over the operator's on the same
// key and action; one without a selector gets the pods'. An annotation records
// what was written, so that a later Apply replaces it. A constraint that someone
// has edited since counts as the template's own, but its label still follows the pods.
func (s Spread) Apply(template *corev1.PodTemplateSpec, pods Pods) (berth.Findings, error) {
	if template == nil {
		return nil, check.Error(field.Required(field.NewPath("template"), ""))
	}
	if pods.name == "" {
		return nil, check.Unbuilt("pods")
	}
	earlier, problems := record.Read[[]written](template.Annotations, record.Spread, field.NewPath("metadata", "annotations"))
	spec := field.NewPath("spec")
	existing := template.Spec.TopologySpreadConstraints
	problems = append(problems, check.Under(spec, check.Error(validateConstraints(existing, s.kubernetes)...))...)
	if len(problems) > 0 {
		return nil, check.Error(problems...)
	}

	var report check.Report
	var ours selection
	pods.fill(&ours, s.stable)
	problems = s.checkKey(&ours)
	var constraints []corev1.TopologySpreadConstraint
	var notes []written
	for _, e := range s.arrange(&report, existing, earlier) {
		path := spec.Child("topologySpreadConstraints").Index(e.index)
		var clashes field.ErrorList
		if r := newRule(e.constraint); e.selects {
			clashes = r.clashes(&ours, e.index)
		}
		if e.operator {
			path = constraintsPath().Index(e.index)
			problems = append(problems, clashes...)
		} else {
			problems = append(problems, check.Under(spec, check.Error(clashes...))...)
		}
		pods.noteUnmatched(&report, e.constraint.LabelSelector, path)
		if e.selects {
			notes = append(notes, e.addSelection(&ours))
			pods.noteMixedRevisions(&report, &e.constraint, path)
		}
		constraints = append(constraints, e.constraint)
	}
	if len(problems) > 0 {
		return nil, check.Error(problems...)
	}

	note := ""
	if len(notes) > 0 {
		note = record.Encode(notes)
	}
	template.Annotations = record.Put(template.Annotations, record.Spread, note)
	template.Spec.TopologySpreadConstraints = constraints
	return report.Findings, nil
}

// noteMixedRevisions reports an app label that stays the same from one revision to the next.
func (p *Pods) noteMixedRevisions(report *check.Report, c *corev1.TopologySpreadConstraint, path *field.Path) {
	tellsApart := func(key string) bool {
		return key == hashLabel || p.revision != "" && (key == workload.RevisionLabel || key == workload.RevisionLabel+"UID" || key == workload.GenerationLabel)
	}
	if p.given == nil && p.app != p.revision && !slices.ContainsFunc(c.MatchLabelKeys, tellsApart) {
		report.Note(CodeCountsOldPods, path.String(), "the selector counts old and new pods together, so an update can end skewed",
			"set selectBy: stable, or add "+hashLabel+" to the constraint's matchLabelKeys")
	}
}

// arrange lists the template's own constraints and the operator's. The operator's
// take the places that they had, so that an unchanged list keeps its order.
func (s Spread) arrange(report *check.Report, existing []corev1.TopologySpreadConstraint, earlier []written) []entry {
	found := make([]entry, len(existing))
	for i := range existing {
		found[i] = recognise(existing[i], i, earlier)
	}
	var incoming []entry
	for i := range s.rules {
		c := &s.rules[i].TopologySpreadConstraint
		if own := slices.IndexFunc(found, func(e entry) bool { return !e.operator && slotOf(&e.constraint) == slotOf(c) }); own >= 0 {
			report.Note(CodeConstraintOverridden, field.NewPath("spec", "topologySpreadConstraints").Index(own).String(),
				fmt.Sprintf("the workload's own %s constraint on %s wins over the operator's", c.WhenUnsatisfiable, c.TopologyKey),
				"remove it to get the operator's")
			continue
		}
		incoming = append(incoming, entry{*c.DeepCopy(), i, true, true})
	}
	var entries []entry
	for _, e := range found {
		if !e.operator {
			entries = append(entries, e)
		} else if len(incoming) > 0 {
			entries, incoming = append(entries, incoming[0]), incoming[1:]
		}
	}
	return append(entries, incoming...)
}

// recognise takes an earlier Apply's additions off a constraint, if they are intact.
func recognise(existing corev1.TopologySpreadConstraint, index int, earlier []written) entry {
	e := entry{constraint: *existing.DeepCopy(), index: index}
	c := &e.constraint
	if c.LabelSelector == nil || len(c.LabelSelector.MatchLabels)+len(c.LabelSelector.MatchExpressions) == 0 {
		// An empty selector with matchLabelKeys already selects the pod's peers.
		e.selects = c.LabelSelector == nil || len(c.MatchLabelKeys) == 0
		return e
	}
	at := slices.IndexFunc(earlier, func(w written) bool { return w.slot == slotOf(c) })
	if at < 0 {
		return e
	}
	note := earlier[at]
	for key, value := range note.Labels {
		if have, ok := c.LabelSelector.MatchLabels[key]; !ok || have != value {
			return e
		}
	}
	for key := range note.Labels {
		delete(c.LabelSelector.MatchLabels, key)
	}
	c.MatchLabelKeys = slices.DeleteFunc(c.MatchLabelKeys, func(key string) bool { return key == note.MatchLabelKey })
	e.selects, e.operator = true, note.Digest == digestOf(c)
	return e
}

func (e *entry) addSelection(ours *selection) written {
	c := &e.constraint
	if c.LabelSelector == nil {
		c.LabelSelector = &metav1.LabelSelector{}
	}
	note := written{slot: slotOf(c), Labels: ours.matchLabels()}
	if e.operator {
		note.Digest = digestOf(c)
	}
	for key := range c.LabelSelector.MatchLabels {
		delete(note.Labels, key)
	}
	c.LabelSelector.MatchLabels = labels.Merge(c.LabelSelector.MatchLabels, note.Labels)
	if ours.key != "" && !slices.Contains(c.MatchLabelKeys, ours.key) {
		c.MatchLabelKeys, note.MatchLabelKey = append(c.MatchLabelKeys, ours.key), ours.key
	}
	if len(c.MatchLabelKeys) == 0 {
		c.MatchLabelKeys = nil
	}
	return note
}

func digestOf(c *corev1.TopologySpreadConstraint) string { return record.Digest(c) }
