package observe

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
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
	if c.ByPartition() {
		defer c.observePartition()
	}
	deployments, pods := c.deploymentsOf(c.Desired.Name()), c.pods()
	c.State.HasCount = c.IsPlain()
	c.State.Absent, c.State.Deleted = c.Live == nil, isGone(c.Live) && (c.Live != nil || len(deployments)+len(pods) > 0)
	// KServe gives a multi-node predictor's workers a full surge under any rolling strategy.
	if own := c.OwnStrategy(); !c.IsMultiNode() || own.Type == appsv1.RecreateDeploymentStrategyType {
		c.Goal.DeploymentStrategy = own
	}
	if c.Stored == nil {
		return
	}
	// A renamed predictor has two for a while.
	if at := slices.IndexFunc(deployments, c.hasLiveStamp); len(deployments) > 0 {
		c.Deployment = deployments[max(at, 0)]
	}
	r := engine.Revision{Name: c.nameIn(c.Desired.Name()), Percent: 100, Routed: true}
	c.countGroups(&r, pods)
	r.MinReplicas, r.MaxReplicas = c.boundsInForce(*c.Stored)
	if r.OwnMaxReplicas = r.MaxReplicas; c.isInForce() {
		r.Cost, c.State.RouteReady = nil, c.hasOnlyReadyNewPods(&r, deployments)
		r.Staged, c.State.Outgoing = !c.hasFinalBounds(), c.IsMultiNode() && c.keepsOldPods(deployments)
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
	c.State.Revisions, c.State.Recreates = []engine.Revision{r}, c.isRenamed()
	c.State.ScalesWithTemplate, c.State.ScaledByOthers = class == "none" || c.IsPlain(), class == "external" && c.OnKServe()
}

// deploymentsOf returns those that run the component in the named service, which may be one itself.
func (c *Component) deploymentsOf(service string) []*object.Doc {
	if !c.IsPlain() {
		return c.seen.labelled(workload.Deployment.Kind, c.Selector(service))
	} else if own := c.seen.docs[c.Kind.Kind][service]; own != nil && !c.ByPartition() {
		return []*object.Doc{own}
	}
	return nil
}

// boundsInForce returns those of a stored template that runs without Knative. Under KServe it keeps a pod.
func (c *Component) boundsInForce(stored workload.Template) (fewest, most int) {
	if fewest, most = stored.Bounds(); c.IsMultiNode() {
		return 1, 1
	} else if c.OnKServe() {
		fewest = max(fewest, 1)
	}
	return fewest, max(fewest, most)
}

func (c *Component) isRenamed() bool {
	return c.OnKServe() && c.Stored != nil && c.Meta.Field("name").Text() != c.Stored.Meta.Field("name").Text()
}

func (c *Component) hasLiveStamp(deployment *object.Doc) bool {
	return workload.TemplateOf(deployment).Annotation(record.Goal).Text() == c.Stored.Annotation(record.Goal).Text()
}

func (c *Component) hasOnlyReadyNewPods(r *engine.Revision, deployments []*object.Doc) bool {
	if c.Deployment == nil || r.Terminating+r.Starting > 0 {
		return false
	} else if !c.IsMultiNode() {
		deployments = []*object.Doc{c.Deployment}
	}
	pods := 0
	for _, deployment := range deployments {
		status := deployment.Field("status")
		updated := status.Field("updatedReplicas").Int(0)
		if pods += updated; !caughtUp(deployment) || !c.hasLiveStamp(deployment) || updated != status.Field("replicas").Int(0) || updated < deployment.Field("spec", "replicas").Int(1) {
			return false
		}
	}
	return len(deployments) >= len(c.Parts()) && pods == len(c.pods())
}

// isInForce reports whether the live template is the one to end with: the desired one, or in an abort the earlier one.
func (c *Component) isInForce() bool { return c.Written || c.State.Back && c.Policy.Aborts() }

// hasFinalBounds reports whether the live service asks for as many pods as it is to end with.
func (c *Component) hasFinalBounds() bool {
	if c.Stored == nil {
		return false
	}
	if fewest, _ := c.Stored.Bounds(); c.IsPlain() {
		return fewest == c.ReplicasIn(c.Final)
	}
	return c.IsMultiNode() || c.In(c.Final).SameBounds(*c.Stored)
}

// keepsOldPods reports whether KServe has passed the live template on, and the Deployments still have pods of another.
func (c *Component) keepsOldPods(deployments []*object.Doc) bool {
	lags := func(deployment *object.Doc) bool { return !c.hasLiveStamp(deployment) || !caughtUp(deployment) }
	hasOld := func(deployment *object.Doc) bool {
		return deployment.Field("status", "replicas").Int(0) > deployment.Field("status", "updatedReplicas").Int(0)
	}
	serving := slices.ContainsFunc(c.outgoing, func(pod *corev1.Pod) bool { return !isExiting(pod) })
	return serving && !slices.ContainsFunc(deployments, lags) && slices.ContainsFunc(deployments, hasOld)
}

// Deployments returns those that run the component.
func (c *Component) Deployments() []*object.Doc { return c.deploymentsOf(c.Desired.Name()) }

// reviewInPlace reports what a policy cannot do where a controller replaces the pods.
func (c *Component) reviewInPlace() {
	if !c.ByPartition() && c.Policy.MaxStep() < 100 && c.Stored != nil && !c.Written {
		c.Desired.Note(rollout.CodeMaxStepIdle, "policy.maxStep", "a Deployment's traffic follows its pods, so it does nothing here", "put the new version behind a router to move the traffic by percent")
	}
	if own := c.OwnStrategy(); c.IsMultiNode() && own.RollingUpdate != nil && c.Stored != nil && !c.Written && !c.Policy.AllowsDowntime() {
		if _, unavailable, _ := workload.Fenceposts(own, c.Size); unavailable >= c.Size {
			c.Strategy().Forbid("it may stop the old head before a new one is ready, and no other can be set for the rollout alone; remove it, or allow downtime")
		}
	}
}
