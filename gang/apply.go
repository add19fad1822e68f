package gang

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/record"
)

// Apply keeps each group of a workload in one domain, as [Colocation.Apply] does for one template.
// A pinned object takes only the colocation that it was pinned with.
func Apply(obj runtime.Object, colocation Colocation, options berth.Options) (berth.Findings, error) {
	v, colocation, err := openFor(obj, colocation, options)
	if err != nil {
		return nil, err
	}
	pins := v.pins()
	v.colocate(colocation)
	v.checkPinsHold(pins)
	return v.finish()
}

// openFor also returns the colocation that will hold for this object on its cluster.
func openFor(obj runtime.Object, wish Colocation, options berth.Options) (*view, Colocation, error) {
	v, err := open(obj, options)
	if err != nil {
		return nil, wish, err
	}
	colocation := v.inForce(v.onCluster(wish))
	return v, colocation, v.Err()
}

func (v *view) onCluster(colocation Colocation) Colocation {
	if v.options.Cluster.IsZero() {
		return colocation
	}
	colocation, err := colocation.On(v.options.Cluster)
	v.Fail(check.Problems(err)...)
	return colocation
}

func (v *view) colocate(colocation Colocation) {
	for _, t := range v.teams {
		if !t.chosen {
			continue
		}
		for _, p := range t.parts {
			findings, err := colocation.Apply(&p.draft, p.pods)
			p.Record(p.once(findings), err)
		}
	}
	v.finishColocation(&colocation.rules)
}

// once drops from a worker's findings those about the whole group, which its leader has.
func (p *part) once(findings berth.Findings) berth.Findings {
	return slices.DeleteFunc(findings, func(f berth.Finding) bool {
		return p.Follows && slices.Contains([]berth.Code{CodeFirstPodChooses, CodeBestEffortIsWeak}, f.Code)
	})
}

// finishColocation does the part of colocating that needs the whole object.
func (v *view) finishColocation(wish *fit.Rules) {
	for _, t := range v.active() {
		v.annotate(t, wish)
		v.checkAnnotation(t, wish)
		t.checkLeaderAndWorkers(wish)
		if job := t.job(); wish.Whole && job != nil && len(job.AfterDone) > 0 && !t.isPinned() {
			v.Note(CodeStagesMayPart, t.first().pathOf(check.InputDependsOn), "affinity ignores finished pods, so this replicated job may land in another domain than "+job.AfterDone[0], "choose the domain beforehand, with Pin")
		}
	}
	if v.runsToCompletion() {
		v.checkJobsTogether(wish)
	}
	v.checkGangsAgainstAnnotation()
}

func (t *team) checkLeaderAndWorkers(wish *fit.Rules) {
	key, last := wish.RequiredKey(), t.parts[len(t.parts)-1]
	leaders, workers := t.first().draft.Spec.NodeSelector[key], last.draft.Spec.NodeSelector[key]
	if leaders != "" && workers != "" && leaders != workers {
		last.Spec.Field("nodeSelector").Key(key).Reject("the leader is fixed to another domain, so the group cannot be in one")
	}
}

// checkJobsTogether finds the conflicts between replicated jobs, which no single template shows.
func (v *view) checkJobsTogether(wish *fit.Rules) {
	key := wish.RequiredKey()
	fixedBy := map[string]*team{}
	total := 0
	for _, t := range v.teams {
		selector := t.first().Spec.Field("nodeSelector").Key(key)
		value, fixed := t.first().draft.Spec.NodeSelector[key]
		isTaken := wish.SoleKey() == key && fixedBy[value] != nil && len(t.job().AfterDone) == 0
		switch {
		case t.isIdle():
			continue
		case !t.chosen && wish.Whole:
			v.Forbid(field.NewPath("options", "Roles"), "the whole JobSet includes "+t.Name+", whose pods would draw the others anywhere")
		case !t.chosen || !fixed:
		case wish.Whole && len(fixedBy) > 0 && fixedBy[value] == nil:
			v.Fail(field.Invalid(selector.Path(), value, "another replicated job is fixed to another domain, so the JobSet cannot be in one"))
		case !wish.Whole && isTaken:
			v.Fail(field.Invalid(selector.Path(), value, "the exclusive "+fixedBy[value].Name+" is fixed to the same domain"))
		default:
			fixedBy[value] = t
		}
		total += t.total()
	}
	if wish.Whole && wish.OnePerNode && key == corev1.LabelHostname && total > 1 {
		v.Forbid(field.NewPath("onePodPerNode"), fmt.Sprintf("%d pods cannot all be on one node, and each on its own", total))
	}
}

func (t *team) isPinned() bool { return t.first().draft.Annotations[record.Pin] != "" }

// reliance is the colocation that a pinned team's domains were chosen for.
type reliance struct {
	team, colocation string
	path             *field.Path
}

func (v *view) pins() (pins []reliance) {
	for _, t := range v.active() {
		if t.isPinned() {
			colocation := t.first().draft.Annotations[record.Colocation] + v.exclusiveKey(t) + pinOf(&t.first().draft).SoleKey
			pins = append(pins, reliance{t.label(), colocation, t.first().Annotation(record.Pin).Path()})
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
		now[pin.team] = pin.colocation
	}
	for _, pin := range earlier {
		switch colocation, pinned := now[pin.team]; {
		case !pinned:
			v.Forbid(pin.path, "splitting "+pin.team+" would drop its pin; split first, and then Pin")
		case pin.colocation != "" && colocation != pin.colocation:
			v.Forbid(pin.path, pin.team+" was pinned for another colocation, and its domains may not suit this one; Pin again with this colocation, or start from the unpinned object")
		}
	}
}
