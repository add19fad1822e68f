package observe

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/engine"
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

// IsStopped reports whether a rollout has taken the revision from its autoscaler.
func (r *Revision) IsStopped() bool { return r.Original.Class != "" }

// Revision returns the one of that name, or nil.
func (c *Component) Revision(name string) *Revision { return c.revisions[name] }

func (c *Component) readRevisions() {
	c.Route, c.revisions = c.routeOf(c.Desired.Name()), map[string]*Revision{}
	if c.Replaces != "" {
		c.addRevisions(c.Replaces, c.routeOf(c.Replaces))
	}
	c.addRevisions(c.Desired.Name(), c.Route)
}

func (c *Component) addRevisions(service string, route Route) {
	if c.BehindRouter && (c.OnKServe() || c.IsPlain()) {
		c.addDeployment(service)
	}
	if c.IsPlain() {
		return
	}
	start, selector := len(c.Revisions), c.Selector(service)
	named := func(name string) *Revision {
		if c.revisions[name] == nil {
			c.revisions[name] = &Revision{Revision: engine.Revision{Name: name}, Replaced: service == c.Replaces, Owner: c.seen.docs[c.Kind.Kind][service]}
			c.Revisions = append(c.Revisions, c.revisions[name])
		}
		return c.revisions[name]
	}
	// A deleted revision lives on in its pods, and for a while in the route.
	for _, doc := range c.seen.labelled(workload.Revision, selector) {
		named(doc.Name()).Doc = doc
	}
	for _, pod := range c.seen.podsWith(selector) {
		if name := pod.Labels[workload.RevisionLabel]; name != "" {
			countPod(&named(name).Revision, pod)
		}
	}
	for _, name := range sorted.Keys(route.inForce) {
		if name != "" {
			named(name).served = route.inForce[name]
		}
	}
	for _, deployment := range c.seen.labelled(workload.Deployment.Kind, selector) {
		if r := c.revisions[deployment.Labels().Key(workload.RevisionLabel).Text()]; r != nil {
			r.Deployment = deployment
		}
	}
	for _, r := range c.Revisions[start:] {
		// A Knative Service that only follows the latest revision can still be told to name it.
		if r.Percent, r.Leaving, r.Unmade = r.served, isGone(r.Doc), r.Doc == nil; route.toLatest < 100 || c.OnKServe() {
			r.PendingPercent = route.asked[r.Name] - r.served
		}
		if r.Doc != nil {
			c.readRevision(r, route)
		}
	}
	slices.SortFunc(c.Revisions[start:], func(a, b *Revision) int { return cmp.Or(a.generation-b.generation, strings.Compare(a.Name, b.Name)) })
}

func (c *Component) readRevision(r *Revision, route Route) {
	labels, annotations := object.Get[map[string]string](r.Doc.Labels()), object.Get[map[string]string](r.Doc.Annotations())
	_, listed := route.inForce[r.Name]
	active, _ := condition(r.Doc, "Active")
	inactive := active == "False" && r.Ready+r.Starting == 0
	r.generation, _ = strconv.Atoi(labels[workload.GenerationLabel])
	r.stamp, r.IsReady, r.Routing = annotations[record.Goal], isTrue(r.Doc, "Ready"), labels[workload.RoutingStateLabel]
	r.Routed = route.Covers[r.Name] || listed || r.Routing == RoutingActive
	r.Parked = r.Deployment != nil && r.Deployment.Labels().Key(record.Parked).Exists()
	r.Autoscaler, r.PodAutoscaler = r.Doc, c.seen.docs[workload.PodAutoscaler][r.Name]
	// Knative makes the PodAutoscaler of the Revision's annotations, and only after the Deployment.
	hasOwnDeployment := r.Deployment != nil && !r.Parked
	if oldKnative := c.Cluster.Knative.Version.Before(1, 21) || passesAutoscalingToPods(r.Deployment); oldKnative && (hasOwnDeployment || r.PodAutoscaler != nil) {
		r.Autoscaler = r.PodAutoscaler
	}
	r.Unmade = r.Autoscaler == nil || r.Leaving
	c.readBounds(r)
	r.Class = cmp.Or(r.Original.Class, annotations[workload.AutoscalerClass], c.Cluster.Knative.Autoscaler["pod-autoscaler-class"], string(predict.ClassKPA))
	r.KeepsLastPod = r.Class != string(predict.ClassKPA) || c.cluster.NoScaleToZero
	if r.Routing == RoutingReserve && !r.Routed {
		r.dormantMin, r.MinReplicas = r.MinReplicas, 0 // Knative ignores the minimum of a revision that no route reaches.
	}
	if inactive && hasOwnDeployment {
		replicas := r.Deployment.Field("spec", "replicas").Int(1)
		r.Failed, r.Asleep = !r.IsReady && replicas == 0, r.IsReady && r.MinReplicas > 0 && replicas != r.MinReplicas
	}
}

