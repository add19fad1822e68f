package platform

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/cause"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
)

// deployment is the platform of a Deployment, the user's own or KServe's. Its controller replaces the pods, by a strategy that the rollout sets.
type deployment struct {
	*Component
	deployer deployer
	// current is the Deployment that has the live template, or else any, or nil.
	current *object.Doc
	// isEarlier says that the desired template is the one of the way back.
	isEarlier bool
}

// A deployer is an object that runs a component's pods without Knative.
type deployer interface {
	maker
	// deploymentsOf returns those that run the component in the named service, which may be one itself.
	deploymentsOf(service string) []*object.Doc
	// strategyOf returns where one of those has its strategy.
	strategyOf(deployment *object.Doc) object.Node
	// boundsIn returns those in force for a stored template.
	boundsIn(stored workload.Template) (fewest, most int)
	// hasFinalBounds reports whether the live service asks for as many pods as it is to end with.
	hasFinalBounds() bool
	// describeScaling tells the Goal the workload's own strategy, and the State how its count can change.
	describeScaling()
	// takeOver has a template that counts as written be written again, if someone else's update to it is under way.
	takeOver()
	// scale returns the writes that hold the pods at a step's count.
	scale(step rollout.Step, current *object.Doc) []berth.Write
	// release gives a draft the final count or bounds. The strategy stays until the service is settled, since going back needs it.
	release(draft *object.Doc)
}

func (p *deployment) compare() {
	p.compareStored(evidence{})
	if p.Stored == nil {
		return
	}
	if p.Written && !p.HasRecord() {
		p.deployer.takeOver()
	}
	// The template from before an unfinished rollout must come back as it was, or its pods would be replaced too.
	earlier, known := p.Within(p.Earlier)
	if !known {
		return
	}
	likeness, _ := p.Compare(p.forComparing(earlier))
	wasOurs := record.DigestIn(earlier.Stamp()) == p.digest
	p.isEarlier = likeness == workload.Same || wasOurs && likeness == workload.Extended
	if p.isEarlier && !p.Written && !p.HasRecord() {
		p.Stamp = earlier.Stamp()
	}
}

func (p *deployment) findTarget() {
	if p.Written {
		p.Goal.Revision = p.nameIn(p.Desired.Name())
	}
	if earlier, known := p.Within(p.Earlier); known && p.Stored != nil && p.HasRecord() {
		worthwhile := !p.Unasked || !p.Previous.Broken
		p.State.CanGoBack = p.Written && !p.isEarlier && worthwhile
		p.State.EarlierReplicas, _ = p.deployer.boundsIn(earlier)
		p.State.WentBack = !p.Written && p.Stored.Stamp() == earlier.Stamp()
	}
	for _, pod := range p.ownPods() {
		switch name := p.nameIn(p.ownerOf(pod)); {
		case !p.runs(pod):
		case p.isInForce() && !p.isCurrent(pod):
			p.outgoing = append(p.outgoing, pod)
		default:
			p.podsOf[name] = append(p.podsOf[name], pod)
		}
	}
}

// isInForce reports whether the live template is the one to end with: the desired one, or in an abort the earlier one.
func (p *deployment) isInForce() bool { return p.Written || p.State.WentBack && p.Policy.Aborts() }

// isCurrent reports whether a pod is of the template that the live service has.
func (c *Component) isCurrent(pod *corev1.Pod) bool {
	if u := c.Kind.Update; u != nil && u.NewestRevision != "" {
		return pod.Labels[u.RevisionLabel] == c.Live.Field("status", u.NewestRevision).Text()
	}
	return pod.Annotations[record.Goal] == c.Stored.Stamp()
}

func (p *deployment) afterAbort() *object.Doc {
	goesBack := func(c *Component) bool { return c.State.CanGoBack || c.State.WentBack }
	if p.HasRecord() && (len(p.Unwanted) > 0 || slices.ContainsFunc(p.Components, goesBack)) {
		return p.PutBack()
	}
	return p.Desired.Doc
}

func (*deployment) unborn() int { return 0 }

func (p *deployment) observe() Standing {
	r := p.observeCount()
	if r == nil {
		return p.standing()
	}
	lags := p.current != nil && !p.hasLiveStamp(p.current)
	r.Cause = p.causeOf(r, runner{deployment: p.current, lags: lags, withoutKnative: true})
	standing := p.standing()
	standing.whole, standing.broken = p.hasOnlyReadyNewPods(r), !p.servesOnTemplate(r)
	return standing
}

