package jobsetgang

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/internal/owner"
	"github.com/berth/berth/internal/hidden"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/workload"
)

// Mark writes gang markers, and their colocation, as [gang.Markers.Apply] does.
// It returns the PodGroups to create before the JobSet. Each has its name in a label, and group.Adopt makes it their owner.
//
// Replicated jobs that start at the same moment are one gang: one that spanned a
// dependency would wait for itself. Under ACK with a strict colocation each Job is
// a gang, because ACK keeps a whole gang in one domain.
func Mark(jobSet runtime.Object, markers gang.Markers, options Options) ([]*unstructured.Unstructured, berth.Findings, error) {
	v, err := open(jobSet, options.ReplicatedJobs)
	if err != nil {
		return nil, nil, err
	}
	colocation, colocated := markers.Colocation()
	wish, byKueue := hidden.Of(colocation), markers.Scheduler() == gang.Kueue
	perJob := markers.Scheduler() == gang.ACK && wish.RequiredKey() != "" && !wish.Whole
	if v.Name() == "" && !byKueue {
		v.Fail(field.Required(v.Field("metadata", "name").Path(), "the gang is named after the JobSet, so generateName cannot be used"))
		return nil, nil, v.Err()
	}
	pins := v.pins()
	if options.Split && (perJob || byKueue && colocated && !wish.Whole) {
		v.split(func(job *replicatedJob) bool { return job.chosen && (perJob || wish.BestEffort || job.slicesMix()) })
	}

	var podGroups []*unstructured.Unstructured
	gangs := v.gangs(func(job *replicatedJob) string {
		switch {
		case byKueue:
			return ""
		case perJob:
			return job.Role
		}
		return job.start()
	})
	for _, jobs := range gangs {
		name := cmp.Or(v.Name(), "gang")
		if len(gangs) > 1 || !v.allChosen() {
			name += "/" + jobs[0].Role
		}
		if podGroup := v.mark(markers, name, jobs); podGroup != nil {
			podGroups = append(podGroups, podGroup)
		}
	}
	owner.Mark(v.Doc, markers, v.allChosen(), "")
	if byKueue {
		v.checkKueue(markers)
	}
	if colocated && !byKueue {
		v.finishColocation(wish)
	} else {
		v.checkGangsAgainstAnnotation(byKueue && colocated)
	}
	v.checkPinsHold(pins)
	findings, err := v.finish()
	if err != nil {
		return nil, nil, err
	}
	return podGroups, findings, nil
}

// start is the same for replicated jobs that start together.
func (j *replicatedJob) start() string {
	return fmt.Sprint(sets.List(sets.New(j.Job.After...)), sets.List(sets.New(j.Job.AfterDone...)))
}

// gangs groups the chosen replicated jobs that have pods, by a key.
func (v *view) gangs(keyOf func(*replicatedJob) string) (gangs [][]*replicatedJob) {
	places := map[string]int{}
	for _, job := range v.active() {
		key := keyOf(job)
		if _, known := places[key]; !known {
			places[key], gangs = len(gangs), append(gangs, nil)
		}
		gangs[places[key]] = append(gangs[places[key]], job)
	}
	return gangs
}

func (v *view) mark(markers gang.Markers, name string, jobs []*replicatedJob) *unstructured.Unstructured {
	podGroup, findings, err := markers.Apply(name, membersOf(jobs)...)
	v.record(jobs, findings, err)
	if podGroup != nil {
		owner.Finish(podGroup, markers, map[string]string{workload.JobSetNameLabel: v.Name()}, len(jobs[0].Job.After) > 0, jobs[0].Entry.Field("template", "metadata"), v.Field("metadata"))
	}
	for _, job := range jobs {
		owner.RefuseNativeGang(job.Template, markers)
		if job.Job.Completions > job.Size && markers.Scheduler() != gang.Kueue {
			v.Note(gang.CodeMarkerCaveat, job.Locate("size"), "the Job has more completions than run at once, and its last pods may be too few to make a gang", "make parallelism and completions equal")
		}
	}
	return podGroup
}

func membersOf(jobs []*replicatedJob) []gang.Member {
	members := make([]gang.Member, len(jobs))
	for i, job := range jobs {
		members[i] = gang.Member{Pods: job.pods, Template: &job.draft}
	}
	return members
}

// record notes what package gang has said of the jobs as members, whose paths may start with members[i].
func (v *view) record(jobs []*replicatedJob, findings berth.Findings, err error) {
	v.Take(findings, err, func(path string) string {
		var index int
		if _, err := fmt.Sscanf(path, "members[%d]", &index); err == nil {
			_, path, _ = strings.Cut(path, ".")
		}
		return jobs[index].Locate(path)
	})
}

// slicesMix reports whether Kueue cannot tell which Job a pod is of, and so deals pods to slices in any order.
func (j *replicatedJob) slicesMix() bool { return !j.Job.Indexed && j.Groups > 1 && j.Size > 1 }

func (v *view) checkKueue(markers gang.Markers) {
	_, colocated := markers.Colocation()
	sets := make([]kueue.PodSet, len(v.jobs))
	for i, job := range v.jobs {
		sets[i] = kueue.PodSet{Annotations: job.draft.Annotations, Count: job.total()}
		const mixed = "without a completion index Kueue deals pods to domains whatever their Job"
		switch mode := job.Entry.Field("template", "spec", "completionMode"); {
		case sets[i].First(kueue.Slice) == "":
		case job.slicesMix() && colocated && job.chosen:
			mode.Reject(mixed + "; make it Indexed, or split the replicated job")
		case job.slicesMix():
			mode.Note(gang.CodeMarkerCaveat, mixed, "make it Indexed")
		case job.Job.Completions > job.Size && job.Groups > 1:
			v.Note(gang.CodeMarkerCaveat, job.Locate("size"), "the Job has more completions than run at once, and Kueue may put its later pods into another Job's domain", "make parallelism and completions equal")
		}
	}
	owner.CheckKueue(markers, v.Templates, sets)
}

// checkGangsAgainstAnnotation refuses a scheduler that cannot work beside JobSet's own exclusive placement.
func (v *view) checkGangsAgainstAnnotation(kueueTopology bool) {
	for _, job := range v.active() {
		_, native := job.NativeGang()
		switch annotation := v.exclusiveAnnotation(job); {
		case !v.leaderGoesFirst(job):
		case kueueTopology:
			annotation.Forbid("Kueue pins pods without looking at the affinity that this adds, so they can be stranded; use one or the other")
		case (native || workload.InGang(&job.draft)) && job.Size > 1:
			annotation.Forbid("it deadlocks with a gang scheduler: no other pod is created until a Job's first is bound, which waits for the others; use an Exclusive colocation instead")
		}
	}
}