func (c *Component) readBounds(r *Revision) {
	annotations := cmp.Or(r.Autoscaler, r.Doc).Annotations()
	r.Scaling = scalingIn(object.Get[map[string]string](annotations))
	r.readOriginal(annotations.Key(record.Unpinned))
	r.MinReplicas, r.MaxReplicas = c.Bound(r.Scaling, workload.MinScale), c.Bound(r.Scaling, workload.MaxScale)
	if !r.IsReady && r.Percent == 0 && !r.Original.Drained {
		r.MinReplicas = max(r.MinReplicas, c.Bound(r.Scaling, workload.InitialScale))
	}
	if r.MaxReplicas > 0 {
		r.MaxReplicas = max(r.MaxReplicas, r.MinReplicas)
	}
}

func (r *Revision) readOriginal(annotation object.Node) {
	r.Original, r.recorded = record.At[Original](annotation), annotation.Exists()
	r.PeakReplicas, r.Autoscaled = r.Original.Replicas, r.Original.Autoscaled
}

// Bound returns a bound in force under these annotations, on this cluster.
func (c *Component) Bound(annotations map[string]string, key string) int {
	return workload.Bound(annotations, c.Cluster.Knative.Autoscaler, key)
}

// passesAutoscalingToPods tells a Knative before 1.21, where a changed Revision annotation restarts the pods.
func passesAutoscalingToPods(deployment *object.Doc) bool {
	return deployment != nil && slices.ContainsFunc(sorted.Keys(object.Get[map[string]string](deployment.Field("spec", "template", "metadata", "annotations"))),
		func(key string) bool { return strings.HasPrefix(key, workload.AutoscalingPrefix) })
}

func (c *Component) observeRevisions() {
	c.State.Deleted = !c.BehindRouter && isGone(c.Live) && (c.Live != nil || c.Route.service != nil || len(c.Revisions) > 0)
	c.State.RouteReady, c.State.FollowsLatest = c.Route.ready, c.Route.toLatest == 100 && c.Route.LatestReady != c.Route.LatestCreated
	switch {
	case c.BehindRouter:
		c.observeHostRouter()
	case c.OnKServe():
		c.observeKServe()
	case c.Stored != nil:
		// Under a named template the route stays ready while the Configuration lags.
		adoption, adopted := c.Stored.Adopted()
		// The traffic can go back to the latest ready revision only once that is the new one.
		overtakes := c.Route.inForce[c.Goal.Revision] == 100 && c.Goal.Revision != c.Route.LatestReady && !c.Policy.Aborts()
		c.State.RouteReady = c.Route.ready && (!adopted || adoption.Revision == c.Route.LatestCreated) && !overtakes
	}
	c.countDormant()
	kept := c.kept()
	for _, r := range c.Revisions {
		if r.Doc != nil {
			c.findLeftovers(r, kept)
		} else if r.Raw {
			c.findRawLeftovers(r)
		}
		c.State.Revisions = append(c.State.Revisions, r.Revision)
	}
}

