package observe

import (
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/internal/workload"
)

// Draining lets a revision's last pod go as soon as Knative allows. With the activator
// always in the path, one that has had no request would never be measured.
var Draining = map[string]string{
	workload.MinScale: "0", workload.MaxScale: "1", workload.InitialScale: "1",
	workload.AutoscalingPrefix + "window": "6s", workload.AutoscalingPrefix + "scale-down-delay": "0s",
	workload.AutoscalingPrefix + "scale-to-zero-pod-retention-period": "0s", workload.AutoscalingPrefix + "target-burst-capacity": "0",
}

// IsScaling reports whether an annotation is one that a rollout changes.
func IsScaling(key string) bool {
	return slices.Contains(workload.BoundKeys, key) || Draining[key] != ""
}

func scalingIn(annotations map[string]string) map[string]string {
	scaling := labels.Merge(nil, annotations)
	maps.DeleteFunc(scaling, func(key, _ string) bool { return !IsScaling(key) })
	return scaling
}

// Original records a revision as it was before the rollout first scaled it.
type Original struct {
	Replicas   int  `json:"replicas"`
	Autoscaled bool `json:"autoscaled,omitempty"`
	Drained    bool `json:"drained,omitempty"`
	// Aside says that it has a ceiling only because another component is rolling.
	Aside bool `json:"aside,omitempty"`
	// Percent is the traffic that it was last given.
	Percent int `json:"percent,omitempty"`
	// Annotations has its own values of the keys that a rollout changes.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Leftovers is what stands between a revision and the end of a rollout.
type Leftovers struct {
	// Final is the scaling annotations that it is to end with.
	Final map[string]string
	// StillListed says that it has no traffic, but the service's spec reaches it and need not.
	StillListed bool
	// Lingers says that it is drained, but Knative keeps its starting pod until the progress deadline.
	Lingers bool
	// Obsolete says that it was aborted, and Knative would take it for the latest ready one at the next update.
	Obsolete bool
	// Prevails says that the service is to end on it. Its Knative Service may then still need
	// to name it in the template, to get the desired traffic, or to get labels and annotations.
	Prevails, NeedsName, NeedsTraffic bool
	// EndsService says that removing it means deleting its service, behind the host's router.
	EndsService bool
}

// findOriginal works out what to record of a revision. Load may have raised it since it was held.
func (c *Component) findOriginal(r *Revision) {
	live := r.Ready + r.Starting
	if !r.recorded {
		r.Original = Original{Annotations: r.Scaling, Autoscaled: r.Percent > 0 && live > r.MinReplicas}
		if r.Percent > 0 {
			r.Original.Replicas = max(live, r.MinReplicas)
		}
	} else if live = min(live, r.MaxReplicas); r.Percent > 0 && !r.Original.Drained && live > max(r.MinReplicas, r.Original.Replicas) {
		r.Original.Replicas, r.Original.Autoscaled, r.PeakReplicas, r.Autoscaled = live, true, live, true
	}
	if r.OwnMaxReplicas = c.Bound(r.Original.Annotations, workload.MaxScale); r.Name == c.Goal.Revision {
		r.OwnMaxReplicas = c.Goal.MaxReplicas
	}
}

func (c *Component) findLeftovers(r *Revision) {
	c.findOriginal(r)
	isTarget, latest, deleted := r.Name == c.Goal.Revision, c.Revision(c.Route.LatestCreated), isGone(r.Doc)
	// KServe always routes to the latest ready revision, so deleting it would leave the service unready.
	r.Indispensable = c.OnKServe() && c.Policy.Aborts() && isTarget && r.Name == c.Route.LatestReady && !c.BehindRouter && !deleted && r.KeepsLastPod
	r.EndsService = c.BehindRouter && (isTarget || r.Replaced && r.Routed && c.NewPercent == 100)
	r.StillListed = c.isStillListed(r)
	r.Lingers = r.Ready == 0 && !r.Indispensable && r.isStarting()
	r.Obsolete = r.Original.Drained && !r.Replaced && latest != nil && r.generation > latest.generation
	r.Prevails = isTarget && !c.Policy.Aborts()
	if r.Final = r.Original.Annotations; r.Prevails {
		r.Final = c.trueScaling()
	} else if r.Lingers && r.Percent == 0 && !r.Leaving {
		r.Starting = max(r.Starting, 1) // Its pod may not show yet.
	}

	unsettled := c.findUnsettled(r)
	switch {
	case c.State.Deleted:
		r.Staged = r.Finalizer
	case deleted:
		r.Staged = r.Finalizer && !r.Stopped // Letting the latest one go would bring it back.
	default:
		r.Staged = r.Finalizer || r.Autoscaler != nil && !isGone(r.Owner) && (r.recorded || !maps.Equal(r.Scaling, r.Final) || unsettled)
	}
	r.Kept = r.Staged
	drained := r.Original.Drained && maps.Equal(r.Scaling, Draining) && !r.Lingers && (!r.KeepsLastPod || r.Indispensable)
	r.Leaving = r.Leaving || drained && !r.StillListed && !r.EndsService && !r.Finalizer
}

// isStarting reports whether the revision's Deployment asks for a pod, or is about to be made with one.
func (r *Revision) isStarting() bool {
	if r.Deployment != nil {
		return r.Deployment.Field("spec", "replicas").Int(1) != 0
	} else if isGone(r.Doc) {
		return false
	}
	status, reason := condition(r.Doc, "Ready")
	return status == "" || reason == "ResolvingDigests"
}

// findUnsettled reports whether the service's own spec has yet to say that it runs this revision.
func (c *Component) findUnsettled(r *Revision) bool {
	if c.Stored == nil || r.Replaced {
		return false
	}
	if c.OnKServe() {
		return r.Prevails && c.IsNudged()
	}
	if r.Percent < 100 || !r.Prevails && !c.Policy.Aborts() {
		return false
	}
	name := c.Stored.Meta.Field("name").Text()
	// Knative refuses any change under a name that is there already.
	if r.NeedsName = name == "" && !maps.Equal(scalingIn(c.Stored.Annotations()), r.Final); !r.Prevails {
		r.NeedsName = c.Route.LatestCreated != r.Name && name != r.Name
	}
	r.NeedsTraffic = c.Route.LatestReady == r.Name && c.Route.LatestCreated == r.Name && caughtUp(c.Live) && !slices.Equal(askedOf(c.Live), c.FinalTraffic(r.Name))
	return r.NeedsName || r.NeedsTraffic || r.Prevails && len(c.MissingMetadata()) > 0
}

func (c *Component) isStillListed(r *Revision) bool {
	if !c.Route.Covers[r.Name] || r.Replaced || r.Percent > 0 || c.Stored == nil || len(c.Route.Serving()) == 0 {
		return false
	}
	// The entry that reaches the new revision reaches this one until that is ready.
	if target := c.Goal.Revision; target != "" && target != r.Name && target != awaitedName && r.Name == c.Route.LatestReady && c.Route.toLatest == 0 {
		return false
	}
	// KServe always lists the latest revision, at best at 0%.
	return !c.OnKServe() || c.CanaryFor(c.Route.Serving()) != c.Stored.Spec.Field(workload.CanaryField).Raw()
}

// trueScaling returns the annotations that the desired spec gives a revision.
func (c *Component) trueScaling() map[string]string {
	scaling := scalingIn(c.Annotations())
	if c.OnKServe() {
		scaling[workload.MinScale] = strconv.Itoa(c.Groups)
		if delete(scaling, workload.MaxScale); c.Spec.Field("maxReplicas").Int(0) > 0 {
			scaling[workload.MaxScale] = strconv.Itoa(c.Spec.Field("maxReplicas").Int(0))
		}
	}
	return scaling
}

// KeepsFirstBounds reports whether the spec must keep the bounds that the new revision
// is born with. KServe makes a revision of any change to them, and Knative refuses any
// change to a template that has a name of its own.
func (c *Component) KeepsFirstBounds() bool { return c.OnKServe() || c.Meta.Field("name").Text() != "" }

// TrueBoundsSuit reports whether the desired bounds will do for a new revision that is to have so many
// pods. With no traffic it stays at its minimum, and the next steps hold it, or raise it.
func (c *Component) TrueBoundsSuit(pods int) bool {
	fewest := max(c.Goal.MinReplicas, 1)
	return (fewest == pods || fewest < pods && c.KeepsFirstBounds()) && c.Bound(c.Annotations(), workload.InitialScale) <= pods
}
