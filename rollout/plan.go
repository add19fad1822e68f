package rollout

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/berth/berth"
)

// Stage is the state after one step.
type Stage struct {
	// Old and New are the pods of each revision.
	Old int `json:"old"`
	New int `json:"new"`
	// NewPercent is the traffic on the new revision.
	NewPercent int `json:"newPercent"`
}

// String returns old/new@percent.
func (s Stage) String() string { return fmt.Sprintf("%d/%d@%d", s.Old, s.New, s.NewPercent) }

// Plan is a whole rollout. It is immutable.
type Plan struct {
	stages   []Stage
	from     int
	minReady int
	outage   bool
}

// ComponentPlan is the plan of one service, or of one KServe component in it.
type ComponentPlan struct {
	_         [0]func()
	Service   string          `json:"service"`
	Component berth.Component `json:"component,omitempty"`
	Plan      Plan            `json:"plan"`
}

func (t *transition) plan(stages []Stage, allowDowntime bool) (Plan, error) {
	plan, end := Plan{from: t.from}, Stage{New: t.to, NewPercent: 100}
	switch {
	case !t.endsFit():
		return Plan{}, t.refusal()
	case t.from == 0 && t.to == 0:
	case t.from == 0 || t.to == 0:
		stages = append(stages, end)
	case t.worksAt(t.minReady):
		plan.minReady = t.minReady
		spare := t.possibleAt(t.minReady, true)
		for stage := (Stage{Old: t.from}); stage != end; stages = append(stages, stage) {
			stage = t.advance(stage, spare)
		}
	case allowDowntime && !t.worksAt(1):
		return t.outagePlan(stages), nil
	default:
		return Plan{}, t.refusal()
	}
	plan.stages = stages
	return plan, nil
}

func (t *transition) outagePlan(stages []Stage) Plan {
	return Plan{from: t.from, outage: true, stages: append(stages, Stage{}, Stage{New: t.to}, Stage{New: t.to, NewPercent: 100})}
}

// Len returns the number of steps.
func (p Plan) Len() int { return len(p.stages) }

// Stage returns the state after so many steps: the start for 0, and the end for Len or more.
func (p Plan) Stage(steps int) Stage {
	if steps = min(steps, len(p.stages)); steps <= 0 {
		return Stage{Old: p.from}
	}
	return p.stages[steps-1]
}

// Stages returns a copy of the state after each step.
func (p Plan) Stages() []Stage { return append([]Stage{}, p.stages...) }

// MinReady returns the ready pods that the plan keeps. It is 0 for an outage, and from or to zero replicas.
func (p Plan) MinReady() int { return p.minReady }

// Outage reports whether the plan stops serving for a time.
func (p Plan) Outage() bool { return p.outage }

// String returns the plan as a table.
func (p Plan) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "STEP\tOLD\tNEW\tTRAFFIC ON NEW\tACTION")
	for i := range p.Len() + 1 {
		stage := p.Stage(i)
		_, _ = fmt.Fprintf(table, "%d\t%d\t%d\t%d%%\t%s\n", i, stage.Old, stage.New, stage.NewPercent, p.describe(i))
	}
	_ = table.Flush() // A strings.Builder does not fail.
	return text.String()
}

func (p Plan) describe(step int) string {
	before, after := p.Stage(step-1), p.Stage(step)
	switch {
	case step == 0:
		return "start"
	case after.New > before.New:
		return fmt.Sprintf("start %d new", after.New-before.New)
	case after.Old < before.Old && p.outage:
		return fmt.Sprintf("stop %d old: the outage begins", before.Old-after.Old)
	case after.Old < before.Old:
		return fmt.Sprintf("stop %d old", before.Old-after.Old)
	}
	return fmt.Sprintf("shift %d%%", after.NewPercent-before.NewPercent)
}