// standing returns what holds of any update in place.
func (p *deployment) standing() Standing {
	return Standing{InTransit: !p.State.RouteReady, shields: p.Written, isLeftByAbort: !p.HasRecord()}
}

// observeCount shows the component as one revision: the old one until the desired spec has been written, and then the new.
// It returns that, or nil if the live service lacks the component.
func (p *deployment) observeCount() *engine.Revision {
	deployments, pods := p.deployments(), p.pods()
	p.State.Absent = p.Live == nil
	p.State.Deleted = listed.IsGone(p.Live) && (p.Live != nil || len(deployments)+len(pods) > 0)
	p.deployer.describeScaling()
	if p.Stored == nil {
		return nil
	}
	// A renamed predictor has two for a while.
	if len(deployments) > 0 {
		p.current = deployments[max(slices.IndexFunc(deployments, p.hasLiveStamp), 0)]
	}
	p.State.Revisions = []engine.Revision{{Name: p.nameIn(p.Desired.Name()), Percent: 100, Routed: true}}
	r := &p.State.Revisions[0]
	p.countGroups(r, pods)
	r.MinReplicas, r.MaxReplicas = p.deployer.boundsIn(*p.Stored)
	r.OwnMaxReplicas = r.MaxReplicas
	if p.isInForce() {
		p.observeUpdate(r)
	} else if p.current != nil {
		// Other bounds mean that the cut was not made, or that someone has undone it.
		cut := record.At[Cut](p.current.Annotations().Key(record.Cut))
		if cut.Goal == p.digest && cut.To == r.MinReplicas && cut.To == r.MaxReplicas {
			r.PeakReplicas, r.Autoscaled = cut.From, cut.Autoscaled
		}
	}
	return r
}

// observeUpdate tells how far the controller has come with the template to end with.
func (p *deployment) observeUpdate(r *engine.Revision) {
	r.Cost, r.Staged = nil, !p.deployer.hasFinalBounds()
	p.State.RouteReady = p.hasOnlyReadyNewPods(r)
	p.State.Replacing = len(listed.Staying(p.outgoing)) > 0
	p.State.Outgoing = p.Group != nil && p.keepsOldPods(p.deployments())
	if p.current != nil {
		strategy := object.Get[appsv1.DeploymentStrategy](p.deployer.strategyOf(p.current))
		replicas := p.current.Field("spec", "replicas").Int(1)
		_, unavailable, _ := workload.Fenceposts(&strategy, replicas) // The API server has checked it.
		p.State.KeptReady = replicas - unavailable
	}
}

func (p *deployment) deployments() []*object.Doc { return p.deployer.deploymentsOf(p.Desired.Name()) }

// countGroups adds whole groups to a revision's counts, and takes its cost from the largest.
func (p *deployment) countGroups(r *engine.Revision, pods []*corev1.Pod) {
	var largest []*corev1.Pod
	for _, group := range p.groupsOf(pods) {
		switch {
		case slices.ContainsFunc(group, listed.IsExiting):
			r.Terminating++
		case p.isWhole(group):
			r.Ready++
		default:
			r.Starting++
		}
		for _, pod := range group {
			noteAwaited(r, pod)
		}
		if len(group) > len(largest) {
			largest = group
		}
	}
	for _, pod := range largest {
		r.Cost = podcost.Plus(r.Cost, p.seen.CostOf(pod), 1)
	}
}

func (p *deployment) hasLiveStamp(deployment *object.Doc) bool {
	return workload.TemplateOf(deployment).Stamp() == p.Stored.Stamp()
}

// mayGetReady reports whether a pod is not ready, and has not been turned away by the scheduler.
func mayGetReady(pod *corev1.Pod) bool {
	found := cause.InPod(pod, nil)
	return !listed.IsReady(pod) && (found == nil || found.Kind != rollout.CauseUnschedulable)
}

