package placement

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
)

// Budgets returns a PodDisruptionBudget for each role of a serving workload, as [Budget.For] does, named after the object and
// the role. A LeaderWorkerSet's leaders and workers share one, which counts whole groups. If the workload exists, it owns them.
//
// Kubernetes evicts no pod that is under two budgets. So pass the namespace's budgets, autoscalers and other workloads as related
// objects: pods that have a budget of the user's get none, and no budget selects another workload's pods.
func Budgets(obj runtime.Object, budget Budget, options berth.Options) ([]*policyv1.PodDisruptionBudget, berth.Findings, error) {
	v, err := open(obj, options)
	if err != nil {
		return nil, nil, err
	}
	var budgets []*policyv1.PodDisruptionBudget
	for _, t := range v.chosen {
		if t.HasNoPods() || t.WorksInGroups() && t.Follows {
			continue
		}
		if made := v.budgetOf(t, budget); made != nil {
			budgets = append(budgets, made)
		}
	}
	if err := v.Err(); err != nil {
		return nil, nil, err
	}
	return budgets, v.Findings, nil
}

// budgetOf returns nil if the template's pods are to get none.
func (v *view) budgetOf(t workload.Template, budget Budget) *policyv1.PodDisruptionBudget {
	replicas := t.Groups * t.Size
	if t.WorksInGroups() {
		replicas = t.Groups
	}
	pods, _ := v.podsOf(t) // A budget is for all revisions.
	if v.Err() != nil {
		return nil
	}
	own := knownLabels(t, pods)
	made, findings, err := budget.For(pods, v.budgetMeta(t.BudgetName()), replicas)
	if err != nil {
		v.Fail(check.Problems(err)...)
		return nil
	}
	made.Name = v.freeName(made, own)
	namesake, nameTaken := v.BudgetNamed(made.Name)
	// Format version 1 has no label on budgets.
	isAlike := func(other workload.Budget) bool { return equality.Semantic.DeepEqual(other.Spec, made.Spec) }
	madeEarlier := nameTaken && (namesake.Labelled || isAlike(namesake))
	// Beside such a one, others like it are those of the neighbours.
	isUnlabelled := madeEarlier && !namesake.Labelled
	users, found := v.usersBudget(t, own, func(other workload.Budget) bool { return !isUnlabelled || !isAlike(other) })
	if !found && nameTaken && !madeEarlier {
		users, found = namesake, true
	}
	switch {
	case found && madeEarlier:
		t.Spec.Note(CodeBudgetLeftOut, "the pods are under both the PodDisruptionBudget "+users.Name+" and the operator's earlier one, so none can be evicted",
			"delete the PodDisruptionBudget "+made.Name)
	case found && !isAlike(users):
		t.Spec.Note(CodeBudgetLeftOut, "the PodDisruptionBudget "+users.Name+" has these pods, or the name for theirs, so the operator's was not made",
			"remove that one to get the budget from the settings")
	}
	if found || t.Identity != nil && t.Group == nil && !v.excludeNeighbours(made.Spec.Selector, t, own) {
		return nil
	}
	if isUnlabelled && isAlike(namesake) {
		return nil
	}
	v.Record(findings, nil)
	return made
}

// knownLabels returns the labels that the pods are known to get, from users and controllers.
func knownLabels(t workload.Template, pods Pods) map[string]string {
	all := roleOf(t, pods).Labels
	for _, key := range [...]string{workload.ServiceLabel, workload.ConfigurationLabel, workload.RevisionLabel, workload.GenerationLabel} {
		if value, present, known := pods.label(key); present && known {
			all[key] = value
		}
	}
	return all
}

// usersBudget returns one that has the template's pods, or others of their groups.
func (v *view) usersBudget(t workload.Template, own map[string]string, counts func(workload.Budget) bool) (users workload.Budget, found bool) {
	mayHave := func(other workload.Budget) bool { return other.MayHavePodsOf(t) && counts(other) }
	users, found = v.UsersBudget(own, mayHave)
	for _, other := range v.Templates {
		if !found && t.WorksInGroups() && other.Group == t.Group && other.Follows {
			users, found = v.UsersBudget(other.PodLabels(), mayHave)
		}
	}
	return users, found
}

// freeName adds the kind to a budget's name where workloads of two kinds share that. A budget that is there keeps its name.
func (v *view) freeName(made *policyv1.PodDisruptionBudget, podLabels map[string]string) string {
	isThere := func(name string) bool {
		stored, found := v.BudgetNamed(name)
		return found && stored.Selects(podLabels) && maps.Equal(stored.Spec.Selector.MatchLabels, made.Spec.Selector.MatchLabels)
	}
	withKind := made.Name + "-" + strings.ToLower(v.Kind.Name)
	_, hasOneWithKind := v.BudgetNamed(withKind)
	if hasOneWithKind && !v.SharesBudgetName(withKind) || v.SharesBudgetName(made.Name) && !isThere(made.Name) {
		return withKind
	}
	return made.Name
}

func (v *view) budgetMeta(name string) metav1.ObjectMeta {
	owner := v.Name()
	if len(owner) > validation.LabelValueMaxLength {
		owner = record.Digest(owner)
	}
	meta := metav1.ObjectMeta{
		Name: name, Namespace: cmp.Or(v.Namespace(), v.stored.Namespace()),
		Labels: map[string]string{record.BudgetOf: owner},
	}
	if uid := v.stored.Field("metadata", "uid").Text(); uid != "" {
		meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: v.Kind.APIVersion, Kind: v.Kind.Name, Name: v.Name(), UID: types.UID(uid)}}
	}
	return meta
}

// mostNeighbours keeps a selector short.
const mostNeighbours = 16

// excludeNeighbours narrows a selector so that it matches no other workload's pods, and reports whether it could.
func (v *view) excludeNeighbours(selector *metav1.LabelSelector, t workload.Template, own map[string]string) bool {
	for i, neighbour := range v.Neighbours(selector.MatchLabels, mostNeighbours+1) {
		exclusion, found := exclusionOf(neighbour, own)
		if !found || i == mostNeighbours {
			t.Spec.Note(CodeBudgetLeftOut, "the selector also matches the pods of the "+neighbour.Kind+" "+neighbour.Name+", which a budget would count wrongly, so none was made",
				"give each workload a label of its own, and name it in budget.selectAlso")
			return false
		}
		isSame := func(e metav1.LabelSelectorRequirement) bool { return equality.Semantic.DeepEqual(e, exclusion) }
		if !slices.ContainsFunc(selector.MatchExpressions, isSame) {
			selector.MatchExpressions = append(selector.MatchExpressions, exclusion)
		}
	}
	return true
}

// exclusionOf names no value of our own labels, which the next revision may change.
func exclusionOf(neighbour *workload.Neighbour, own map[string]string) (_ metav1.LabelSelectorRequirement, found bool) {
	if hasKey(neighbour.Labels, batchv1.JobNameLabel) {
		return metav1.LabelSelectorRequirement{Key: batchv1.JobNameLabel, Operator: metav1.LabelSelectorOpDoesNotExist}, true
	}
	for _, key := range sorted.Keys(labels.Merge(own, neighbour.Labels)) {
		theirs, theyHave := neighbour.Labels[key]
		ours, weHave := own[key]
		switch {
		case !weHave:
			return metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpDoesNotExist}, true
		case !theyHave:
			return metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpExists}, true
		case ours != theirs:
			return metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpNotIn, Values: []string{theirs}}, true
		}
	}
	return metav1.LabelSelectorRequirement{}, false
}
