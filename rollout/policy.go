package rollout

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/rollout/internal/planner"
)

// PolicyBuilder describes how to carry a rollout out. Each method replaces its earlier value.
type PolicyBuilder struct {
	p Policy
}

// NewPolicy starts from the defaults of a plan.
func NewPolicy() PolicyBuilder { return PolicyBuilder{} }

// MinReady is [PlanBuilder.MinReady].
func (b PolicyBuilder) MinReady(pods int) PolicyBuilder {
	b.p.minReady = planner.Optional{Value: pods, Given: true}
	return b
}

// MaxStep is [PlanBuilder.MaxStep].
func (b PolicyBuilder) MaxStep(percent int) PolicyBuilder {
	b.p.maxStep = planner.Optional{Value: percent, Given: true}
	return b
}

// Strategy is [PlanBuilder.Strategy].
func (b PolicyBuilder) Strategy(strategy Strategy) PolicyBuilder {
	b.p.strategy = strategy
	return b
}

// AllowDowntime is [PlanBuilder.AllowDowntime].
func (b PolicyBuilder) AllowDowntime() PolicyBuilder {
	b.p.allowDowntime = true
	return b
}

// PauseAt stops once the new revision has this percent of the traffic, from 0 to
// 99. A policy without it goes on from there.
func (b PolicyBuilder) PauseAt(percent int) PolicyBuilder {
	b.p.pauseAt = planner.Optional{Value: percent, Given: true}
	return b
}

// Abort goes back to the old revision, in stages and by the same rules.
func (b PolicyBuilder) Abort() PolicyBuilder {
	b.p.abort = true
	return b
}

// Deadline sets when an unfinished rollout counts as blocked. Without one, a
// revision that never gets ready is waited for without end.
func (b PolicyBuilder) Deadline(deadline time.Time) PolicyBuilder {
	b.p.deadline = deadline
	return b
}

// Patience sets how long a new pod may find no place, with no node on its way, before that counts as the cluster's answer.
// The rollout then takes the dip or the outage that the policy allows, or else is blocked. Zero means [DefaultPatience].
func (b PolicyBuilder) Patience(patience time.Duration) PolicyBuilder {
	b.p.patience = patience
	return b
}

// DefaultPatience gives an autoscaler of nodes, or a queue, ample time to answer.
const DefaultPatience = 2 * time.Minute

// Build checks the numbers.
func (b PolicyBuilder) Build() (Policy, error) {
	problems := append(b.p.check(), check.Range("pauseAt", b.p.pauseAt.Value, 0, 99)...)
	if b.p.patience < 0 {
		problems = append(problems, field.Invalid(field.NewPath("patience"), b.p.patience.String(), "must not be negative"))
	}
	if b.p.abort && b.p.pauseAt.Given {
		problems = append(problems, field.Forbidden(field.NewPath("pauseAt"), "an abort does not pause"))
	}
	return check.Built(b.p, problems)
}

// Policy is how a rollout is carried out. It is immutable. The zero value has the defaults.
type Policy struct {
	_ [0]func()
	rules
	pauseAt  planner.Optional
	abort    bool
	deadline time.Time
	patience time.Duration
}

// Patience returns how long a new pod may find no place, and whether that was given.
func (p Policy) Patience() (patience time.Duration, given bool) {
	return cmp.Or(p.patience, DefaultPatience), p.patience > 0
}

// MinReady returns the ready pods to keep, and whether that was given.
func (p Policy) MinReady() (pods int, given bool) { return p.minReady.Value, p.minReady.Given }

// MaxStep returns the most percent that one step moves.
func (p Policy) MaxStep() int { return p.maxStep.Or(100) }

// Strategy returns how much of the capacity may be used.
func (p Policy) Strategy() Strategy { return cmp.Or(p.strategy, StrategyAvailability) }

// AllowsDowntime reports whether an outage will do if nothing else does.
func (p Policy) AllowsDowntime() bool { return p.allowDowntime }

// PauseAt returns the percent to stop at, and whether there is one.
func (p Policy) PauseAt() (percent int, given bool) { return p.pauseAt.Value, p.pauseAt.Given }

// Deadline returns when an unfinished rollout counts as blocked, or the zero time.
func (p Policy) Deadline() time.Time { return p.deadline }

// Builder returns one that starts from the policy, for a request that changes some of an operator's.
func (p Policy) Builder() PolicyBuilder { return PolicyBuilder{p} }

// Aborts reports whether the policy goes back to the old revision, whose own bounds an [ActionRelease] then restores.
func (p Policy) Aborts() bool { return p.abort }

// Reversed returns the policy that aborts what this one carries out, whose deadline does not bind the way back. An abort stays as it is.
func (p Policy) Reversed() Policy {
	if !p.abort {
		p.abort, p.pauseAt, p.deadline = true, planner.Optional{}, time.Time{}
	}
	return p
}

// PausedBy returns the policy with a pause at this percent, from 0 to 99, unless it aborts or pauses earlier.
func (p Policy) PausedBy(percent int) Policy {
	if !p.abort {
		p.pauseAt = planner.Optional{Value: min(max(percent, 0), p.pauseAt.Or(99)), Given: true}
	}
	return p
}
