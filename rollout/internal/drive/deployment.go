package drive

import (
	"cmp"
	"errors"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout"
)

const strategyField = "deploymentStrategy"

// observeDeployment shows a RawDeployment component as one revision: the old one
// until the desired spec has been written, and then the new.
func (p *part) observeDeployment() {
	p.goal.Revision, p.state.Revisions = "", nil
	stored, ok := p.stored()
	if !ok {
		return
	}
	r := rollout.Revision{Name: p.desired.Name() + "-" + string(p.Component), Percent: 100, Routed: true}
	count(&r, p.pods())
	r.Min = max(1, stored.Spec.Field("minReplicas").Int(1))
	r.Max = max(r.Min, stored.Spec.Field("maxReplicas").Int(0))
	if p.written {
		p.goal.Revision, r.Cost = r.Name, nil
		r.Staged = len(p.releaseDeployment()) > 0
		p.state.RouteReady = p.deploymentSettled(stored.Annotation(record.Goal).Text(), &r)
	}
	p.state.Revisions = []rollout.Revision{r}
}

// deploymentSettled reports whether only ready pods of the written spec are left.
func (p *part) deploymentSettled(goal string, r *rollout.Revision) bool {
	deployment := p.seen.first(deploymentKind, p.labels(p.desired.Name()))
	if deployment == nil || !caughtUp(deployment) || deployment.Field("spec", "template", "metadata", "annotations").Key(record.Goal).Text() != goal {
		return false
	}
	status := deployment.Field("status")
	updated := status.Field("updatedReplicas").Int(0)
	return updated == status.Field("replicas").Int(0) && r.Terminating+r.Starting == 0 && r.Ready == updated && updated >= deployment.Field("spec", "replicas").Int(1)
}

func (p *part) nextForDeployment() (rollout.Step, []berth.Write, error) {
	if p.written && !p.policy.Aborts() {
		step, err := rollout.Next(p.goal, p.state)
		if step.Reason == rollout.RoutePending {
			step.Reason = rollout.PodsStarting
		}
		if step.Action == rollout.Release {
			return step, p.releaseDeployment(), err
		}
		if step.Action == rollout.Scale {
			return step, p.holdDeployment(step.Pods), err
		}
		return step, nil, err
	}

	_, replicas, err := rollout.DeploymentStrategy(p.goal, p.state)
	if old := p.state.Revisions; err == nil && len(old) > 0 && max(old[0].Min, old[0].Ready+old[0].Starting) > replicas {
		// Nothing records the first count, so the turn after the cut must find a plan of its own.
		cut, state := old[0], p.state
		cut.Ready, cut.Starting, cut.Min, cut.Max = replicas, 0, replicas, replicas
		state.Revisions = []rollout.Revision{cut}
		_, _, err = rollout.DeploymentStrategy(p.goal, state)
	}
	if noFit := (*rollout.NoFitError)(nil); errors.As(err, &noFit) {
		return rollout.Step{Action: rollout.Blocked, Reason: rollout.NoRoom, NoFit: noFit}, nil, nil
	} else if err != nil {
		return rollout.Step{}, nil, err
	}
	step, writes := rollout.Step{Action: rollout.Create, Pods: replicas}, []berth.Write(nil)
	switch old := p.state.Revisions; {
	case p.live == nil:
		step.Pods, writes = p.goal.MinReplicas, []berth.Write{p.desired.Creation()}
	case len(old) > 0 && old[0].Max > replicas && max(old[0].Min, old[0].Ready+old[0].Starting) > replicas:
		step, writes = rollout.Step{Action: rollout.Scale, Revision: old[0].Name, Pods: replicas}, p.holdDeployment(replicas)
	case len(old) > 0 && (old[0].Terminating > 0 || old[0].Ready > replicas):
		step = rollout.Step{Action: rollout.Wait, Reason: rollout.PodsExiting, Revision: old[0].Name}
	default:
		writes = p.live.Patch(func(draft *object.Doc) {
			p.writeComponents(draft, replicas, "")
			p.writeDeployment(draft)
		})
	}
	if p.policy.Expired(p.Now) {
		step.Action, step.Reason, writes = rollout.Blocked, cmp.Or(step.Reason, rollout.StepPending), nil
	}
	return step, writes, nil
}

// writeDeployment puts the component into a draft with the strategy that fits.
func (p *part) writeDeployment(draft *object.Doc) {
	p.observe()
	// A refusal has blocked the whole rollout before any write is sent.
	strategy, replicas, _ := rollout.DeploymentStrategy(p.goal, p.state)
	p.writeComponent(draft, replicas, false)
	p.In(draft).Spec.Field(strategyField).Set(strategy)
}

func (p *part) holdDeployment(replicas int) []berth.Write {
	return p.live.Patch(func(draft *object.Doc) {
		p.In(draft).Spec.Field("minReplicas").Set(replicas)
		p.In(draft).Spec.Field("maxReplicas").Set(replicas)
	})
}

// releaseDeployment restores the fields that restart no pod.
func (p *part) releaseDeployment() []berth.Write {
	return p.live.Patch(func(draft *object.Doc) {
		for _, name := range []string{"minReplicas", "maxReplicas", strategyField} {
			p.In(draft).Spec.Field(name).SetOrDelete(p.Spec.Field(name).Raw())
		}
	})
}
