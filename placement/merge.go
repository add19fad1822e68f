package placement

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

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
	// constraint is the workload's own, in its own memory. An operator's is in rule until it is written.
	constraint *corev1.TopologySpreadConstraint
	rule       *rule
	// index is its place in the list that it came from.
	index int
	// operator marks the operator's constraints, and selects those that get our selector.
	operator, selects bool
}

func (e *entry) path(paths check.Paths) *field.Path {
	if e.operator {
		return constraintsPath().Index(e.index)
	}
	return paths.Spec("topologySpreadConstraints").Index(e.index)
}

// Apply merges the constraints into the template of the pods.
//
// The template's own constraints stay, and win over the operator's on the same
// key and action; one without a selector gets the pods'. An annotation records
// what was written, so that a later Apply replaces it. A constraint that someone
// has edited since counts as the template's own, but its label still follows the pods.
//
// A hard constraint of the operator's that the template's other rules could make impossible is written as a preference, with a finding.
func (s Spread) Apply(template *corev1.PodTemplateSpec, pods Pods) (berth.Findings, error) {
	if template == nil {
		return nil, check.Error(field.Required(field.NewPath("template"), ""))
	}
	if pods.name == "" {
		return nil, check.Unbuilt("pods")
	}
	return s.apply(template, check.Paths{}, &pods, func() confinement { return confinementOf(template, &pods) })
}

// apply asks for the confinement only if a constraint is hard.
func (s Spread) apply(template *corev1.PodTemplateSpec, paths check.Paths, pods *Pods, confined func() confinement) (berth.Findings, error) {
	var earlier []written
	var problems field.ErrorList
	existing := template.Spec.TopologySpreadConstraints
	if len(existing) > 0 || hasKey(template.Annotations, record.Spread) {
		earlier, problems = record.Read[[]written](template.Annotations, record.Spread, paths)
		problems = append(problems, validateConstraints(existing, paths.Spec("topologySpreadConstraints"), s.kubernetes)...)
	}
	if len(problems) > 0 {
		return nil, check.Error(problems...)
	}

	var report check.Report
	var ours selection
	var room [4]entry
	if slices.ContainsFunc(s.constraints, isHard) {
		s = s.within(confined(), &report)
	}
	pods.fill(&ours, s.selecting)
	problems = s.checkKey(&ours)
	entries := s.arrange(room[:0], &report, existing, earlier, paths)
	for i := range entries {
		e := &entries[i]
		path := func() *field.Path { return e.path(paths) }
		isKnownToAgree := e.operator && !e.rule.mayClash && ours.given == nil
		if e.selects && !isKnownToAgree {
			problems = append(problems, e.rule.clashes(&ours, path)...)
		}
		pods.noteUnmatched(&report, e.rule.all, path)
		if e.selects {
			pods.noteMixedRevisions(&report, e, ours.key, path)
		}
	}
	if len(problems) > 0 {
		return nil, check.Error(problems...)
	}
	template.Annotations = record.Put(template.Annotations, record.Spread, noteOf(entries, &ours))
	template.Spec.TopologySpreadConstraints = s.constraintsOf(entries, &ours)
	return report.Findings, nil
}

func hasKey(entries map[string]string, key string) bool {
	_, has := entries[key]
	return has
}

// noteMixedRevisions reports an app label that stays the same from one revision to the next.
func (p *Pods) noteMixedRevisions(report *check.Report, e *entry, ourKey string, path func() *field.Path) {
	tellsApart := func(key string) bool {
		return key == hashLabel || p.revision != "" && (key == workload.RevisionLabel || key == workload.RevisionLabel+"UID" || key == workload.GenerationLabel)
	}
	if p.given == nil && p.app != p.revision && !tellsApart(ourKey) && !slices.ContainsFunc(e.rule.MatchLabelKeys, tellsApart) {
		report.Note(CodeCountsOldPods, path().String(), "the selector counts old and new pods together, so an update can end skewed",
			"set selectBy: stable, which restarts the pods once")
	}
}

// arrange lists the template's own constraints and the operator's. The operator's
// take the places that they had, so that an unchanged list keeps its order.
func (s *Spread) arrange(entries []entry, report *check.Report, existing []corev1.TopologySpreadConstraint, earlier []written, paths check.Paths) []entry {
	found := make([]entry, len(existing))
	for i := range existing {
		found[i] = recognise(existing[i], i, earlier)
		found[i].rule = ptr.To(newRule(*found[i].constraint))
	}
	incoming := make([]entry, 0, 4)
	for i := range s.rules {
		c := &s.rules[i].TopologySpreadConstraint
		if own := slices.IndexFunc(found, func(e entry) bool { return !e.operator && slotOf(e.constraint) == slotOf(c) }); own >= 0 {
			report.Note(CodeConstraintOverridden, found[own].path(paths).String(),
				fmt.Sprintf("the workload's own %s constraint on %s wins over the one from the settings", c.WhenUnsatisfiable, c.TopologyKey),
				"remove it to get that one")
			continue
		}
		incoming = append(incoming, entry{nil, &s.rules[i], i, true, true})
	}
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
	e := entry{constraint: existing.DeepCopy(), index: index}
	c := e.constraint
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

// constraintsOf returns the entries with our selection added.
func (s *Spread) constraintsOf(entries []entry, ours *selection) (all []corev1.TopologySpreadConstraint) {
	operators := s.fresh(ours)
	if !slices.ContainsFunc(entries, func(e entry) bool { return !e.operator }) {
		return operators
	}
	for _, e := range entries {
		c := e.constraint
		if e.operator {
			c = &operators[e.index]
		} else if e.selects {
			c.LabelSelector = cmp.Or(c.LabelSelector, &metav1.LabelSelector{})
			c.LabelSelector.MatchLabels = merged(ours.matchLabels(), c.LabelSelector.MatchLabels)
			if e.addsKey(ours) {
				c.MatchLabelKeys = append(c.MatchLabelKeys, ours.key)
			} else if len(c.MatchLabelKeys) == 0 {
				c.MatchLabelKeys = nil
			}
		}
		all = append(all, *c)
	}
	return all
}

func (e *entry) addsKey(ours *selection) bool {
	return ours.key != "" && !slices.Contains(e.rule.MatchLabelKeys, ours.key)
}

// digestOf takes a missing selector for the empty one that our labels go into.
func digestOf(c *corev1.TopologySpreadConstraint) string {
	selecting := *c
	selecting.LabelSelector = cmp.Or(c.LabelSelector, &metav1.LabelSelector{})
	return record.Digest(&selecting)
}
