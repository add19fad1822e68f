package gang

import (
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/pack"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// This file changes the pin of a job that exists. While it is suspended, a JobSet lets only the nodeSelector and the metadata of
// a template change. Its Jobs also let their node affinity change. So the template gets what all its Jobs share, and each Job the rest.

// steered returns a template as it is written, with another pin.
func (f *follower) steered(p *part, selection pack.Selection) corev1.PodTemplateSpec {
	written := f.written[p]
	draft, was := draftOf(&written), pinOf(&written)
	_ = unpin(draft, check.Paths{}) // setAside has reported any problem.
	note := restrictNodes(&draft.Spec, selection)
	if p.Job.InJobs {
		was.NodeSelector = note.NodeSelector
		note, draft.Spec.Affinity = was, written.Spec.Affinity
	}
	note.SoleKey = was.SoleKey
	draft.Annotations = record.Put(draft.Annotations, record.Pin, record.Encode(note))
	if draft.Labels[record.Attempt] != "" {
		setAttempt(draft, strconv.Itoa(f.state.Attempt))
	}
	return *draft
}

func (f *follower) saveSteered(p *part, selection pack.Selection) {
	draft := f.steered(p, selection)
	p.Save(&draft)
}

// steerJobs returns the writes that pin each of the controller's Jobs, and whether all that need one exist.
func (f *follower) steerJobs(p plan) (writes []berth.Write, areAllThere bool) {
	areAllThere = true
	steer := func(part *part, selectGroup func(group int) pack.Selection) {
		template, jobs := part.Draft(), f.unfinishedJobs(part.Role)
		for group := 0; group < part.Groups && part.Job.InJobs; group++ {
			wanted := draftOf(&part.draft).Spec
			restrictNodes(&wanted, selectGroup(group))
			if group < len(jobs) {
				writes = append(writes, f.steerJob(jobs[group], &template.Spec, &wanted)...)
			} else if !isMadeLater(part) && !selectsAlike(&template.Spec, &wanted) {
				areAllThere = false
			}
		}
	}
	for _, s := range p.stages {
		for member, part := range s.parts {
			steer(part, func(group int) pack.Selection { return s.fit.found.solver.SelectGroup(member, group) })
		}
	}
	for _, part := range partsOf(f.active()) {
		if p.tries {
			steer(part, func(int) pack.Selection { return pack.Selection{} })
		}
	}
	return writes, areAllThere
}

// isMadeLater reports whether a suspended JobSet may have no Jobs of a template yet.
func isMadeLater(p *part) bool { return p.pods.inJobSet() && p.Entry.Field("dependsOn").Exists() }

// needsMissingJobs reports whether a move would have to write to Jobs, and none was given. A Job keeps a key that leaves its template.
func (f *follower) needsMissingJobs(stages []stage) bool {
	for _, s := range stages {
		for member, p := range s.parts {
			template, wanted := f.steered(p, s.fit.found.solver.Select(member)).Spec, draftOf(&p.draft).Spec
			restrictNodes(&wanted, s.fit.found.solver.SelectGroup(member, 0))
			template.NodeSelector = labels.Merge(f.written[p].Spec.NodeSelector, template.NodeSelector)
			if p.Job.InJobs && len(f.jobs) == 0 && !selectsAlike(&template, &wanted) {
				return true
			}
		}
	}
	return false
}

func (f *follower) unfinishedJobs(role string) []workload.OwnedJob {
	jobs := slices.DeleteFunc(slices.Clone(f.jobs), func(job workload.OwnedJob) bool { return job.Role != role || job.IsComplete() })
	slices.SortFunc(jobs, func(a, b workload.OwnedJob) int { return a.Index - b.Index })
	return jobs
}

// steerJob returns nothing if the Job will have what is wanted once its controller has merged the template's nodeSelector into it.
func (f *follower) steerJob(job workload.OwnedJob, template, wanted *corev1.PodSpec) []berth.Write {
	at := job.Field("spec", "template")
	own := object.PodSpec(at.Field("spec"))
	earlier := record.At[pinned](at.Field("metadata", "annotations").Key(record.Pin)).NodeSelector
	// What a webhook has added stays.
	kept := maps.Clone(own.NodeSelector)
	maps.DeleteFunc(kept, func(key, _ string) bool {
		_, wasPinned := earlier[key]
		return wasPinned || slices.Contains(f.snapshot.room().Keys(), key)
	})
	wanted.NodeSelector = labels.Merge(kept, wanted.NodeSelector)
	own.NodeSelector = labels.Merge(own.NodeSelector, template.NodeSelector)
	if selectsAlike(&own, wanted) {
		return nil
	}
	if writes := forgetStart(job.Doc); len(writes) > 0 {
		return writes
	}
	return job.Patch(func(draft *object.Doc) {
		spec := at.In(draft).Field("spec")
		spec.Field("nodeSelector").SetStrings(wanted.NodeSelector)
		workload.SaveNodeAffinity(spec, wanted.Affinity)
	})
}

func selectsAlike(a, b *corev1.PodSpec) bool {
	return maps.Equal(a.NodeSelector, b.NodeSelector) && equality.Semantic.DeepEqual(nodeAffinityOf(a), nodeAffinityOf(b))
}

func nodeAffinityOf(spec *corev1.PodSpec) corev1.NodeAffinity {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return corev1.NodeAffinity{}
	}
	return *spec.Affinity.NodeAffinity
}
