package rollout

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/rollout/internal/planner"
)

// Check holds a plan from anywhere against the safety rules of this rollout. The
// stages are the state after each step. The error names every step at fault.
func (b PlanBuilder) Check(stages []Stage) error {
	t, err := b.transition(nil)
	if err != nil {
		return err
	}
	onlyCapacity := t.From == 0 || t.To == 0 || b.allowDowntime && !t.WorksAt(1)
	var problems field.ErrorList
	report := func(path *field.Path, stage Stage, faults []string) {
		for _, fault := range faults {
			problems = append(problems, field.Invalid(path, stage.String(), fault))
		}
	}
	before := Stage{Old: t.From}
	report(field.NewPath("from"), before, stageFaults(&t, before, onlyCapacity))
	for i, stage := range stages {
		path := field.NewPath("steps").Index(i)
		report(path, stage, stageFaults(&t, stage, onlyCapacity))
		if !onlyCapacity {
			report(path, stage, stepFaults(&t, before, stage))
		}
		before = stage
	}
	if end := (Stage{New: t.To, NewPercent: 100}); before != end && (len(stages) > 0 || t.From+t.To > 0) {
		report(field.NewPath("steps"), before, []string{"the plan must end at " + end.String()})
	}
	return check.Error(problems...)
}

func stageFaults(t *planner.Transition, s Stage, onlyCapacity bool) []string {
	if min(s.Old, s.New, s.NewPercent) < 0 || max(s.Old, s.New) > check.MaxReplicas || s.NewPercent > 100 {
		return []string{fmt.Sprintf("pods must be between 0 and %d, and the percent between 0 and 100", check.MaxReplicas)}
	}
	var faults []string
	for _, l := range t.Room.Linear {
		if need := l.Need(s.Old, s.New, false); need > l.Have {
			faults = append(faults, shortfallOf(l.Short(need)).String())
		}
	}
	if onlyCapacity {
		return faults
	}
	if s.Old+s.New < t.MinReady {
		faults = append(faults, fmt.Sprintf("%d ready pods are fewer than minReady, %d", s.Old+s.New, t.MinReady))
	}
	if most := planner.Share(s.New, t.MinReady); s.NewPercent > most {
		faults = append(faults, fmt.Sprintf("%d new pods may get %d%% of the traffic at most", s.New, most))
	}
	if most := planner.Share(s.Old, t.MinReady); 100-s.NewPercent > most {
		faults = append(faults, fmt.Sprintf("%d old pods may get %d%% of the traffic at most", s.Old, most))
	}
	return faults
}

func stepFaults(t *planner.Transition, before, after Stage) []string {
	var faults []string
	shift := max(after.NewPercent-before.NewPercent, before.NewPercent-after.NewPercent)
	oldMoves, newMoves := after.Old != before.Old, after.New != before.New
	if oldMoves && newMoves || shift > 0 && (oldMoves || newMoves) {
		faults = append(faults, "one step may change one revision's pods or the traffic, not both")
	}
	if shift > t.MaxStep {
		faults = append(faults, fmt.Sprintf("a shift of %d is above maxStep, %d", shift, t.MaxStep))
	}
	handover := shift == 100 && after.New == 1 && t.HandsOver(t.MinReady)
	if shift > 0 && !handover && t.Room.Fits(before.Old, before.New, false) && !t.Room.Fits(before.Old, before.New, true) {
		faults = append(faults, "KServe cannot move traffic unless the quota has room for one more new pod")
	}
	return faults
}
