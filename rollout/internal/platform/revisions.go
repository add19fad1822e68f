package platform

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/cause"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
)

// revisions is the platform of Knative, with or without KServe. Pods are held by writing to their revisions, and a route moves the traffic.
type revisions struct {
	*Component
	front front
	route Route
	// list has the oldest first.
	list   []*Revision
	byName map[string]*Revision
}

// A front is the service whose template makes the revisions, and through which their traffic is set.
type front interface {
	maker
	// namesRevisions reports whether traffic can be sent to any revision by name. If not, the latest one is always in the route.
	namesRevisions() bool
	// canGoBackTo reports whether traffic could be sent to an older revision.
	canGoBackTo(revision string) bool
	// isOfLiveSpec reports whether the last created revision is that of the live spec, not of the one before.
	isOfLiveSpec(latest *Revision) bool
	// isRefused reports whether a controller has refused the live spec, which so makes no revision.
	isRefused() bool
	// trueScaling returns the annotations that the desired spec gives a revision.
	trueScaling() map[string]string
	// podsOfGeneration returns the identity of a revision's pods. It is zero for a name that the cluster refuses.
	podsOfGeneration(generation int64) placement.Pods
	// observeRoute corrects the State for how this front moves traffic.
	observeRoute()
	// wouldChange reports whether setTraffic would write anything.
	wouldChange(percents map[string]int) bool
	setTraffic(percents map[string]int) []berth.Write
}

// all returns none for a component that is updated in place.
func (p *revisions) all() []*Revision {
	if p == nil {
		return nil
	}
	return p.list
}

// named returns nil if there is no such revision.
func (p *revisions) named(name string) *Revision { return p.byName[name] }

func (p *revisions) add(r *Revision) {
	p.list = append(p.list, r)
	slab.Put(&p.byName, r.Name, r)
}

func (p *revisions) compare() {
	p.route = p.routeOf(p.Desired.Name())
	p.readRevisions(p.Desired.Name(), p.route)
	p.compareStored(p.evidence())
}

func (p *revisions) evidence() evidence {
	known := evidence{makesRevisions: true, keepsHeldBounds: func() bool { return !p.canMendBounds() }}
	if latest := p.named(p.route.LatestCreated); latest != nil {
		known.latestStamp = latest.stamp
	}
	for i := len(p.list) - 1; i >= 0 && p.Stored != nil; i-- {
		r := p.list[i]
		if r.Doc != nil && r.stamp == p.Stored.Stamp() && !r.Replaced {
			known.several = known.first != nil
			known.first = &workload.Template{Kind: workload.KnativeService, Spec: r.Doc.Field("spec"), Meta: r.Doc.Field("metadata")}
		} else if known.first != nil {
			break
		}
	}
	return known
}

// canMendBounds reports whether it is time for the new revision that gives the template its true bounds.
// The rollout that an earlier release began with other bounds is finished first.
func (p *revisions) canMendBounds() bool {
	latest := p.named(p.route.LatestCreated)
	unfinished := latest == nil || latest.Percent < 100 || slices.ContainsFunc(p.list, func(r *Revision) bool {
		return r != latest && r.Ready+r.Starting+r.Terminating > 0
	})
	selectsRevision := record.At[workload.Prediction](p.Annotation(record.Revision)).Generation > 0
	if !unfinished && (p.isNamed() || selectsRevision) {
		p.maker.boundsField().Note(rollout.CodeTemplateAltered, "the live template has other bounds, which a revision that is made outside a rollout would get",
			"give the revision another name, or apply placement again with the live service")
	}
	return !unfinished && !p.isNamed() && !selectsRevision && !p.BehindRouter && !p.Policy.Aborts()
}

func (p *revisions) findTarget() {
	p.sortPods()
	if !p.Written || p.Policy.Aborts() && p.front.isRefused() {
		return
	}
	target := p.named(p.route.LatestCreated)
	if target == nil || target.Doc == nil || !p.front.isOfLiveSpec(target) {
		target = &Revision{Revision: engine.Revision{Name: awaitedName, MinReplicas: 1, MaxReplicas: 1, Routed: true, Unmade: true}, Owner: p.Live}
		p.add(target)
	}
	p.Goal.Revision = target.Name
}

