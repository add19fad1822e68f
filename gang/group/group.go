// Package group applies colocation, a chosen domain and gang markers to a workload of any known kind whose pods work in
// groups: a JobSet, a Job, a LeaderWorkerSet, the multi-node roles of an LLMInferenceService, or an InferenceService with a workerSpec.
//
// Objects are typed, of any release, or unstructured. Another kind is refused by name.
package group

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/jobsetgang"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
)

// ErrNoGroups is the answer for a KServe service all of whose pods work alone.
var ErrNoGroups = check.Error(field.Required(field.NewPath("spec"), "it has no workers, so there is no group to keep together"))

// Options narrows what a call changes, and has what cannot be read from the object. The zero value covers all of it.
type Options struct {
	// Roles names a JobSet's replicated jobs, or an LLMInferenceService's main or prefill. Empty means all.
	Roles []string
	// Split is as in package jobsetgang. Only a JobSet can be split.
	Split bool
	// Live, Related and DefaultMode are as in package place.
	Live        runtime.Object
	Related     []runtime.Object
	DefaultMode berth.Mode
}

func (o Options) jobSet() jobsetgang.Options {
	return jobsetgang.Options{ReplicatedJobs: o.Roles, Split: o.Split}
}

// isJobSet picks out the kind whose stages and splits have a package of their own.
func isJobSet(obj runtime.Object) bool {
	kind, _ := kindOf(obj)
	return kind == workload.JobSet
}

// Apply keeps each group in one domain, as [gang.Colocation.Apply] does. A pinned object takes only the colocation that it was pinned with.
func Apply(obj runtime.Object, colocation gang.Colocation, options Options) (berth.Findings, error) {
	if isJobSet(obj) {
		return jobsetgang.Apply(obj, colocation, options.jobSet())
	}
	v, err := open(obj, options)
	if err != nil {
		return nil, err
	}
	pins := v.reliance()
	for _, t := range v.teams {
		v.colocate(t, v.inForce(t, colocation))
	}
	v.checkPinsHold(pins)
	return v.finish()
}
