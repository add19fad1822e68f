package placement

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
)

// BudgetBuilder describes how many pods a node drain may take at once.
type BudgetBuilder struct {
	_     [0]func()
	bound intstr.IntOrString
	// name is that of the field which the bound goes in.
	name string
	// also has the keys of further labels to select on.
	also []string
}

const (
	minAvailable   = "minAvailable"
	maxUnavailable = "maxUnavailable"
)

// NewBudget starts a budget, which needs one of the two bounds.
func NewBudget() BudgetBuilder { return BudgetBuilder{} }

// MinAvailable sets the pods that must stay, as a number or a percentage. It replaces MaxUnavailable.
func (b BudgetBuilder) MinAvailable(pods intstr.IntOrString) BudgetBuilder {
	return BudgetBuilder{bound: pods, name: minAvailable, also: b.also}
}

// MaxUnavailable sets the pods that may be missing, as a number or a percentage. It replaces MinAvailable.
func (b BudgetBuilder) MaxUnavailable(pods intstr.IntOrString) BudgetBuilder {
	return BudgetBuilder{bound: pods, name: maxUnavailable, also: b.also}
}

// SelectAlso sets further labels of the pods for the selector, for a host whose budgets have them today.
// One that differs between revisions leaves the old pods without a budget.
func (b BudgetBuilder) SelectAlso(keys ...string) BudgetBuilder {
	b.also = slices.Clone(keys)
	return b
}

// Build checks the bound.
func (b BudgetBuilder) Build() (Budget, error) {
	if b.name == "" {
		return Budget{}, check.Error(field.Required(field.NewPath(minAvailable), "give it or "+maxUnavailable))
	}
	valid := b.bound.Type == intstr.Int && b.bound.IntVal >= 0
	if b.bound.Type == intstr.String && len(validation.IsValidPercent(b.bound.StrVal)) == 0 {
		percent, err := strconv.Atoi(strings.TrimSuffix(b.bound.StrVal, "%"))
		valid = err == nil && percent <= 100
	}
	if !valid {
		return Budget{}, check.Error(field.Invalid(field.NewPath(b.name), b.bound.String(), "must be a number of pods, or a percentage from 0% to 100%"))
	}
	var problems field.ErrorList
	for i, key := range b.also {
		problems = append(problems, check.LabelKey(field.NewPath("selectAlso").Index(i), key)...)
	}
	return check.Built(Budget{b}, problems)
}

// Budget is a checked bound on disruptions. It is immutable.
type Budget struct {
	spec BudgetBuilder
}

// For returns a PodDisruptionBudget on the pods' stable labels, with a copy of
// the caller's metadata. There is a finding if it would allow no eviction when
// the service runs minReplicas pods, or one pod if that is 0.
//
// For pods in groups, minReplicas and the bound count groups. Each evicted pod may take a group
// down, so the result allows as many evictions as groups may be missing at minReplicas.
func (b Budget) For(pods Pods, meta metav1.ObjectMeta, minReplicas int) (*policyv1.PodDisruptionBudget, berth.Findings, error) {
	if b.spec.name == "" {
		return nil, nil, check.Unbuilt("budget")
	}
	if pods.name == "" {
		return nil, nil, check.Unbuilt("pods")
	}
	problems := append(check.ObjectMeta(&meta), check.Range("minReplicas", minReplicas, 0, check.MaxReplicas)...)
	selected := pods.StableLabels()
	for i, key := range b.spec.also {
		value, present, known := pods.label(key)
		selected[key] = value
		if !present || !known {
			problems = append(problems, field.Invalid(field.NewPath("budget", "selectAlso").Index(i), key, "the pods are not known to have this label, so the budget would select none"))
		}
	}
	if len(problems) > 0 {
		return nil, nil, check.Error(problems...)
	}
	budget := &policyv1.PodDisruptionBudget{
		TypeMeta:   metav1.TypeMeta{APIVersion: "policy/v1", Kind: "PodDisruptionBudget"},
		ObjectMeta: *meta.DeepCopy(),
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: selected}},
	}
	bound, replicas := b.spec.bound, max(minReplicas, 1)
	// Kubernetes rounds both kinds of percentage up. Build has checked the text.
	evictable, _ := intstr.GetScaledValueFromIntOrPercent(&bound, replicas, true)
	if b.spec.name == minAvailable {
		budget.Spec.MinAvailable, evictable = &bound, replicas-evictable
	} else {
		budget.Spec.MaxUnavailable = &bound
	}
	if pods.given != nil && pods.given.groupSize > 1 {
		bound := intstr.FromInt32(int32(max(evictable, 0)))
		budget.Spec.MinAvailable, budget.Spec.MaxUnavailable = nil, &bound
	}
	if evictable > 0 {
		return budget, nil, nil
	}
	return budget, berth.Findings{{
		Code:    CodeBudgetBlocksEviction,
		Field:   "spec." + b.spec.name,
		Message: fmt.Sprintf("%s of %d replicas allows no eviction, so draining their node hangs", bound.String(), replicas),
		Cure:    "use a maxUnavailable above zero, or run more replicas",
	}}, nil
}