func (p *revisions) sortPods() {
	for _, pod := range p.ownPods() {
		if p.runs(pod) {
			name := cmp.Or(pod.Labels[workload.RevisionLabel], p.nameIn(p.ownerOf(pod)))
			p.podsOf[name] = append(p.podsOf[name], pod)
		}
	}
}

// afterAbort keeps the failed spec, since the earlier one would make a further revision. That is, unless the failed one has made none.
func (p *revisions) afterAbort() *object.Doc {
	hasMadeRevision := func(c *Component) bool {
		return c.revisions.route.LatestCreated != p.Previous.Revisions[c.Role] || c.Goal.Revision == awaitedName
	}
	if p.HasRecord() && !slices.ContainsFunc(p.Components, hasMadeRevision) {
		return p.PutBack()
	}
	if kept := p.kept(); kept != nil {
		return p.WithFailedSpec(kept.Name)
	}
	return p.WithFailedSpec("")
}

// kept returns the revision that an abort goes back to, or nil.
func (p *revisions) kept() *Revision {
	if !p.Policy.Aborts() {
		return nil
	}
	at := slices.IndexFunc(p.list, func(r *Revision) bool { return r.Percent > 0 && r.Name != p.Goal.Revision })
	if at >= 0 {
		return p.list[at]
	}
	if r := p.named(p.Previous.Revisions[p.Role]); r != nil && !r.Parked && p.front.canGoBackTo(r.Name) {
		return r
	}
	return nil
}

// KServe gets to each component in its own time.
func (p *revisions) unborn() int {
	switch target := p.named(p.Goal.Revision); {
	case target == nil || target.IsReady || target.Failed || target.Leaving || target.Parked:
		return 0
	case target.Name == awaitedName && len(p.placeholders()) > 0:
		return 0
	default:
		return max(0, target.MinReplicas-target.Ready-target.Starting)
	}
}

func (p *revisions) observe() Standing {
	hasRemains := p.Live != nil || p.route.service != nil || len(p.list) > 0
	p.State.Deleted = listed.IsGone(p.Live) && hasRemains
	p.State.RouteReady = p.route.ready
	// A canary's percent is left over once Knative has gone back to the old revision.
	hasIdleCanary := p.route.toLatest > 0 && p.route.inForce[p.route.LatestReady] == 100
	p.State.FollowsLatest = (p.route.toLatest == 100 || hasIdleCanary) && p.route.LatestReady != p.route.LatestCreated
	p.front.observeRoute()
	p.State.RouteReady = p.State.RouteReady || p.isOnlyShortOfQuota()
	standing := p.observeRevisions()
	standing.Steered = p.Stored != nil && p.route.inForce[p.route.LatestReady] != 100
	return standing
}

// isOnlyShortOfQuota reports whether the route has nothing more to move, and is unready only because load asks for more pods than a quota allows.
func (p *revisions) isOnlyShortOfQuota() bool {
	at := slices.IndexFunc(p.list, func(r *Revision) bool { return r.Percent == 100 })
	if at < 0 || !p.route.agreed || p.State.ShiftPending {
		return false
	}
	serving := p.list[at]
	hasOtherPods := slices.ContainsFunc(p.list, func(r *Revision) bool { return r != serving && r.Ready+r.Starting > 0 })
	isRefused := serving.Deployment != nil && listed.IsTrue(serving.Deployment, "ReplicaFailure")
	return isRefused && serving.Name == p.Goal.Revision && serving.Ready >= max(serving.MinReplicas, 1) && !hasOtherPods
}

