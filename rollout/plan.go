package rollout

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/rollout/internal/planner"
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
type Plan planner.Plan

func (p Plan) stageList() []planner.Stage { return planner.Plan(p).Stages() }

// ComponentPlan is the plan of one service, or of one KServe component in it.
type ComponentPlan struct {
	_         [0]func()
	Service   string          `json:"service"`
	Component berth.Component `json:"component,omitempty"`
	Plan      Plan            `json:"plan"`
	Estimate  Estimate        `json:"estimate"`
}

// Estimate is how long a plan takes, if the new pods start as fast as the running ones did. The time for old pods to exit, and any hold, come on top.
type Estimate struct {
	_ [0]func()
	// Loads is how many times in a row the plan waits for pods to start.
	Loads int `json:"loads"`
	// PodStart is the median time that the running pods took on their nodes to get ready. If no pod shows that, all three are zero.
	PodStart time.Duration `json:"podStart,omitempty"`
	Duration time.Duration `json:"duration,omitempty"`
	// Outage is the part of the Duration in which nothing serves.
	Outage time.Duration `json:"outage,omitempty"`
}

// String returns, for example, "about 30m0s: 2 model loads in a row, of 15m0s each".
func (e Estimate) String() string {
	text := spelling.Count(e.Loads, "model load") + " in a row"
	if e.PodStart > 0 {
		text = fmt.Sprintf("about %s: %s, of %s each", e.Duration, text, e.PodStart)
	}
	if e.Outage > 0 {
		text += fmt.Sprintf(", with an outage of %s", e.Outage)
	}
	return text
}

// Len returns the number of steps.
func (p Plan) Len() int { return len(p.stageList()) }

// Stage returns the state after so many steps: the start for 0, and the end for Len or more.
func (p Plan) Stage(steps int) Stage {
	steps = min(steps, len(p.stageList()))
	if steps <= 0 {
		return Stage{Old: planner.Plan(p).From()}
	}
	return Stage(p.stageList()[steps-1])
}

// Stages returns a copy of the state after each step.
func (p Plan) Stages() []Stage {
	stages := make([]Stage, p.Len())
	for i, stage := range p.stageList() {
		stages[i] = Stage(stage)
	}
	return stages
}

// MinReady returns the ready pods that the plan keeps. It is 0 for an outage, and from or to zero replicas.
func (p Plan) MinReady() int { return planner.Plan(p).MinReady() }

// Outage reports whether the plan stops serving for a time.
func (p Plan) Outage() bool { return planner.Plan(p).Outage() }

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
	case after.Old < before.Old && p.Outage():
		return fmt.Sprintf("stop %d old: the outage begins", before.Old-after.Old)
	case after.Old < before.Old:
		return fmt.Sprintf("stop %d old", before.Old-after.Old)
	}
	return fmt.Sprintf("shift %d%%", after.NewPercent-before.NewPercent)
}
