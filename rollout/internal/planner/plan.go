package planner

// Stage is the pods of each revision, and the percent of traffic on the new one.
type Stage struct{ Old, New, NewPercent int }

// Plan is a whole rollout. Its fields are not exported, since package rollout gives its users the same type under its own name.
type Plan struct {
	stages   []Stage
	from     int
	minReady int
	outage   bool
}

// NewPlan returns the plan that goes through the stages, which it keeps.
func NewPlan(from, minReady int, outage bool, stages []Stage) Plan {
	return Plan{stages, from, minReady, outage}
}

// From returns the old pods at the start.
func (p Plan) From() int { return p.from }

// Stages returns the plan's own list of the state after each step.
func (p Plan) Stages() []Stage { return p.stages }

// MinReady returns the ready pods that the plan keeps.
func (p Plan) MinReady() int { return p.minReady }

// Outage reports whether the plan stops serving for a time.
func (p Plan) Outage() bool { return p.outage }

// Plan appends the stages of a safe plan with the fewest shifts, and reports whether there is one.
func (t *Transition) Plan(stages []Stage, allowDowntime bool) (_ Plan, exists bool) {
	plan, end := Plan{from: t.From}, Stage{New: t.To, NewPercent: 100}
	switch {
	case !t.EndsFit():
		return Plan{}, false
	case t.From == 0 && t.To == 0:
	case t.From == 0 || t.To == 0:
		stages = append(stages, end)
	case t.WorksAt(t.MinReady):
		plan.minReady = t.MinReady
		spare := t.PossibleAt(t.MinReady, true)
		for stage := (Stage{Old: t.From}); stage != end; stages = append(stages, stage) {
			stage = t.Advance(stage, spare)
		}
	case allowDowntime && !t.WorksAt(1):
		return t.OutagePlan(stages), true
	default:
		return Plan{}, false
	}
	plan.stages = stages
	return plan, true
}

// OutagePlan returns the plan that stops all old pods, after these stages, and then starts the new.
func (t *Transition) OutagePlan(stages []Stage) Plan {
	return Plan{from: t.From, outage: true, stages: append(stages, Stage{}, Stage{New: t.To}, Stage{New: t.To, NewPercent: 100})}
}