// observeRevisions puts them into the State, once their traffic is known.
func (p *revisions) observeRevisions() Standing {
	p.countDormant()
	// The revision is not there yet, and a ServingRuntime may give it an initial scale that the template does not show.
	p.State.ReadyWithNoPod = p.cluster.AllowZeroInitialScale && p.Goal.MinReplicas == 0
	standing, kept := Standing{whole: p.route.inForce[p.route.LatestCreated] == 100}, p.kept()
	for _, r := range p.list {
		if r.Doc != nil {
			p.findLeftovers(r, kept)
		}
		if !r.Remade {
			r.Cause = p.causeOf(&r.Revision, p.runnerOf(r))
		}
		p.State.Revisions = append(p.State.Revisions, r.Revision)

		standing.Staged = standing.Staged || r.Staged && !r.Original.Capped || r.Stopped && r.Percent > 0
		standing.Capped = standing.Capped || r.Original.Capped && r.Percent == 100
		if r.IsDestination {
			standing.Destination, standing.parked = r.Name, r.Parked
		}
		if r.EndsService {
			standing.EndService = append(standing.EndService, r.Name)
		}
		if r.Percent > 0 && standing.serving == "" {
			standing.serving = r.Name
		}
	}
	return standing
}

// countDormant gives the newest ready revision its minimum back where a later update would wake it, so that it is drained.
// Until a new revision is ready, the route entry for the latest one reaches that one.
func (p *revisions) countDormant() {
	var newest *Revision
	for _, r := range p.list {
		if r.IsReady && !r.Replaced {
			newest = r
		}
	}
	target := p.named(p.Goal.Revision)
	if wakes := target == nil || !target.IsReady && target.Name != p.route.LatestReady; newest != nil && wakes && !p.Policy.Aborts() {
		newest.MinReplicas = max(newest.MinReplicas, newest.dormantMin)
	}
}

func (p *revisions) runnerOf(r *Revision) runner {
	behind := runner{deployment: r.Deployment, withoutKnative: p.IsRaw()}
	// A revision's conditions outlast their causes, so they count only where it has had no pod.
	if r.Deployment == nil {
		behind.fallback = cmp.Or(cause.InCondition(r.Doc, "Ready", corev1.ConditionFalse), p.undeployed(r.Doc))
	}
	if r.Failed && p.isPastDeadline(r.Doc) {
		behind.failed = r.Doc
	}
	return behind
}

// isPastDeadline reports whether a revision is old enough to have failed. One that was born at zero looks failed for a moment when it is raised.
func (p *revisions) isPastDeadline(revision *object.Doc) bool {
	born := object.Get[metav1.Time](revision.Field("metadata", "creationTimestamp"))
	return p.Now.Sub(born.Time) >= p.progressDeadline()
}

// undeployed is the cause for a revision whose Deployment is overdue. If the API server refuses that, Knative sets no condition to false.
func (p *revisions) undeployed(revision *object.Doc) *rollout.Cause {
	const overdue, deploying = 30 * time.Second, "Deploying"
	if listed.IsGone(revision) {
		return nil
	}
	born := object.Get[metav1.Time](revision.Field("metadata", "creationTimestamp"))
	if _, reason := listed.Condition(revision, "ResourcesAvailable"); reason != deploying || born.IsZero() || p.Now.Sub(born.Time) < overdue {
		return nil
	}
	return &rollout.Cause{Kind: rollout.CauseCreateRefused, Reason: deploying, Message: "Knative has made no Deployment for it; the Revision's events say why"}
}

func (p *revisions) next() (rollout.Step, error) { return engine.Next(p.Goal, p.State) }

func (p *revisions) inOneWrite() (engine.OneWrite, error) {
	write, err := p.besideOldPods("a service on Knative")
	write.KeepsOldPods = true
	return write, err
}

func (p *revisions) hasWayBack() bool {
	goal := p.Goal
	goal.Policy = goal.Policy.Reversed()
	step, err := engine.Next(goal, p.State)
	return err == nil && p.Begun() && step.Reason != rollout.ReasonNoWayBack
}

// The component gets no pod before its turn.
func (p *revisions) startAlong(own Order) (_ Order, starts bool) {
	own.Pods, own.MaxPods, own.FromRevision = 0, 0, ""
	if p.Stored != nil {
		own.FromRevision = p.nameIn(p.Desired.Name())
	}
	return own, p.SharedChange
}
