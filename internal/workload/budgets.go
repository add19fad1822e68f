package workload

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
)

// DisruptionBudget is the kind of a [Budget].
var DisruptionBudget = object.Kind{APIVersion: "policy/v1", Name: "PodDisruptionBudget", GoPackage: "api/policy/v1"}

// Budget is a related PodDisruptionBudget.
type Budget struct {
	Name string
	Spec policyv1.PodDisruptionBudgetSpec
	// Labelled means that it has Berth's label.
	Labelled bool
	// selector is what can be checked beforehand of the budget's.
	selector labels.Selector
}

// Selects reports whether the budget has pods with these labels, or some of them.
func (b Budget) Selects(podLabels map[string]string) bool {
	return b.selector.Matches(labels.Set(podLabels))
}

// MayHavePodsOf reports whether the template's controller gives pods all the assigned labels that the budget asks for.
func (b Budget) MayHavePodsOf(t Template) bool {
	for key := range b.Spec.Selector.MatchLabels {
		switch {
		case !IsAssigned(key):
		case key == HashLabel && t.HasPartition(), key != HashLabel && !t.HasPartition() && !t.WorksInGroups():
			return false
		}
	}
	return true
}

// IsAssigned reports whether a controller may give pods a label, with a value that only it knows.
func IsAssigned(key string) bool {
	switch key {
	case HashLabel, appsv1.StatefulSetRevisionLabel, appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel:
		return true
	}
	return slices.ContainsFunc(Serving, func(k *Kind) bool { return k.Controller != nil && k.Controller.Adds(key) })
}

// knownPart returns a selector without the labels whose values only a controller knows, unless it has no others.
func knownPart(selector *metav1.LabelSelector) *metav1.LabelSelector {
	if selector == nil {
		return nil
	}
	isUnknown := func(key string) bool { return IsAssigned(key) && !slices.Contains(OwnerLabels(), key) }
	known := selector.DeepCopy()
	maps.DeleteFunc(known.MatchLabels, func(key, _ string) bool { return isUnknown(key) })
	known.MatchExpressions = slices.DeleteFunc(known.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool { return isUnknown(e.Key) })
	if len(known.MatchLabels)+len(known.MatchExpressions) == 0 {
		return selector
	}
	return known
}

// indexBudgets files each under its name, and a user's also under the rarest label that it asks for.
func indexBudgets(c *Catalog, x *index[Budget]) {
	docs, uses := c.open(nil, DisruptionBudget), map[string]int{}
	for _, doc := range docs {
		for key, value := range doc.Field("spec", "selector", "matchLabels").Strings() {
			uses[labelKey(key, value)]++
		}
	}
	for _, doc := range docs {
		budget := Budget{Name: doc.Name(), Labelled: doc.Labels().Key(record.BudgetOf).Exists()}
		budget.Spec = object.Get[policyv1.PodDisruptionBudgetSpec](doc.Field("spec"))
		known := knownPart(budget.Spec.Selector)
		var err error
		budget.selector, err = metav1.LabelSelectorAsSelector(known)
		if err != nil || doc.Err() != nil {
			continue // The API server takes no such budget.
		}
		x.add(doc.Namespace(), nameKey(budget.Name), budget)
		if known != nil && !budget.Labelled {
			x.add(doc.Namespace(), rarestLabel(known.MatchLabels, func(label string) int { return uses[label] }), budget)
		}
	}
}

// BudgetNamed returns the related budget of a name.
func (w *Workload) BudgetNamed(name string) (_ Budget, found bool) {
	if namesakes := w.related.budgets.get(w, indexBudgets).find(w.Namespace(), nameKey(name)); len(namesakes) > 0 {
		return namesakes[0], true
	}
	return Budget{}, false
}

// UsersBudget returns a related budget without Berth's label that selects pods with these labels, and that counts.
func (w *Workload) UsersBudget(podLabels map[string]string, counts func(Budget) bool) (_ Budget, found bool) {
	budgets := w.related.budgets.get(w, indexBudgets)
	keys := []string{""}
	for _, key := range sorted.Keys(podLabels) {
		keys = append(keys, labelKey(key, podLabels[key]))
	}
	for _, key := range keys {
		for _, budget := range budgets.find(w.Namespace(), key) {
			if budget.Selects(podLabels) && counts(budget) {
				return budget, true
			}
		}
	}
	return Budget{}, false
}
