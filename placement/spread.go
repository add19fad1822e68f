package placement

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
)

// SpreadBuilder collects an operator's spread constraints.
type SpreadBuilder struct {
	constraints []corev1.TopologySpreadConstraint
	by          SelectBy
}

// NewSpread starts with no constraints.
func NewSpread() SpreadBuilder { return SpreadBuilder{} }

// Require appends a constraint that leaves a pod Pending rather than exceed the skew.
func (b SpreadBuilder) Require(topologyKey string, maxSkew int32) SpreadBuilder {
	return b.Add(corev1.TopologySpreadConstraint{TopologyKey: topologyKey, MaxSkew: maxSkew, WhenUnsatisfiable: corev1.DoNotSchedule})
}

// Prefer appends a constraint that only guides the scheduler.
func (b SpreadBuilder) Prefer(topologyKey string, maxSkew int32) SpreadBuilder {
	return b.Add(corev1.TopologySpreadConstraint{TopologyKey: topologyKey, MaxSkew: maxSkew, WhenUnsatisfiable: corev1.ScheduleAnyway})
}

// Add appends copies of plain constraints. Each keeps its own selector, and gets the pods' on top.
func (b SpreadBuilder) Add(constraints ...corev1.TopologySpreadConstraint) SpreadBuilder {
	b.constraints = slices.Clip(b.constraints)
	for i := range constraints {
		b.constraints = append(b.constraints, *constraints[i].DeepCopy())
	}
	return b
}

// SelectBy sets the way to select pods.
func (b SpreadBuilder) SelectBy(by SelectBy) SpreadBuilder {
	b.by = by
	return b
}

// Build checks the constraints by Kubernetes' own rules.
func (b SpreadBuilder) Build() (Spread, error) {
	spread := Spread{by: b.by, selecting: b.by.selecting()}
	problems := validateConstraints(b.constraints, constraintsPath(), berth.Version{})
	if b.by != "" {
		problems = append(problems, b.by.check()...)
	}
	for i, constraint := range b.constraints {
		if at := slices.Index(constraint.MatchLabelKeys, appLabel); at >= 0 && b.by != ByStableLabels {
			problems = append(problems, keyInSelector(constraintsPath().Index(i).Child("matchLabelKeys").Index(at), appLabel))
		}
		spread.add(constraint)
	}
	return check.Built(spread, problems)
}

// Spread is an operator's checked constraints. It is immutable. The zero value has none.
type Spread struct {
	rules []rule
	// constraints is those of the rules, in a row for one quick copy.
	constraints []corev1.TopologySpreadConstraint
	size        size
	// by is empty if none was given.
	by         SelectBy
	selecting  selecting
	kubernetes berth.Version
}

func (s *Spread) add(constraint corev1.TopologySpreadConstraint) {
	r := newRule(constraint)
	r.digest = digestOf(&constraint)
	s.rules, s.constraints = append(s.rules, r), append(s.constraints, constraint)
	s.size.rules, s.size.expressions, s.size.texts = len(s.rules), s.size.expressions+len(r.expressions), s.size.texts+r.texts
	if r.hasOptions {
		s.size.options++
	}
}

// On returns the spread for a cluster, or else what that would silently drop. [Apply] does this itself, if its options have a cluster.
func (s Spread) On(cluster berth.Cluster) (Spread, error) {
	s.kubernetes = cluster.Kubernetes
	problems := check.Release("cluster.kubernetes", s.kubernetes)
	if s.by == ByStableLabels && s.kubernetes.Before(1, 27) {
		problems = append(problems, dropped(field.NewPath("selectBy"), "matchLabelKeys", s.kubernetes))
	}
	for i := range s.constraints {
		problems = append(problems, validateVersion(&s.constraints[i], constraintPath(i), s.kubernetes)...)
	}
	return check.Built(s, problems)
}

// Builder returns one that starts from the Spread.
func (s Spread) Builder() SpreadBuilder {
	return NewSpread().Add(s.constraints...).SelectBy(s.by)
}

// SelectBy returns the way that the Spread's own methods select pods.
func (s Spread) SelectBy() SelectBy { return cmp.Or(s.by, ByApp) }

// Review reports the constraints whose own selector may match none of the pods.
func (s Spread) Review(pods Pods) berth.Findings {
	var report check.Report
	for i := range s.rules {
		pods.noteUnmatched(&report, s.rules[i].all, constraintPath(i))
	}
	return report.Findings
}

// checkKey refuses a selection that the cluster would silently widen to all revisions.
func (s *Spread) checkKey(ours *selection) field.ErrorList {
	if ours.key != "" && len(s.rules) > 0 && s.kubernetes.Before(1, 27) {
		return field.ErrorList{dropped(field.NewPath("cluster", "kubernetes"), "matchLabelKeys", s.kubernetes)}
	}
	return nil
}

func constraintsPath() *field.Path { return field.NewPath("topologySpreadConstraints") }

// constraintPath puts off building the path of an operator's constraint until there is something to report.
func constraintPath(index int) func() *field.Path {
	return func() *field.Path { return constraintsPath().Index(index) }
}