// hasOnlyReadyNewPods leaves out those that an autoscaler asks for and that find no room.
func (p *deployment) hasOnlyReadyNewPods(r *engine.Revision) bool {
	isAutoscaled := r.MaxReplicas > r.MinReplicas
	if p.current == nil || r.Terminating > 0 || r.Starting > 0 && (!isAutoscaled || slices.ContainsFunc(p.pods(), mayGetReady)) {
		return false
	}
	deployments := []*object.Doc{p.current}
	if p.Group != nil {
		deployments = p.deployments()
	}
	pods := 0
	for _, deployment := range deployments {
		status := deployment.Field("status")
		updated := status.Field("updatedReplicas").Int(0)
		isRefused := isAutoscaled && listed.IsTrue(deployment, "ReplicaFailure")
		isComplete := updated == status.Field("replicas").Int(0) && (updated >= deployment.Field("spec", "replicas").Int(1) || isRefused)
		if !listed.CaughtUp(deployment) || !p.hasLiveStamp(deployment) || !isComplete {
			return false
		}
		pods += updated
	}
	return len(deployments) >= len(p.parts()) && pods == len(p.pods())
}

// keepsOldPods reports whether KServe has passed the live template on, and the Deployments still have pods of another.
func (p *deployment) keepsOldPods(deployments []*object.Doc) bool {
	lags := func(deployment *object.Doc) bool { return !p.hasLiveStamp(deployment) || !listed.CaughtUp(deployment) }
	serving := slices.ContainsFunc(p.outgoing, func(pod *corev1.Pod) bool { return !listed.IsExiting(pod) })
	return serving && !slices.ContainsFunc(deployments, lags) && slices.ContainsFunc(deployments, hasOutdatedPods)
}

// hasOutdatedPods takes a Deployment, or a kind with the same status.
func hasOutdatedPods(deployment *object.Doc) bool {
	return deployment.Field("status", "replicas").Int(0) > deployment.Field("status", "updatedReplicas").Int(0)
}

// servesOnTemplate reports whether a pod of the live template is ready, or none is wanted.
func (p *deployment) servesOnTemplate(r *engine.Revision) bool {
	if p.current == nil {
		return false
	}
	status := p.current.Field("status")
	outdated := status.Field("replicas").Int(0) - status.Field("updatedReplicas").Int(0)
	return r.MinReplicas == 0 || r.Ready > outdated
}

func (p *deployment) review() {
	if p.Stored == nil || p.Written {
		return
	}
	if p.Policy.MaxStep() < 100 {
		p.Desired.Note(rollout.CodeMaxStepIdle, p.Desired.PathOf("policy", "maxStep").String(), "a Deployment's traffic follows its pods, so it does nothing here",
			"put the new version behind a router to move the traffic by percent")
	}
	// The strategy of a group's leader cannot be changed without replacing it.
	if own := p.OwnStrategy(); p.Group != nil && own.RollingUpdate != nil && !p.Policy.AllowsDowntime() {
		if _, unavailable, _ := workload.Fenceposts(own, p.Size); unavailable >= p.Size {
			p.Strategy().Forbid("it may stop the old head before a new one is ready, and no other can be set for the rollout alone; remove it, or allow downtime")
		}
	}
}

func (p *deployment) next() (rollout.Step, error) { return engine.NextForDeployment(p.Goal, p.State) }

func (p *deployment) writes(order Order, along []Order) []berth.Write {
	switch order.Action {
	case rollout.ActionCreate:
		if p.Policy.Aborts() {
			return p.turnBack(order.Step)
		}
		return p.start(append(along, order))
	case rollout.ActionScale:
		return p.deployer.scale(order.Step, p.current)
	case rollout.ActionWait:
		return p.edit(func(draft *object.Doc) { p.In(draft).Strategy().Set(order.DeploymentStrategy) })
	case rollout.ActionRelease:
		return p.edit(p.deployer.release)
	case rollout.ActionRemove:
		// KServe makes them anew from the live spec. The strategy Recreate would do the same, but taking it out would replace the pods once more.
		if !p.State.HasCount {
			return Delete(p.deployments()...)
		}
	}
	return nil
}

// turnBack writes the earlier templates. One write does for all components.
func (p *deployment) turnBack(step rollout.Step) []berth.Write {
	return p.edit(func(draft *object.Doc) {
		p.takeTemplates(draft, p.Components...)
		if p.State.HasCount {
			p.maker.steer(draft, step)
		}
	})
}

func (*deployment) obstacle() (obstacle, bool) { return obstacle{}, false }

func (p *deployment) inOneWrite() (engine.OneWrite, error) {
	if p.IsMultiNode() {
		return p.besideOldPods("a multi-node predictor")
	}
	return engine.FastestStrategy(p.Goal, p.State)
}

// A Deployment's controller cannot be stopped on its way.
func (p *deployment) hasWayBack() bool { return false }

func (p *deployment) startAlong(own Order) (_ Order, starts bool) { return own, p.SharedChange }
