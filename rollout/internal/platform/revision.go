package platform

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
)

// awaitedName stands for a revision whose template has been written, until it appears.
const awaitedName = "the new revision"

// Revision is a Knative revision with the objects behind it. Any of those may be nil.
type Revision struct {
	engine.Revision
	// Owner is its service: the live one, or if Replaced the one to replace.
	Doc, Deployment, Owner *object.Doc
	Replaced               bool
	// Raw says that it is a RawDeployment component behind the host's router, and has no Doc.
	Raw bool
	// Autoscaler is where Knative reads its bounds: the Revision, or before 1.21 its PodAutoscaler.
	Autoscaler *object.Doc
	// Scaling is what that has of the keys which a rollout changes, and Original what to record at the first change.
	Scaling  map[string]string
	Original Original
	// PodAutoscaler is the one that Knative has made for it.
	PodAutoscaler *object.Doc
	// Class is its own class of autoscaler. Under some it KeepsLastPod for as long as it has that class.
	Class        string
	KeepsLastPod bool
	// IsReady is its own condition.
	IsReady bool
	// Failed says that it ran out of time to start, which is for good.
	Failed bool
	// Parked says that its Deployment is not under its control, so that it has no pod and cannot be ready.
	Parked bool
	// Routing is Knative's word for whether a route reaches it.
	Routing string
	Leftovers

	stamp      string
	generation int
	// served is its percent in its own service's route.
	served int
	// dormantMin is the minimum that it would act on, if a route reached it again.
	dormantMin int
	recorded   bool
}

// The values of Routing.
const (
	RoutingActive  = "active"
	RoutingPending = "pending"
	RoutingReserve = "reserve"
)

// freezesRoute reports whether a revision, which may be nil, has no ready pod and keeps Knative from changing any route that reaches it.
func (r *Revision) freezesRoute() bool { return r != nil && r.Doc != nil && !r.IsReady && r.Ready == 0 }

// readRevisions adds those of the named service.
func (p *revisions) readRevisions(service string, route Route) {
	start, selector := len(p.list), p.Selector(service)
	revisionNamed := func(name string) *Revision {
		if p.named(name) == nil {
			p.add(&Revision{Revision: engine.Revision{Name: name}, Replaced: service == p.Replaces, Owner: p.seen.Named(p.Kind.Kind, service)})
		}
		return p.named(name)
	}
	// A deleted revision lives on in its pods, and for a while in the route.
	for _, doc := range p.seen.Labelled(workload.Revision, selector) {
		revisionNamed(doc.Name()).Doc = doc
	}
	for _, pod := range p.seen.PodsWith(selector) {
		if name := pod.Labels[workload.RevisionLabel]; name != "" {
			p.countPod(&revisionNamed(name).Revision, pod)
		}
	}
	for _, name := range sorted.Keys(route.inForce) {
		if name != "" {
			revisionNamed(name).served = route.inForce[name]
		}
	}
	for _, deployment := range p.seen.Labelled(workload.Deployment.Kind, selector) {
		if r := p.named(deployment.Labels().Key(workload.RevisionLabel).Text()); r != nil {
			r.Deployment = deployment
		}
	}
	for _, r := range p.list[start:] {
		r.Percent, r.Leaving, r.Unmade = r.served, listed.IsGone(r.Doc), r.Doc == nil
		// A service that only follows the latest revision can still be told to name it.
		if route.toLatest < 100 || !p.front.namesRevisions() {
			r.PendingPercent = route.asked[r.Name] - r.served
		}
		if r.Doc != nil {
			p.readRevision(r, route)
		}
	}
	slices.SortFunc(p.list[start:], func(a, b *Revision) int { return cmp.Or(a.generation-b.generation, strings.Compare(a.Name, b.Name)) })
}

