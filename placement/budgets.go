package placement

import (
	"cmp"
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
	"github.com/berth/berth/internal/tree"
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
		if t.Mode == berth.ModelMesh || t.WorksInGroups() && t.Follows {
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
	name, replicas := t.Role, t.Groups*t.Size
	if t.WorksInGroups() {
		name, replicas = t.Group.Name, t.Groups
	}
	pods, _ := v.podsOf(t) // A budget is for all revisions.
	role := roleOf(t, pods)
	if v.Err() != nil {
		return nil
	}
	made, findings, err := budget.For(role.Pods, v.budgetMeta(name), replicas)
	if err != nil {
		v.Fail(check.Problems(err)...)
		return nil
	}
	if own, found := v.UsersBudget(made.Name, role.Labels); found {
		// An earlier release did not label its budgets.
		if !equality.Semantic.DeepEqual(own.Spec, made.Spec) {
			t.Spec.Note(CodeBudgetLeftOut, "the PodDisruptionBudget "+own.Name+" has these pods, or the name for theirs, so the operator's was not made",
				"remove that one to get the operator's")
		}
		return nil
	}
	if t.Identity != nil && t.Group == nil && !v.excludeNeighbours(made.Spec.Selector, t, role.Labels) {
		return nil
	}
	v.Take(findings, nil, func(path string) string { return path })
	return made
}

func (v *view) budgetMeta(role string) metav1.ObjectMeta {
	owner := v.Name()
	if len(owner) > validation.LabelValueMaxLength {
		owner = record.Digest(owner)
	}
	meta := metav1.ObjectMeta{
		Name: strings.TrimSuffix(v.Name()+"-"+role, "-"), Namespace: cmp.Or(v.Namespace(), v.stored.Namespace()),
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
	for _, key := range tree.SortedKeys(labels.Merge(own, neighbour.Labels)) {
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
