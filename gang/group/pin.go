package group

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/jobsetgang"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
)

// Pinning is where the groups go. For other kinds than a JobSet, a Job in it is a group, and its replicated job the role or the object's name.
type Pinning = jobsetgang.Pinning

// Demand is what the groups of one template need, and the room that there is for them.
type Demand = jobsetgang.Demand

// Pin finds domains that hold the groups, as [gang.Snapshot.Fit] does, and writes them and the colocation into the object. If there are
// none, the error is a [*gang.NoFitError]. The groups that the object's own strategy adds during an update get domains too, if there is room.
func Pin(obj runtime.Object, snapshot gang.Snapshot, colocation gang.Colocation, options Options) (Pinning, berth.Findings, error) {
	if isJobSet(obj) {
		return jobsetgang.Pin(obj, snapshot, colocation, options.jobSet())
	}
	v, err := open(obj, options)
	if err != nil {
		return Pinning{}, nil, err
	}
	pinning := Pinning{Jobs: []jobsetgang.PlacedJob{}, Remaining: snapshot}
	for _, t := range v.teams {
		if err := v.pin(t, v.inForce(t, colocation), &pinning); err != nil {
			return Pinning{}, nil, err
		}
	}
	for _, reference := range v.Unseen {
		reference.Note(gang.CodeNotModelled, "fitting does not count what KServe merges in from here, so there may be more pods, or larger ones", "pass the ServingRuntime or the config as a related object")
	}
	for _, t := range v.Templates {
		if !slices.ContainsFunc(v.teams, func(chosen *team) bool { return chosen.Group == t.Group }) && !t.Follows {
			t.Spec.Note(gang.CodeNotModelled, "its pods were not counted, and may take the room of the groups", "keep them to other nodes")
		}
	}
	findings, err := v.finish()
	if err != nil {
		return Pinning{}, nil, err
	}
	return pinning, findings, nil
}

func (v *view) pin(t *team, colocation gang.Colocation, pinning *Pinning) error {
	t.reset()
	if err := v.Err(); err != nil {
		return err
	}
	groups := t.groups() + t.Surge
	found, err := pinning.Remaining.Fit(colocation, t.asMade(groups)...)
	if t.Surge > 0 && (!t.SurgesAtStart || v.Stored()) && (err != nil || found.NeedsSplit(0)) {
		if groups = t.groups(); v.Err() == nil {
			v.Note(gang.CodeNoRoomForSurge, t.templates[0].Locate("replicas"), fmt.Sprintf("there is no domain for the %d group(s) that an update adds, so a plain update would hang", t.Surge),
				"free a domain and pin again, or set maxSurge to 0")
		}
		found, err = pinning.Remaining.Fit(colocation, t.asMade(groups)...)
	}
	if noFit := (*gang.NoFitError)(nil); errors.As(err, &noFit) {
		if noFit.Name = t.label(); len(v.Unseen) > 0 {
			noFit.Certain, noFit.Doubts = false, append(noFit.Doubts, "what KServe merges in was not given")
		}
		return err
	}
	if t.record(nil, err); v.Err() != nil {
		return v.Err()
	}
	for i, template := range t.templates {
		findings, err := found.Pin(t.drafts[i], i)
		template.Record(slices.DeleteFunc(findings, func(f berth.Finding) bool { return i > 0 && f.Code == gang.CodeNeedsSplit }), err)
	}
	for group := range groups {
		pinning.Jobs = append(pinning.Jobs, jobsetgang.PlacedJob{ReplicatedJob: t.label(), Replica: group, Domain: found.Domain(0, group)})
	}
	v.colocate(t, colocation)
	pinning.Doubts = slices.Compact(append(pinning.Doubts, found.Doubts()...))
	pinning.Remaining, err = pinning.Remaining.Charge(found)
	return err
}

func (t *team) reset() {
	for i, template := range t.templates {
		template.Record(nil, gang.Reset(t.drafts[i]))
	}
}

// asMade returns the members with what their controller adds to the pods.
func (t *team) asMade(groups int) []gang.Member {
	members := t.members(groups)
	for i, template := range t.templates {
		members[i].Template = asMade(template, t.drafts[i])
	}
	return members
}

func asMade(template workload.Template, draft *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	pod, written := draft.DeepCopy(), template.Pod().Spec
	pod.Spec = *template.Made()
	// The draft is without an earlier pin.
	for key := range written.NodeSelector {
		if _, kept := draft.Spec.NodeSelector[key]; !kept {
			delete(pod.Spec.NodeSelector, key)
		}
	}
	if written.Affinity != nil {
		pod.Spec.Affinity = draft.Spec.Affinity
	}
	if template.Identity != nil {
		pod.Labels = template.PodLabels()
	}
	return pod
}

// Demands has [gang.Snapshot.Rooms] for each template that makes groups, as if it were alone and not pinned. Of a leader
// and its workers it has the workers' rooms, and the size of the whole group. It shows a person what [Pin] had to choose from.
func Demands(obj runtime.Object, snapshot gang.Snapshot, colocation gang.Colocation, options Options) ([]Demand, error) {
	if isJobSet(obj) {
		return jobsetgang.Demands(obj, snapshot, colocation, options.jobSet())
	}
	v, err := open(obj, options)
	if err != nil {
		return nil, err
	}
	var demands []Demand
	for _, t := range v.teams {
		t.reset()
		members := t.asMade(t.groups())
		rooms, err := snapshot.Rooms(v.inForce(t, colocation), members[len(members)-1])
		t.record(nil, err)
		demands = append(demands, Demand{ReplicatedJob: t.label(), Replicas: t.groups(), Size: t.size(), Rooms: rooms})
	}
	return check.Built(demands, v.Problems)
}
