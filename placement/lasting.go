package placement

import (
	"slices"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// lastingSelection chooses how to select the pods of a Knative or KServe template, where the Spread does not say.
// A selector stays in the object, so it must still be true after an edit by any other tool.
func (v *view) lastingSelection(j job) selecting {
	lacksMatchLabelKeys := j.spread.kubernetes.Before(1, 27) || v.options.Cluster.Knative.Version.Before(1, 8)
	if lacksMatchLabelKeys || j.keepsAppSelector() {
		return onApp
	}
	pods, _ := j.pods(1, j.paths) // The job reports what is wrong with them.
	switch {
	case pods.appNamesRevision() || j.hasCanaries():
		return onStableLabels
	case j.hasNoRevisions && !j.Surges():
		return onApp // Each new pod must take the place of an old one.
	}
	return onAppAndRevision
}

// keepsAppSelector reports whether the stored template selects on app alone, and another selector would be the only cause of new pods.
func (j job) keepsAppSelector() bool {
	selectsOnApp := func(w written) bool { return w.Labels[appLabel] != "" && w.MatchLabelKey == "" }
	if !slices.ContainsFunc(record.At[[]written](j.stored.Annotation(j.RecordKey(record.Spread))), selectsOnApp) {
		return false
	}
	trial := j
	trial.Template, trial.spread.selecting = j.In(j.Doc().Fork()), onApp
	if keepsRevision := trial.run(); trial.Doc().Err() != nil || keepsRevision {
		return keepsRevision
	}
	if !trial.RestartsPodsOf(j.stored) {
		return true
	}
	// Without Knative no revision tells, and the webhook's defaults are no change.
	likeness, _ := trial.Compare(j.stored)
	return j.hasNoRevisions && likeness == workload.Same
}

// hasCanaries reports whether other Deployments, each with an app label of its own, inherit the template's constraints.
func (j job) hasCanaries() bool {
	return j.Component() == berth.Predictor && len(j.Doc().Field("spec", "canary").Items()) > 0
}

// countAllRevisions is for a Deployment on a cluster that would drop matchLabelKeys.
func (j *job) countAllRevisions() {
	anyRevision := j.Template
	anyRevision.RevisionKey = ""
	j.pods = labelledPods(anyRevision)
	if len(j.spread.rules) > 0 {
		j.Spec.Field("topologySpreadConstraints").Note(CodeCountsOldPods,
			"before 1.27 Kubernetes counts old and new pods together, so an update can end skewed", "upgrade the cluster")
	}
}
