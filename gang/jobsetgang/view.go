package jobsetgang

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

// view is a JobSet being edited.
type view struct {
	*workload.Workload
	jobs []*replicatedJob
}

// replicatedJob is one entry of spec.replicatedJobs.
type replicatedJob struct {
	workload.Template
	pods gang.Pods
	// draft is the working copy of the pod template, which save writes back.
	draft  corev1.PodTemplateSpec
	chosen bool
}

func open(jobSet runtime.Object, chosen []string) (*view, error) {
	w, err := workload.JobSet.Open(jobSet, workload.Options{})
	if w == nil {
		return nil, err
	}
	v := &view{Workload: w}
	v.choose(chosen)
	return v, v.Err()
}

func (v *view) choose(chosen []string) {
	v.jobs = nil
	unfound := sets.New(chosen...)
	for _, t := range v.Templates {
		job := &replicatedJob{Template: t, draft: t.Draft(), chosen: len(chosen) == 0 || unfound.Has(t.Role)}
		unfound.Delete(t.Role)
		builder := gang.ReplicatedJob(v.Name(), t.Role).Namespace(v.Namespace()).Replicas(t.Groups).Size(t.Size)
		if t.Job.Indexed {
			builder = builder.Completions(t.Job.Completions)
		}
		var err error
		job.pods, err = builder.Build()
		job.Record(nil, err)
		v.jobs = append(v.jobs, job)
	}
	for i, name := range chosen {
		if unfound.Has(name) {
			v.Find(name, field.NewPath("options", "ReplicatedJobs").Index(i))
		}
	}
}

// active returns the chosen replicated jobs that have pods.
func (v *view) active() []*replicatedJob {
	return slices.DeleteFunc(slices.Clone(v.jobs), func(job *replicatedJob) bool { return !job.chosen || job.total() == 0 })
}

// allChosen reports whether the call covers every pod of the JobSet.
func (v *view) allChosen() bool {
	return !slices.ContainsFunc(v.jobs, func(job *replicatedJob) bool { return !job.chosen && job.total() > 0 })
}

func (j *replicatedJob) total() int { return j.Groups * j.Size }

// exclusiveAnnotation returns the one of JobSet's annotations that governs the job.
func (v *view) exclusiveAnnotation(job *replicatedJob) object.Node {
	if own := job.Entry.Field("template", "metadata", "annotations").Key(workload.ExclusiveAnnotation); own.Exists() {
		return own
	}
	return v.Annotations().Key(workload.ExclusiveAnnotation)
}

// leaderGoesFirst reports whether JobSet holds back a Job's pods until its first is bound.
func (v *view) leaderGoesFirst(job *replicatedJob) bool {
	strategy := func(meta object.Node) bool {
		annotations := meta.Field("annotations")
		return annotations.Key(workload.ExclusiveAnnotation).Exists() && annotations.Key(workload.NodeSelectorAnnotation).Exists()
	}
	return v.exclusiveAnnotation(job).Exists() && !strategy(v.Field("metadata")) && !strategy(job.Entry.Field("template", "metadata"))
}

func (j *replicatedJob) save() { j.Save(&j.draft) }

// finish writes everything back, unless there is any problem.
func (v *view) finish() (berth.Findings, error) {
	if err := v.Err(); err != nil {
		return nil, err
	}
	for _, job := range v.jobs {
		job.save()
	}
	if v.Changed() && v.Stored() {
		v.Field("spec", "replicatedJobs").Forbid("cannot change once the JobSet exists; work on a new one, without uid and resourceVersion, or use Retry")
	}
	return v.Commit()
}
