package observe

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/tree"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
)

// awaitedName stands for a revision whose template has been written, until it appears.
const awaitedName = "the new revision"

// Revision is a Knative revision with the objects behind it. Any of those may be nil.
type Revision struct {
	rollout.Revision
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
	// IsReady is its own condition, and Finalizer says that it has the outage's.
	IsReady, Finalizer bool
	// Failed says that it ran out of time to start, which is for good.
	Failed bool
	// KeepsLastPod says that it has a pod for as long as it exists, and Indispensable that it cannot be deleted even so.
	KeepsLastPod, Indispensable bool
	Leftovers

	stamp      string
	generation int
	// served is its percent in its own service's route.
	served int
	// dormantMin is the minimum that it would act on, if a route reached it again.
	dormantMin int
	recorded   bool
}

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
			c.revisions[name] = &Revision{Revision: rollout.Revision{Name: name}, Replaced: service == c.Replaces, Owner: c.seen.docs[c.Kind.Kind][service]}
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
	for _, name := range tree.SortedKeys(route.inForce) {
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
	routing := labels["serving.knative.dev/routingState"]
	active, _ := condition(r.Doc, "Active")
	inactive := active == "False" && r.Ready+r.Starting == 0
	class := cmp.Or(annotations[workload.AutoscalingPrefix+"class"], c.knative.Autoscaler["pod-autoscaler-class"], string(sidecar.ClassKPA))

	r.generation, _ = strconv.Atoi(labels[workload.GenerationLabel])
	r.stamp, r.IsReady, r.Finalizer = annotations[record.Goal], isTrue(r.Doc, "Ready"), hasFinalizer(r.Doc)
	r.Routed = route.Covers[r.Name] || listed || routing == "active"
	r.KeepsLastPod = class != string(sidecar.ClassKPA) || c.knative.NoScaleToZero
	r.Stopped = r.Leaving && r.Finalizer && r.Name == c.Route.LatestCreated
	if r.Autoscaler = r.Doc; c.knative.Version.Before(1, 21) || passesAutoscalingToPods(r.Deployment) {
		r.Autoscaler = c.seen.docs[workload.PodAutoscaler][r.Name]
	}
	r.Unmade = r.Autoscaler == nil || r.Leaving && !r.Finalizer
	c.readBounds(r)
	if routing == "reserve" && !r.Routed {
		r.dormantMin, r.MinReplicas = r.MinReplicas, 0 // Knative ignores the minimum of a revision that no route reaches.
	}
	r.Failed, r.Asleep = inactive && !r.IsReady, inactive && r.IsReady && r.Deployment != nil && r.MinReplicas > 0 && r.Deployment.Field("spec", "replicas").Int(1) != r.MinReplicas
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
	return workload.Bound(annotations, c.knative.Autoscaler, key)
}

// passesAutoscalingToPods tells a Knative before 1.21, where a changed Revision annotation restarts the pods.
func passesAutoscalingToPods(deployment *object.Doc) bool {
	return deployment != nil && slices.ContainsFunc(tree.SortedKeys(object.Get[map[string]string](deployment.Field("spec", "template", "metadata", "annotations"))),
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
	c.State.Revisions = nil
	for _, r := range c.Revisions {
		if r.Doc != nil {
			c.findLeftovers(r)
		} else if r.Raw {
			c.findRawLeftovers(r)
		}
		c.State.Revisions = append(c.State.Revisions, c.withoutLastPod(r))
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
	wakes := target == nil || !target.IsReady
	if c.Policy.Aborts() {
		wakes = newest == target
	}
	if newest != nil && wakes {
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
		latest = &Revision{Revision: rollout.Revision{Name: awaitedName, MinReplicas: 1, MaxReplicas: 1, Routed: true, Unmade: true}, Owner: c.Live}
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
