package observe

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// Cut records on a Deployment what it ran before a rollout scaled it down. In the
// InferenceService it would restart the pods. KServe drops it when the template changes.
type Cut struct {
	// Goal is the digest of the template for which it was made.
	Goal       string `json:"goal"`
	From       int    `json:"from"`
	To         int    `json:"to"`
	Autoscaled bool   `json:"autoscaled,omitempty"`
}

// CutTo returns the record of scaling the old pods down to so many.
func (c *Component) CutTo(replicas int) Cut {
	old := c.State.Revisions[0]
	running := min(old.Ready+old.Starting, old.MaxReplicas)
	return Cut{Goal: c.digest, From: max(old.PeakReplicas, old.MinReplicas, running), To: replicas, Autoscaled: old.Autoscaled || running > old.MinReplicas}
}

// observeDeployment shows a RawDeployment component as one revision: the old one
// until the desired spec has been written, and then the new.
func (c *Component) observeDeployment() {
	deployments, pods := c.seen.labelled(workload.Deployment, c.Selector(c.Desired.Name())), c.pods()
	c.State.Absent, c.State.Deleted = c.Live == nil, isGone(c.Live) && (c.Live != nil || len(deployments)+len(pods) > 0)
	if c.Goal.DeploymentStrategy = object.Get[*appsv1.DeploymentStrategy](c.Spec.Field(workload.StrategyField)); c.Stored == nil {
		return
	}
	// A renamed predictor has two for a while.
	if at := slices.IndexFunc(deployments, c.hasLiveStamp); len(deployments) > 0 {
		c.Deployment = deployments[max(at, 0)]
	}
	r, spec := rollout.Revision{Name: c.NameOf(c.Component()), Percent: 100, Routed: true}, c.Stored.Spec
	for _, pod := range pods {
		countPod(&r, pod)
	}
	r.MinReplicas = max(1, spec.Field("minReplicas").Int(1))
	r.MaxReplicas = max(r.MinReplicas, spec.Field("maxReplicas").Int(0))
	if r.OwnMaxReplicas = r.MaxReplicas; c.Written {
		r.Cost, c.State.RouteReady = nil, c.hasOnlyReadyNewPods(&r)
		r.Staged = !c.sameBounds
		if c.Deployment != nil {
			strategy, replicas := object.Get[appsv1.DeploymentStrategy](c.Deployment.Field("spec", "strategy")), c.Deployment.Field("spec", "replicas").Int(1)
			_, unavailable, _ := workload.Fenceposts(&strategy, replicas) // The API server has checked it.
			c.State.KeptReady = replicas - unavailable
		}
	} else if c.Deployment != nil {
		// Other bounds mean that the cut was not made, or that someone has undone it.
		if cut := record.At[Cut](c.Deployment.Annotations().Key(record.Cut)); cut.Goal == c.digest && cut.To == r.MinReplicas && cut.To == r.MaxReplicas {
			r.PeakReplicas, r.Autoscaled = cut.From, cut.Autoscaled
		}
	}
	class := c.Stored.Annotations()[workload.AutoscalerAnnotation]
	c.State.Revisions, c.State.Recreates = []rollout.Revision{r}, c.isRenamed()
	c.State.ScalesWithTemplate, c.State.ScaledByOthers = class == "none", class == "external"
}

func (c *Component) isRenamed() bool {
	return c.OnKServe() && c.Stored != nil && c.Meta.Field("name").Text() != c.Stored.Meta.Field("name").Text()
}

func (c *Component) hasLiveStamp(deployment *object.Doc) bool {
	return workload.TemplateOf(deployment).Annotation(record.Goal).Text() == c.Stored.Annotation(record.Goal).Text()
}

func (c *Component) hasOnlyReadyNewPods(r *rollout.Revision) bool {
	if c.Deployment == nil || !caughtUp(c.Deployment) || !c.hasLiveStamp(c.Deployment) {
		return false
	}
	status := c.Deployment.Field("status")
	updated := status.Field("updatedReplicas").Int(0)
	return updated == status.Field("replicas").Int(0) && r.Terminating+r.Starting == 0 && r.Ready == updated && updated >= c.Deployment.Field("spec", "replicas").Int(1)
}
