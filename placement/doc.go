// Package placement spreads the pods of a serving workload across nodes and zones.
//
// A spread constraint needs a selector for pods that do not exist yet, and one
// that matches nothing fails silently. [Apply] gives an operator's [Spread] the labels that a workload's pods
// will really get, and writes it into the workload. [Budgets] makes PodDisruptionBudgets for the same pods, and [Roles] lists them.
//
// A host that builds its own pods describes them as [Pods], and calls [Spread.Constraints] and [Budget.For].
package placement

import "github.com/berth/berth"

// The codes of this package's findings.
const (
	// CodeSelectorMayMatchNothing: a constraint selects on a label that the pods are not known to have.
	CodeSelectorMayMatchNothing berth.Code = "selector-may-match-nothing"
	// CodeConstraintOverridden: the workload has its own constraint on an operator's key and action.
	CodeConstraintOverridden berth.Code = "constraint-overridden"
	// CodeCountsOldPods: a constraint counts the pods of all revisions, so an update can end skewed.
	CodeCountsOldPods berth.Code = "counts-old-pods"
	// CodeSpreadOnlyPreferred: the pods' other rules could make a hard constraint impossible, so it was written as a preference.
	CodeSpreadOnlyPreferred berth.Code = "spread-only-preferred"
	// CodeBudgetLeftOut: the pods have a budget of the user's, or cannot be told from another workload's, so none was made.
	CodeBudgetLeftOut berth.Code = "budget-left-out"
	// CodeBudgetBlocksEviction: a PodDisruptionBudget allows no eviction, so node drains hang.
	CodeBudgetBlocksEviction berth.Code = "budget-blocks-eviction"
	// CodeModelMeshSkipped: a ModelMesh predictor has no pods of its own and was left alone.
	CodeModelMeshSkipped berth.Code = "modelmesh-skipped"
	// CodeRevisionUncertain: the service's status lags, so the predicted revision may be wrong.
	CodeRevisionUncertain berth.Code = "revision-uncertain"
	// CodeHostNameTooLong: KServe's default domain template cannot name this component.
	CodeHostNameTooLong berth.Code = "host-name-too-long"
)
