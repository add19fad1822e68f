package gang

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
)

// Mark writes gang markers, and their colocation, as [Markers.Apply] does for templates. It returns the PodGroups to create
// before the object. Each has the object's name in a label, and [Adopt] makes that their owner.
//
// Replicated jobs that start at the same moment are one gang: one that spanned a dependency would wait for itself.
// Under ACK with a strict colocation each Job is a gang, because ACK keeps a whole gang in one domain.
// One template cannot name a PodGroup for each group of a LeaderWorkerSet, so that takes Kueue, or Volcano, for which it makes them itself.
func Mark(obj runtime.Object, markers Markers, options berth.Options) ([]*unstructured.Unstructured, berth.Findings, error) {
	v, err := open(obj, options)
	if err != nil {
		return nil, nil, err
	}
	markers.colocation = v.onCluster(markers.colocation)
	pins := v.pins()
	v.checkScheduler(&markers)
	if err := v.Err(); err != nil {
		return nil, nil, err
	}
	if markers.colocation.maySplit {
		v.split(markers.needSplit)
	}
	if err := v.Err(); err != nil {
		return nil, nil, err
	}

	var podGroups []*unstructured.Unstructured
	gangs := v.gangs(&markers)
	for _, teams := range gangs {
		name := cmp.Or(v.Name(), "gang")
		if len(gangs) > 1 || !v.allChosen() {
			name += "/" + teams[0].Name
		}
		if podGroup := v.markGang(&markers, name, teams); podGroup != nil {
			podGroups = append(podGroups, podGroup)
		}
	}
	v.markOwner(&markers)
	if markers.scheduler == Kueue {
		v.checkKueue(&markers)
	}
	if markers.colocation.built() && markers.scheduler != Kueue {
		v.finishColocation(&markers.colocation.rules)
	} else {
		v.checkGangsAgainstAnnotation()
	}
	v.checkPinsHold(pins)
	findings, err := v.finish()
	if err != nil {
		return nil, nil, err
	}
	return podGroups, findings, nil
}

// gangPerJob reports whether the scheduler can give a Job a domain only as a gang of its own.
func (m *Markers) gangPerJob() bool {
	rules := &m.colocation.rules
	return m.scheduler == ACK && rules.RequiredKey() != "" && !rules.Whole
}

func (m *Markers) needSplit(t *team) bool {
	rules := &m.colocation.rules
	cannotSlice := m.scheduler == Kueue && !rules.Whole && (rules.BestEffort || t.slicesMix())
	return t.chosen && (m.gangPerJob() || cannotSlice)
}

// gangs sorts the active teams into those that are to start together.
func (v *view) gangs(markers *Markers) (gangs [][]*team) {
	places := map[string]int{}
	for _, t := range v.active() {
		var key string
		switch job := t.job(); {
		case job == nil || markers.gangPerJob():
			key = t.Name
		case markers.scheduler != Kueue:
			key = fmt.Sprint(sets.List(sets.New(job.After...)), sets.List(sets.New(job.AfterDone...)))
		}
		if _, known := places[key]; !known {
			places[key] = len(gangs)
			gangs = append(gangs, nil)
		}
		gangs[places[key]] = append(gangs[places[key]], t)
	}
	return gangs
}

func (v *view) markGang(markers *Markers, name string, teams []*team) *unstructured.Unstructured {
	parts := partsOf(teams)
	g, findings, err := markers.mark(name, drafts(parts))
	v.Record(findings, err)
	if err != nil {
		return nil
	}
	podGroup := g.podGroup(v.asMade(parts))
	if podGroup != nil {
		v.finishPodGroup(podGroup, markers, teams[0])
	}
	return podGroup
}

// checkScheduler refuses what the scheduler cannot do for this kind of object.
func (v *view) checkScheduler(markers *Markers) {
	byKueue := markers.scheduler == Kueue
	if !byKueue {
		v.Field("metadata", "name").Require("the gang is named after the " + v.Kind.Name + ", so generateName cannot be used")
	}
	for _, t := range v.active() {
		if byKueue {
			v.checkKueueTakes(t, markers)
			continue
		}
		for _, p := range t.parts {
			if node, native := p.NativeGang(); native {
				node.Forbid("the pods are in a gang of Kubernetes' own scheduler already")
			}
		}
		if t.MakesPodGroups && t.Size > 1 && v.hasUsersAnnotation(t) {
			v.exclusiveAnnotation(t).Forbid("under it no worker is created until its leader is bound, which the gang scheduler holds until the workers exist; use one or the other")
		}
		if policy := v.Field("spec", "startupPolicy"); t.MakesPodGroups && policy.Text() == "LeaderReady" && t.Size > 1 {
			policy.Note(CodeMarkerCaveat, "under it a group's PodGroup has a minMember of 1, so the leader starts alone, and only minResources holds room for its workers", "use LeaderCreated")
		}
		if job := t.job(); job != nil && job.AwaitsFollowers {
			v.Field("spec", "launcherCreationPolicy").Forbid("the launcher is in the gang, so it would wait for workers that wait for it; use AtStartup")
		}
		if job := t.job(); job != nil && job.Completions > t.Size {
			v.Note(CodeMarkerCaveat, t.first().pathOf(check.InputSize), "the Job has more completions than run at once, and its last pods may be too few to make a gang", "make parallelism and completions equal")
		}
	}
}
