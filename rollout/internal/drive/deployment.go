package drive

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/serving"
	"github.com/berth/berth/rollout"
)

const strategyField = "deploymentStrategy"

// cut records on a Deployment what it ran before a rollout scaled it down. In the
// InferenceService it would restart the pods. KServe drops it when the template changes.
type cut struct {
	// Goal is the digest of the template for which it was made.
	Goal       string `json:"goal"`
	From       int    `json:"from"`
	To         int    `json:"to"`
	Autoscaled bool   `json:"autoscaled,omitempty"`
}

func (p *part) deployment() *object.Doc {
	return p.seen.first(deploymentKind, p.labels(p.desired.Name()))
}

// observeDeployment shows a RawDeployment component as one revision: the old one
// until the desired spec has been written, and then the new.
func (p *part) observeDeployment() {
	p.goal.Revision, p.state.Revisions = "", nil
	stored, ok := p.stored()
	if !ok {
		return
	}
	r := rollout.Revision{Name: p.nameOf(p.Component), Percent: 100, Routed: true}
	count(&r, p.pods())
	r.MinReplicas = max(1, stored.Spec.Field("minReplicas").Int(1))
	r.MaxReplicas = max(r.MinReplicas, stored.Spec.Field("maxReplicas").Int(0))
	if p.written {
		p.goal.Revision, r.Cost = r.Name, nil
		r.Staged = len(p.releaseDeployment()) > 0
		p.state.RouteReady = p.deploymentSettled(stored.Annotation(record.Goal).Text(), &r)
	} else if deployment := p.deployment(); deployment != nil {
		annotations := deployment.Field("metadata", "annotations")
		earlier, problems := record.Read[cut](annotations.Strings(), record.Cut, annotations.Path())
		// Other bounds mean that the cut was not made, or that someone has undone it.
		if deployment.Fail(problems...); earlier.Goal == p.digest && earlier.To == r.MinReplicas && earlier.To == r.MaxReplicas {
			r.PeakReplicas, r.Autoscaled = earlier.From, earlier.Autoscaled
		}
	}
	p.state.Revisions = []rollout.Revision{r}
}

// deploymentSettled reports whether only ready pods of the written spec are left.
func (p *part) deploymentSettled(goal string, r *rollout.Revision) bool {
	deployment := p.deployment()
	if deployment == nil || !caughtUp(deployment) || templateGoal(deployment) != goal {
		return false
	}
	status := deployment.Field("status")
	updated := status.Field("updatedReplicas").Int(0)
	return updated == status.Field("replicas").Int(0) && r.Terminating+r.Starting == 0 && r.Ready == updated && updated >= deployment.Field("spec", "replicas").Int(1)
}

func (p *part) nextForDeployment() (rollout.Step, []berth.Write, error) {
	step, err := rollout.NextForDeployment(p.goal, p.state)
	if step.Action == rollout.ActionScale && !p.written && p.autoscalerClass() == "none" {
		// KServe then changes the count and the template in one update, and the Deployment scales first.
		step.Action, step.Revision = rollout.ActionCreate, ""
	}
	var writes []berth.Write
	switch {
	case step.Action == rollout.ActionRelease:
		writes = p.releaseDeployment()
	case step.Action == rollout.ActionScale && p.written:
		writes = p.holdDeployment(step.Pods)
	case step.Action == rollout.ActionScale:
		writes = append(p.recordCut(step.Pods), p.holdDeployment(step.Pods)...)
	case step.Action == rollout.ActionCreate && p.live == nil:
		step.Pods, step.DeploymentStrategy, writes = p.goal.MinReplicas, nil, []berth.Write{p.desired.Creation()}
	case step.Action == rollout.ActionCreate:
		writes = p.live.Patch(func(draft *object.Doc) {
			p.writeComponents(draft, step.Pods, "")
			p.writeDeployment(draft)
		})
	}
	return step, writes, err
}

func (p *part) autoscalerClass() string {
	stored, _ := p.stored()
	return stored.Annotations()[serving.AutoscalerAnnotation]
}

func (p *part) recordCut(replicas int) []berth.Write {
	old, deployment := p.state.Revisions[0], p.deployment()
	if class := p.autoscalerClass(); class == "external" {
		p.desired.Fail(field.Invalid(p.desired.Field("metadata", "annotations").Key(serving.AutoscalerAnnotation).Path(), class,
			"the Deployment must shrink first, and only that autoscaler can do it; scale it down there"))
	}
	if deployment == nil {
		return nil
	}
	running := min(old.Ready+old.Starting, old.MaxReplicas)
	note := cut{Goal: p.digest, From: max(old.PeakReplicas, old.MinReplicas, running), To: replicas, Autoscaled: old.Autoscaled || running > old.MinReplicas}
	return deployment.Patch(func(draft *object.Doc) {
		draft.Field("metadata", "annotations").Key(record.Cut).Set(record.Encode(note))
	})
}

// writeDeployment puts the component into a draft with the strategy that fits.
func (p *part) writeDeployment(draft *object.Doc) {
	p.observe()
	// A refusal has blocked the whole rollout before any write is sent.
	step, _ := rollout.NextForDeployment(p.goal, p.state)
	p.writeComponent(draft, step.Pods, false)
	p.In(draft).Spec.Field(strategyField).Set(step.DeploymentStrategy)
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
