package config

import (
	"bytes"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/placement"
)

func spreadOf(selectBy, section any, cluster berth.Cluster) (placement.Spread, error) {
	var by placement.SelectBy
	var constraints []corev1.TopologySpreadConstraint
	problems := decode.Settings(selectBy, &by, field.NewPath("selectBy"))
	problems = append(problems, decode.Settings(section, &constraints, field.NewPath("topologySpreadConstraints"))...)
	if len(problems) > 0 {
		return placement.Spread{}, check.Error(problems...)
	}
	for i := range constraints {
		respell(&constraints[i])
	}
	spread, err := placement.NewSpread().SelectBy(spelling.Word(by, placement.ByApp, placement.ByStableLabels)).Add(constraints...).Build()
	if err != nil {
		return placement.Spread{}, err
	}
	return spread.On(cluster)
}

// respell writes a constraint's words as Kubernetes does.
func respell(c *corev1.TopologySpreadConstraint) {
	c.WhenUnsatisfiable = spelling.Word(c.WhenUnsatisfiable, corev1.DoNotSchedule, corev1.ScheduleAnyway)
	for _, policy := range []*corev1.NodeInclusionPolicy{c.NodeAffinityPolicy, c.NodeTaintsPolicy} {
		if policy != nil {
			*policy = spelling.Word(*policy, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
		}
	}
	terms := ptr.Deref(c.LabelSelector, metav1.LabelSelector{}).MatchExpressions
	for i := range terms {
		terms[i].Operator = spelling.Word(terms[i].Operator, metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn, metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist)
	}
}

// bound takes any value, so that the budget's own check names what is wrong with it.
type bound intstr.IntOrString

func (b *bound) UnmarshalJSON(data []byte) error {
	*b = bound(intstr.Parse(string(bytes.Trim(data, `"`))))
	return nil
}

func budgetOf(section any) (*placement.Budget, error) {
	var f struct {
		MinAvailable   *bound   `json:"minAvailable"`
		MaxUnavailable *bound   `json:"maxUnavailable"`
		SelectAlso     []string `json:"selectAlso"`
	}
	path := field.NewPath("budget")
	problems := decode.Settings(section, &f, path)
	b := placement.NewBudget().SelectAlso(f.SelectAlso...)
	switch {
	case section == nil || len(problems) > 0:
		return nil, check.Error(problems...)
	case f.MinAvailable != nil && f.MaxUnavailable != nil:
		return nil, check.Error(field.Forbidden(path.Child("maxUnavailable"), "give it or minAvailable, not both"))
	case f.MinAvailable != nil:
		b = b.MinAvailable(intstr.IntOrString(*f.MinAvailable))
	case f.MaxUnavailable != nil:
		b = b.MaxUnavailable(intstr.IntOrString(*f.MaxUnavailable))
	}
	budget, err := b.Build()
	return &budget, inSection(path, err, nil)
}
