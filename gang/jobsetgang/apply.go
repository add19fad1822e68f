// Package jobsetgang applies colocation, a chosen domain and gang markers to a JobSet.
//
// A JobSet is a *v1alpha2.JobSet of any release, or an *unstructured.Unstructured.
// Its templates cannot change once it exists, so all of this comes before creating it.
package jobsetgang

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/hidden"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// Options narrows what a call changes. The zero value covers the whole JobSet.
type Options struct {
	// ReplicatedJobs names the replicated jobs to work on. Empty means all.
	ReplicatedJobs []string
	// Split lets Pin and Mark turn a replicated job of several replicas into as
	// many replicated jobs of one, where one template cannot do what is asked. That
	// changes the pods' names and sets their job-index to 0.
	Split bool
}

// Apply adds the colocation to the pod templates, as [gang.Colocation.Apply] does.
// A pinned JobSet takes only the colocation that it was pinned with.
func Apply(jobSet runtime.Object, colocation gang.Colocation, options Options) (berth.Findings, error) {
	v, err := open(jobSet, options.ReplicatedJobs)
	if err != nil {
		return nil, err
	}
	pins := v.pins()
	v.colocate(colocation)
	v.checkPinsHold(pins)
	return v.finish()
}

// reliance is the colocation that a pinned replicated job's domains were chosen for.
type reliance struct {
	job, colocation string
	path            *field.Path
}

func (v *view) pins() []reliance {
	var pins []reliance
	for _, job := range v.active() {
		if notes := job.draft.Annotations; notes[record.Pin] != "" {
			path := job.Annotation(record.Pin).Path()
			pins = append(pins, reliance{job.Role, notes[record.Colocation] + v.exclusiveAnnotation(job).Text(), path})
		}
	}
	return pins
}

// checkPinsHold refuses an edit that took away what the earlier pins rely on.
func (v *view) checkPinsHold(earlier []reliance) {
	if v.Err() != nil {
		return
	}
	now := map[string]string{}
	for _, pin := range v.pins() {
		now[pin.job] = pin.colocation
	}
	for _, pin := range earlier {
		switch colocation, pinned := now[pin.job]; {
		case !pinned:
			v.Forbid(pin.path, "splitting "+pin.job+" would drop its pin; split first, and then Pin")
		case pin.colocation != "" && colocation != pin.colocation:
			v.Forbid(pin.path, pin.job+" was pinned for another colocation, and its domains may not suit this one; Pin again with this colocation, or start from the unpinned JobSet")
		}
	}
}

func (v *view) colocate(colocation gang.Colocation) {
	for _, job := range v.jobs {
		if job.chosen {
			findings, err := colocation.Apply(&job.draft, job.pods)
			job.Record(findings, err)
		}
	}
	v.finishColocation(hidden.Of(colocation))
}

// finishColocation does the part of colocating that needs the whole JobSet.
func (v *view) finishColocation(wish fit.Rules) {
	for _, job := range v.active() {
		v.annotate(job, wish)
		v.checkAnnotation(job, wish)
		if wish.Whole && len(job.Job.AfterDone) > 0 && job.draft.Annotations[record.Pin] == "" {
			v.Note(gang.CodeStagesMayPart, job.Locate("dependsOn"), "finished pods anchor nothing, so this stage may land in another domain than "+job.Job.AfterDone[0], "choose the domain beforehand, with Pin")
		}
	}
	v.checkTogether(wish)
	v.checkGangsAgainstAnnotation(false)
}

// annotate writes JobSet's own annotation, or removes the one that an earlier Apply wrote.
func (v *view) annotate(job *replicatedJob, wish fit.Rules) {
	annotations := job.Entry.Field("template", "metadata", "annotations")
	own, note := annotations.Key(workload.ExclusiveAnnotation), annotations.Key(record.Colocation)
	earlier := record.At[string](annotations.Key(record.Colocation))
	ours, key := earlier != "" && earlier == own.Text(), wish.RequiredKey()
	governing := v.exclusiveAnnotation(job)
	switch {
	case !wish.ByController:
		if ours {
			own.Delete()
		}
		note.Delete()
	case governing.Text() == key:
	case governing.Exists() && !ours:
		governing.Reject("is already exclusive on another key than " + key)
	default:
		own.Set(key)
		note.Set(record.Encode(key))
	}
}

// checkAnnotation refuses what cannot run beside JobSet's own exclusive placement.
func (v *view) checkAnnotation(job *replicatedJob, wish fit.Rules) {
	if !v.leaderGoesFirst(job) {
		return
	}
	annotation := v.exclusiveAnnotation(job)
	if !job.Job.Indexed {
		annotation.Forbid("it admits no pod of the NonIndexed " + job.Role + ", which has no first pod to follow")
	}
	if annotation.Text() == corev1.LabelHostname && wish.OnePerNode && job.Size > 1 {
		annotation.Forbid(fmt.Sprintf("it keeps the %d pods of each Job of %s on one node, so they cannot each have their own", job.Size, job.Role))
	}
	if wish.Whole && wish.RequiredKey() != "" && v.countJobs() > 1 {
		annotation.Forbid("it narrows every required term to one Job, so it cannot be combined with keeping the whole JobSet together; use a nodeSelector")
	}
}

func (v *view) countJobs() int {
	jobs := 0
	for _, job := range v.active() {
		jobs += job.Groups
	}
	return jobs
}

// checkTogether finds the conflicts that no single template shows.
func (v *view) checkTogether(wish fit.Rules) {
	key := wish.RequiredKey()
	fixedBy := map[string]*replicatedJob{}
	total := 0
	for _, job := range v.jobs {
		path := job.Spec.Field("nodeSelector").Key(key).Path
		value, fixed := job.draft.Spec.NodeSelector[key]
		switch {
		case job.total() == 0:
			continue
		case !job.chosen && wish.Whole:
			v.Forbid(field.NewPath("options", "ReplicatedJobs"), "the whole JobSet includes "+job.Role+", whose pods would draw the others anywhere")
		case !job.chosen || !fixed:
		case wish.Whole && len(fixedBy) > 0 && fixedBy[value] == nil:
			v.Fail(field.Invalid(path(), value, "another replicated job is fixed to another domain, so the JobSet cannot be in one"))
		case !wish.Whole && wish.SoleKey() == key && fixedBy[value] != nil && len(job.Job.AfterDone) == 0:
			v.Fail(field.Invalid(path(), value, "the exclusive "+fixedBy[value].Role+" is fixed to the same domain"))
		default:
			fixedBy[value] = job
		}
		total += job.total()
	}
	if wish.Whole && wish.OnePerNode && key == corev1.LabelHostname && total > 1 {
		v.Forbid(field.NewPath("onePodPerNode"), fmt.Sprintf("%d pods cannot all be on one node, and each on its own", total))
	}
}