func (p *revisions) readRevision(r *Revision, route Route) {
	labels, annotations := object.Get[map[string]string](r.Doc.Labels()), object.Get[map[string]string](r.Doc.Annotations())
	_, inRoute := route.inForce[r.Name]
	active, _ := listed.Condition(r.Doc, "Active")
	inactive := active == "False" && r.Ready+r.Starting == 0
	r.generation, _ = strconv.Atoi(labels[workload.GenerationLabel])
	r.stamp, r.IsReady, r.Routing = annotations[record.Goal], listed.IsTrue(r.Doc, "Ready"), labels[workload.RoutingStateLabel]
	r.Routed = route.Covers[r.Name] || inRoute || r.Routing == RoutingActive
	r.Parked = r.Deployment != nil && r.Deployment.Labels().Key(record.Parked).Exists()
	r.Autoscaler, r.PodAutoscaler = r.Doc, p.seen.Named(workload.PodAutoscaler, r.Name)
	// Knative makes the PodAutoscaler of the Revision's annotations, and only after the Deployment.
	hasOwnDeployment := r.Deployment != nil && !r.Parked
	if oldKnative := p.Cluster.Knative.Version.Before(1, 21) || passesAutoscalingToPods(r.Deployment); oldKnative && (hasOwnDeployment || r.PodAutoscaler != nil) {
		r.Autoscaler = r.PodAutoscaler
	}
	r.Unmade = r.Autoscaler == nil || r.Leaving
	p.readBounds(r)
	r.Stopped = r.Original.Class != ""
	r.Class = cmp.Or(r.Original.Class, annotations[workload.AutoscalerClass], p.Cluster.Knative.Autoscaler["pod-autoscaler-class"], string(predict.ClassKPA))
	r.KeepsLastPod = r.Class != string(predict.ClassKPA) || p.cluster.NoScaleToZero
	if r.Routing == RoutingReserve && !r.Routed {
		r.dormantMin, r.MinReplicas = r.MinReplicas, 0 // Knative ignores the minimum of a revision that no route reaches.
	}
	if inactive && hasOwnDeployment {
		replicas := r.Deployment.Field("spec", "replicas").Int(1)
		r.Failed, r.Asleep = !r.IsReady && replicas == 0, r.IsReady && r.MinReplicas > 0 && replicas != r.MinReplicas
	}
}

func (p *revisions) readBounds(r *Revision) {
	annotations := cmp.Or(r.Autoscaler, r.Doc).Annotations()
	r.Scaling = scalingIn(object.Get[map[string]string](annotations))
	r.readOriginal(annotations.Key(record.Unpinned))
	r.MinReplicas, r.MaxReplicas = p.bound(r.Scaling, workload.MinScale), p.bound(r.Scaling, workload.MaxScale)
	if !r.IsReady && r.Percent == 0 && !r.Original.Drained {
		r.MinReplicas = max(r.MinReplicas, p.bound(r.Scaling, workload.InitialScale))
	}
	if r.MaxReplicas > 0 {
		r.MaxReplicas = max(r.MaxReplicas, r.MinReplicas)
	}
}

// isGettingReadyWithNoPod reports whether a revision starts with no pod, and Knative has yet to call it ready.
// Raised in that moment it would fail for good: its autoscaler then waits for a pod, and starts none without a request.
func (p *revisions) isGettingReadyWithNoPod(r *Revision) bool {
	ready, _ := listed.Condition(r.Doc, "Ready")
	hasVerdict := r.IsReady || ready == "False"
	if hasVerdict || r.Parked {
		return false
	}
	initial, fewest := workload.InitialPods(r.Scaling, p.Cluster.Knative.Autoscaler), p.bound(r.Scaling, workload.MinScale)
	return initial == 0 && fewest == 0
}

func (r *Revision) readOriginal(annotation object.Node) {
	r.Original, r.recorded = record.At[Original](annotation), annotation.Exists()
	r.PeakReplicas, r.Autoscaled, r.Unready = r.Original.Replicas, r.Original.Autoscaled, r.Original.Unready
	r.FoundRoom = r.Original.Room
}

// bound returns a bound in force under these annotations, on this cluster.
func (p *revisions) bound(annotations map[string]string, key string) int {
	return workload.Bound(annotations, p.Cluster.Knative.Autoscaler, key)
}

// passesAutoscalingToPods tells a Knative before 1.21, where a changed Revision annotation restarts the pods.
func passesAutoscalingToPods(deployment *object.Doc) bool {
	return deployment != nil && slices.ContainsFunc(sorted.Keys(object.Get[map[string]string](deployment.Field("spec", "template", "metadata", "annotations"))),
		func(key string) bool { return strings.HasPrefix(key, workload.AutoscalingPrefix) })
}

// lastGeneration returns the highest that the service has used up, by an adoption or by a revision without that digest.
func (c *Component) lastGeneration(except string) (last int64) {
	if c.Stored != nil {
		adoption, _ := c.Stored.Adopted()
		last = adoption.Generation
	}
	for _, r := range c.revisions.all() {
		if !r.Replaced && (except == "" || record.DigestIn(r.stamp) != except) {
			last = max(last, int64(r.generation))
		}
	}
	return last
}

// newGeneration returns the one that the desired template is meant for.
func (c *Component) newGeneration() int64 {
	return cmp.Or(record.At[workload.Prediction](c.Annotation(record.Revision)).Generation, c.lastGeneration(c.digest)+1)
}
