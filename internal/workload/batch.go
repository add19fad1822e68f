package workload

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
)

// Batch is what a kind has whose pods run to completion.
type Batch struct {
	// Suspend is the path, within the spec, of the switch that takes all pods away.
	Suspend []string
	// StartsOver says that pods which have finished run again after that.
	StartsOver bool
	// Succeeded is the type of the condition that says so. The other end is always Failed.
	Succeeded string
	// IsOwnJob says that the object is itself the Job that runs the pods.
	IsOwnJob bool
	// JobPerGroup says that its controller makes a Job of each group. Such a template can be split into one for each,
	// and its affinity changes only if the object is made anew.
	JobPerGroup bool
	// JobsLabel has the object's name on the Jobs that its controller makes. It is empty if there are none.
	JobsLabel string
	// PlaceOfJob returns the role of such a Job's template, and its index among that template's Jobs.
	PlaceOfJob func(job *object.Doc) (role string, index int)
	// Unfinished returns, by role, how many pods are still to run at once, as far as the status tells.
	Unfinished func(w *Workload) map[string]int
}

// MakesJobPerGroup is false of a kind whose pods serve.
func (k *Kind) MakesJobPerGroup() bool { return k.Batch != nil && k.Batch.JobPerGroup }

// Outcome is how a workload has ended. It is empty until it has.
type Outcome string

// The outcomes.
const (
	Succeeded Outcome = "Succeeded"
	Failed    Outcome = "Failed"
)

// Suspend returns the switch of a kind with a Batch.
func (w *Workload) Suspend() object.Node { return w.Field("spec").Field(w.Kind.Batch.Suspend...) }

// IsSuspended is false of a kind that cannot be.
func (w *Workload) IsSuspended() bool { return w.Kind.Batch != nil && object.Get[bool](w.Suspend()) }

// Outcome also returns the controller's own words for it.
func (w *Workload) Outcome() (_ Outcome, message string) {
	if w.Kind.Batch == nil {
		return "", ""
	}
	if condition, holds := trueCondition(w.Doc, w.Kind.Batch.Succeeded); holds {
		return Succeeded, condition.Field("message").Text()
	}
	if condition, holds := trueCondition(w.Doc, string(Failed)); holds {
		return Failed, condition.Field("message").Text()
	}
	return "", ""
}

func trueCondition(doc *object.Doc, types ...string) (object.Node, bool) {
	for _, condition := range doc.Field("status", "conditions").Items() {
		if condition.Field("status").Text() == string(corev1.ConditionTrue) && slices.Contains(types, condition.Field("type").Text()) {
			return condition, true
		}
	}
	return object.Node{}, false
}

// OwnedJob is a Job that a workload's controller has made.
type OwnedJob struct {
	*object.Doc
	Role  string
	Index int
}

// IsComplete reports whether the Job has no more pods to run.
func (j OwnedJob) IsComplete() bool {
	_, holds := trueCondition(j.Doc, string(batchv1.JobComplete), "SuccessCriteriaMet")
	return holds
}

// IsEnding reports whether the Job is failing or being deleted, which takes until its last pod has gone.
func (j OwnedJob) IsEnding() bool {
	_, fails := trueCondition(j.Doc, string(batchv1.JobFailed), string(batchv1.JobFailureTarget))
	return fails || j.Field("metadata", "deletionTimestamp").Exists()
}

// OwnedJobs returns the related Jobs that the stored object has made.
func (w *Workload) OwnedJobs() (jobs []OwnedJob) {
	if w.Kind.Batch.JobsLabel == "" {
		return nil
	}
	for _, doc := range w.Owned(Job.Kind) {
		role, index := w.Kind.Batch.PlaceOfJob(doc)
		jobs = append(jobs, OwnedJob{doc, role, index})
	}
	return jobs
}