// countDormant gives the newest ready revision its minimum back where a later update would wake it, so that it is drained.
// Until a new revision is ready, the route entry for the latest one reaches that one.
func (c *Component) countDormant() {
	var newest *Revision
	for _, r := range c.Revisions {
		if r.IsReady && !r.Replaced {
			newest = r
		}
	}
	target := c.Revision(c.Goal.Revision)
	if wakes := target == nil || !target.IsReady; newest != nil && wakes && !c.Policy.Aborts() {
		newest.MinReplicas = max(newest.MinReplicas, newest.dormantMin)
	}
}

// findTarget names the revision of the desired spec, once that has been written.
func (c *Component) findTarget() {
	if !c.Written || c.Policy.Aborts() && c.knativeRefuses() {
		return
	}
	latest := c.Revision(c.Route.LatestCreated)
	if latest == nil || latest.Doc == nil || !c.isOfLiveSpec(latest) {
		latest = &Revision{Revision: engine.Revision{Name: awaitedName, MinReplicas: 1, MaxReplicas: 1, Routed: true, Unmade: true}, Owner: c.Live}
		c.Revisions, c.revisions[awaitedName] = append(c.Revisions, latest), latest
	}
	c.Goal.Revision = latest.Name
}

// LastGeneration returns the highest that the service has used up, by an adoption or by a revision without that digest.
func (c *Component) LastGeneration(except string) (last int64) {
	if c.Stored != nil {
		adoption, _ := c.Stored.Adopted()
		last = adoption.Generation
	}
	for _, r := range c.Revisions {
		if !r.Replaced && (except == "" || record.DigestIn(r.stamp) != except) {
			last = max(last, int64(r.generation))
		}
	}
	return last
}

// kept returns the revision that an abort goes back to, or nil.
func (c *Component) kept() *Revision {
	if !c.Policy.Aborts() {
		return nil
	}
	at := slices.IndexFunc(c.Revisions, func(r *Revision) bool { return r.Percent > 0 && r.Name != c.Goal.Revision })
	if at >= 0 {
		return c.Revisions[at]
	}
	if r := c.Revision(c.Previous.Revisions[c.Role]); r != nil && !r.Parked && (!c.OnKServe() || c.canGoBackTo(r.Name)) {
		return r
	}
	return nil
}

// Rewound returns the revision that Knative must be told is its latest ready one, or nil. By itself it never goes back to an older one.
func (c *Component) Rewound() *Revision {
	latest := c.Revision(c.Route.LatestReady)
	at := slices.IndexFunc(c.Revisions, func(r *Revision) bool { return r.Percent == 100 && r != latest && r.IsReady })
	if latest == nil || !latest.Parked || latest.IsReady || latest.Prevails || at < 0 {
		return nil
	}
	return c.Revisions[at]
}

// KnativeService returns the one that runs the component, or nil.
func (c *Component) KnativeService() *object.Doc { return c.Route.service }

// ServesLatest reports whether all traffic is where Knative would send it unsteered.
func (c *Component) ServesLatest() bool {
	hasNoRoute := c.ByDeployment() || c.BehindRouter || c.Stored == nil
	return hasNoRoute || c.Route.inForce[c.Route.LatestReady] == 100
}

// notOwned is the reason for which a parked revision is not ready.
const notOwned = "NotOwned"

// Unparked returns since when Knative has backed off from the revision, if its placeholder is gone and it has yet to notice.
func (r *Revision) Unparked() (since time.Time, is bool) {
	if isGone(r.Doc) || r.Deployment != nil {
		return time.Time{}, false
	}
	for _, c := range r.Doc.Field("status", "conditions").Items() {
		if c.Field("reason").Text() == notOwned {
			return object.Get[metav1.Time](c.Field("lastTransitionTime")).Time, true
		}
	}
	return time.Time{}, false
}
