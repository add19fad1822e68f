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
	// Class is its own class of autoscaler, while it is stopped.
	Class string `json:"class,omitempty"`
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
	// Lingers says that no autoscaler will take its pods away: it is stopped, or Knative keeps a starting pod until the progress deadline.
	Lingers bool
	// Rejected says that it is newer than the revision that an abort goes back to, so that Knative would prefer it.
	Rejected bool
	// Prevails says that it is the new revision, and that the service is to end on it.
	Prevails bool
	// Remade says that it needs a new Deployment to get pods.
	Remade bool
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

func (c *Component) findLeftovers(r, kept *Revision) {
	c.findOriginal(r)
	isTarget, aborts, deleted := r.Name == c.Goal.Revision, c.Policy.Aborts(), isGone(r.Doc)
	r.Prevails, r.Earlier = isTarget && !aborts, r == kept && !isTarget && !deleted
	r.Rejected = aborts && !c.BehindRouter && r != kept && (isTarget || kept != nil && r.generation > kept.generation)
	r.EndsService = c.BehindRouter && (isTarget || r.Replaced && r.Routed && c.NewPercent == 100)
	r.StillListed = c.isStillListed(r)
	r.Lingers = (r.Ready == 0 || r.IsStopped()) && r.isStarting()
	if r.Final = r.Original.Annotations; r.Prevails {
		r.Final = c.passedOn(c.trueScaling())
	}
	r.Staged = r.Autoscaler != nil && !deleted && !isGone(r.Owner) && (r.recorded || !maps.Equal(r.Scaling, r.Final))
	switch {
	case deleted:
	case r.Prevails:
		// A revision that has failed under a rollout's hold stays so until someone asks again.
		if r.Remade = r.Parked || r.Failed && r.Percent == 0 && (!r.recorded || c.retries); r.Remade {
			r.MinReplicas, r.MaxReplicas, r.Staged = 0, 0, true
		}
	case r.Earlier:
		if r.Percent == 0 || r.IsStopped() {
			r.PeakReplicas = max(r.PeakReplicas, c.Bound(r.Original.Annotations, workload.MinScale), 1)
		}
	default:
		c.findLeaving(r)
	}
	r.Kept = r.Staged
}

// findLeaving tells how far a revision that is not to serve at the end has gone.
func (c *Component) findLeaving(r *Revision) {
	if r.Parked && !r.EndsService {
		r.Leaving, r.Staged = true, false
		return
	}
	if r.Lingers && (r.Percent == 0 || r.IsStopped()) && !r.Leaving {
		r.Starting = max(r.Starting, 1) // Its pod may not show yet.
	}
	drained := r.Original.Drained && maps.Equal(r.Scaling, Draining) && !r.Lingers && (!r.KeepsLastPod || r.IsStopped())
	toPark := r.Rejected && r.Percent == 0 && r.Deployment != nil
	hasPods := r.Ready+r.Starting+r.Terminating > 0
	r.Leaving = r.Leaving || drained && !r.StillListed && !r.EndsService && (!toPark || hasPods)
	r.Routed = r.Routed || toPark
	if r.Leaving && r.IsStopped() {
		r.PeakReplicas = 0
		// Its autoscaler would give it a pod again.
		r.Staged = r.Staged && !r.KeepsLastPod
	}
}

// InForce reports whether the revision's PodAutoscaler has what has been written for it.
func (r *Revision) InForce() bool {
	if r.PodAutoscaler == nil {
		return true
	}
	class := r.Autoscaler.Annotations().Key(workload.AutoscalerClass)
	sameClass := !r.IsStopped() || class.In(r.PodAutoscaler).Text() == class.Text()
	return sameClass && maps.Equal(r.Scaling, scalingIn(r.PodAutoscaler.Annotations().Strings()))
}

// isStarting reports whether the revision's Deployment asks for a pod, or is about to be made with one.
func (r *Revision) isStarting() bool {
	if r.Deployment != nil {
		return r.Deployment.Field("spec", "replicas").Int(1) != 0
	} else if isGone(r.Doc) {
		return false
	}
	status, reason := condition(r.Doc, "Ready")
	return status == "" || reason == "ResolvingDigests" || reason == notOwned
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

// TrueBoundsSuit reports whether a revision that is born with the desired bounds asks for no more than so many pods.
func (c *Component) TrueBoundsSuit(pods int) bool {
	return max(c.Goal.MinReplicas, c.Bound(c.Annotations(), workload.InitialScale), 1) <= pods
}
