package group

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/internal/owner"
	"github.com/berth/berth/gang/jobsetgang"
	"github.com/berth/berth/internal/kueue"
	"github.com/berth/berth/internal/workload"
)

// Mark writes gang markers, and their colocation, as [gang.Markers.Apply] does. It returns the PodGroups to create before the object.
//
// One template cannot name a PodGroup for each group of a LeaderWorkerSet, so that takes Kueue, or Volcano, for which it makes them itself.
func Mark(obj runtime.Object, markers gang.Markers, options Options) ([]*unstructured.Unstructured, berth.Findings, error) {
	if isJobSet(obj) {
		return jobsetgang.Mark(obj, markers, options.jobSet())
	}
	v, err := open(obj, options)
	if err != nil {
		return nil, nil, err
	}
	var podGroups []*unstructured.Unstructured
	pins, volcanoQueue := v.reliance(), ""
	for _, t := range v.teams {
		if v.checkScheduler(t, markers); v.Err() != nil {
			break
		}
		members := t.members(t.groups())
		// The PodGroup's resources are those of the pods as they are made.
		podGroup, _, _ := markers.Apply(cmp.Or(v.Name(), "gang"), t.asMade(t.groups())...)
		_, findings, err := markers.Apply(cmp.Or(v.Name(), "gang"), members...)
		if t.record(findings, err); podGroup != nil {
			owner.Finish(podGroup, markers, map[string]string{t.Key: t.Value}, false, v.Field("metadata"))
			podGroups = append(podGroups, podGroup)
		}
		var sets []kueue.PodSet
		for i, template := range t.templates {
			if sets = append(sets, kueue.PodSet{Annotations: t.drafts[i].Annotations, Count: template.Size}); t.MakesPodGroups {
				volcanoQueue = cmp.Or(markers.Queue(), volcanoQueue, t.drafts[i].Annotations[workload.VolcanoQueueAnnotation])
			}
		}
		owner.CheckKueue(markers, t.templates, sets)
		if colocation, colocated := markers.Colocation(); colocated {
			v.annotate(t, colocation)
		}
		v.checkGang(t)
	}
	owner.Mark(v.Doc, markers, len(v.teams) == v.countTeams(), volcanoQueue)
	v.checkPinsHold(pins)
	findings, err := v.finish()
	if err != nil {
		return nil, nil, err
	}
	return podGroups, findings, nil
}

func (v *view) checkScheduler(t *team, markers gang.Markers) {
	byKueue, first := markers.Scheduler() == gang.Kueue, t.templates[0]
	_, colocated := markers.Colocation()
	for _, template := range t.templates {
		owner.RefuseNativeGang(template, markers)
	}
	switch annotation, isUsers := v.annotation(t); {
	case v.Name() == "" && !byKueue:
		v.Field("metadata", "name").Require("the gang is named after the " + v.Kind.Name + ", so generateName cannot be used")
	case isUsers && (colocated || !byKueue) && t.size() > 1:
		annotation.Forbid("under it no worker is created until its leader is bound, and the leader alone picks the domain, so it defeats the gang scheduler; use one or the other")
	case byKueue && !t.MakesPodGroups && first.Job == nil:
		v.Forbid(field.NewPath("scheduler"), "Kueue admits the pods of Deployments one by one, so it cannot start a head and its workers together")
	case first.Job != nil && first.Job.Completions > first.Size && !byKueue:
		v.Note(gang.CodeMarkerCaveat, first.Locate("size"), "the Job has more completions than run at once, and its last pods may be too few to make a gang", "make parallelism and completions equal")
	case byKueue && t.Surge > 0:
		v.Note(gang.CodeMarkerCaveat, first.Locate("replicas"), "Kueue up to v0.16.0-rc.0 never admits the groups that an update adds, so it hangs", "use a later Kueue, or set maxSurge to 0")
	}
	inSelector := slices.ContainsFunc(v.Templates, func(t workload.Template) bool { return t.Child.Kind == workload.Deployment })
	for key, value := range markers.OwnerLabels() {
		if label := v.Labels().Key(key); inSelector && label.Text() != value {
			label.Forbid("KServe would put it into a Deployment's immutable selector, so the queue could never change; if that will do, write the label yourself before creating the service")
		} else if stored := cmp.Or(v.Live, v.Doc); t.MakesPodGroups && (v.Live != nil || v.Stored()) && label.In(stored).Text() != value {
			label.Forbid("Kueue lets no LeaderWorkerSet join or change a queue once it exists; create a new one")
		}
	}
}
